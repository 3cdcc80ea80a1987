"""Reading a catalog from files, folders or pandas frames, and choosing its events."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from bhpop.catalogs.event_lists import MAX_FAR, date_of, event_list
from bhpop.catalogs.events import (
    EXACT,
    MAX_EVENTS,
    MAX_SAMPLES,
    Catalog,
    Event,
    full_name,
    unknown_event,
)
from bhpop.catalogs.readers.events.choices import Choices
from bhpop.catalogs.readers.events.columns import event_samples
from bhpop.catalogs.readers.events.gwosc_table import Selection, select_candidates
from bhpop.catalogs.readers.events.layouts import Layout, Reader
from bhpop.catalogs.stored import read_stored_events
from bhpop.runtime.errors import InputError, require_positive
from bhpop.runtime.storage.formats import has_stamp, provenance, reading
from bhpop.runtime.storage.tables import holds_numbers

HDF5, TABLES = (".h5", ".hdf5", ".hdf", ".nc"), (".csv", ".tsv", ".dat", ".txt")
type Names = str | Path | Iterable[str | Path]
# A catalog name, with a time of day or a letter; failing that, a superevent's.
_NAMES_IN_FILES = (
    r"(?i)GW\d{6}([_-]\d{6}(?!\d)|[a-z](?![a-z\d]))?",
    r"(?<![A-Za-z])S\d{6}[a-z]{1,3}(?![a-z])",
)


def read_events(
    *sources: Any,
    select: str | int | None = None,
    gwosc_tables: Names = (),
    max_far: float = 1.0,
    min_secondary_mass: float = 3.0,
    exclude: Names = (),
    label: str | None = None,
    distance_prior: str | None = None,
    mass_frame: str | None = None,
    mass_prior: str | None = None,
    spin_prior: str | None = None,
    max_spin: float | None = None,
    columns: Mapping[str, str] | None = None,
    exact: bool = False,
) -> Catalog:
    """Read event files, the files in folders, or pandas frames (in a list, or a dict by name).

    Args:
        select: Keep the events of a named list: gwtc2 (44), o3 (59), gwtc3 (69) or gwtc4 (153).
        gwosc_tables: Or keep those that pass the next two limits in these GWOSC tables.
        max_far: False alarms a year, for events and for injections alike.
        min_secondary_mass: The median of the lighter mass, in M☉.
        exclude: Names of events to leave out.
        label: The analysis to read from PESummary files. Default: the LVK's choice.
        distance_prior: If a file does not tell: euclidean, source-frame or comoving-volume.
        mass_frame: The frame of mass_1 in a table that does not tell: detector or source.
        mass_prior: If a file does not tell: flat in detector-frame masses (the default), in
            source-frame masses, or in chirp-mass and mass ratio.
        spin_prior: Likewise isotropic (the default) or aligned-uniform.
        max_spin: Where that spin prior ends. Default: 0.99.
        columns: The files' own name for each of bhpop's, such as DL_Mpc for luminosity_distance.
        exact: The values have no measurement error, so an event may have a single sample.
    """
    choices = Choices(
        label, distance_prior, mass_frame, mass_prior, spin_prior, max_spin, columns or {}, exact
    )
    selection = _selection(select, _listed(gwosc_tables), max_far, min_secondary_mass)
    excluded, entries = [full_name(str(name)) for name in _listed(exclude)], list(_entries(sources))
    if len(entries) > MAX_EVENTS:
        raise InputError(f"{len(entries):,} events were given; the limit is {MAX_EVENTS:,}")
    events: list[Event] = []
    room, left_out = MAX_SAMPLES, set()

    def keeps(name: str) -> bool:
        kept = name not in excluded and (selection is None or selection.keeps(name))
        if not kept:
            left_out.add(name)
        return kept

    for name, entry in entries:
        # A release's folder also holds events that would be refused, such as neutron stars.
        if not date_of(name) or keeps(name):
            read = _read(name, entry, choices, room)
            events += read
            room -= sum(len(event.samples) for event in read)
    names = [event.name for event in events]
    events = [event for event in events if keeps(full_name(event.name))]
    wanted = set(selection.wanted if selection else ())
    if missing := sorted(wanted - set(map(full_name, names)) - set(excluded)):
        raise InputError(
            f"{missing[0]} is selected, but not among the files given ({len(missing)} missing)"
        )
    for name in (name for name in excluded if name not in left_out | wanted):
        raise unknown_event(name, names)
    catalog = Catalog(events)
    catalog.require_distinct()
    choices.require_used([event.origin for event in catalog])
    return catalog.marked({MAX_FAR: f"{max_far:g}"}) if selection else catalog


def _listed(names: Names) -> list[str | Path]:
    return [names] if isinstance(names, str | Path) else list(names)


def _selection(
    select: str | int | None, tables: list[str | Path], max_far: float, min_secondary_mass: float
) -> Selection | None:
    require_positive("the false-alarm threshold", max_far)
    if select is not None and (tables or max_far != 1):
        raise InputError(
            "a named list has its own threshold, 1 a year; for another, use --gwosc-tables alone"
        )
    if tables:
        return select_candidates(tables, max_far, min_secondary_mass)
    if max_far != 1 or min_secondary_mass != 3:
        raise InputError("choosing events by false-alarm rate or by mass takes --gwosc-tables")
    return None if select is None else Selection(event_list(str(select)))


def _entries(sources: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each file or frame, with the name of its event."""
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | Path):
            for path in _expand(Path(source)):
                yield _event_name(path) or path.stem, path
        elif hasattr(source, "columns") or _is_dict_of_columns(source):
            yield f"event-{number}", source
        elif isinstance(source, Mapping):
            yield from ((full_name(str(name)), frame) for name, frame in source.items())
        else:
            yield from _entries(source)


