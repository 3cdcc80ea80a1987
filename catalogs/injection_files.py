"""Reading found injections, in gwpopulation's convention or from bhpop's own files."""

from pathlib import Path

import h5py
import numpy as np

from bhpop.catalogs.injections import MAX_INJECTIONS, Injections
from bhpop.catalogs.samples import Samples, SourceFrame, require_rows
from bhpop.catalogs.stored import read_stored_injections, require_size
from bhpop.populations.binaries import COMPONENT_SPINS
from bhpop.populations.cosmology import choose_cosmology
from bhpop.runtime.errors import InputError
from bhpop.runtime.formats import has_stamp, provenance, reading


def read_injections(path: str | Path) -> Injections:
    """Read an HDF5 file of found injections."""
    path = Path(path)
    with reading(path, "an HDF5 injection file"), h5py.File(path) as file:
        if has_stamp(file.attrs, "injections"):
            return read_stored_injections(file, path)
        if "mass_1" in file and "redshift" in file:
            return _read_gwpopulation(file, path)
        if "injections" in file and "total_generated" not in {
            *file.attrs,
            *file["injections"].attrs,
        }:
            raise InputError(_lacks(path, "total_generated and the analysis time"))
        raise InputError(
            f"{path}: holds no injections that bhpop reads; expected the datasets mass_1, "
            "mass_ratio, redshift, prior, total_generated and analysis_time"
        )


def _lacks(path: Path, what: str) -> str:
    return f"{path}: lacks {what}, without which the injections cannot be normalised"


def _read_gwpopulation(file: h5py.File, path: Path) -> Injections:
    """Source-frame columns, and `prior` as the draw density over exactly those columns."""

    def total(name: str) -> float:
        if name not in file and name not in file.attrs:
            raise InputError(_lacks(path, name))
        return float(file[name][()] if name in file else file.attrs[name])

    def column(name: str) -> np.ndarray:
        require_size(file[name], MAX_INJECTIONS, path)
        return np.asarray(file[name][()], float)

    totals = total("total_generated"), total("analysis_time")
    columns = {name: column(name) for name in ("mass_1", "mass_ratio", "redshift", "prior")}
    for name, values in columns.items():
        require_rows(values > 0, str(path), f"{name} is not a positive number")
    spins = {name: column(name) for name in COMPONENT_SPINS if name in file}
    if len(spins) < len(COMPONENT_SPINS) and (spins or "chi_eff" in file):
        raise InputError(
            f"{path}: cannot tell which spins `prior` is a density over; give all of "
            f"{', '.join(COMPONENT_SPINS)}, or no spin column"
        )
    mass_1, ratio, redshift, prior = columns.values()
    max_spin = max(spins["a_1"].max(), spins["a_2"].max()) if spins else 1.0
    log_prior = np.log(prior / mass_1) + (2 * np.log(2 * max_spin) if spins else 0)
    source = SourceFrame(mass_1, ratio * mass_1, redshift, log_prior)
    samples = Samples.from_source_frame(source, choose_cosmology(), spins, float(max_spin))
    return Injections(samples, *totals, origin=provenance(path))
