import os
import signal
import tempfile
import types

import hypothesis
import jax
import pytest

# Compiling is most of the tests' time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # One compilation cache for the workers and their subprocesses, apart from the user's own.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="jaxsweep-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = cache.name
    os.environ["JAX_PLATFORMS"] = "cpu"
    # A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def segments(monkeypatch):
    """`taken` has the first and the last step and the lanes of each call that takes steps.

    `before` may be given something to do, once, before the call that starts at some step.
    """
    from jaxsweep.schedule import calls

    seen, start = types.SimpleNamespace(taken=[], before={}), calls.start

    def noted(executable, inputs, *arguments):
        first, last, _ = arguments[-1].tolist() if len(arguments) > 1 else (0, 0, 0)
        if first < last:
            seen.before.pop(first, lambda: None)()
            seen.taken.append((first, last, len(inputs.seed)))
        return start(executable, inputs, *arguments)

    monkeypatch.setattr(calls, "start", noted)
    seen.steps = lambda: sum((last - first) * lanes for first, last, lanes in seen.taken)
    return seen


@pytest.fixture
def step_by_step(monkeypatch, segments):
    """Each segment is one step."""
    monkeypatch.setattr("jaxsweep.schedule.worker.SEGMENT_SECONDS", 0)
    return segments
