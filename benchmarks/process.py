"""Every measurement gets a process of its own, so that its imports, caches and memory are its own too."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def timed(*arguments, cache=None, status=0):
    """Runs Python. Returns its wall time, its peak memory, and the JSON on its last line if there is one."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        environment = os.environ | {"XDG_CACHE_HOME": cache or scratch, "PYTHONPATH": str(ROOT)}
        environment |= {"TORCHINDUCTOR_CACHE_DIR": scratch, "BENCHMARK_BEGAN": str(time.time())}
        began = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, cwd=scratch, stdout=output, stderr=output)
        _, ended, usage = os.wait4(process.pid, 0)
        measured = {"wall": time.perf_counter() - began, "memory": usage.ru_maxrss * 1024}
        output.seek(0)
        text = output.read()
    if os.waitstatus_to_exitcode(ended) != status:
        raise RuntimeError(f"{' '.join(command)} failed:\n{text[-3000:]}")
    lines = [line for line in text.splitlines() if line.startswith("{")]
    return measured | (json.loads(lines[-1]) if lines else {})


def call(function, *arguments, **options):
    """`function(*arguments)` in a new process. It is named as `module.function`, and returns a dict."""
    module, name = function.split(".")
    code = f"import json; from benchmarks.{module} import {name}; print(json.dumps({name}(*{arguments!r})))"
    return timed("-c", code, **options)


def medians(measure, rounds):
    """Repeats `measure`, which times some processes in turn, and keeps each one's round of median wall time."""
    found = [measure() for _ in range(rounds)]
    return {name: sorted((each[name] for each in found), key=lambda run: run["wall"])[rounds // 2] for name in found[0]}


def since_start():
    return time.time() - float(os.environ["BENCHMARK_BEGAN"])
