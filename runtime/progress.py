"""Progress bars, shown on a terminal only."""

import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_QUIET = threading.Event()


def show_progress(shown: bool = True) -> None:
    """Turn progress bars off, or on again."""
    (_QUIET.clear if shown else _QUIET.set)()


def is_quiet() -> bool:
    return _QUIET.is_set()


def progress_bar(
    description: str, total: float | None, unit: str, items: Iterable[Any] | None = None
) -> tqdm:
    # The tasks of a study run on other threads, where their own bars would bury the study's.
    hidden = _QUIET.is_set() or threading.current_thread() is not threading.main_thread()
    return tqdm(
        items, description, total, unit=f" {unit}", disable=hidden or None, leave=False, delay=1
    )
