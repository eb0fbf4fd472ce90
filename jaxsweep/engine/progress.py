"""A progress bar on a terminal, and an occasional line in a log."""

import datetime
import functools
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.console
    import rich.progress

_QUIET_SECONDS, _LINE_SECONDS = 2.0, 30.0


class Progress:
    """Counts runs, and estimates the time left from the speed of computing alone, without compilation."""

    def __init__(self, name: str, runs: int, work: float, visible: bool) -> None:
        self._name, self._runs, self._work, self._visible = name, runs, work, visible
        self._runs_done = self._work_done = self._timed_work = self._timed_seconds = 0.0
        self._bar: rich.progress.Progress | None = None
        self._show_at = time.perf_counter() + _QUIET_SECONDS

    def advance(self, runs: float, work: float, seconds: float | None = None) -> None:
        """Counts `runs`, which may be a fraction. Without `seconds` they were restored or given up."""
        self._runs_done += runs
        self._work_done += runs * work
        if seconds is not None:
            # Old measurements fade over half a minute, as groups and widths change.
            kept = 0.5 ** (seconds / 30)
            self._timed_work = kept * self._timed_work + runs * work
            self._timed_seconds = kept * self._timed_seconds + seconds
        if self._visible and self._timed_seconds > 1 and time.perf_counter() > self._show_at:
            self._show()

    @functools.cached_property
    def _console(self) -> "rich.console.Console":
        import rich.console  # A quick sweep shows nothing, and need not wait for it.

        return rich.console.Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def _show(self) -> None:
        import rich.progress

        left = max(0.0, self._work - self._work_done) * self._timed_seconds / self._timed_work
        remaining = datetime.timedelta(seconds=round(left))
        text = f"{self._name}: {int(self._runs_done + 1e-6):,}/{self._runs:,} runs, about {remaining} left"
        if not self._console.is_terminal:
            self._console.print(text)
            self._show_at = time.perf_counter() + _LINE_SECONDS
            return
        if self._bar is None:
            columns = (
                rich.progress.BarColumn(),
                rich.progress.TextColumn("{task.description}", markup=False),
            )
            self._bar = rich.progress.Progress(*columns, console=self._console, transient=True, auto_refresh=False)
            self._bar.add_task(text, total=self._work)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=self._work_done, description=text, refresh=True)
        self._show_at = time.perf_counter() + 0.2

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
