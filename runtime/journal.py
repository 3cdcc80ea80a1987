"""The finished parts of a long job, kept on disk so that the same job can resume."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bhpop.runtime.errors import InputError
from bhpop.runtime.formats import read_json, write_json

SETTINGS = "settings.json"


@dataclass(frozen=True)
class Journal:
    folder: Path

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a scratch path that becomes the part `name` on success."""
        scratch = self.folder / f".{uuid.uuid4().hex}-{name}"
        try:
            yield scratch
            scratch.replace(self.folder / name)
        finally:
            scratch.unlink(missing_ok=True)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        with self.writing(name) as path:
            write_json(path, "part", {"content": content})

    def read(self, name: str) -> dict[str, Any]:
        return dict(read_json(self.folder / name, "part")["content"])


@contextmanager
def open_journal(folder: str | Path | None, settings: Mapping[str, Any]) -> Iterator[Journal]:
    """Begin or resume the job that `settings` define. Without a folder, nothing outlives it."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="bhpop-") as scratch:
            yield Journal(Path(scratch))
        return
    journal = Journal(Path(folder))
    wanted = json.loads(json.dumps({**settings, "bhpop version": version("bhpop")}))
    if journal.has(SETTINGS):
        earlier = journal.read(SETTINGS)
        for name in [name for name in wanted | earlier if wanted.get(name) != earlier.get(name)]:
            was = f" (it was {earlier[name]})" if isinstance(earlier.get(name), int | float) else ""
            raise InputError(
                f"{folder}: holds unfinished work whose {name} differs{was}; repeat the earlier "
                "settings to resume it, or delete that folder to start again"
            )
    elif journal.folder.exists() and any(journal.folder.glob("[!.]*")):
        raise InputError(f"{folder}: is not bhpop's unfinished work; choose another folder")
    journal.folder.mkdir(parents=True, exist_ok=True)
    journal.write(SETTINGS, wanted)
    try:
        yield journal
    finally:
        # A job that finished nothing must not stand in the way of its corrected successor.
        if [path.name for path in journal.folder.iterdir()] == [SETTINGS]:
            shutil.rmtree(journal.folder)
