"""Hidden folders in which a run builds its output, and clearing those of runs that were killed."""

import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# All that a scratch folder holds: what is being built, and the earlier output that it replaces.
NEW, REPLACED = "new", "replaced"
# Some cluster file systems keep each machine's locks apart, so another's folder must also be old.
OTHER_MACHINE_SECONDS = 86_400
_MACHINE = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_NAME = re.compile(r"\.(?P<output>.+)\.partial-(?:(?P<machine>[0-9a-f]{8})-)?\w+")


@contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """Yield a folder beside `output` that holds an empty `NEW`. It is removed on leaving."""
    scratch = output.with_name(f".{output.name}.partial-{_MACHINE}-{uuid.uuid4().hex[:12]}")
    with _locked(scratch):
        scratch.mkdir()
        try:
            (scratch / NEW).mkdir()
            yield scratch
        finally:
            _remove(scratch, output)


def clear_abandoned(parent: Path) -> None:
    """Remove the scratch folders in `parent` that no live run holds."""
    for scratch in parent.glob(".*.partial-*/"):
        # A live run's folder is locked, and another user's cannot be opened.
        with suppress(OSError):
            if (name := _NAME.fullmatch(scratch.name)) and _is_ours(scratch, name["machine"]):
                with _locked(scratch):
                    _remove(scratch, parent / name["output"])


def _is_ours(scratch: Path, machine: str | None) -> bool:
    old = time.time() - scratch.stat().st_mtime > OTHER_MACHINE_SECONDS
    return (
        (old or machine in (None, _MACHINE))
        and not scratch.is_symlink()
        and {path.name for path in scratch.iterdir()} <= {NEW, REPLACED}
    )


@contextmanager
def _locked(scratch: Path) -> Iterator[None]:
    """The lock is older than its folder, and the system frees it however its process ends."""
    path = scratch.with_name(f"{scratch.name}.lock")
    lock = FileLock(path, blocking=False)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        path.unlink(missing_ok=True)


def _remove(scratch: Path, output: Path) -> None:
    """A run that stopped before its output was in place gives the earlier one back."""
    if (scratch / NEW).exists() and (scratch / REPLACED).exists() and not output.exists():
        (scratch / REPLACED).rename(output)
    shutil.rmtree(scratch)
