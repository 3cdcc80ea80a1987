"""JAX settings, and running compiled functions on every core."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import jax
import numpy as np
import platformdirs

from bhpop.runtime.errors import require_count
from bhpop.runtime.progress import progress_bar

Precision = Literal["single", "double"]
Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# For kernels that `threaded` already spreads over the cores. A GPU ignores these.
KERNEL_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_multi_thread_eigen": False}


def keep_compilations() -> None:
    """Keep compiled code in the user's cache folder, unless JAX already has a cache."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("bhpop"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


@contextmanager
def using(precision: Precision) -> Iterator[None]:
    """Set JAX's precision for this thread, whatever other libraries set for the process."""
    with jax.enable_x64(precision == "double"), jax.default_matmul_precision("highest"):
        yield


def threaded(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    precision: Precision = "single",
    progress: str | None = None,
) -> list[Result]:
    """Map on one thread per core: XLA leaves small kernels on a single core."""

    def task(item: Item) -> Result:
        with using(precision):
            return function(item)

    pool, work = ThreadPoolExecutor(CORES), list(items)
    try:
        results = pool.map(task, work)
        return list(progress_bar(progress, len(work), "parts", results) if progress else results)
    finally:
        pool.shutdown(cancel_futures=True)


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
    function: Callable[[dict[str, np.ndarray]], Any],
    columns: Mapping[str, np.ndarray],
    size: int,
    precision: Precision = "single",
) -> Any:
    """Apply `function` to rows of `columns`, always `size` at a time so that it compiles once."""
    count = len(next(iter(columns.values())))

    def batch(start: int) -> Any:
        rows = {name: padded_slice(column, start, size) for name, column in columns.items()}
        return jax.device_get(function(rows))

    results = threaded(batch, range(0, count, size), precision)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def over_draws(function: Callable[[Any], Any], draws: Any) -> Any:
    """Map inside compiled code: in turn on a CPU, to stay in its cache; all at once on a GPU."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(function, draws)
    return jax.vmap(function)(draws)


def padded_size(count: int) -> int:
    """The next of a few sizes, at most 1/8 above `count`, so that similar jobs share code."""
    step = 1 << max((count - 1).bit_length() - 4, 0)
    return -(-count // step) * step


def random_generator(seed: int | np.random.Generator) -> np.random.Generator:
    if not isinstance(seed, np.random.Generator):
        require_count("seed", seed, 0, 2**63 - 1)
    return np.random.default_rng(seed)
