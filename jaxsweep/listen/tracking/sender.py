"""One tracker's own thread. The sweep never waits for it, except at the very end, and never fails with it."""

import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsweep.errors import one_line
from jaxsweep.listen.tracking.trackers import GoneError, Tracker, Update
from jaxsweep.values.digests import digest

# Unfinished runs are sent at most so often, and so seldom that sending takes at most this share of the time.
_LEAST_PAUSE_SECONDS, _BUSY_SHARE = 1.0, 0.02
PATIENCE_SECONDS, PROGRESS_SECONDS, _MOST_FAULTS_IN_A_ROW = 30.0, 3.0, 3
_NOTHING = {"handle": None, "step": None, "status": None}


class News(NamedTuple):
    """All that is known of a run. `series` gives its curves and their `step`."""

    name: str
    config: dict[str, Any]
    series: Callable[[], dict[str, np.ndarray]]
    status: str | None
    results: dict[str, float]


class Sender:
    """A journal notes each run's handle, last step and status, so that a later call sends only what is new."""

    def __init__(self, tracker: Tracker, sweep: str, store: Path) -> None:
        self._tracker, self._sweep = tracker, sweep
        self._journal = (tracker.home or store / "tracked") / f".sent-{digest(f'{sweep} {tracker.place}')}.jsonl"
        self._sent: dict[str, dict[str, Any]] = {}
        with contextlib.suppress(OSError):
            for line in self._journal.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # A kill has cut it off.
                    self._sent |= json.loads(line)
        self._waiting: dict[str, News] = {}  # Only a run's latest, so a slow tracker costs no memory.
        self._changed, self._is_closing = threading.Condition(), False
        self._answers = self._faults = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def has(self, run: str, status: str) -> bool:
        return self._sent.get(run, {}).get("status") == status != "pruned"

    def offer(self, run: str, news: News) -> None:
        with self._changed:
            if self._faults < _MOST_FAULTS_IN_A_ROW:
                self._waiting[run] = news
                self._changed.notify()

    def close(self, is_hurried: bool) -> None:
        """Waits for as long as the tracker keeps answering. After a signal, it waits only for the present update."""
        with self._changed:
            self._is_closing = True
            if is_hurried:
                self._waiting.clear()
            self._changed.notify()
        answers, answered, said = self._answers, time.monotonic(), time.monotonic()
        while self._thread.is_alive():
            self._thread.join(min(_LEAST_PAUSE_SECONDS, PATIENCE_SECONDS))
            now = time.monotonic()
            if answers != self._answers:
                answers, answered = self._answers, now
            if self._thread.is_alive() and (is_hurried or now - answered >= PATIENCE_SECONDS):
                self._waiting.clear()
                self._say("is still busy. The next call sends what it lacks")
                return
            if self._waiting and now - said >= PROGRESS_SECONDS:
                self._say(f"has {len(self._waiting):,} run(s) left to take")
                said = now

    def _serve(self) -> None:
        due = 0.0
        while batch := self._next(due):
            began = time.perf_counter()
            for run in batch:
                with self._changed:
                    news = self._waiting.pop(run, None)
                if news is not None:
                    self._guarded(self._send, run, news)
            due = time.perf_counter() + max(_LEAST_PAUSE_SECONDS, (time.perf_counter() - began) / _BUSY_SHARE)
        self._guarded(self._tracker.close)

    def _next(self, due: float) -> list[str]:
        """The runs to send now: those that have ended, or all once they are `due`. It is empty when all is done."""
        with self._changed:
            while True:
                is_due = self._is_closing or time.perf_counter() >= due
                ready = [run for run, news in self._waiting.items() if is_due or news.status]
                if ready or self._is_closing:
                    return ready
                self._changed.wait(_LEAST_PAUSE_SECONDS)

    def _guarded(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            call(*arguments)
            self._faults = 0 if arguments else self._faults
        except BaseException as error:  # Some libraries answer a fault with SystemExit.
            self._faults += 1
            if self._faults == 1:
                self._say(f"failed with {one_line(error).rstrip('.')}. The next call sends what it lacks")
            if self._faults == _MOST_FAULTS_IN_A_ROW:
                with self._changed:
                    self._waiting.clear()
        self._answers += 1

    def _send(self, run: str, news: News) -> None:
        try:
            self._update(run, news, self._sent.get(run, _NOTHING))
        except GoneError:
            self._update(run, news, _NOTHING)

    def _update(self, run: str, news: News, sent: dict[str, Any]) -> None:
        series, points = news.series(), {}
        steps = series.pop("step", np.zeros(0))
        if (steps % 1).any():  # A tracker's steps are whole numbers.
            series, steps = series | {"own_step": steps}, np.arange(1, len(steps) + 1)
        for place, step in enumerate(steps.astype(int).tolist()):
            values = {name: float(curve[place]) for name, curve in series.items() if not np.isnan(curve[place])}
            if values and (sent["step"] is None or step > sent["step"]):
                points[step] = values
        if not points and (news.status is None or news.status == sent["status"]):
            return
        handle = self._tracker.send(Update(news.name, news.config, sent["handle"], points, news.status, news.results))
        if handle is None:
            return
        self._sent[run] = {"handle": handle, "step": max(points, default=sent["step"]), "status": news.status}
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        with self._journal.open("a") as journal:
            journal.write(f"\n{json.dumps({run: self._sent[run]})}")

    def _say(self, what: str) -> None:
        kind = self._tracker.place.split()[0]
        print(f"{self._sweep}: the tracker ({kind}) {what}.", file=sys.stderr, flush=True)
