"""A number that a paper quotes, beside ours and its sampling error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import quantiles
from bhpop.catalogs.weights import quantile_error
from bhpop.populations.model import Model

type Row = dict[str, Any]
# The fits of a paper by name, and notes on how they differ from its own.
type Jobs = tuple[dict[str, tuple[Model, Catalog, Injections]], dict[str, str]]


def have_spins(names: Sequence[str], events: Catalog, injections: Injections) -> bool:
    """Whether every event and the injections have these spins."""
    sets = [injections.samples, *(event.samples for event in events)]
    return all(samples.has_spin(name) for samples in sets for name in names)


def interval_row(quantity: str, paper: str, draws: np.ndarray, effective: float) -> Row:
    """The error is that of the least certain of the three quantiles."""
    ours = quantiles(draws)
    error = quantile_error(draws, np.ones(len(draws))) * (ours["q95"] - ours["q05"])
    error *= max(len(draws) / effective, 1) ** 0.5
    return {"quantity": quantity, "paper": paper, **ours, "error": float(error)}


def probability_row(quantity: str, paper: str, holds: np.ndarray, effective: float) -> Row:
    """The share of draws for which a statement `holds`, with its binomial error."""
    share, count = float(np.mean(holds)), min(effective, len(holds))
    error = max((share * (1 - share) / count) ** 0.5, 1 / count)
    return {"quantity": quantity, "paper": paper, "probability": share, "error": error}
