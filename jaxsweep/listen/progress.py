"""A progress bar on a terminal or in a notebook, an occasional line in a log, and a line for each failure."""

import dataclasses
import datetime
import functools
import html
import sys
import time
from typing import TYPE_CHECKING, Any

from jaxsweep.schedule import events

if TYPE_CHECKING:
    import rich.console
    import rich.progress

_QUIET_SECONDS, _LINE_SECONDS, _REFRESH_SECONDS = 2.0, 30.0, 0.2
_MEMORY_SECONDS = 30  # Old measurements fade over this long, as programs and widths change.
_FAILURES_SHOWN = 20


@dataclasses.dataclass
class Forecast:
    """The time that a round has left: its work at the speed so far, and its programs at the wait so far."""

    queued: events.Queued
    runs: float = 0.0
    work: float = 0.0
    programs: int = 0
    compile_seconds: float = 0.0
    timed_work: float = 0.0
    timed_seconds: float = 0.0

    def add(self, event: events.Event) -> None:
        match event:
            case events.Compiled(seconds, first):
                self.compile_seconds += seconds
                self.programs += first
            case events.Advanced(runs, work, seconds):
                self.runs, self.work = self.runs + runs, self.work + work
                if seconds is not None:
                    kept = 0.5 ** (seconds / _MEMORY_SECONDS)
                    self.timed_work = kept * self.timed_work + work
                    self.timed_seconds = kept * self.timed_seconds + seconds

    @property
    def seconds_left(self) -> float:
        computing = max(0.0, self.queued.work - self.work) * self.timed_seconds / self.timed_work
        compiling = (self.queued.programs - self.programs) * self.compile_seconds / max(1, self.programs)
        return (computing + compiling) / self.queued.hosts

    @property
    def done(self) -> int:
        return min(self.queued.runs, int(self.runs + 1e-6))

    @property
    def counted(self) -> str:
        return f"{self.done:,}/{self.queued.runs:,} runs"

    @property
    def is_steady(self) -> bool:
        """A first short segment is mostly overhead, and would promise hours."""
        return self.timed_work > 0 and (self.timed_seconds > 1 or self.runs >= 1)


class Progress:
    def __init__(self, name: str) -> None:
        self._name = name
        self._forecast: Forecast | None = None
        self._bar: rich.progress.Progress | None = None
        self._cell: Any = None  # What a notebook shows, which is updated in place.
        self._show_at, self._began, self._has_shown = 0.0, time.perf_counter(), False

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Queued):
            self._forecast, self._show_at = Forecast(event), self._show_at or time.perf_counter() + _QUIET_SECONDS
        elif isinstance(event, events.Ended):
            self._end()
        elif self._forecast is not None:
            self._forecast.add(event)
            if isinstance(event, events.Advanced) and self._forecast.is_steady and time.perf_counter() > self._show_at:
                self._show(self._forecast)

    def _end(self) -> None:
        """A terminal's bar goes away. A notebook's stays, and must say how the round ended."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
        elif self._has_shown and self._forecast is not None:
            taken = datetime.timedelta(seconds=round(time.perf_counter() - self._began))
            text = f"{self._name}: {self._forecast.counted} after {taken}"
            self._in_cell(self._forecast, text) if self._cell else self._console.print(text)
        self._has_shown = False

    def _in_cell(self, forecast: Forecast, text: str) -> None:
        from IPython.display import display

        share = 1 if forecast.done == forecast.queued.runs else forecast.work / forecast.queued.work
        shown = {"text/plain": text, "text/html": f'<progress value="{share:.3f}"></progress> {html.escape(text)}'}
        if self._cell is None:
            self._cell = display(shown, raw=True, display_id=True)
        else:
            self._cell.update(shown, raw=True)

    @functools.cached_property
    def _console(self) -> "rich.console.Console":
        import rich.console  # A quick sweep shows nothing, and need not wait for it.

        return rich.console.Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def _show(self, forecast: Forecast) -> None:
        import rich.progress

        left = datetime.timedelta(seconds=round(forecast.seconds_left))
        text = f"{self._name}: {forecast.counted}, about {left} left"
        if _in_notebook():
            self._in_cell(forecast, text)
            self._has_shown, self._show_at = True, time.perf_counter() + _REFRESH_SECONDS
            return
        if forecast.done == forecast.queued.runs and self._bar is None:
            return
        if not self._console.is_terminal:
            self._console.print(text)
            self._has_shown, self._show_at = True, time.perf_counter() + _LINE_SECONDS
            return
        if self._bar is None:
            columns = rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}", markup=False)
            self._bar = rich.progress.Progress(*columns, console=self._console, transient=True, auto_refresh=False)
            self._bar.add_task(text, total=forecast.queued.work)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=forecast.work, description=text, refresh=True)
        self._show_at = time.perf_counter() + _REFRESH_SECONDS


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class Failures:
    """Says what failed as it happens, each cause once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._said: set[tuple[str, str]] = set()

    def __call__(self, event: events.Event) -> None:
        if not isinstance(event, events.Failed):
            return
        if (event.title, event.cause) not in self._said and len(self._said) < _FAILURES_SHOWN:
            self._said.add((event.title, event.cause))
            where = f" with {event.title}" if event.title else ""
            message = f"{self._name}: {len(event.identities):,} run(s){where} failed. {event.cause}"
            print(message, file=sys.stderr, flush=True)
