"""Versions of the files that bhpop stores."""

import csv
import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tarfile import TarError
from typing import Any
from zipfile import BadZipFile

from bhpop.runtime.errors import InputError

FORMAT_VERSION = 2
_DAMAGE = (
    OSError,
    EOFError,
    BadZipFile,
    csv.Error,
    TarError,
    ValueError,
    TypeError,
    AttributeError,
    IndexError,
    RuntimeError,
)


def stamp(kind: str) -> dict[str, Any]:
    """The entries that mark a stored file as bhpop's."""
    return {"format": f"bhpop-{kind}", "format_version": FORMAT_VERSION}


def has_stamp(entries: Mapping[str, Any], kind: str) -> bool:
    """Whether these are the entries of a bhpop file of that kind."""
    return entries.get("format") == stamp(kind)["format"]


def check_stamp(entries: Mapping[str, Any], kind: str, path: Path) -> None:
    """Refuse a foreign file, or one from a later release."""
    if not has_stamp(entries, kind):
        raise InputError(f"{path}: not a bhpop {kind} file")
    if entries["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {entries['format_version']} is newer than this bhpop reads "
            f"({FORMAT_VERSION}); upgrade bhpop"
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a missing, damaged or foreign file raises into an error that names it."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_dir():
        raise InputError(f"{path}: is a folder, not {kind}")
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path}: cannot be read as {kind}: it lacks {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: cannot be read as {kind}: its text is not UTF-8") from error
    except _DAMAGE as error:
        raise InputError(f"{path}: cannot be read as {kind}: {error}") from error


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """The checked content of a file that `write_json` wrote."""
    with reading(path, f"a bhpop {kind} file"):
        content: dict[str, Any] = json.loads(path.read_bytes())
        check_stamp(content, kind, path)
    return content


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """With its stamp. Arrays become lists."""
    text = json.dumps(
        stamp(kind) | dict(content), indent=1, allow_nan=False, default=lambda array: array.tolist()
    )
    path.write_text(text + "\n", encoding="utf-8")


@contextmanager
def buffered(path: Path) -> Iterator[io.BytesIO]:
    """Build a file in memory. The HDF5 library crashes if the disk fills under it."""
    yield (buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())


def provenance(path: Path) -> dict[str, str]:
    """Where an input came from, and a hash that tells whether it has changed since."""
    with path.open("rb") as file:
        return {"path": str(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
