"""Kills sweeps at random moments, half of them inside a write, until there have been 50 kills."""

import itertools
import os
import random
import signal
import traceback
from pathlib import Path

import pandas as pd
from helpers import Walk

import jaxsweep
from jaxsweep import sweep
from jaxsweep.listen import saving
from jaxsweep.schedule import worker
from jaxsweep.store import files

KILLS = 50
# Short intervals put checkpoints and writes within reach of every kill.
worker.SEGMENT_SECONDS, worker.CHECKPOINT_SECONDS, saving.GATHER_SECONDS = 0.01, (0.01, 0.01), 0


def attempt(store, delay=None, write=None):
    """Runs the sweep in a fork, which spares the imports. Returns whether it was killed."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return status != 0

    writes, opened, sync = itertools.count(), files.write, os.fsync

    def timed_write(path, *content):
        # The clock starts with the sweep's first write, as nothing can be lost before it.
        if delay is not None and not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, delay)
        opened(path, *content)

    def torn_sync(descriptor):
        if next(writes) == write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        sync(descriptor)

    files.write, os.fsync = timed_write, torn_sync
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    try:
        sweep(Walk(steps=40), {"scale": [1, 2, 3]}, 20, store=store, devices=1, chunk_size=4, progress=False)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


generator, kills, stores = random.Random(0), 0, []
attempt("whole")
while kills < KILLS:
    stores.append(f"killed_{len(stores)}")
    while kills < KILLS:
        moment = {"write": generator.randrange(6)} if kills % 2 else {"delay": generator.uniform(0.001, 0.3)}
        if not attempt(stores[-1], **moment):
            break
        kills += 1
    attempt(stores[-1])

whole = jaxsweep.load("whole")
for store in stores:
    results = jaxsweep.load(store)
    pd.testing.assert_frame_equal(results.table, whole.table, check_exact=True)
    pd.testing.assert_frame_equal(results.curves(), whole.curves(), check_exact=True)
    assert sum(len(pd.read_parquet(path)) for path in Path(store).glob("runs/*/*.parquet")) == len(whole) == 60
print(f"{kills} kills, {len(list(Path().glob('killed_*/**/.*.partial')))} torn files")
