"""Downloads, from a loopback server that replies as the archives are documented to."""

import csv
import hashlib
import io
import json
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from types import SimpleNamespace
from urllib.parse import unquote

import h5py
import layouts
import numpy as np
import pytest

import bhpop
from bhpop.catalogs.download.cache import FileCache
from bhpop.catalogs.download.releases import Archives, RemoteFile
from bhpop.catalogs.event_lists import EVENT_LISTS, O4A
from bhpop.cli import main

MIXTURE = (
    "/zenodo.org/records/7890398/files/o1+o2+o3_bbhpop_real+semianalytic-LIGO-T2100377-v2.hdf5"
)


def written(write, *arguments):
    buffer = io.BytesIO()
    write(buffer, *arguments)
    return buffer.getvalue()


def event(write, name, *arguments):
    shift = int(name[2:8]) % 1000 / 100 + int(name[9:]) / 1e6
    columns = {"mass_1": [40.0, 42], "mass_2": [30.0, 31], "luminosity_distance": [900.0, 1200]}
    return written(write, {n: np.array(c) + shift for n, c in columns.items()}, *arguments)


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def early_injections(path, found):
    columns, density = layouts.lvk_columns(found, "aligned", np.random.default_rng(0))
    with h5py.File(path, "w") as file:
        file.update(columns | {"sampling_pdf": density})


def cumulative_injections(path, found):
    layouts.write_injections(path, found, "cumulative-cartesian")
    with h5py.File(path, "r+") as file:
        rows = file.pop("events")[()]
        rows.dtype.names = [name.replace("o3_cwb", "o4a_cwb-bbh") for name in rows.dtype.names]
        file["events"] = rows


