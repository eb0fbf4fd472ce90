"""Changing an attribute, or a builtin as the application's own modules see it, for the length of one trace."""

import contextlib
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from jaxsweep.values.fingerprints import is_library_file


@contextlib.contextmanager
def replaced(owner: Any, attributes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name in attributes:
            if name in before:
                setattr(owner, name, before[name])
            else:
                delattr(owner, name)


@contextlib.contextmanager
def shadowed(builtins: Mapping[str, Any]) -> Iterator[None]:
    """A module that tests for a builtin with `is` keeps the real one, as nothing else would pass."""
    with contextlib.ExitStack() as stack:
        for module in list(sys.modules.values()):
            members = getattr(module, "__dict__", {})
            if members.get("__file__") and not is_library_file(members["__file__"]):
                tested = re.findall(r"\bis (?:not )?(\w+)\b(?!\()", "".join(linecache.getlines(members["__file__"])))
                own = {name: new for name, new in builtins.items() if name not in members and name not in tested}
                stack.enter_context(replaced(module, own))
        yield


def called_by_application() -> bool:
    """Whether the function that asks was called from the application's own code."""
    return not is_library_file(sys._getframe(2).f_code.co_filename)
