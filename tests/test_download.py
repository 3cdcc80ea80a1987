"""Downloads, from a loopback server that replies as the archives are documented to."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import h5py
import layouts
import numpy as np
import pytest

import bhpop
from bhpop.catalogs.event_lists import EVENT_LISTS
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
        file.attrs.update({"total_generated": 7.1e7, "analysis_time_s": 1.4e7})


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
    records = {6513631: {}, 8177023: {}}
    for name in EVENT_LISTS["gwtc3"]:
        record, title = (6513631, "2p1") if name < "GW1911" else (8177023, "3p0")
        stem = f"IGWN-GWTC{title}-v2-{name}_PEDataRelease_mixed"
        records[record] |= {
            f"{stem}_nocosmo.h5": event(layouts.write_pesummary, name),
            f"{stem}_cosmo.h5": b"unwanted",
        }
    new = "GW230601_224134"
    records |= {
        7890398: {MIXTURE.rpartition("/")[2]: written(layouts.write_injections, found, "mixture")},
        7890437: {
            "endo3_bbhpop-LIGO-T2100113-v12.hdf5": written(layouts.write_injections, found, "o3")
        },
        17014085: {
            f"IGWN-GWTC4p0-1a206db3d_721-{new}-combined_PEDataRelease.hdf5": event(
                layouts.write_pesummary, new, ["C00:Mixed"]
            )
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
    candidates = {
        new: (1e-5, 44.0),
        "GW230529_181500": (1e-4, 1.4),
        "GW230630_070659": (0.4, None),
        "GW230708_053705": (2.5, 20.0),
    }
    entries = {
        f"{n}-v1": {"commonName": n, "far": far, "mass_2_source": m}
        for n, (far, m) in candidates.items()
    }
    served["/gwosc.org/eventapi/json/GWTC-4.0/"] = json.dumps({"events": entries}).encode()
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
    return served | {f"/dcc.ligo.org/public/{path}": content for path, content in dcc.items()}


@pytest.fixture
def server(files):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(self.path)
            fault = server.faults.get(path)
            body = {"page": b"<html>Maintenance</html>", "corrupt": files[path][::-1]}.get(
                fault, files[path]
            )
            self.send_response(503 if fault == "error" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body[: len(body) // 2] if fault == "cut" else body

        def do_GET(self):
            server.asked.append(unquote(self.path))
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download(name, server, folder):
    places = f"--cache {folder}/cache --mirror {server.url} --out {folder}/out"
    return f"download {name} {places} --no-report".split()


@pytest.mark.parametrize(
    ("name", "count"), [("gwtc2", 44), ("o3", 59), ("gwtc3", 69), ("gwtc4", 70)]
)
def test_a_catalog_is_fetched_once_and_saved_compactly(name, count, server, tmp_path, capsys):
    assert main(download(name, server, tmp_path)) == 0
    assert capsys.readouterr().err.startswith("Downloading ")
    events, asked = bhpop.read_events(tmp_path / "out"), list(server.asked)
    assert len(events) == count and not any("_cosmo" in path for path in asked)
    assert {e.origin["distance_prior"] for e in events if e.name < "GW23"} == {"euclidean"}
    again = bhpop.download(name, cache=tmp_path / "cache", mirror=server.url)
    assert again.events.digest() == events.digest() and server.asked == asked


@pytest.mark.parametrize(
    ("name", "path", "fault"),
    [
        *(("gwtc3", MIXTURE, fault) for fault in ("cut", "corrupt", "error", "page")),
        *(("gwtc3", "/zenodo.org/api/records/8177023", fault) for fault in ("error", "page")),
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
