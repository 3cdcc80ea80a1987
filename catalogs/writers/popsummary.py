"""A posterior as a popsummary file, the LVK's format for population results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.priors import upright
from bhpop.populations.model import Model
from bhpop.runtime.storage.formats import buffered, stamp


class Grid(NamedTuple):
    """`rates` has one row for each draw."""

    positions: np.ndarray
    rates: np.ndarray
    description: str


def write_popsummary(
    path: Path,
    posterior: Posterior,
    model: Model,
    units: Mapping[str, str],
    events: Sequence[str],
    grids: Mapping[str, Grid],
) -> None:
    """Row i of each grid belongs to draw i."""
    names, labels = list(posterior.draws), model.labels()
    lists = {
        "hyperparameters": names,
        "hyperparameter_units": [units.get(name, "").replace("M☉", "solMass") for name in names],
        "hyperparameter_latex_labels": [f"${labels.get(n, upright(n))}$" for n in names],
        "model_names": [model.name],
        "events": list(events),
    }
    with buffered(path) as buffer, h5py.File(buffer, "w", libver=("v108", "v110")) as file:
        file.attrs.update(stamp("popsummary") | lists)
        file.create_group("prior")
        file["posterior/hyperparameter_samples"] = np.column_stack(list(posterior.draws.values()))
        for name, grid in grids.items():
            group = file.create_group(f"posterior/rates_on_grids/{name}")
            group.update({"positions": grid.positions[None], "rates": grid.rates})
            group.attrs.update({"parameters": name, "description": grid.description})
