"""Output folders that appear whole or not at all."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.formats import write_json
from bhpop.runtime.storage.scratch import NEW, REPLACED, clear_abandoned, scratch_folder

SUMMARY = "summary.json"
PACKAGES = ("bhpop", "jax", "numpyro", "numpy", "scipy", "astropy", "sbi", "torch")


def check_destination(
    folder: Path, kind: str, overwrite: bool, inputs: Iterable[Path] = ()
) -> None:
    """Refuse a destination whose replacement would lose anything the user did not give up."""
    for parent in (folder, *folder.parents):
        if parent.exists() and not parent.is_dir():
            raise InputError(f"{parent}: is a file, so {folder} cannot be an output folder")
    if folder.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise InputError(f"{folder}: holds the working folder; name a new folder for the output")
    if not folder.exists() or not any(folder.iterdir()):
        return
    earlier_kind, recorded = _earlier_result(folder)
    foreign = sorted(set(_files(folder)) - recorded)
    if foreign:
        raise InputError(
            f"{folder}: holds {foreign[0]}, which is not part of a bhpop result there; "
            "choose another output folder"
        )
    for path in inputs:
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder}: holds the input {path}; choose another output folder")
    if earlier_kind not in (kind, ""):
        raise InputError(f"{folder}: holds a {earlier_kind}, not a {kind}; choose another folder")
    if not overwrite:
        raise InputError(
            f"{folder}: already holds a {kind}; pass --overwrite (in Python, overwrite=True) "
            "to replace it"
        )


@contextmanager
def result_folder(
    folder: Path, kind: str, summary: Mapping[str, Any], overwrite: bool
) -> Iterator[Path]:
    """Yield a scratch folder, which gains `summary.json` and becomes `folder` on success."""
    clear_abandoned(folder.resolve().parent)
    check_destination(folder, kind, overwrite)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with scratch_folder(folder) as scratch:
            yield (staged := scratch / NEW)
            versions = {name: version(name) for name in PACKAGES}
            record = {**summary, "versions": versions, "files": _files(staged)}
            write_json(staged / SUMMARY, kind, record)
            check_destination(folder, kind, overwrite)
            if folder.exists():
                folder.rename(scratch / REPLACED)
            staged.rename(folder)
    except OSError as error:
        raise OSError(f"{folder}: cannot be written: {error.strerror or error}") from error


def _files(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())


def _earlier_result(folder: Path) -> tuple[str, set[str]]:
    """The kind of result in `folder`, and the files that belong to it."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        maker, kind = summary["format"].split("-")
        return (kind, {SUMMARY, *summary["files"]}) if maker == "bhpop" else ("", set())
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return "", set()
