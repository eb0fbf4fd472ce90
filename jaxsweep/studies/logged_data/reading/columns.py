"""Which of a table's fields hold the states, the actions, the next states and the ends of episodes."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.studies.logged_data.reading.table import Table

Names = str | Sequence[str]
_STATES = ("x", "observations", "observation", "obs", "states", "state")
_ACTIONS = ("a", "actions", "action", "act")
_EPISODES = ("episode", "episode_index", "episode_id")
_ENDS = (
    *("terminals", "terminal", "terminated", "terminations", "is_terminal"),
    *("timeouts", "timeout", "truncated", "truncations", "is_last"),
    *("done", "dones", "next.done", "next.terminated", "next.truncated"),
)
_STARTS = ("episode_starts", "is_first")
_COUNTERS = ("frame_index", "step", "timestep")
_NO_STATE = re.compile("reward|done|success|termina|trunca|action|^a\\d*$")  # What else a log may call "next".


class Column(NamedTuple):
    """A whole field, or an `entry` of one that holds vectors."""

    field: str
    entry: int | None = None


class Layout(NamedTuple):
    """Without `next_states`, a row's next state is the following row's, unless the last four part the two."""

    states: list[Column]
    actions: list[Column]
    next_states: list[Column]
    episodes: Sequence[str] = ()
    ends: Sequence[str] = ()
    starts: Sequence[str] = ()
    counters: Sequence[str] = ()

    @property
    def boundaries(self) -> list[str]:
        return [*self.episodes, *self.ends, *self.starts, *self.counters]

    @property
    def fields(self) -> list[str]:
        numbers = [column.field for column in (*self.states, *self.actions, *self.next_states)]
        return list(dict.fromkeys(numbers + self.boundaries))


def listed(names: Sequence[str], most: int = 8) -> str:
    """
    >>> listed("abc"), listed("abcde", most=3)
    ('a, b, c', 'a, b, …, e (5 in all)')
    """
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])}, …, {names[-1]} ({len(names):,} in all)"


def _folded(name: object) -> str:
    """A name without its case, its separators, the `#` that NumPy puts before a header, or a unit.

    >>> [_folded(name) for name in ("Next X 0", "# x_0 (m)", "nextObs[1]")]
    ['nextx0', 'x0', 'nextobs1']
    """
    bare = re.sub(r"^[#\s]+|\s+[(\[].*[)\]]\s*$", "", str(name))
    return re.sub(r"[\s_./\[\]]+|(?<=\w)-(?=\w)", "", bare).casefold()


def _number(name: str) -> int:
    match = re.search(r"\d+$", _folded(name))
    return int(match[0]) if match else -1


def _is_next(name: str) -> bool:
    return "next" in _folded(name)


def _present(name: str) -> str:
    """The folded name of the state whose next value this is."""
    return _folded(name).replace("next", "", 1)


def _named(header: Sequence[str], names: Sequence[str]) -> list[str]:
    return [field for name in names for field in header if _folded(field) == _folded(name)]


def _group(header: Sequence[str], beginnings: tuple[str, ...]) -> list[str]:
    """The fields that begin so, except those that are the next value of another."""
    members = [field for field in header if field.casefold().startswith(beginnings)]
    folded = set(map(_folded, members))
    return [field for field in members if not (_is_next(field) and _present(field) in folded)]


def _series(header: Sequence[str], prefix: str) -> list[str]:
    """The field `prefix`, or those that add a number to it, or else those in a group of that name."""
    pattern = re.compile(re.escape(_folded(prefix)) + r"\d*")
    numbered = sorted((field for field in header if pattern.fullmatch(_folded(field))), key=_number)
    groups = (f"{prefix}/".casefold(), f"{prefix}.".casefold())
    return numbered or _group(header, groups)


def _once(fields: list[str]) -> list[str]:
    seen = set()
    for field in fields:
        require(_folded(field) not in seen, f"it has the column '{field}' twice.")
        seen.add(_folded(field))
    return fields


def _column(table: Table, name: str) -> Column | None:
    """A field, or an entry of one by the name that the format gives it or by its number."""
    for field in _once(_named(table.names, [name])):
        return Column(field)
    for field, parts in table.parts.items():
        for part in _named(parts, [name]):
            return Column(field, parts.index(part))
    for field in _named(table.names, [_folded(name).rstrip("0123456789")]):
        return Column(field, _number(name))
    return None


def _one(table: Table, name: str, setting: str) -> Column:
    if column := _column(table, name):
        return column
    raise unknown(f"column in the setting '{setting}':", name, table.names)


def _not_found(table: Table, wanted: str, setting: str) -> ConfigError:
    others = f" These cannot be read as a vector for each step: {listed(table.others)}." if table.others else ""
    return ConfigError(
        f"it has no columns such as {wanted}. It has {listed(table.names, 20) or 'none'}.{others} "
        f"Name yours with the setting '{setting}', as a prefix or a list."
    )


def _columns(table: Table, wanted: Names, setting: str) -> list[Column]:
    if not isinstance(wanted, str):
        return [_one(table, str(name), setting) for name in wanted]
    fields = _once(_series(table.names, wanted) or _group(table.names, (f"{wanted}_".casefold(),)))
    if not fields:
        if column := _column(table, wanted):
            return [column]
        raise _not_found(table, f"{wanted}_0", setting)
    numbers = list(map(_number, fields))
    is_group = not re.fullmatch(re.escape(_folded(wanted)) + r"\d*", _folded(fields[0]))
    is_series = numbers in (list(range(len(fields))), list(range(1, len(fields) + 1)))
    require(
        len(fields) == 1 or is_group or is_series,
        f"it has {listed(fields)}: not one numbered series. List those you want in the setting '{setting}'.",
    )
    return [Column(field) for field in fields]


def _usual(table: Table, prefixes: Sequence[str], setting: str) -> str:
    found = [prefix for prefix in prefixes if _series(table.names, prefix)]
    if not found:
        raise _not_found(table, f"{prefixes[0]}_0, {prefixes[1]} or {prefixes[3]}_0", setting)
    require(len(found) == 1, f"{' or '.join(found)} could be the {setting}. Choose with the setting '{setting}'.")
    return found[0]


def _following(table: Table, states: list[Column], prefix: Names) -> list[Column]:
    """The states' names with "next" anywhere in them, or none if the table has no next states at all."""
    marked = [field for field in table.names if _is_next(field) and Column(field) not in states]
    wanted = [_folded(column.field) for column in states]
    series = re.compile(re.escape(_folded(prefix)) + r"\d*") if isinstance(prefix, str) else None
    found = _once(
        [name for name in marked if _present(name) in wanted or (series and series.fullmatch(_present(name)))]
    )
    if not found:
        for field in marked:
            require(
                _NO_STATE.search(_present(field)),
                f"'{field}' may hold next states, but matches no state. Name them with the setting 'next_states', "
                "or set that to false to take each from the following row.",
            )
        return []
    require(
        sorted(map(_present, found)) == sorted(set(wanted)),
        f"the states {listed([column.field for column in states])} do not match the next states {listed(found)}.",
    )
    by_state = {_present(field): field for field in found}
    return [Column(by_state[_folded(column.field)], column.entry) for column in states]


