"""Events and injections in gwpopulation's convention."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import SPIN_SETS
from bhpop.populations.redshift.cosmology import LVK_NAME, choose_cosmology
from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.formats import buffered
from bhpop.runtime.storage.tables import write_table


def to_gwpopulation(
    events: Catalog, injections: Injections, spins: Sequence[str] = (), cosmology: Any = LVK_NAME
) -> tuple[list[dict[str, np.ndarray]], dict[str, Any]]:
    """Columns for each event (wrap each in a pandas frame), and for the injections.

    Masses are in the source frame, and `prior` is a density over exactly the columns returned.
    `spins` is empty, ["chi_eff"], or the four names a_1, a_2, cos_tilt_1 and cos_tilt_2.
    """
    if set(spins) not in map(set, SPIN_SETS):
        raise InputError(f"export no spins, or {'; or '.join(map(' '.join, SPIN_SETS[1:]))}")

    def columns(samples: Samples, place: str) -> dict[str, np.ndarray]:
        source = samples.source_frame(choose_cosmology(cosmology))
        chosen = samples.spin_columns(spins, place)
        prior = source.mass_1 * np.exp(source.log_prior + samples.log_isotropic_spins(chosen))
        masses = {"mass_1": source.mass_1, "mass_ratio": samples.mass_ratio}
        return masses | {"redshift": source.redshift, **chosen, "prior": prior}

    totals = {
        "total_generated": injections.total_generated,
        "analysis_time": injections.analysis_time,
    }
    frames = [columns(event.samples, event.place) for event in events]
    return frames, columns(injections.samples, injections.place) | totals


def write_for_gwpopulation(
    folder: Path, events: Catalog, injections: Injections, spins: Sequence[str]
) -> None:
    """events/NAME.csv, and injections.h5. Names that are unsafe in a path become numbers."""
    frames, found = to_gwpopulation(events, injections, spins)
    (folder / "events").mkdir()
    safe = all(re.fullmatch(r"\w[\w.-]{0,99}", name) for name in events.names)
    distinct = len({name.lower() for name in events.names}) == len(events)
    for number, (name, columns) in enumerate(zip(events.names, frames, strict=True), 1):
        write_table(
            folder / "events" / f"{name if safe and distinct else f'event-{number:05d}'}.csv",
            columns,
        )
    with buffered(folder / "injections.h5") as buffer, h5py.File(buffer, "w") as file:
        file.update(found)
