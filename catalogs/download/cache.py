"""Fetching archive files into the cache. A file is there whole and verified, or not at all."""

import hashlib
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from bhpop.catalogs.download.releases import RemoteFile
from bhpop.catalogs.download.transfers import transfer
from bhpop.runtime.errors import DownloadError, InputError
from bhpop.runtime.progress import progress_bar
from bhpop.runtime.storage.formats import reading


@dataclass(frozen=True)
class FileCache:
    """Whole files are in `root`/released. One that is still arriving is in `root`/unfinished."""

    root: Path

    @property
    def released(self) -> Path:
        """The folder of whole files."""
        return self.root / "released"

    def _partial(self, file: RemoteFile) -> Path:
        """Named for the content, so that a file revised in the archive is not joined to it."""
        content = hashlib.sha256(f"{file.size} {file.checksum}".encode()).hexdigest()[:8]
        return self.root / "unfinished" / f"{file.name}.{content}"

    def bytes_missing(self, file: RemoteFile) -> int:
        """How much of a file is still to be downloaded."""
        if _size(self.released / file.name) == file.size:
            return 0
        return max(file.size - _size(self._partial(file)), 0)

    def fetch(self, file: RemoteFile, scratch: Path) -> list[Path]:
        """The cached file, or its wanted members unpacked into `scratch`."""
        path = self.released / file.name
        if not _is_whole(path, file):
            path.unlink(missing_ok=True)
            self.released.mkdir(parents=True, exist_ok=True)
            self._download(file).replace(path)
        return _unpacked(path, file.members, scratch) if file.members else [path]

    def _download(self, file: RemoteFile) -> Path:
        partial = self._partial(file)
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("ab") as target, progress_bar(file.name[-40:], file.size, "B") as bar:
            bar.unit_scale = True
            transfer(file.url, target, file.size, lambda held: bar.update(held - bar.n))
        if not _is_whole(partial, file):
            partial.unlink()
            raise DownloadError(
                f"{file.url}: arrived without its stated checksum; run the command again to "
                "fetch it afresh"
            )
        return partial


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _is_whole(path: Path, file: RemoteFile) -> bool:
    if not path.is_file() or _size(path) != file.size:
        return False
    if file.checksum is None:
        return True
    algorithm, _, stated = file.checksum.partition(":")
    with path.open("rb") as content:
        found = hashlib.file_digest(content, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return found.hexdigest() == stated


def _unpacked(path: Path, members: tuple[str, ...], scratch: Path) -> list[Path]:
    """Members are written under our own names, so an archive cannot choose where."""
    try:
        with reading(path, "a tar archive"), tarfile.open(path) as archive:
            by_name = {Path(member.name).name: member for member in archive if member.isfile()}
            for name in members:
                source = archive.extractfile(by_name[name])
                assert source is not None
                with (scratch / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except InputError as error:
        raise DownloadError(f"{error}; if it is damaged, delete it to fetch it again") from error
    return [scratch / name for name in members]
