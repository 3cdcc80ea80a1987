"""The same injections give the same selection term, whichever file they come in."""

import subprocess
import sys
from dataclasses import replace

import h5py
import layouts
import numpy as np
import pytest
from helpers import log_population_weights

import bhpop
from bhpop.catalogs.events import Catalog

LAYOUTS = ("o3a", "o3", "mixture", "o4a", "cumulative-cartesian", "cumulative-polar")


@pytest.fixture(scope="module")
def found(mock):
    return layouts.found_injections(mock.injections)


@pytest.fixture(scope="module")
def real_found(data):
    with h5py.File(data / "gwtc3/injections_o3.h5") as file:
        return {name: np.asarray(file[name][()], float) for name in file}


def log_detections(injections, spin=None):
    model = bhpop.model("truncated", spin=spin)
    values = model.complete({"kappa": [0, 4], "m_break": [45, 70]})
    weights = np.exp(log_population_weights(model, values, injections.samples, ""))
    return np.log(weights.sum(axis=1)) + injections.log_exposure


@pytest.mark.parametrize("source", ["found", "real_found"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_expected_detections(layout, source, request, tmp_path):
    found = request.getfixturevalue(source)
    layouts.write_injections(tmp_path / "i.h5", found, layout)
    read, expected = bhpop.read_injections(tmp_path / "i.h5"), bhpop.read_injections(found)
    assert len(read) == len(expected)
    for spin in (None, "gaussian-chi-eff", "fiducial")[: 2 if layout == "o3a" else 3]:
        # 59 times this is the error in ln L.
        assert log_detections(read, spin) == pytest.approx(log_detections(expected, spin), abs=2e-4)


def test_uniform_aligned_spins_are_reweighted_to_isotropic_ones(found, tmp_path):
    layouts.write_injections(tmp_path / "i.h5", found, "o3a")
    with h5py.File(tmp_path / "i.h5", "a") as file:
        rows, rng = file["injections"], np.random.default_rng(0)
        for name in ("spin1z", "spin2z"):
            rows["sampling_pdf"][:] *= 0.998 / np.log(0.998 / np.abs(rows[name][:]))
            rows[name][:] = rng.uniform(-1, 1, len(rows[name]))
    read, expected = bhpop.read_injections(tmp_path / "i.h5"), bhpop.read_injections(found)
    for spin in (None, "gaussian-chi-eff"):
        assert log_detections(read, spin) == pytest.approx(log_detections(expected, spin), abs=0.06)


@pytest.mark.parametrize("layout", ["o3", "o4a"])
def test_thresholds_and_searches_choose_the_found_rows(layout, found, tmp_path):
    layouts.write_injections(tmp_path / "i.h5", found, layout)
    counts = [
        len(bhpop.read_injections(tmp_path / "i.h5", **o))
        for o in ({}, {"max_far": 0.25}, {"searches": "gstlal"})
    ]
    assert counts[1] == counts[2] == pytest.approx(counts[0] / 2, rel=0.03)
    with pytest.raises(bhpop.BhpopError, match="unknown search 'gstlla'"):
        bhpop.read_injections(tmp_path / "i.h5", searches=["gstlla"])
    with pytest.raises(bhpop.BhpopError, match="already counted as found"):
        bhpop.read_injections(found, max_far=0.25)


def test_separate_runs_add_their_detections(found, tmp_path):
    half = {n: c[::2] if np.ndim(c) else c for n, c in found.items()} | {"analysis_time": 0.3}
    layouts.write_injections(tmp_path / "a.h5", found, "o3a")
    layouts.write_injections(tmp_path / "b.h5", half, "o4a")
    parts = [bhpop.read_injections(tmp_path / name) for name in ("a.h5", "b.h5")]
    both = bhpop.read_injections(tmp_path / "a.h5", tmp_path / "b.h5")
    for spin in (None, "gaussian-chi-eff"):
        expected = np.logaddexp(*(log_detections(part, spin) for part in parts))
        assert log_detections(both, spin) == pytest.approx(expected, abs=1e-4)
    layouts.write_injections(tmp_path / "c.h5", half, "mixture")
    with pytest.raises(bhpop.BhpopError, match=r"c.h5: covers the same observing time as .*a.h5"):
        bhpop.read_injections(tmp_path / "a.h5", tmp_path / "c.h5")


def test_events_that_the_injections_do_not_cover_are_refused(mock, found, tmp_path):
    layouts.write_injections(tmp_path / "i.h5", found, "o3a")
    injections = bhpop.read_injections(tmp_path / "i.h5")

    def catalog(name, **origin):
        return Catalog([replace(mock.events.events[0], name=name, origin=origin)])

    folder = bhpop.export(catalog("GW190412", max_far="1"), injections).save(
        tmp_path / "saved", report=False
    )
    for again in (injections, bhpop.read_injections(folder / "injections.h5")):
        with pytest.raises(bhpop.BhpopError, match=r"covers O3a, but .* is from O3b"):
            bhpop.Likelihood(mock.model, catalog("GW191103_012549"), again)
        with pytest.raises(bhpop.BhpopError, match="one threshold for both"):
            bhpop.Likelihood(mock.model, catalog("GW190412", max_far="2"), again)


@pytest.mark.validate
@pytest.mark.parametrize("layout", ["o3", "cumulative-cartesian"])
def test_a_file_of_two_gigabytes_is_read_in_one(layout, real_found, tmp_path):
    layouts.write_injections(tmp_path / "small.h5", real_found, layout)
    copies = 2 * 10**9 // (tmp_path / "small.h5").stat().st_size + 1
    with h5py.File(tmp_path / "small.h5") as small, h5py.File(tmp_path / "big.h5", "w") as big:
        big.attrs.update(dict(small.attrs) | {"total_generated": 1e11})
        for name in (
            ["events"] if "events" in small else [f"injections/{n}" for n in small["injections"]]
        ):
            rows = small[name][()]
            dataset = big.create_dataset(name, (copies * len(rows),), rows.dtype)
            for start in range(0, len(dataset), len(rows)):
                dataset[start : start + len(rows)] = rows
    code = "import bhpop, sys; print(len(bhpop.read_injections(sys.argv[1])))"
    code += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    reply = subprocess.check_output([sys.executable, "-c", code, tmp_path / "big.h5"])
    (tmp_path / "big.h5").unlink()
    count, kilobytes = map(int, reply.split())
    print(f"{count:,} found; {kilobytes / 1e6:.2f} GB")
    assert count == copies * 81_117 and kilobytes < 10**9 / 1024
