"""A number that a paper quotes, beside ours and its sampling error."""

from typing import Any

import numpy as np

from bhpop.catalogs.posterior import quantiles
from bhpop.catalogs.weights import quantile_error

type Row = dict[str, Any]


def interval_row(quantity: str, paper: str, draws: np.ndarray, effective: float) -> Row:
    """The error is that of the least certain of the three quantiles."""
    ours = quantiles(draws)
    error = quantile_error(draws, np.ones(len(draws))) * (ours["q95"] - ours["q05"])
    error *= max(len(draws) / effective, 1) ** 0.5
    return {"quantity": quantity, "paper": paper, **ours, "error": float(error)}


def probability_row(quantity: str, paper: str, holds: np.ndarray, effective: float) -> Row:
    share, count = float(np.mean(holds)), min(effective, len(holds))
    error = max((share * (1 - share) / count) ** 0.5, 1 / count)
    return {"quantity": quantity, "paper": paper, "probability": share, "error": error}
