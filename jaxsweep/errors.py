"""Errors whose message alone tells the user what to do."""

import contextlib
import difflib
import numbers
from collections.abc import Iterable, Iterator


class SweepError(Exception):
    """A fault that the command line shows as one line, with no traceback."""


class ConfigError(SweepError, ValueError):
    """Input that cannot run: a field, a value, a grid or a data file."""


class StoreError(SweepError):
    """A store or an output folder that cannot be read or written."""


class HostStoppedError(SweepError):
    """Another process of the sweep stopped."""

    def __init__(self, rank: int, cause: str) -> None:
        super().__init__(
            f"Host {rank} of this sweep stopped: {cause.rstrip('.')}. Finished runs are in the store; "
            "run the same command on every host to go on."
        )
        self.rank, self.cause = rank, cause


class SweepWarning(UserWarning):
    """Something that the sweep survived and its author should know."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> ConfigError:
    """The error for a mistyped name, with the nearest valid one."""
    names = [str(option) for option in valid]
    nearest = [option for option in names if option.endswith(f".{name}")]
    nearest += difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return ConfigError(f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(names) or 'none'}.")


def require(condition: object, message: str) -> None:
    """Refuses the input with `message` unless `condition` holds."""
    if not condition:
        raise ConfigError(message)


def require_count(value: object, name: str, least: int = 1) -> None:
    require(is_whole(value) and value >= least, f"{name} must be a whole number from {least} up, not {value!r}.")  # type: ignore[operator]


def require_flag(value: object, name: str) -> None:
    """Refuses text such as "no", which Python would take as true."""
    is_flag = type(value).__name__ == "bool" or (is_whole(value) and value in (0, 1))  # NumPy's bool too.
    require(is_flag, f"{name} must be true or false, not {value!r}.")


@contextlib.contextmanager
def writing_to(folder: object) -> Iterator[None]:
    """Turns a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {folder}: {error.strerror or error}. What was already saved is intact; "
            "free some space or choose another folder, then run the same command again."
        ) from error


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def one_line(error: BaseException) -> str:
    """An exception as a line for a table or a terminal. XLA wraps a callback's error in a whole traceback."""
    if isinstance(error, SweepError):
        return " ".join(str(error).split())
    _, wrapped, rest = str(error).strip().rpartition("Traceback (most recent call last):")
    causes = [line for line in rest.splitlines() if line[:1].strip()]
    if wrapped and causes:
        return causes[0].removeprefix("_EquinoxRuntimeError: ")
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
