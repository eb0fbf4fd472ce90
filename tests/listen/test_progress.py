import html
import textwrap
from pathlib import Path

import nbclient
import nbformat
import pytest
from helpers import ROOT

from jaxsweep.listen.progress import Forecast
from jaxsweep.schedule.events import Advanced, Compiled, Queued


@pytest.mark.parametrize("hosts, expected", [(1, 9 * (1 + 4)), (3, 3 * (1 + 4))])
def test_the_time_left_allows_for_programs_still_to_compile(hosts, expected):
    forecast = Forecast(Queued(runs=10, work=100, programs=10, hosts=hosts))
    for event in (Compiled(1.0, first=True), Compiled(3.0, first=False), Advanced(1, 10, 1.0)):
        forecast.add(event)
    assert forecast.seconds_left == pytest.approx(expected)


def test_restored_work_counts_as_done_and_not_as_speed():
    forecast = Forecast(Queued(runs=10, work=100, programs=0, hosts=1))
    forecast.add(Advanced(5, 50))
    assert not forecast.is_steady
    forecast.add(Advanced(1, 10, 2.0))
    assert forecast.seconds_left == pytest.approx(8)


def test_a_notebook_shows_progress_to_its_end_and_the_report_inline(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    code = """
        import helpers, jaxsweep, jaxsweep.listen.progress
        jaxsweep.listen.progress._QUIET_SECONDS = 0
        jaxsweep.sweep(helpers.Walk, {"scale": [1, 2], "steps": 300}, name="<walk>").report("out")
    """
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(code))])
    bar, page = (output["data"]["text/html"] for output in nbclient.execute(notebook).cells[0].outputs)
    assert bar.startswith('<progress value="1.000"></progress> &lt;walk&gt;: 2/2 runs after')
    assert page.startswith("<iframe") and html.escape(Path("out/report.html").read_text()) in page
