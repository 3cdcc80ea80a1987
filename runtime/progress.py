"""Progress bars, with the time left."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# A log or a notebook keeps every update, so it gets few, and none from a short job.
LOG_SECONDS = 20
_QUIET = threading.Event()


def show_progress(shown: bool = True) -> None:
    """Turn progress bars off, or on again."""
    (_QUIET.clear if shown else _QUIET.set)()


def announce(text: str) -> None:
    """Tell the user, unless progress is hidden."""
    if not _QUIET.is_set():
        print(text, file=sys.stderr)


def progress_bar(
    description: str, total: float | None, unit: str, items: Iterable[Any] | None = None
) -> tqdm:
    """A bar that appears only once a job has lasted a while."""
    # The tasks of a study run on other threads, where their own bars would bury the study's.
    hidden = _QUIET.is_set() or threading.current_thread() is not threading.main_thread()
    delay, pause = (1, 0.1) if sys.stderr.isatty() else (LOG_SECONDS, LOG_SECONDS)
    return tqdm(
        items,
        description,
        total,
        leave=False,
        unit=f" {unit}",
        disable=hidden,
        delay=delay,
        mininterval=pause,
        miniters=0,
    )
