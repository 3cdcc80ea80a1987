"""Timing calls and whole processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
LONG_SECONDS = 40


class Timed(NamedTuple):
    seconds: float
    gigabytes: float
    reply: dict


def median_seconds(call, repeats):
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def serve(**tasks):
    """The other end of `run_task`: python SCRIPT TASK REQUEST.json REPLY.json."""
    task, request, reply = sys.argv[1:]
    Path(reply).write_text(json.dumps(tasks[task](json.loads(Path(request).read_text()))))


def run_task(script, task, request, cache=None, python=sys.executable):
    """A process of its own, with JAX's compilation cache in `cache` or else empty."""
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "request.json"), Path(scratch, "reply.json")
        files[0].write_text(json.dumps(request, default=str))
        settings = {
            "JAX_COMPILATION_CACHE_DIR": cache or scratch,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.02",
        }
        start = time.perf_counter()
        process = subprocess.Popen(
            [python, HERE / script, task, *files],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"{script} {task} failed: {request}")
        gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        return Timed(seconds, gigabytes, json.loads(files[1].read_text()))


def run_command(*arguments, cache=None):
    return run_task("ours.py", "command", arguments, cache)


def cold_and_warm(*arguments):
    """A bhpop command with an empty compilation cache, and again with what that run left.

    Compiling is a small share of a long run, so that is not repeated.
    """
    with tempfile.TemporaryDirectory() as cache:
        cold = run_command(*arguments, cache=cache)
        return cold, run_command(*arguments, cache=cache) if cold.seconds < LONG_SECONDS else None


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    def text(cell):
        if isinstance(cell, float):
            return f"{cell:,.{0 if cell >= 100 else 1 if cell >= 1 else 2}f}"
        return f"{cell:,}" if isinstance(cell, int) else cell

    print("|", " | ".join(map(text, cells)), "|", flush=True)
