"""`bhpop.export` and `bhpop.download`: catalogs in compact files, or in gwpopulation's."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs
from filelock import FileLock

from bhpop.catalogs.download.cache import FileCache
from bhpop.catalogs.download.releases import CACHE_NAMES, RELEASES, Archives, RemoteFile
from bhpop.catalogs.event_lists import MAX_FAR
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.readers.events.files import read_events
from bhpop.catalogs.readers.injections.files import read_injections
from bhpop.catalogs.readers.rereading import describe_data
from bhpop.catalogs.stored import write_events, write_injections
from bhpop.catalogs.writers.gwpopulation import write_for_gwpopulation
from bhpop.reports.tables.text import TextTable, events_table
from bhpop.result import Result, late_report
from bhpop.runtime.errors import DownloadError, InputError, unknown
from bhpop.runtime.progress import announce
from bhpop.runtime.storage.output import SUMMARY
from bhpop.runtime.storage.scratch import NEW, clear_abandoned, scratch_folder

if TYPE_CHECKING:
    from bhpop.reports.pages.page import Page


@dataclass(repr=False)
class SavedCatalog(Result):
    """Events and injections that belong together."""

    events: Catalog
    injections: Injections
    info: dict[str, Any]

    kind = "catalog"

    def summary(self) -> TextTable:
        return events_table(self.info["data"])

    def _write(self, folder: Path) -> None:
        if self.info["for_gwpopulation"]:
            write_for_gwpopulation(folder, self.events, self.injections, self.info["spins"])
        else:
            write_events(folder / "events.h5", self.events)
            write_injections(folder / "injections.h5", self.injections)

    def _page(self) -> Page:
        return late_report("check").catalog_page(self.events, self.info["data"])


def export(
    events: Catalog,
    injections: Injections,
    *,
    gwpopulation: bool = False,
    spins: Sequence[str] = (),
) -> SavedCatalog:
    """Save events and injections compactly, or for gwpopulation.

    Args:
        gwpopulation: Write source-frame tables in its convention, and not bhpop's compact files.
        spins: For gwpopulation: chi_eff, or a_1, a_2, cos_tilt_1 and cos_tilt_2.
    """
    if spins and not gwpopulation:
        raise InputError("bhpop's own files keep every spin; choose spins only for gwpopulation")
    injections.require_cover(events)
    info = {"data": describe_data(events, injections), "for_gwpopulation": gwpopulation}
    return SavedCatalog(events, injections, info | {"spins": list(spins)})


def download(
    name: str, *, cache: str | Path | None = None, mirror: str | None = None
) -> SavedCatalog:
    """Fetch an LVK catalog of binary black holes, with its injections.

    Args:
        name: gwtc2 (44 events), o3 (59), gwtc3 (69) or gwtc4 (153).
        cache: Keeps the released files and a compact copy. Default: the user's cache folder.
        mirror: A server that has https://HOST/PATH at MIRROR/HOST/PATH.
    """
    if name not in RELEASES:
        raise unknown("catalog", name, RELEASES)
    root = Path(cache or platformdirs.user_cache_dir("bhpop")).resolve()
    archives, compact = Archives(mirror), root / "catalogs" / CACHE_NAMES.get(name, name)
    if not (compact / SUMMARY).exists():
        with _sole_use(root):
            if not (compact / SUMMARY).exists():
                _build(name, FileCache(root), compact, archives)
    return export(read_events(compact), read_injections(compact / "injections.h5"))


@contextmanager
def _sole_use(root: Path) -> Iterator[None]:
    """Two downloads at once would add to the same unfinished file."""
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / "download.lock")
    try:
        held = lock.acquire(blocking=False)
    except TimeoutError:
        announce(f"Waiting for another download into {root}")
        held = lock.acquire()
    with held:
        yield


def _build(name: str, cache: FileCache, compact: Path, archives: Archives) -> None:
    clear_abandoned(cache.root)
    release = RELEASES[name](archives)
    missing = list(filter(None, map(cache.bytes_missing, release.injections + release.events)))
    size = sum(missing)
    announce(f"Downloading {len(missing)} files, {size / 1e9:.2f} GB, into {cache.released}")
    if size > (free := shutil.disk_usage(cache.root).free):
        raise DownloadError(
            f"{cache.root}: has {free / 1e9:.2f} GB free, and {name} needs {size / 1e9:.2f}; "
            "free some, or choose another --cache"
        )
    with scratch_folder(cache.root / "unpacked") as scratch:

        def fetched(files: list[RemoteFile]) -> list[Path]:
            return [path for file in files for path in cache.fetch(file, scratch / NEW)]

        # The injections come first: a layout that cannot be read then costs no further download.
        injections = read_injections(*fetched(release.injections))
        events = read_events(fetched(release.events))
    export(events.marked({MAX_FAR: "1"}), injections).save(compact, report=False)
