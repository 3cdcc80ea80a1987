"""A posterior as a popsummary file, the LVK's format for population results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.runtime.formats import buffered, stamp


class Grid(NamedTuple):
    """`rates` has one row for each draw."""

    positions: np.ndarray
    rates: np.ndarray
    description: str


def write_popsummary(
    path: Path,
    posterior: Posterior,
    model_name: str,
    units: Mapping[str, str],
    events: Sequence[str],
    grids: Mapping[str, Grid],
) -> None:
    names = list(posterior.draws)
    lists = {
        "hyperparameters": names,
        "hyperparameter_units": [units.get(name, "").replace("M☉", "solMass") for name in names],
        "model_names": [model_name],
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
