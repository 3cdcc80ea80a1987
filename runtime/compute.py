"""JAX settings, and running compiled functions on every core."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from bhpop.runtime.errors import require_count
from bhpop.runtime.progress import progress_bar

type Precision = Literal["single", "double"]

CORES = os.process_cpu_count() or 1
_THREADS = ContextVar("threads", default=CORES)
# The lower level compiles sooner and runs as fast.
_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}
_SERIAL = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# `threaded` spreads calls of a kernel over the cores. XLA itself spreads a lone kernel.
kernel = partial(jax.jit, compiler_options=_OPTIONS | _SERIAL)
lone_kernel = partial(jax.jit, compiler_options=_OPTIONS)


def on_cpu() -> bool:
    """Whether JAX runs on a CPU, and not an accelerator."""
    return jax.default_backend() == "cpu"


def float_type(precision: Precision) -> Any:
    """The NumPy type of that precision."""
    return np.float64 if precision == "double" else np.float32


def thread_count() -> int:
    """How many threads this one may spread its work over."""
    return _THREADS.get()


@contextmanager
def sharing_cores(tasks: int) -> Iterator[None]:
    """Leave this thread its share of the cores, while `tasks` run side by side."""
    token = _THREADS.set(max(CORES // tasks, 1))
    try:
        yield
    finally:
        _THREADS.reset(token)


@contextmanager
def using(precision: Precision) -> Iterator[None]:
    """Set JAX's precision for this thread, whatever other libraries set for the process."""
    with jax.enable_x64(precision == "double"), jax.default_matmul_precision("highest"):
        yield


def serial_blas() -> AbstractContextManager[Any]:
    """The samplers' matrices are small, and idle BLAS threads spin on cores that others need."""
    limits: AbstractContextManager[Any] = threadpool_limits(1, "blas")
    return limits


def shares_of(count: int, most: int) -> list[slice]:
    """Runs of at most `most` rows, and enough of them for every thread."""
    size = min(-(-count // thread_count()), most)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _pool() -> ThreadPoolExecutor:
    """Lasting threads keep their memory mapped. What they call does not spread any further."""
    return ThreadPoolExecutor(CORES, initializer=_THREADS.set, initargs=(1,))


def threaded[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    precision: Precision = "single",
    progress: str | None = None,
) -> list[Result]:
    """Map on one thread per core: XLA leaves small kernels on a single core."""

    def task(item: Item) -> Result:
        with using(precision):
            return function(item)

    work = list(items)
    results = (_pool().map if min(len(work), thread_count()) > 1 else map)(task, work)
    return list(progress_bar(progress, len(work), "parts", results) if progress else results)


@contextmanager
def warming_up(*calls: Callable[[], Any]) -> Iterator[None]:
    """Make `calls` beside the main work, so that their code is compiled by the time it is needed.

    Their errors are dropped: the real calls raise them again.
    """
    with ThreadPoolExecutor(1) as pool:
        for call in calls:
            pool.submit(call)
        yield


def padded_slice(column: np.ndarray, start: int, size: int, dtype: Any = None) -> np.ndarray:
    """`size` rows from `start`, repeating the last row past the end."""
    rows = np.asarray(column[start : start + size], dtype)
    return rows if len(rows) == size else rows[np.minimum(np.arange(size), len(rows) - 1)]


def in_batches(
    function: Callable[[Any], Any],
    columns: Any,
    size: int,
    precision: Precision = "single",
) -> Any:
    """Apply `function` to rows of `columns`, always `size` at a time so that it compiles once."""
    count = len(jax.tree.leaves(columns)[0])

    def batch(start: int) -> Any:
        rows = jax.tree.map(lambda column: padded_slice(column, start, size), columns)
        return jax.device_get(function(rows))

    results = threaded(batch, range(0, count, size), precision)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def over_draws(function: Callable[[Any], Any], draws: Any) -> Any:
    """Map inside compiled code: in turn on a CPU, to stay in its cache; all at once on a GPU."""
    return jax.lax.map(function, draws) if on_cpu() else jax.vmap(function)(draws)


def over_some_draws(
    function: Callable[[Any], Any], draws: Any, start: Any, count: Any, room: int
) -> Any:
    """`over_draws` on `room` rows from `start`. On a CPU, those past `count` cost nothing."""

    def row(place: Any) -> Any:
        return function(jax.tree.map(lambda column: column[start + place], draws))

    if not on_cpu():
        return jax.vmap(row)(jnp.arange(room))

    def fill(place: Any, results: Any) -> Any:
        return jax.tree.map(
            lambda rows, new: jax.lax.dynamic_update_index_in_dim(rows, new, place, 0),
            results,
            row(place),
        )

    shapes = jax.eval_shape(row, 0)
    empty = jax.tree.map(lambda one: jnp.empty((room, *one.shape), one.dtype), shapes)
    return jax.lax.fori_loop(0, count, fill, empty)


def padded_size(count: int) -> int:
    """The next of a few sizes, at most 1/8 above `count`, so that similar jobs share code."""
    step = 1 << max((count - 1).bit_length() - 4, 0)
    return -(-count // step) * step


def random_generator(seed: int | np.random.Generator) -> np.random.Generator:
    """A generator from a checked seed, or the generator given."""
    if not isinstance(seed, np.random.Generator):
        require_count("seed", seed, 0, 2**63 - 1)
    return np.random.default_rng(seed)
