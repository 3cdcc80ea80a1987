"""Which public files make up each catalog, and where the archives keep them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

import requests

from bhpop.catalogs.event_lists import EVENT_LISTS, O1_O2, passing
from bhpop.runtime.errors import DownloadError

TIMEOUT_SECONDS = 60
_DCC = "dcc.ligo.org/public"
_GWTC3_SAMPLES = (6513631, 8177023)


class RemoteFile(NamedTuple):
    """`members` are the files wanted from a tar archive. The DCC publishes no checksums."""

    url: str
    name: str
    size: int
    checksum: str | None = None
    members: tuple[str, ...] = ()


class Release(NamedTuple):
    events: list[RemoteFile]
    injections: list[RemoteFile]


@dataclass(frozen=True)
class Archives:
    """A `mirror` serves https://HOST/PATH at MIRROR/HOST/PATH."""

    mirror: str | None = None

    def url(self, address: str) -> str:
        return f"{self.mirror.rstrip('/')}/{address}" if self.mirror else f"https://{address}"

    def _ask(self, method: str, address: str, read: Callable[[requests.Response], Any]) -> Any:
        url = self.url(address)
        try:
            reply = requests.request(method, url, timeout=TIMEOUT_SECONDS, allow_redirects=True)
            reply.raise_for_status()
            return read(reply)
        except (requests.RequestException, KeyError, TypeError, ValueError) as error:
            raise DownloadError(f"{url}: gave no usable reply: {error}") from error

    def dcc(self, path: str, members: Iterable[str] = ()) -> RemoteFile:
        size = self._ask(
            "HEAD", f"{_DCC}/{path}", lambda reply: int(reply.headers["Content-Length"])
        )
        return RemoteFile(
            self.url(f"{_DCC}/{path}"), path.rpartition("/")[2], size, None, tuple(members)
        )

    def zenodo(self, records: Iterable[int], patterns: Iterable[str]) -> list[RemoteFile]:
        """The one file of these records that each pattern matches."""

        def listing(record: int) -> list[RemoteFile]:
            folder = self.url(f"zenodo.org/records/{record}/files")
            return list(
                self._ask(
                    "GET",
                    f"zenodo.org/api/records/{record}",
                    lambda reply: [
                        RemoteFile(
                            f"{folder}/{quote(f['key'])}", f["key"], int(f["size"]), f["checksum"]
                        )
                        for f in reply.json()["files"]
                    ],
                )
            )

        files, chosen = [file for record in records for file in listing(record)], []
        for pattern in patterns:
            matches = [file for file in files if re.fullmatch(pattern, file.name)]
            if len(matches) != 1:
                raise DownloadError(
                    f"Zenodo records {records}: {len(matches)} files match {pattern}"
                )
            chosen += matches
        return chosen

    def black_hole_binaries(self, catalog: str) -> list[str]:
        def candidates(reply: requests.Response) -> dict[str, list[float]]:
            return {
                event["commonName"]: [event["far"], event["mass_2_source"]]
                for event in reply.json()["events"].values()
                if None not in (event["far"], event["mass_2_source"])
            }

        return passing(
            self._ask("GET", f"gwosc.org/eventapi/json/{catalog}/", candidates), 1.0, 3.0
        )


def _nocosmo(archives: Archives, names: Iterable[str]) -> list[RemoteFile]:
    """The reweighted twins keep as few as one sample in fourteen."""
    patterns = (rf"IGWN-GWTC\dp\d-v2-{name}_PEDataRelease_mixed_nocosmo\.h5" for name in names)
    return archives.zenodo(_GWTC3_SAMPLES, patterns)


def _gwtc2(archives: Archives) -> Release:
    early = (f"{name[:8]}_GWTC-1.hdf5" for name in O1_O2.split())
    events = [archives.dcc("0157/P1800370/005/GWTC-1_sample_release.tar.gz", early)]
    for name in sorted(set(EVENT_LISTS["gwtc2"]) - set(O1_O2.split())):
        stem = name[:8] if name in ("GW190412_053044", "GW190521_030229") else name
        events.append(archives.dcc(f"0169/P2000223/007/{stem}.tar", [f"{stem}.h5"]))
    injections = (
        "0171/P2000434/001/injections_O1O2an_spin.h5",
        "0168/P2000217/002/o3a_bbhpop_inj_info.hdf",
    )
    return Release(events, list(map(archives.dcc, injections)))


def _o3(archives: Archives) -> Release:
    injections = archives.zenodo([7890437], [r"endo3_bbhpop-LIGO-T2100113-v12\.hdf5"])
    return Release(_nocosmo(archives, EVENT_LISTS["o3"]), injections)


def _gwtc3(archives: Archives) -> Release:
    pattern = r"o1\+o2\+o3_bbhpop_real\+semianalytic-LIGO-T2100377-v2\.hdf5"
    return Release(_nocosmo(archives, EVENT_LISTS["gwtc3"]), archives.zenodo([7890398], [pattern]))


def _gwtc4(archives: Archives) -> Release:
    names = archives.black_hole_binaries("GWTC-4.0")
    patterns = (
        rf"IGWN-GWTC4p0-\w+-{re.escape(name)}-combined_PEDataRelease\.hdf5" for name in names
    )
    events = _nocosmo(archives, EVENT_LISTS["gwtc3"]) + archives.zenodo([17014085], patterns)
    pattern = r"mixture-semi_o1_o2-real_o3_o4a-cartesian_spins_\w+\.hdf"
    return Release(events, archives.zenodo([16740128], [pattern]))


RELEASES = {"gwtc2": _gwtc2, "o3": _o3, "gwtc3": _gwtc3, "gwtc4": _gwtc4}
