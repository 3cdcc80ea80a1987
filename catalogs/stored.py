"""bhpop's own HDF5 files of events and injections."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from bhpop.catalogs.events import MAX_EVENTS, MAX_SAMPLES, Catalog, Event
from bhpop.catalogs.injections import MAX_INJECTIONS, PLAN, Injections
from bhpop.catalogs.samples import COLUMNS, Samples
from bhpop.populations.binaries import SPIN_RANGES
from bhpop.runtime.errors import InputError
from bhpop.runtime.formats import check_stamp, provenance, stamp


def require_size(dataset: h5py.Dataset, limit: int, path: Path) -> None:
    if dataset.size > limit:
        raise InputError(f"{path}: has {dataset.size:,} rows; the limit is {limit:,}")


def _plan(entries: Mapping[str, str]) -> dict[str, str]:
    return {PLAN: str(entries[PLAN])} if PLAN in entries else {}


def _write_samples(group: h5py.Group, samples: Samples) -> None:
    group.attrs["max_spin"] = samples.max_spin
    for name, column in samples.columns.items():
        group[name] = column.astype(np.float32)


def _read_samples(group: h5py.Group, limit: int, path: Path) -> Samples:
    def column(name: str) -> np.ndarray:
        require_size(group[name], limit, path)
        return np.asarray(group[name][()], float)

    mass_1, mass_2, distance, log_prior = map(column, COLUMNS)
    spins = {name: column(name) for name in SPIN_RANGES if name in group}
    return Samples(mass_1, mass_2, distance, log_prior, spins, float(group.attrs["max_spin"]))


def write_events(path: Path, catalog: Catalog) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(stamp("events") | _plan(catalog.events[0].origin))
        file["names"] = np.array(catalog.names, h5py.string_dtype())
        for index, event in enumerate(catalog):
            _write_samples(file.create_group(f"events/{index}"), event.samples)


def read_stored_events(file: h5py.File, path: Path) -> list[Event]:
    check_stamp(file.attrs, "events", path)
    require_size(file["names"], MAX_EVENTS, path)
    origin, events, room = provenance(path) | _plan(file.attrs), [], MAX_SAMPLES
    for index, name in enumerate(file["names"].asstr()[()]):
        events.append(Event(name, _read_samples(file[f"events/{index}"], room, path), origin))
        room -= len(events[-1].samples)
    return events


def write_injections(path: Path, injections: Injections) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(stamp("injections") | _plan(injections.origin))
        file.attrs["total_generated"] = injections.total_generated
        file.attrs["analysis_time"] = injections.analysis_time
        if injections.max_distance is not None:
            file.attrs["max_distance"] = injections.max_distance
        _write_samples(file.create_group("found"), injections.samples)


def read_stored_injections(file: h5py.File, path: Path) -> Injections:
    check_stamp(file.attrs, "injections", path)
    return Injections(
        _read_samples(file["found"], MAX_INJECTIONS, path),
        float(file.attrs["total_generated"]),
        float(file.attrs["analysis_time"]),
        float(file.attrs["max_distance"]) if "max_distance" in file.attrs else None,
        provenance(path) | _plan(file.attrs),
    )
