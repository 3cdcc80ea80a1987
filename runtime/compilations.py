"""JAX's cache of compiled code, kept whole and within a bound.

JAX never replaces a damaged entry, and its own bound rereads the whole folder for every entry that
it adds. So the folder is tidied here, when a process starts to compile and when it ends.
"""

import atexit
import json
import os
import re
import warnings
import zlib
from compression import zstd
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
import platformdirs

MAX_BYTES = 250_000_000
MAX_ENTRIES = 4000
# The size and time of each entry when it was last seen whole, so that it is unpacked only once.
CHECKED = "bhpop-checked.json"
_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")


@cache
def keep_compilations() -> None:
    """Keep compiled code in the user's cache folder, unless JAX already has a cache."""
    own = platformdirs.user_cache_dir("bhpop")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", own)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
    # A full disk, or an entry that another run is still writing, costs only a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        tidy(Path(folder), bounded=folder == own)
        atexit.register(tidy, Path(folder), bounded=folder == own)


def tidy(folder: Path, bounded: bool) -> None:
    """Delete damaged entries and, if `bounded`, the least recently used ones past the bound."""
    # The folder may be absent or read-only, and another run may be tidying it too.
    with suppress(OSError):
        earlier, kept, total = _checked(folder), dict[str, list[int]](), 0
        for name, status in _latest_first(folder):
            mark = [status.st_size, status.st_mtime_ns]
            fits = not bounded or (total + status.st_size <= MAX_BYTES and len(kept) < MAX_ENTRIES)
            # JAX writes an entry once, so any later change to it is damage.
            if fits and (earlier[name] == mark if name in earlier else _unpacks(folder / name)):
                kept[name], total = mark, total + status.st_size
            else:
                (folder / name).unlink(missing_ok=True)
        if kept != earlier:
            (folder / CHECKED).write_text(json.dumps(kept))


def _checked(folder: Path) -> dict[str, list[int]]:
    try:
        return dict(json.loads((folder / CHECKED).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _latest_first(folder: Path) -> list[tuple[str, os.stat_result]]:
    with os.scandir(folder) as listing:
        entries = [(entry.name, entry.stat()) for entry in listing if _ENTRY.fullmatch(entry.name)]
    return sorted(entries, key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime))


def _unpacks(path: Path) -> bool:
    """In a folder that the user chose, JAX under an older Python may have packed with zlib."""
    packed = path.read_bytes()
    for unpack in (zstd.decompress, zlib.decompress):
        with suppress(zstd.ZstdError, zlib.error):
            return bool(unpack(packed))
    return False