def _is_dict_of_columns(source: Any) -> bool:
    return isinstance(source, Mapping) and any(
        not (isinstance(value, Mapping | Path) or hasattr(value, "columns"))
        for value in source.values()
    )


def _event_name(path: Path) -> str | None:
    matches = (re.search(pattern, path.name) for pattern in _NAMES_IN_FILES)
    return next((full_name(match[0].replace("-", "_")) for match in matches if match), None)


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for saved in (path / "events.h5", path / "events"):
        if saved.exists() and (path / "summary.json").is_file():
            return _expand(saved)
    files = [
        f
        for f in sorted(path.iterdir())
        if not re.search(r"^(\.|README)|priorChoices", f.name, re.I)
    ]
    chosen = [f for f in files if f.suffix.lower() in HDF5 or f.name.endswith("result.json")]
    chosen += [f for f in files if f.suffix.lower() in TABLES and f.suffix.lower() != ".txt"]
    # Notes lie beside posterior files, so .txt counts only if it holds rows of numbers.
    named = set(map(_event_name, chosen)) - {None}
    texts = [f for f in files if f.suffix.lower() == ".txt" and _event_name(f) not in named]
    chosen += [file for file in texts if holds_numbers(file, 3)]
    chosen = chosen or texts
    # Whatever alone bears an event's name is read or refused: skipping it would lose the event.
    present = {None, *map(_event_name, chosen)}
    chosen += [file for file in files if _event_name(file) not in present]
    if not chosen:
        raise InputError(f"{path}: holds no event files ({', '.join(HDF5 + TABLES)}, *result.json)")
    return sorted(chosen)


def read_file(path: Path, name: str, choices: Choices, room: int = MAX_SAMPLES) -> list[Event]:
    """The event `name` that a file holds, or all those of one of bhpop's own."""
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(
            f"{path}: a pickle can run code, so bhpop opens none; pass its frames in Python"
        )
    reader = Reader(str(path), choices, room)
    with reading(path, "an event file"):
        if path.suffix.lower() in TABLES:
            layout = reader.table(path)
        elif path.suffix.lower() == ".json":
            layout = reader.json(path)
        elif _is_netcdf3(path):
            layout = reader.netcdf3(path)
        elif path.suffix.lower() not in HDF5 and not h5py.is_hdf5(path):
            raise InputError(f"{path}: is not HDF5, bilby JSON, or a table ({', '.join(TABLES)})")
        else:
            with h5py.File(path) as file:
                if has_stamp(file.attrs, "events"):
                    return [_finished(e, choices) for e in read_stored_events(file, path, room)]
                layout = reader.hdf5(file, path)
        return [_event(name, layout, reader, provenance(path))]


def _is_netcdf3(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"CDF"


def _read(name: str, entry: Any, choices: Choices, room: int) -> list[Event]:
    if isinstance(entry, Path):
        return read_file(entry, name, choices, room)
    reader = Reader(f"event {name}", choices, room)
    return [_event(name, reader.frame(entry), reader, {})]


def _event(name: str, layout: Layout, reader: Reader, origin: dict[str, str]) -> Event:
    samples, record = event_samples(layout, reader.choices, reader.place)
    if len(samples) > reader.room:
        raise InputError(
            f"{reader.place}: takes the catalog past the limit of {MAX_SAMPLES:,} samples"
        )
    if layout.mapped:
        record["columns"] = json.dumps(layout.mapped)
    return _finished(Event(name, samples, origin | record), reader.choices)


def _finished(event: Event, choices: Choices) -> Event:
    marked = replace(event, origin={**event.origin, EXACT: "yes"}) if choices.exact else event
    return marked.merged()
