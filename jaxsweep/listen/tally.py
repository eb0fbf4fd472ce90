"""Counting what a call has computed, what has failed, and where its time has gone."""

import collections

from jaxsweep.schedule import events


class Tally:
    """Attributes:
    seconds: By phase. On several hosts, their mean.
    failures: Those of the latest round.
    """

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.failures: list[events.Failed] = []
        self.computed, self._hosts = 0, 1
        self._pruned: set[bytes] = set()  # A run that a search continues counts as computed once.

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Queued(hosts=hosts):
                self.failures, self._hosts = [], hosts
            case events.Compiled(seconds):
                self.seconds["compile"] += seconds / self._hosts
            case events.Advanced(seconds=float(seconds)):
                self.seconds["compute"] += seconds / self._hosts
            case events.Finished(identities=identities, pruned=pruned):
                continued = [run for run in identities.tolist() if run in self._pruned] if self._pruned else ()
                self.computed += len(identities) - len(continued)
                if pruned:
                    self._pruned.update(identities.tolist())
            case events.Failed():
                self.failures.append(event)