def _chosen(table: Table, names: Names | bool | None, usual: Sequence[str], setting: str) -> list[str]:
    if names is None:
        return _once(_named(table.names, usual))
    if names is False:
        return []
    several = names if isinstance(names, Sequence) and not isinstance(names, str) else [names]
    return [_one(table, str(name), setting).field for name in several]


@dataclasses.dataclass(frozen=True)
class Wanted:
    """The settings of `read_transitions`. None stands for the usual names."""

    states: Names | None = None
    actions: Names | None = None
    next_states: Names | bool | None = None
    episode: Names | bool | None = None
    ends: Names | None = None

    def __post_init__(self) -> None:
        for setting in ("states", "actions", "next_states", "ends"):
            names = getattr(self, setting)
            is_unset = names is None or (setting == "next_states" and names is False)
            require(
                is_unset or (isinstance(names, Sequence) and names),
                f"The setting '{setting}' must be a name or a list of columns, not {names!r}.",
            )

    def count(self, header: Sequence[str]) -> int:
        """How many of these names could be wanted."""
        plain = [_present(name) for name in header if any(map(str.isalpha, name))]
        found = 0
        for names, usual in ((self.states, _STATES), (self.actions, _ACTIONS)):
            prefixes = [names] if isinstance(names, str) else names or usual
            found += sum(len(_series(plain, str(prefix)) or _series(header, str(prefix))) for prefix in prefixes)
        return found

    def layout(self, table: Table) -> Layout:
        is_x_and_a = _series(table.names, "x") and _series(table.names, "a")
        require(
            self.states or not (_named(table.names, ["x"]) and _named(table.names, ["y"])),
            "'x' may be the whole state, or one coordinate beside 'y'. List the states with the setting 'states'.",
        )
        state_names = self.states or ("x" if is_x_and_a else _usual(table, _STATES, "states"))
        action_names = self.actions or ("a" if is_x_and_a else _usual(table, _ACTIONS, "actions"))
        states, actions = _columns(table, state_names, "states"), _columns(table, action_names, "actions")
        taken = {column.field for column in (*states, *actions)}
        rest = dataclasses.replace(table, names=[name for name in table.names if name not in taken], parts={})
        episodes = _chosen(rest, self.episode, _EPISODES, "episode")
        ends = _chosen(rest, self.ends, () if self.episode is False else _ENDS, "ends")
        if isinstance(self.next_states, Sequence):
            return Layout(states, actions, _columns(table, self.next_states, "next_states"))
        if self.next_states is None and (following := _following(table, states, state_names)):
            return Layout(states, actions, following)
        if self.episode is False:
            return Layout(states, actions, [], ends=ends)
        starts = _named(rest.names, _STARTS)
        require(
            episodes or ends or starts,
            "it has neither next states nor a column such as 'episode' or 'done'. Name the next states with the "
            "setting 'next_states', the episodes with 'episode' or their last rows with 'ends'. If it is one episode, "
            "set 'episode' to false.",
        )
        return Layout(states, actions, [], episodes, ends, starts, _named(rest.names, _COUNTERS))
