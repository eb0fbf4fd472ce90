"""What can be learned from these logged transitions?"""

from jaxsweep.studies.logged_data.auditing import Audit, audit
from jaxsweep.studies.logged_data.margins import Margins, estimate_margins
from jaxsweep.studies.logged_data.reading.log import Log, read_transitions
from jaxsweep.studies.logged_data.task import LoggedData, load

__all__ = ["Audit", "Log", "LoggedData", "Margins", "audit", "estimate_margins", "load", "read_transitions"]
