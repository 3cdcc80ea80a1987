"""Numbered, independent tasks on Dask: in this process, or on the workers of a scheduler."""

import logging
import pickle
import sys
import sysconfig
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from bhpop.runtime.compilations import keep_compilations
from bhpop.runtime.compute import CORES, serial_blas, sharing_cores
from bhpop.runtime.errors import BhpopError, InputError, require_count
from bhpop.runtime.progress import announce, progress_bar
from bhpop.runtime.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from distributed.deploy import Cluster

# A cluster brings its TLS credentials, which an address cannot.
type Scheduler = Cluster | str | None
MAX_CATALOGS = 100_000
# Beyond this many tasks, each spreads its own kernels over the cores, which takes less memory.
LOCAL_TASKS = min(CORES, 8)
CONNECT_SECONDS = 10

# One copy of a job serves all its tasks in a process; a copy for each would recompile its model.
_JOBS: dict[str, Callable[[int], Any]] = {}
_LOCK = threading.Lock()


def task_generator(seed: int, *numbers: int) -> np.random.Generator:
    """Random numbers that belong to a task, whichever worker runs it and whenever."""
    require_count("seed", seed, 0, 2**63 - 1)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=numbers))


def _perform(key: str, packed: bytes, number: int) -> tuple[int, Any]:
    import distributed

    with _LOCK:
        if key not in _JOBS:
            keep_compilations()
            serial_blas()
            _JOBS.clear()
            _JOBS[key] = pickle.loads(packed)
        job = _JOBS[key]
    try:
        with sharing_cores(distributed.get_worker().state.nthreads):
            return number, job(number)
    except BhpopError as error:
        return number, error


def _packed(job: Callable[[int], Any]) -> bytes:
    """The user's own modules travel by value, since workers cannot import them."""
    installed = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        plain = file and "." not in name and not hasattr(module, "__path__")
        if plain and file and file.endswith(".py") and not file.startswith(installed):
            cloudpickle.register_pickle_by_value(module)
    return bytes(cloudpickle.dumps(job))


@contextmanager
def _client(scheduler: Scheduler) -> Iterator[Any]:
    import distributed

    with ExitStack() as stack:
        # Threads share compiled code, and need no __main__ guard in the user's script.
        target = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=1,
                threads_per_worker=LOCAL_TASKS,
                processes=False,
                memory_limit=0,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{scheduler}: no Dask scheduler answers there: {error}") from error
        yield stack.enter_context(closing(client))


def run_tasks[Outcome](
    job: Callable[[int], Outcome], numbers: Iterable[int], scheduler: Scheduler = None
) -> Iterator[tuple[int, Outcome]]:
    """Yield (number, job(number)) as each ends. `numbers` is drawn on only as workers free up."""
    import distributed

    key, waiting = uuid.uuid4().hex, iter(numbers)
    with serial_blas(), _client(scheduler) as client:
        _JOBS[key] = job
        # As a task and not as scattered data, the job outlives the worker that holds it.
        packed = client.submit(bytes, _packed(job) if scheduler else b"", key=f"job-{key}")
        running = distributed.as_completed(loop=client.loop)
        try:
            while True:
                room = 2 * max(sum(client.nthreads().values()), 1) - running.count()
                for number in islice(waiting, max(room, 0)):
                    name = f"task-{key}-{number}"
                    running.add(client.submit(_perform, key, packed, number, key=name))
                if running.is_empty():
                    return
                number, outcome = next(running).result()
                if isinstance(outcome, BhpopError):
                    raise outcome
                yield number, outcome
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise BhpopError(
                f"{scheduler}: lost its scheduler or workers; run the same command to resume"
            ) from error
        finally:
            _JOBS.pop(key, None)


def run_all[Outcome](
    title: str, job: Callable[[int], Outcome], numbers: Sequence[int], scheduler: Scheduler
) -> list[Outcome]:
    """job(number) for each of `numbers`, in their order."""
    done = dict(progress_bar(title, len(numbers), "parts", run_tasks(job, numbers, scheduler)))
    return [done[number] for number in numbers]


def run_catalogs(
    job: Callable[[int], dict[str, Any]],
    count: int,
    checkpoint: Checkpoint,
    scheduler: Scheduler,
    first: int = 0,
) -> list[dict[str, Any]]:
    """job(0) to job(count − 1), each saved as it ends, and skipped if the checkpoint has it.

    Jobs that share a checkpoint number their parts from another `first` each.
    """
    names = [f"catalog-{first + number}.json" for number in range(count)]
    missing = [number for number, name in enumerate(names) if not checkpoint.has(name)]
    if len(missing) < count:
        announce(f"Resuming: {count - len(missing):,} of {count:,} catalogs are done")
    with progress_bar("Catalogs", len(missing), "catalogs") as bar:
        for number, record in run_tasks(job, missing, scheduler) if missing else ():
            checkpoint.write(names[number], record)
            bar.update()
    return [checkpoint.read(name) for name in names]
