"""Errors whose message alone tells the user what to do."""

import difflib
from collections.abc import Iterable


class SweepError(Exception):
    """A fault that the command line shows as one line, with no traceback."""


class ConfigError(SweepError, ValueError):
    """Input that cannot run: a field, a value, a grid or a data file."""


class StoreError(SweepError):
    """A store or an output folder that cannot be read or written."""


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


def one_line(error: BaseException) -> str:
    """An exception as a line for a table or a terminal."""
    if isinstance(error, SweepError):
        return " ".join(str(error).split())
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
