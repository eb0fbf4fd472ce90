"""Can a world model be identified from these logged transitions?"""

from jaxsweep.studies.logged_data.columns import read_transitions
from jaxsweep.studies.logged_data.margins import Margins, estimate_margins
from jaxsweep.studies.logged_data.task import LoggedData, load

__all__ = ["LoggedData", "Margins", "estimate_margins", "load", "read_transitions"]
