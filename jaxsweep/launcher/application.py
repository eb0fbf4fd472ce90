"""An application's jobs as the runs of a sweep, and those runs' results as what the jobs return."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxsweep import background, unstable
from jaxsweep.compile.catalog import OPTIONS
from jaxsweep.describe.axes import Block
from jaxsweep.describe.fields import Field
from jaxsweep.describe.grid import Runs, expand
from jaxsweep.describe.schema import RESERVED, Listed, Schema
from jaxsweep.describe.task import BATCHED
from jaxsweep.errors import SweepError
from jaxsweep.launcher import tracing
from jaxsweep.launcher.jobs import SEED, Job
from jaxsweep.read.results import Results
from jaxsweep.values import labels

# A job's place in the list, which is traced unless the application needs more of a job than its config, and its `rest`.
_PLACE, _REST = "_job", "_rest"
_RETURNED = "{} (returned)"


class OptionsChangedError(BaseException):
    """The application set one of JAX's options, such as its precision, and must be traced again under that."""


class Application:
    """`base` is what the configs of all jobs start from."""

    def __init__(self, function: Callable[[Any], Any], base: Any, jobs: Sequence[Job]) -> None:
        self._function, self._base, self._options = function, base, _global_options()
        self._names = list(dict.fromkeys(name for job in jobs for name in job.values))
        self._jobs = list({self._key(job): job for job in jobs}.values())
        self._rows = {self._key(job): row for row, job in enumerate(self._jobs)}
        self._examples = {job.rest: job for job in self._jobs}
        self._returns_dict = False

    def _key(self, job: Job) -> Any:
        return job.seed, job.rest, *(labels.key_of(labels.tuples(job.values.get(name))) for name in self._names)

    def runs(self) -> Runs:
        fields = [
            *(Field(name, None, "any", nullable=True) for name in self._names),
            Field(SEED, 0, "int", marker=BATCHED if max(job.seed for job in self._jobs) < 2**31 else None, hidden=True),
            Field(_PLACE, 0, "int", marker=BATCHED, hidden=True, identifies=False),
            Field(_REST, "", "str", hidden=True, identifies=False),
        ]
        blocks = []
        for place, job in enumerate(self._jobs):
            values = job.values | {SEED: job.seed, _PLACE: place, _REST: job.rest}
            blocks.append(Block({name: [value] for name, value in values.items()}, seeds=[job.seed]))
        return expand(Schema(Listed(self._function, self._base, fields, self._run)), blocks)

    def _run(self, values: Mapping[str, Any]) -> Any:
        is_shared = unstable.is_tracer(values[_PLACE])
        job = self._examples[values[_REST]] if is_shared else self._jobs[values[_PLACE]]
        with job.running(is_shared):
            returned = tracing.call(
                self._function, job.filled(values), list(filter(unstable.is_tracer, values.values()))
            )
        if _global_options() != self._options:
            raise OptionsChangedError
        self._returns_dict = isinstance(returned, Mapping)
        if not self._returns_dict:
            return returned if returned is None else {"value": returned}
        return {self._column(name): value for name, value in returned.items()}

    def _column(self, name: Any) -> Any:
        return _RETURNED.format(name) if name in (*self._names, *RESERVED) else name

    def returned(self, results: Results, job: Job) -> Any:
        """What the job would have returned, with Python numbers and NumPy arrays. It raises if the job failed."""
        row = self._rows[self._key(job)]
        run = results.table.iloc[[row]].to_dict("records")[0]
        if run["status"] == "failed":
            raise SweepError(run["exception"])
        trees = results.arrays(row)
        found = {name: run[name] for name in results.metrics if name.partition(".")[0] not in trees} | trees
        if not self._returns_dict:
            return found["value"]
        return {str(name).removesuffix(_RETURNED.format("")): value for name, value in found.items()}


def _global_options() -> list[Any]:
    """Read on another thread, as a sweep sets some for its own."""
    return background.call(lambda: list(map(unstable.option, OPTIONS)))
