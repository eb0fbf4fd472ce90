"""Finding code whose one trace cannot stand for all of a group's runs, and saying what to do about it."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxsweep.compile.recording import Recording, record
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.describe.task import BATCHED, Choice
from jaxsweep.errors import ConfigError


class UntraceableError(ConfigError):
    """No run of the task can be batched as it is written."""


def faithful(schema: Schema, static: Mapping[str, Any], settings: Settings, inputs: Inputs, shared: Any) -> Recording:
    """Records a run, and refuses it unless the recording is right for every seed and batched value."""

    def recorded(names: list[str], values: Mapping[str, Any]) -> Recording:
        traced = Inputs(inputs.seed, {name: inputs.values[name] for name in names})
        return record(schema, {**static, **values}, settings, traced, shared)

    def traces_with(names: list[str]) -> bool:
        return _outline(lambda: recorded(names, {})) is not None

    batched = list(inputs.values)
    try:
        recording = recorded(batched, {})
    except Exception as error:
        if batched and traces_with([]) and (blamed := [name for name in batched if not traces_with([name])]):
            raise _needs_value(schema, blamed, type(error).__name__) from error
        raise
    # A first call may differ from all later ones, as it does if it imports a module or fills a cache.
    first, recording = recording.outline(), recorded(batched, {})
    if first != (second := recording.outline()) and second != recorded(batched, {}).outline():
        raise UntraceableError(
            f"{schema.name} computes something else each time it is called, as it does if it reads the clock, or draws "
            "from NumPy or `random` without seeding them there. All seeds would share one such value. "
            "Draw with jax.random and the run's key, seed the generator inside the run, "
            "or make the values beforehand and pass them as `data`."
        )

    def tells_apart(name: str, index: int) -> bool:
        """Python asks no object about `is`, so the run is traced with an option, and with a stand-in for it."""
        options, others = schema.fields[name].options, [other for other in batched if other != name]
        real = _outline(lambda: recorded(others, {name: options[index]}))
        return real is not None and real != _outline(lambda: recorded(others, {name: Choice(options, index)}))

    for name in batched:
        options = schema.fields[name].options
        if schema.fields[name].marker == BATCHED:
            alike = set(map(type, options)) in ({str}, {int})  # Only `isinstance` can see these, and one shows that.
            if any(tells_apart(name, index) for index in range(1 if alike else len(options))):
                raise _needs_value(schema, [name], "it is tested with `is`, `isinstance` or the like")
    return recording


def _outline(recorded: Callable[[], Recording]) -> str | None:
    try:
        return recorded().outline()
    except Exception:
        return None


def _needs_value(schema: Schema, blamed: list[str], cause: str) -> UntraceableError:
    field, remedy = schema.fields[blamed[0]], "drop `Batched` from its annotation"
    if not field.options:
        kind = "np.ndarray" if field.ndim else "float"
        remedy = f"annotate it as `{field.name.rpartition('.')[2]}: jaxsweep.Static[{kind}]`"
    return UntraceableError(
        f"{schema.name} needs the Python value of {' and '.join(blamed)}, which is batched ({cause}). "
        f"To compile each value apart, {remedy}; to keep it batched, "
        "use jnp.where or jaxsweep.select in place of `if`, `int()` and the like."
    )
