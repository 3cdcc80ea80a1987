"""Progress bars, shown on a terminal only."""

from tqdm import tqdm


def progress_bar(description: str, total: float | None, unit: str) -> tqdm:
    return tqdm(desc=description, total=total, unit=f" {unit}", disable=None, leave=False, delay=1)
