"""The jobs' output, in the order of the jobs. The earliest that has not ended is shown as it comes."""

import contextlib
import logging
import os
import sys
from pathlib import Path

from jaxsweep.launcher import jobs

_log = logging.getLogger("jaxsweep")
_PIECE_BYTES = 2**20


class Relay:
    def __init__(self, folder: str, first: int) -> None:
        self._folder, self._head = Path(folder), first
        self._overrides: dict[int, list[str]] = {}
        self._ended: set[int] = set()
        self._shown: dict[Path, int] = {}  # The bytes of each of the head's files.
        # Where both go to one place, so does a job's output, which keeps the order between the two.
        self._suffixes = ("out", "out") if os.path.samestat(os.fstat(1), os.fstat(2)) else ("out", "err")

    def _files(self, number: int) -> tuple[Path, Path]:
        out, err = (self._folder / f"{number}.{suffix}" for suffix in self._suffixes)
        return out, err

    def begin(self, number: int, overrides: list[str]) -> tuple[str, str] | None:
        """The files that a job writes to. The earliest has the terminal itself, as a debugger needs."""
        self._overrides[number] = overrides
        if number == self._head:
            announce(number, overrides)
            return None
        out, err = self._files(number)
        return str(out), str(err)

    def end(self, number: int) -> None:
        self._ended.add(number)
        self.show()

    def end_all(self) -> None:
        self._ended.update(self._overrides)
        self.show()

    def show(self) -> None:
        while True:
            files = dict.fromkeys(self._files(self._head))
            for descriptor, path in enumerate(files, 1):
                self._copy(path, descriptor)
            if self._head not in self._ended:
                return
            for path in files:
                path.unlink(missing_ok=True)
            self._head, self._shown = self._head + 1, {}
            if self._head in self._overrides:
                announce(self._head, self._overrides[self._head])

    def _copy(self, path: Path, descriptor: int) -> None:
        with (
            contextlib.suppress(FileNotFoundError),
            path.open("rb") as file,
            open(descriptor, "wb", closefd=False) as shown,
        ):
            file.seek(self._shown.get(path, 0))
            while piece := file.read(_PIECE_BYTES):
                shown.write(piece)
            self._shown[path] = file.tell()


def announce(number: int, overrides: list[str]) -> None:
    _log.info(f"\t#{number} : {jobs.shown(overrides)}")
    sys.stdout.flush()
