import pytest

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
