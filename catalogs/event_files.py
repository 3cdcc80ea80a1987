"""Reading a catalog from files, folders or pandas frames, and choosing its events."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py

from bhpop.catalogs.event_columns import MASS_FRAMES, event_samples
from bhpop.catalogs.event_layouts import (
    Layout,
    frame_layout,
    hdf5_layout,
    json_layout,
    table_layout,
)
from bhpop.catalogs.event_lists import MAX_FAR, event_list, passing
from bhpop.catalogs.events import MAX_EVENTS, MAX_SAMPLES, Catalog, Event, full_name
from bhpop.catalogs.gwosc_table import read_candidates
from bhpop.catalogs.sampling_priors import DISTANCE_PRIORS
from bhpop.catalogs.stored import read_stored_events
from bhpop.runtime.errors import InputError, require_positive, unknown
from bhpop.runtime.formats import has_stamp, provenance, reading

HDF5, TABLES = (".h5", ".hdf5", ".hdf"), (".csv", ".tsv", ".dat", ".txt")
type Names = str | Path | Iterable[str | Path]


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
) -> Catalog:
    """Read event files, the files in folders, or pandas frames (in a list, or a dict by name).

    Args:
        select: Keep the events of a named list: "gwtc2" (44), "o3" (59) or "gwtc3" (69).
        gwosc_tables: Or keep those that these tables put below `max_far`, per year, with a median
            secondary mass above `min_secondary_mass`.
        exclude: Names of events to leave out.
        label: The analysis to read from PESummary files; by default, the LVK's choice.
        distance_prior: "euclidean", "source-frame" or "comoving-volume", if a file does not tell.
        mass_frame: "detector" or "source": the frame of `mass_1` in tables that do not tell.
    """
    for kind, choice, known in (
        ("distance prior", distance_prior, DISTANCE_PRIORS),
        ("mass frame", mass_frame, MASS_FRAMES),
    ):
        if choice not in (None, *known):
            raise unknown(kind, str(choice), known)
    wanted, threshold = _selection(select, _listed(gwosc_tables), max_far, min_secondary_mass)
    excluded, entries = [full_name(str(name)) for name in _listed(exclude)], list(_entries(sources))
    if len(entries) > MAX_EVENTS:
        raise InputError(f"{len(entries):,} events were given; the limit is {MAX_EVENTS:,}")
    events: list[Event] = []
    room, skipped = MAX_SAMPLES, set()
    for name, entry in entries:
        # A release's folder also holds events that would be refused, such as neutron stars.
        if name.startswith("GW") and (
            name in excluded or (wanted is not None and name not in wanted)
        ):
            skipped.add(name)
            continue
        read = _read(name, entry, label, distance_prior, mass_frame, room)
        events, room = events + read, room - sum(len(event.samples) for event in read)
    if wanted is not None:
        if missing := sorted(
            set(wanted) - {full_name(event.name) for event in events} - set(excluded)
        ):
            raise InputError(
                f"{missing[0]} is selected, but not among the files given ({len(missing)} missing)"
            )
        skipped |= set(wanted) - {event.name for event in events}
        events = [event for event in events if full_name(event.name) in wanted]
    catalog = (
        Catalog(events) if wanted is None else Catalog(events).marked({MAX_FAR: f"{threshold:g}"})
    )
    remaining = [name for name in excluded if name not in skipped]
    return catalog.without(*remaining) if remaining else catalog


def _listed(names: Names) -> list[str | Path]:
    return [names] if isinstance(names, str | Path) else list(names)


def _selection(
    select: str | int | None, tables: list[str | Path], max_far: float, min_secondary_mass: float
) -> tuple[list[str] | None, float]:
    require_positive("the false-alarm threshold", max_far)
    if select is not None and (tables or max_far != 1):
        raise InputError(
            "a named list has its own threshold, 1 a year; for another, use --gwosc-tables alone"
        )
    if tables:
        return passing(read_candidates(tables), max_far, min_secondary_mass), max_far
    if max_far != 1 or min_secondary_mass != 3:
        raise InputError("choosing events by false-alarm rate or by mass takes --gwosc-tables")
    return None if select is None else event_list(str(select)), max_far


def _entries(sources: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each file or frame, with the name of its event."""
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | Path):
            for path in _expand(Path(source)):
                yield _event_name(path) or path.stem, path
        elif hasattr(source, "columns") or (isinstance(source, Mapping) and "mass_1" in source):
            yield f"event-{number}", source
        elif isinstance(source, Mapping):
            yield from ((full_name(str(name)), frame) for name, frame in source.items())
        else:
            yield from _entries(source)


def _event_name(path: Path) -> str | None:
    match = re.search(r"GW\d{6}(_\d{6})?", path.name)
    return full_name(match[0]) if match else None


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
    # Notes lie beside posterior files, so .txt counts only if there is nothing else.
    chosen += [f for f in files if f.suffix.lower() in TABLES and f.suffix.lower() != ".txt"]
    chosen = chosen or [f for f in files if f.suffix.lower() == ".txt"]
    # Whatever alone bears an event's name is read or refused: skipping it would lose the event.
    present = {None, *map(_event_name, chosen)}
    chosen += [file for file in files if _event_name(file) not in present]
    if not chosen:
        raise InputError(f"{path}: holds no event files ({', '.join(HDF5 + TABLES)}, *result.json)")
    return sorted(chosen)


def _read(
    name: str,
    entry: Any,
    label: str | None,
    distance_prior: str | None,
    mass_frame: str | None,
    room: int,
) -> list[Event]:
    def event(layout: Layout, place: str, origin: dict[str, str]) -> list[Event]:
        samples, choices = event_samples(layout, distance_prior, mass_frame, place)
        if len(samples) > room:
            raise InputError(
                f"{place}: takes the catalog past the limit of {MAX_SAMPLES:,} samples"
            )
        return [Event(name, samples, origin | choices)]

    if not isinstance(entry, Path):
        return event(frame_layout(entry, f"event {name}"), f"event {name}", {})
    if entry.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(
            f"{entry}: a pickle can run code, so bhpop opens none; pass its frames in Python"
        )
    with reading(entry, "an event file"):
        if entry.suffix.lower() in TABLES:
            return event(table_layout(entry), str(entry), provenance(entry))
        if entry.suffix.lower() == ".json":
            return event(json_layout(entry), str(entry), provenance(entry))
        if entry.suffix.lower() not in HDF5 and not h5py.is_hdf5(entry):
            raise InputError(f"{entry}: is not HDF5, bilby JSON, or a table ({', '.join(TABLES)})")
        with h5py.File(entry) as file:
            if has_stamp(file.attrs, "events"):
                return read_stored_events(file, entry, room)
            return event(hdf5_layout(file, entry, label, room), str(entry), provenance(entry))