@pytest.fixture(scope="module")
def files(mock):
    found = {
        n: c[::20] if np.ndim(c) else c
        for n, c in layouts.found_injections(mock.injections).items()
    }
    found["analysis_time"] = 1.3  # that of no release, since one set stands for several
    o3, gwtc3 = (found | {"analysis_time": years} for years in (0.911019, 2.000456))
    records = {6513631: {}, 8177023: {}}
    for name in EVENT_LISTS["gwtc3"]:
        record, title = (6513631, "2p1") if name < "GW1911" else (8177023, "3p0")
        stem = f"IGWN-GWTC{title}-v2-{name}_PEDataRelease_mixed"
        records[record] |= {
            f"{stem}_nocosmo.h5": event(layouts.write_pesummary, name),
            f"{stem}_cosmo.h5": b"unwanted",
        }
    records |= {
        7890398: {MIXTURE.rpartition("/")[2]: written(layouts.write_injections, gwtc3, "mixture")},
        7890437: {
            "endo3_bbhpop-LIGO-T2100113-v12.hdf5": written(layouts.write_injections, o3, "o3")
        },
        17602505: {
            f"IGWN-GWTC4p0-38214bd95_724-{name}-combined_PEDataRelease.hdf5": event(
                layouts.write_pesummary, name, ["C00:Mixed"]
            )
            for name in (*O4A.split(), "GW230529_181500", "GW230630_070659")
        },
        16740128: {
            "mixture-semi_o1_o2-real_o3_o4a-cartesian_spins_20250503134659UTC.hdf": written(
                cumulative_injections, found
            )
        },
    }
    served = {}
    for record, contents in records.items():
        listing = [
            {"key": n, "size": len(c), "checksum": f"md5:{hashlib.md5(c).hexdigest()}"}
            for n, c in contents.items()
        ]
        served[f"/zenodo.org/api/records/{record}"] = json.dumps({"files": listing}).encode()
        served |= {f"/zenodo.org/records/{record}/files/{n}": c for n, c in contents.items()}
    dcc = {
        "0157/P1800370/005/GWTC-1_sample_release.tar.gz": tar(
            {
                f"../{n[:8]}_GWTC-1.hdf5": event(layouts.write_gwtc1, n)
                for n in EVENT_LISTS["gwtc2"][:10]
            }
        ),
        "0168/P2000217/002/o3a_bbhpop_inj_info.hdf": written(
            layouts.write_injections, found, "o3a"
        ),
        "0171/P2000434/001/injections_O1O2an_spin.h5": written(early_injections, found),
    }
    for name in EVENT_LISTS["gwtc2"][10:]:
        stem = name[:8] if name in ("GW190412_053044", "GW190521_030229") else name
        content = event(layouts.write_pesummary, name, ["PublicationSamples"])
        dcc[f"0169/P2000223/007/{stem}.tar"] = tar(
            {f"{stem}/{stem}.h5": content, f"{stem}/{stem}_comoving.h5": b"unwanted"}
        )
    served["/large"] = np.random.default_rng(0).bytes(1_000_000)
    return served | {f"/dcc.ligo.org/public/{path}": content for path, content in dcc.items()}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between tries, which are noted and not slept."""
    noted = []
    clock = SimpleNamespace(sleep=noted.append, time=time.time)
    monkeypatch.setattr("urllib3.util.retry.time", clock)
    return noted


@pytest.fixture
def server(files):
    """`faults` gives a path one lasting fault, or a list of them for its next requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(self.path)
            server.agents.add(self.headers["User-Agent"])
            fault = server.faults.get(path)
            if isinstance(fault, list):
                fault = fault.pop(0) if fault else None
            if isinstance(fault, int):
                self.send_response(fault)
                if fault == 429:
                    self.send_header("Retry-After", "17")
                self.end_headers()
                return b""
            whole = server.files[path]
            body = {"page": b"<html>Maintenance</html>", "corrupt": whole[::-1]}.get(fault, whole)
            ranged = server.ranges and self.headers["Range"]
            start = int(ranged.removeprefix("bytes=").rstrip("-")) if ranged else 0
            self.send_response(206 if ranged else 200)
            if ranged:
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            if fault != "no length":
                self.send_header("Content-Length", str(len(body) - start))
            self.end_headers()
            if fault in ("drop", "no length"):
                return body[start : start + 100_000]
            return body[start : len(body) // 2 if fault == "cut" else None]

        def do_GET(self):
            server.asked.append(unquote(self.path))
            server.starts.append(self.headers["Range"])
            with suppress(ConnectionError):
                self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.ranges = dict(files), {}, True
        server.asked, server.starts, server.agents = [], [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download(name, server, folder):
    places = f"--cache {folder}/cache --mirror {server.url} --out {folder}/out"
    return f"download {name} {places} --no-report".split()


@pytest.mark.parametrize(
    ("name", "count"), [("gwtc2", 44), ("o3", 59), ("gwtc3", 69), ("gwtc4", 153)]
)
def test_a_catalog_is_fetched_once_and_saved_compactly(name, count, server, tmp_path, capsys):
    assert main(download(name, server, tmp_path)) == 0
    assert capsys.readouterr().err.startswith("Downloading ")
    events, asked = bhpop.read_events(tmp_path / "out"), list(server.asked)
    assert len(events) == count and not any("_cosmo" in path for path in asked)
    assert {e.origin["distance_prior"] for e in events if e.name < "GW23"} == {"euclidean"}
    again = bhpop.download(name, cache=tmp_path / "cache", mirror=server.url)
    assert again.events.digest() == events.digest() and server.asked == asked
    assert server.agents == {f"bhpop/{version('bhpop')}"}
    if name == "gwtc2":
        assert again.injections.origin["runs"] == "O1 O2 O3a"
        o3a = bhpop.read_injections(tmp_path / "cache/released/o3a_bbhpop_inj_info.hdf")
        assert again.injections.total_generated - o3a.total_generated == 7.1e7
        assert again.injections.analysis_time - o3a.analysis_time == pytest.approx(0.133 + 0.323)


@pytest.mark.parametrize(
    ("name", "path", "fault"),
    [
        *(("gwtc3", MIXTURE, fault) for fault in ("cut", "corrupt", 503, "page")),
        *(("gwtc3", "/zenodo.org/api/records/8177023", fault) for fault in (503, "cut", "page")),
        ("gwtc2", "/dcc.ligo.org/public/0169/P2000223/007/GW190412.tar", "cut"),
    ],
)
def test_a_bad_reply_is_never_used_and_the_next_try_goes_on(
    name, path, fault, server, files, tmp_path, capsys
):
    server.faults[path] = fault
    command = [*download(name, server, tmp_path), "--quiet"]
    assert main(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert path.rpartition("/")[2] in unquote(line) and not (tmp_path / "out").exists()
    cached = list(tmp_path.glob("cache/released/*"))
    assert all(file.read_bytes() in files.values() for file in cached)
    server.faults.clear()
    server.asked.clear()
    assert main(command) == 0
    assert not {file.name for file in cached} & {path.rpartition("/")[2] for path in server.asked}


def test_the_84_events_of_o4a_are_those_that_gwosc_puts_below_the_threshold(data):
    with (data / "gwtc4/GWTC.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["commonName"] > "GW23"]
    passing = {
        row["commonName"]
        for row in rows
        if float(row["far"] or 9) < 1 and float(row["mass_2_source"] or 0) > 3
    }
    assert sorted(passing) == O4A.split() and len(passing) == 84


def test_a_record_that_lacks_an_event_is_refused_before_any_download(server, tmp_path):
    path = "/zenodo.org/api/records/17602505"
    listed = [f for f in json.loads(server.files[path])["files"] if "GW231123" not in f["key"]]
    server.files[path] = json.dumps({"files": listed}).encode()
    with pytest.raises(bhpop.BhpopError, match="17602505: has 0 files of GW231123_135430"):
        bhpop.download("gwtc4", cache=tmp_path, mirror=server.url)
    assert all("/api/" in path for path in server.asked)


def fetch_large(server, folder, checksum=True):
    content = server.files["/large"]
    stated = f"md5:{hashlib.md5(content).hexdigest()}" if checksum else None
    file = RemoteFile(f"{server.url}/large", "large", len(content), stated)
    (path,) = FileCache(folder).fetch(file, folder)
    assert path.read_bytes() == content and not list(folder.glob("unfinished/*"))


def resumed_at(server):
    return [int(start[6:-1]) for start in server.starts if start]


def test_a_busy_server_is_waited_for(server, waits, tmp_path):
    server.faults["/large"] = [429, 500, 502, 503, 504]
    fetch_large(server, tmp_path)
    assert waits == [17, 2, 4, 8, 16]


def test_listings_and_sizes_are_asked_for_again_too(server, tmp_path):
    server.faults["/zenodo.org/api/records/7890437"] = [429, "cut", 503]
    server.faults["/dcc.ligo.org/public/0169/P2000223/007/GW190412.tar"] = [503, 429]
    archives = Archives(server.url)
    assert len(archives.zenodo([7890437], {"injections": "endo3.*"})) == 1
    assert archives.dcc("0169/P2000223/007/GW190412.tar").size > 0
    assert not any(server.faults.values())


def test_a_missing_file_is_not_asked_for_twice(server, tmp_path):
    server.faults["/large"] = 404
    with pytest.raises(bhpop.BhpopError, match="404"):
        fetch_large(server, tmp_path)
    assert server.asked == ["/large"]


@pytest.mark.parametrize("fault", ["drop", "no length"])
def test_a_file_goes_on_from_each_dropped_connection(fault, server, tmp_path):
    server.faults["/large"] = fault if fault == "drop" else [fault]
    fetch_large(server, tmp_path, checksum=False)
    gains = np.diff([0, *resumed_at(server)])
    assert len(gains) >= (9 if fault == "drop" else 1) and gains.min() > 80_000


def test_a_later_run_goes_on_from_what_an_earlier_one_fetched(server, tmp_path):
    server.faults["/large"] = "cut"
    with pytest.raises(bhpop.BhpopError, match="run the command again"):
        fetch_large(server, tmp_path)
    assert not list(tmp_path.glob("released/*"))
    server.faults.clear()
    server.starts.clear()
    fetch_large(server, tmp_path)
    assert resumed_at(server) == [pytest.approx(500_000, abs=20_000)]


def test_a_server_that_ignores_ranges_gives_the_file_from_its_start(server, tmp_path):
    server.ranges, server.faults["/large"] = False, "cut"
    with pytest.raises(bhpop.BhpopError, match="run the command again"):
        fetch_large(server, tmp_path, checksum=False)
    server.faults.clear()
    fetch_large(server, tmp_path, checksum=False)


def test_a_cached_file_that_has_decayed_is_fetched_again(server, tmp_path):
    fetch_large(server, tmp_path)
    (tmp_path / "released/large").write_bytes(server.files["/large"][::-1])
    fetch_large(server, tmp_path)


def test_two_downloads_at_once_fetch_each_file_once(server, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(bhpop.download, "o3", cache=tmp_path, mirror=server.url) for _ in "ab"]
    assert [len(job.result().events) for job in jobs] == [59, 59]
    assert len(server.asked) == len(set(server.asked))
