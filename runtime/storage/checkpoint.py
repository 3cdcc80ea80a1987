"""The finished parts of a long job, kept on disk so that the same job can resume."""

import json
import os
import re
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bhpop.runtime.errors import InputError
from bhpop.runtime.progress import announce
from bhpop.runtime.storage.formats import has_stamp, read_json, write_json

# Two copies, since no part can be trusted without the settings that it was made with.
SETTINGS = ("settings.json", "settings-copy.json")
# A file is bhpop's own only if it has one of these names, and begins as bhpop begins it.
_PART = r"(settings|settings-copy|clock|draws|catalog-\d+)\.json|shard-\d+\.npy|checkpoint\.npz"
_BEGINNINGS = {".json": b'{\n "format": "bhpop-part"', ".npy": b"\x93NUMPY", ".npz": b"PK\x03\x04"}


@dataclass(frozen=True)
class Checkpoint:
    """A folder of parts. Any other file in it is the user's, and is never deleted."""

    folder: Path

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a scratch path that becomes the part `name` on success."""
        assert re.fullmatch(_PART, name)
        part, mark = self.folder / name, uuid.uuid4().hex
        scratch = self.folder / f".{mark}-{name}"
        try:
            yield scratch
            # Otherwise a crash of the machine can keep the new name and lose the content.
            with scratch.open("r+b") as file:
                os.fsync(file)
            if part.exists() and not _is_own(part):
                aside = part.rename(part.with_name(f"{name}.set-aside-{mark[:8]}"))
                announce(f"{part} is not as bhpop wrote it, and is now {aside.name}")
            scratch.replace(part)
        finally:
            scratch.unlink(missing_ok=True)

    def has(self, name: str) -> bool:
        """Whether the part is there whole. An empty or cut-off one counts as not yet made."""
        path = self.folder / name
        with suppress(OSError, EOFError, ValueError, AttributeError, zipfile.BadZipFile):
            if path.suffix == ".json":
                return has_stamp(json.loads(path.read_bytes()), "part")
            if path.suffix == ".npy":
                return bool(np.lib.format.open_memmap(path, "r").size)
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        return False

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        """Save a part as JSON."""
        with self.writing(name) as path:
            write_json(path, "part", {"content": content})

    def read(self, name: str) -> dict[str, Any]:
        """What `write` saved."""
        return dict(read_json(self.folder / name, "part")["content"])

    def own_files(self) -> list[Path]:
        """The files that bhpop wrote here, whole or not."""
        return sorted(filter(_is_own, self.folder.glob("*")))

    def remove(self) -> None:
        """Delete bhpop's own files, and then the folder if it is empty."""
        # The settings go last, so that a kill leaves no part without them.
        for path in sorted(self.own_files(), key=lambda path: path.name in SETTINGS):
            path.unlink()
        if others := sorted(self.folder.glob("*")):
            announce(f"Kept {self.folder}, since {others[0].name} in it is not bhpop's")
        elif self.folder.is_dir(follow_symlinks=False):
            self.folder.rmdir()


def _is_own(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    if not re.fullmatch(rf"(\.[0-9a-f]{{32}}-)?({_PART})", path.name):
        return False
    with path.open("rb") as file:
        # A crash leaves nothing, a beginning, or zeros.
        beginning = _BEGINNINGS[path.suffix]
        return beginning.startswith(file.read(len(beginning)).rstrip(b"\0"))


@contextmanager
def open_checkpoint(folder: str | Path | None, settings: Mapping[str, Any]) -> Iterator[Checkpoint]:
    """Begin or resume the job that `settings` define. Without a folder, nothing outlives it."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="bhpop-") as scratch:
            yield Checkpoint(Path(scratch))
        return
    checkpoint = Checkpoint(Path(folder))
    wanted = json.loads(json.dumps({**settings, "bhpop version": version("bhpop")}))
    if whole := list(filter(checkpoint.has, SETTINGS)):
        _require_same(checkpoint.read(whole[0]), wanted, checkpoint.folder)
    elif any(_is_own(checkpoint.folder / name) for name in SETTINGS):
        announce(f"Starting again, since the record of the settings in {folder} is damaged")
        for path in (path for path in checkpoint.own_files() if path.name not in SETTINGS):
            path.unlink()
    elif others := sorted(checkpoint.folder.glob("[!.]*")):
        raise InputError(
            f"{folder}: holds {others[0].name}, which is not bhpop's unfinished work; move it "
            "away, or choose another folder"
        )
    checkpoint.folder.mkdir(parents=True, exist_ok=True)
    for name in SETTINGS:
        checkpoint.write(name, wanted)
    try:
        yield checkpoint
    finally:
        # A job that finished nothing must not stand in the way of its corrected successor.
        if {path.name for path in checkpoint.own_files()} == set(SETTINGS):
            checkpoint.remove()


def _differ(earlier: Any, wanted: Any) -> bool:
    """Entries that an earlier format did not record cannot differ."""
    if isinstance(earlier, dict) and isinstance(wanted, dict):
        return any(_differ(entry, wanted.get(name)) for name, entry in earlier.items())
    if isinstance(earlier, list) and isinstance(wanted, list) and len(earlier) == len(wanted):
        return any(map(_differ, earlier, wanted, strict=True))
    return bool(earlier != wanted)


def _require_same(earlier: dict[str, Any], wanted: dict[str, Any], folder: Path) -> None:
    for name in [name for name in wanted | earlier if _differ(earlier.get(name), wanted.get(name))]:
        was = f" (it was {earlier[name]})" if isinstance(earlier.get(name), int | float) else ""
        raise InputError(
            f"{folder}: holds unfinished work whose {name} differs{was}; repeat the earlier "
            "settings to resume it, or delete that folder to start again"
        )
