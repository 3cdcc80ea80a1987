"""Fetching archive files into the cache. A file is there whole and verified, or not at all."""

import shutil
import tarfile
from pathlib import Path

import pooch

from bhpop.catalogs.releases import TIMEOUT_SECONDS, RemoteFile
from bhpop.runtime.errors import DownloadError
from bhpop.runtime.formats import reading
from bhpop.runtime.progress import progress_bar

# It would print a checksum for every file that came without one.
pooch.get_logger().setLevel("WARNING")


def is_cached(file: RemoteFile, cache: Path) -> bool:
    return (cache / file.name).is_file() and (cache / file.name).stat().st_size == file.size


def fetch(file: RemoteFile, cache: Path, scratch: Path) -> list[Path]:
    """The cached file, or its wanted members unpacked into `scratch`."""
    if not is_cached(file, cache):
        (cache / file.name).unlink(missing_ok=True)
    with progress_bar(file.name[-40:], file.size, "B") as bar:
        bar.unit_scale = True
        downloader = pooch.HTTPDownloader(bar, chunk_size=2**20, timeout=TIMEOUT_SECONDS)
        try:
            path = Path(
                pooch.retrieve(file.url, file.checksum, file.name, cache, downloader=downloader)
            )
        except (OSError, ValueError) as error:
            raise DownloadError(f"{file.url}: {error}; run the command again to go on") from error
    if not is_cached(file, cache):
        path.unlink()
        raise DownloadError(f"{file.url}: did not give the {file.size:,} bytes that were stated")
    return _unpacked(path, file.members, scratch) if file.members else [path]


def _unpacked(path: Path, members: tuple[str, ...], scratch: Path) -> list[Path]:
    """Members are written under our own names, so an archive cannot choose where."""
    with reading(path, "a tar archive"), tarfile.open(path) as archive:
        by_name = {Path(member.name).name: member for member in archive if member.isfile()}
        for name in members:
            source = archive.extractfile(by_name[name])
            assert source is not None
            with (scratch / name).open("wb") as target:
                shutil.copyfileobj(source, target)
    return [scratch / name for name in members]
