"""Reading found injections, whatever their layout."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bhpop.catalogs.event_columns import gwpopulation_samples
from bhpop.catalogs.event_lists import MAX_FAR
from bhpop.catalogs.injection_layouts import Thresholds, read_lvk_injections, total
from bhpop.catalogs.injections import MAX_INJECTIONS, Injections, combined
from bhpop.catalogs.stored import read_stored_injections
from bhpop.populations.binaries import SPIN_RANGES
from bhpop.runtime.errors import InputError, require_positive
from bhpop.runtime.formats import has_stamp, provenance, reading

MAX_YEARS = 100.0
_GWPOPULATION = ("mass_1", "mass_2", "mass_ratio", "redshift", "prior", "ln_prior", *SPIN_RANGES)


def read_injections(
    *sources: str | Path | Mapping[str, Any],
    max_far: float = 1.0,
    min_snr: float = 10.0,
    searches: Iterable[str] = (),
) -> Injections:
    """Read an HDF5 file, or a dict in gwpopulation's convention; several are of separate runs.

    Args:
        max_far: In the LVK's files, an injection is found below this false-alarm rate per year.
        min_snr: Or, in O1 and O2, above this network SNR.
        searches: Count only the searches whose names contain one of these; by default, all.
    """
    require_positive("the false-alarm threshold", max_far)
    require_positive("the SNR threshold", min_snr)
    if not sources:
        raise InputError("give one or more injection files")
    limits = Thresholds(
        max_far, min_snr, [searches] if isinstance(searches, str) else list(searches)
    )
    return combined([_read(source, limits) for source in sources])


def _read(source: str | Path | Mapping[str, Any], limits: Thresholds) -> Injections:
    if not isinstance(source, str | Path):
        return _already_found(
            _from_gwpopulation(source, [source], Path("the injections"), {}), limits
        )
    path = Path(source)
    with reading(path, "an HDF5 injection file"), h5py.File(path) as file:
        if has_stamp(file.attrs, "injections"):
            return _already_found(read_stored_injections(file, path), limits)
        if "mass_1" in file and "redshift" in file:
            return _already_found(
                _from_gwpopulation(file, [file, file.attrs], path, provenance(path)), limits
            )
        if (
            isinstance(file.get("events"), h5py.Dataset)
            or "injections" in file
            or "sampling_pdf" in file
        ):
            return read_lvk_injections(file, path, limits)
    raise InputError(
        f"{path}: holds no injections in an LVK layout or in gwpopulation's convention"
    )


def _already_found(injections: Injections, limits: Thresholds) -> Injections:
    """Such a set keeps no false-alarm rates, so another threshold would silently do nothing."""
    origin, usual = injections.origin, Thresholds()
    if (
        limits.max_far not in (usual.max_far, float(origin.get(MAX_FAR, "nan")))
        or limits.min_snr not in (usual.min_snr, float(origin.get("min_snr", "nan")))
        or " ".join(limits.searches) not in ("", origin.get("searches"))
    ):
        raise InputError(
            f"{injections.place}: holds only injections already counted as found, so no other "
            "threshold or search can be applied; use the LVK's own file"
        )
    return injections


def _from_gwpopulation(
    holder: Mapping[str, Any], totals: list[Any], place: Path, origin: dict[str, str]
) -> Injections:
    generated, years = (
        total(totals, [name], place) for name in ("total_generated", "analysis_time")
    )
    if years > MAX_YEARS:
        raise InputError(f"{place}: analysis_time is {years:g}; it must be in years")
    wanted = {name: holder[name] for name in _GWPOPULATION if name in holder}
    for name in {"mass_1", "redshift", "ln_prior" if "ln_prior" in wanted else "prior"} - set(
        wanted
    ):
        raise InputError(f"{place}: lacks the column {name}")
    if (count := max(map(len, wanted.values()))) > MAX_INJECTIONS:
        raise InputError(f"{place}: has {count:,} rows; the limit is {MAX_INJECTIONS:,}")
    columns = {name: np.asarray(column, float) for name, column in wanted.items()}
    return Injections(
        gwpopulation_samples(columns, str(place), None), generated, years, origin=origin
    )
