"""bhpop's own HDF5 files of events and injections."""

import json
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from bhpop.catalogs.events import MAX_EVENTS, Catalog, Event
from bhpop.catalogs.injections import MAX_INJECTIONS, PLAN, Injections
from bhpop.catalogs.samples import COLUMNS, Samples
from bhpop.populations.core.binaries import SPIN_RANGES
from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.formats import buffered, check_stamp, provenance, stamp


def require_size(dataset: h5py.Dataset, limit: int, path: Path) -> None:
    """Refuse a dataset before it is loaded, if it is too large."""
    if dataset.size > limit:
        raise InputError(f"{path}: has {dataset.size:,} rows; the limit is {limit:,}")


def _origin(entries: Mapping[str, str]) -> dict[str, str]:
    """What was recorded of the data's first source. The file that holds them now is their path."""
    recorded = {
        str(key): str(value) for key, value in json.loads(entries.get("origin", "{}")).items()
    }
    return recorded | ({PLAN: str(entries[PLAN])} if PLAN in entries else {})


def _recorded(origin: Mapping[str, str]) -> dict[str, str]:
    first = (
        {"released_file": Path(origin["path"]).name, "released_sha256": origin["sha256"]}
        if "sha256" in origin
        else {}
    )
    kept = {key: value for key, value in origin.items() if key not in ("path", "sha256", "parts")}
    return {"origin": json.dumps(first | kept)}


def _write_samples(group: h5py.Group, samples: Samples) -> None:
    group.attrs["max_spin"] = samples.max_spin
    for name, column in samples.columns.items():
        group[name] = column.astype(np.float32)
    if samples.weights is not None:
        group["weights"] = samples.weights.astype(np.float32)


def _read_samples(group: h5py.Group, limit: int, path: Path) -> Samples:
    def column(name: str) -> np.ndarray:
        require_size(group[name], limit, path)
        return np.asarray(group[name][()], np.float32)

    mass_1, mass_2, distance, log_prior = map(column, COLUMNS)
    spins = {name: column(name) for name in SPIN_RANGES if name in group}
    weights = column("weights").astype(float) if "weights" in group else None
    max_spin = float(group.attrs["max_spin"])
    return Samples(mass_1, mass_2, distance, log_prior, spins, max_spin, weights)


def write_events(path: Path, catalog: Catalog) -> None:
    """In single precision, with each event's origin."""
    with buffered(path) as buffer, h5py.File(buffer, "w") as file:
        file.attrs.update(stamp("events"))
        file["names"] = np.array(catalog.names, h5py.string_dtype())
        for index, event in enumerate(catalog):
            group = file.create_group(f"events/{index}")
            group.attrs.update(_recorded(event.origin))
            _write_samples(group, event.samples)


def read_stored_events(file: h5py.File, path: Path, room: int) -> list[Event]:
    """A file from `write_events`, of at most `room` samples."""
    check_stamp(file.attrs, "events", path)
    require_size(file["names"], MAX_EVENTS, path)
    origin, events = provenance(path) | _origin(file.attrs), []
    for index, name in enumerate(file["names"].asstr()[()]):
        group = file[f"events/{index}"]
        events.append(Event(name, _read_samples(group, room, path), _origin(group.attrs) | origin))
        room -= len(events[-1].samples)
    return events


def write_injections(path: Path, injections: Injections) -> None:
    """In single precision, with their totals and origin."""
    with buffered(path) as buffer, h5py.File(buffer, "w") as file:
        file.attrs.update(stamp("injections") | _recorded(injections.origin))
        file.attrs["total_generated"] = injections.total_generated
        file.attrs["analysis_time"] = injections.analysis_time
        if injections.max_distance is not None:
            file.attrs["max_distance"] = injections.max_distance
        _write_samples(file.create_group("found"), injections.samples)


def read_stored_injections(file: h5py.File, path: Path) -> Injections:
    """A file from `write_injections`."""
    check_stamp(file.attrs, "injections", path)
    return Injections(
        _read_samples(file["found"], MAX_INJECTIONS, path),
        float(file.attrs["total_generated"]),
        float(file.attrs["analysis_time"]),
        float(file.attrs["max_distance"]) if "max_distance" in file.attrs else None,
        _origin(file.attrs) | provenance(path),
    )
