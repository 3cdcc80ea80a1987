"""Progress bars, shown on a terminal only."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    description: str, total: float | None, unit: str, items: Iterable[Any] | None = None
) -> tqdm:
    return tqdm(items, description, total, unit=f" {unit}", disable=None, leave=False, delay=1)
