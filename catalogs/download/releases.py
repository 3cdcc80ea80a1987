"""Which public files make up each catalog, and where the archives keep them."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from bhpop.catalogs.download.transfers import stated_size, transfer
from bhpop.catalogs.event_lists import EVENT_LISTS, O1_O2, O4A
from bhpop.catalogs.readers.injections.layouts import COMPANION
from bhpop.runtime.errors import DownloadError, InputError

_DCC = "dcc.ligo.org/public"
_GWTC3_SAMPLES = (6513631, 8177023)
_GWTC4_SAMPLES = 17602505
# A catalog's folder in the cache, where it names a record whose earlier versions are superseded.
CACHE_NAMES = {"gwtc4": f"gwtc4-{_GWTC4_SAMPLES}"}


class RemoteFile(NamedTuple):
    """`members` are the files wanted from a tar archive. The DCC publishes no checksums."""

    url: str
    name: str
    size: int
    checksum: str | None = None
    members: tuple[str, ...] = ()


class Release(NamedTuple):
    """The files of one catalog."""

    events: list[RemoteFile]
    injections: list[RemoteFile]


@dataclass(frozen=True)
class Archives:
    """A `mirror` serves https://HOST/PATH at MIRROR/HOST/PATH."""

    mirror: str | None = None

    def __post_init__(self) -> None:
        if self.mirror and not re.match(r"https?://[^/]", self.mirror):
            raise InputError(f"the mirror {self.mirror} must begin with http:// or https://")

    def url(self, address: str) -> str:
        """From HOST/PATH."""
        return f"{self.mirror.rstrip('/')}/{address}" if self.mirror else f"https://{address}"

    def dcc(self, path: str, members: Iterable[str] = ()) -> RemoteFile:
        """A file of the LIGO Document Control Center."""
        with _understanding(url := self.url(f"{_DCC}/{path}")):
            return RemoteFile(url, path.rpartition("/")[2], stated_size(url), None, tuple(members))

    def _listing(self, record: int) -> list[RemoteFile]:
        folder, reply = self.url(f"zenodo.org/records/{record}/files"), io.BytesIO()
        with _understanding(url := self.url(f"zenodo.org/api/records/{record}")):
            transfer(url, reply)
            return [
                RemoteFile(f"{folder}/{quote(f['key'])}", f["key"], int(f["size"]), f["checksum"])
                for f in json.loads(reply.getvalue())["files"]
            ]

    def zenodo(self, records: Sequence[int], patterns: Mapping[str, str]) -> list[RemoteFile]:
        """The one file of these records that each pattern matches; its key says what it holds."""
        files = [file for record in records for file in self._listing(record)]
        matches = {
            content: [file for file in files if re.fullmatch(pattern, file.name)]
            for content, pattern in patterns.items()
        }
        if wrong := [content for content, found in matches.items() if len(found) != 1]:
            more = f" ({len(wrong)} of {len(patterns)} events are affected)" * (len(wrong) > 1)
            raise DownloadError(
                f"Zenodo record {' and '.join(map(str, records))}: has {len(matches[wrong[0]])} "
                f"files of {wrong[0]}, not one{more}; use a complete --mirror, or upgrade bhpop"
            )
        return [file for (file,) in matches.values()]


@contextmanager
def _understanding(url: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise DownloadError(f"{url}: gave no usable reply ({error}); try again later") from error


def _nocosmo(archives: Archives, names: Iterable[str]) -> list[RemoteFile]:
    """The reweighted twins keep as few as one sample in fourteen."""
    patterns = {n: rf"IGWN-GWTC\dp\d-v2-{n}_PEDataRelease_mixed_nocosmo\.h5" for n in names}
    return archives.zenodo(_GWTC3_SAMPLES, patterns)


def _injections(archives: Archives, record: int, pattern: str) -> list[RemoteFile]:
    return archives.zenodo([record], {"the injections": pattern})


def _gwtc2(archives: Archives) -> Release:
    early = (f"{name[:8]}_GWTC-1.hdf5" for name in O1_O2.split())
    events = [archives.dcc("0157/P1800370/005/GWTC-1_sample_release.tar.gz", early)]
    for name in sorted(set(EVENT_LISTS["gwtc2"]) - set(O1_O2.split())):
        stem = name[:8] if name in ("GW190412_053044", "GW190521_030229") else name
        events.append(archives.dcc(f"0169/P2000223/007/{stem}.tar", [f"{stem}.h5"]))
    injections = (
        f"0171/P2000434/001/{COMPANION}",
        "0168/P2000217/002/o3a_bbhpop_inj_info.hdf",
    )
    return Release(events, list(map(archives.dcc, injections)))


def _o3(archives: Archives) -> Release:
    injections = _injections(archives, 7890437, r"endo3_bbhpop-LIGO-T2100113-v12\.hdf5")
    return Release(_nocosmo(archives, EVENT_LISTS["o3"]), injections)


def _gwtc3(archives: Archives) -> Release:
    pattern = r"o1\+o2\+o3_bbhpop_real\+semianalytic-LIGO-T2100377-v2\.hdf5"
    return Release(
        _nocosmo(archives, EVENT_LISTS["gwtc3"]), _injections(archives, 7890398, pattern)
    )


def _gwtc4(archives: Archives) -> Release:
    patterns = {n: rf"IGWN-GWTC4p0-\w+-{n}-combined_PEDataRelease\.hdf5" for n in O4A.split()}
    events = _nocosmo(archives, EVENT_LISTS["gwtc3"]) + archives.zenodo([_GWTC4_SAMPLES], patterns)
    pattern = r"mixture-semi_o1_o2-real_o3_o4a-cartesian_spins_\w+\.hdf"
    return Release(events, _injections(archives, 16740128, pattern))


RELEASES = {"gwtc2": _gwtc2, "o3": _o3, "gwtc3": _gwtc3, "gwtc4": _gwtc4}
