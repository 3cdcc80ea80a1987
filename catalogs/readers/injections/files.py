"""Reading found injections, whatever their layout."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from bhpop.catalogs.event_lists import MAX_FAR
from bhpop.catalogs.injections import Injections, combined
from bhpop.catalogs.readers.injections.frames import read_gwpopulation_injections
from bhpop.catalogs.readers.injections.layouts import (
    Thresholds,
    is_companion,
    is_lvk,
    read_lvk_injections,
)
from bhpop.catalogs.readers.injections.stated_runs import STATED_RUNS, run_names, with_stated_runs
from bhpop.catalogs.readers.injections.tables import (
    ColumnMap,
    InjectionTable,
    column_map,
    frame_table,
    hdf5_table,
    map_advice,
    text_table,
)
from bhpop.catalogs.stored import read_stored_injections
from bhpop.runtime.errors import InputError, require_positive
from bhpop.runtime.storage.formats import has_stamp, provenance, reading

# The entry of `origin` that keeps the column map, as JSON.
COLUMN_MAP = "columns"
_TEXT = (".csv", ".tsv", ".dat", ".txt")


def read_injections(
    *sources: str | Path | Mapping[str, Any],
    max_far: float = 1.0,
    min_snr: float = 10.0,
    searches: Iterable[str] = (),
    columns: Mapping[str, str | None] | None = None,
    runs: Iterable[str] = (),
) -> Injections:
    """Read an HDF5 file, a text table, a dict or a pandas frame; several are of separate runs.

    Args:
        max_far: In the LVK's files, an injection is found below this false-alarm rate per year.
        min_snr: In O1 and O2, an injection is found above this network SNR.
        searches: Count only the searches whose names contain one of these; by default, all.
        columns: The file's own name for each of bhpop's, as in {"mass_1": "m1", "prior": "pdraw"}.
            None leaves a column unread.
        runs: The observing runs of all the injections, such as O3, where they do not tell.
    """
    require_positive("the false-alarm threshold", max_far)
    require_positive("the SNR threshold", min_snr)
    if not sources:
        raise InputError("give one or more injection files")
    limits = Thresholds(
        max_far, min_snr, [searches] if isinstance(searches, str) else list(searches)
    )
    stated, runs = column_map(columns or {}), run_names(runs)
    parts = [_read(source, limits, stated) for source in sources]
    used = {name for part in parts for name in json.loads(part.origin.get(COLUMN_MAP, "{}"))}
    for name in (name for name in stated if name not in used):
        raise InputError(
            f"{' + '.join(part.place for part in parts)}: has no column {stated[name] or name} "
            "that a map could apply to; correct the column map, or leave it out"
        )
    return with_stated_runs(combined(parts), runs)


def recorded_choices(origin: Mapping[str, str]) -> dict[str, Any]:
    """The options with which `read_injections` reads a file again as its `origin` records."""
    choices: dict[str, Any] = {n: float(origin[n]) for n in (MAX_FAR, "min_snr") if n in origin}
    return choices | {
        "searches": origin.get("searches", "").split(),
        "columns": json.loads(origin.get(COLUMN_MAP, "{}")),
        "runs": origin.get(STATED_RUNS, "").split(),
    }


def _read(source: Any, limits: Thresholds, stated: ColumnMap) -> Injections:
    if not isinstance(source, str | Path):
        try:
            return _from_frame(frame_table(source, "the injections", stated), limits, {})
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"the injections: are not columns of numbers: {error}") from error
    path = Path(source)
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(
            f"{path}: a pickle can run code, so bhpop opens none; pass its dict in Python"
        )
    if path.suffix.lower() in _TEXT:
        with reading(path, "a text table"):
            return _from_frame(text_table(path, stated), limits, provenance(path))
    with reading(path, "an HDF5 injection file"), h5py.File(path) as file:
        if has_stamp(file.attrs, "injections"):
            return _already_found(_stored(file, path), limits)
        table = hdf5_table(file, path, stated)
        if "prior" in table or "ln_prior" in table:
            return _from_frame(table, limits, provenance(path))
        if not is_lvk(table):
            raise InputError(
                f"{path}: holds no injections in an LVK layout or in gwpopulation's convention. "
                f"If their draw density has another name, give {map_advice('prior')}. Its names "
                f"include {', '.join(table.own_names or list(file))[:400]}"
            )
        table.require_one_frame()
        injections = read_lvk_injections(table, limits, provenance(path) | _map_record(table))
        if MAX_FAR in injections.origin:
            return injections
        # O1 and O2 have no searches, so a choice of those concerns only the files beside it.
        applying = Thresholds(min_snr=limits.min_snr) if is_companion(table) else limits
        return _already_found(injections, applying)


def _map_record(table: InjectionTable) -> dict[str, str]:
    return {COLUMN_MAP: json.dumps(table.used_map)} if table.used_map else {}


def _from_frame(table: InjectionTable, limits: Thresholds, origin: dict[str, str]) -> Injections:
    table.require_one_frame()
    return _already_found(read_gwpopulation_injections(table, origin | _map_record(table)), limits)


def _stored(file: h5py.File, path: Path) -> Injections:
    """A recorded map is that of the first source, and must not be used on this file."""
    injections = read_stored_injections(file, path)
    origin = {
        f"released_{key}" if key == COLUMN_MAP else key: text
        for key, text in injections.origin.items()
    }
    return replace(injections, origin=origin)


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
