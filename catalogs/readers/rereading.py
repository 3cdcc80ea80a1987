"""The record of a result's data, and reading those data again from it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.injections import Injections, combined
from bhpop.catalogs.readers.events.choices import Choices
from bhpop.catalogs.readers.events.files import read_file
from bhpop.catalogs.readers.injections.files import read_injections, recorded_choices
from bhpop.catalogs.readers.injections.stated_runs import STATED_RUNS, with_stated_runs
from bhpop.runtime.errors import InputError


def describe_data(events: Catalog, injections: Injections | None) -> dict[str, Any]:
    """Their digests, files and the choices that they were read with."""
    record = {
        "working_folder": str(Path.cwd()),
        "events_digest": events.digest(),
        "events": [{"name": e.name, "samples": len(e.samples), **e.origin} for e in events],
    }
    if injections is None:
        return record
    return record | {
        "injection_totals": [len(injections), injections.total_generated, injections.analysis_time],
        "injections_digest": injections.digest(),
        "injections": dict(injections.origin),
    }


def _find(record: Mapping[str, Any], folder: Path, option: str) -> Path:
    for path in (folder / record["path"], Path(record["path"])) if "path" in record else ():
        if path.exists():
            return path
    raise InputError(f"{record.get('path', 'the data of this fit')}: not found; pass {option}")


def reread_events(records: Sequence[Mapping[str, Any]], folder: Path) -> Catalog:
    """The events of `describe_data`, each read with the choices that it was first read with."""
    files: dict[tuple[Path, str], dict[str, Event]] = {}
    events = []
    for record in records:
        path, choices = _find(record, folder, "--events"), Choices.recorded(record)
        if (key := (path, repr(choices))) not in files:
            files[key] = {event.name: event for event in read_file(path, record["name"], choices)}
        if record["name"] not in files[key]:
            raise InputError(f"{path}: no longer holds {record['name']}; pass --events")
        events.append(files[key][record["name"]])
    return Catalog(events)


def reread_injections(record: Mapping[str, Any], folder: Path) -> Injections:
    """The injections of `describe_data`, read as they first were."""
    if "parts" in record:
        parts = [reread_injections(part, folder) for part in json.loads(record["parts"])]
        return with_stated_runs(combined(parts), record.get(STATED_RUNS, ""))
    return read_injections(_find(record, folder, "--injections"), **recorded_choices(record))
