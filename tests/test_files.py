"""Reading what users have, and never losing what they have made."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

import bhpop
from bhpop.catalogs.readers.events.gwosc_table import read_snrs
from bhpop.runtime.storage.formats import FORMAT_VERSION
from bhpop.runtime.storage.output import result_folder

FIXTURES = Path(__file__).parent / "stored"


def write_event(path, label="C01:Mixed", **changes):
    rng = np.random.default_rng(list(path.name.encode()))
    columns = {"mass_1": rng.uniform(40, 50, 50), "mass_2": rng.uniform(20, 40, 50)}
    columns |= {"luminosity_distance": rng.uniform(500, 5000, 50)}
    columns |= {name: change(columns[name]) for name, change in changes.items()}
    with h5py.File(path, "w") as file:
        file[f"{label}/posterior_samples"] = np.rec.fromarrays(
            list(columns.values()), names=list(columns)
        )
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mass_1": lambda x: np.append(x[:-1], np.nan)}, "not a finite number in 1 of 50 rows"),
        ({"mass_2": lambda x: -x}, "not a positive number"),
        ({"mass_2": lambda x: 3 * x}, "second mass is the heavier"),
        ({"luminosity_distance": lambda x: x / 1000}, "Mpc, not Gpc"),
        ({"luminosity_distance": lambda x: 0 * x}, "not a positive number"),
    ],
)
def test_bad_samples_are_refused_by_file_and_cause(changes, message, tmp_path):
    with pytest.raises(bhpop.BhpopError, match=f"GW200101_000000_nocosmo.h5: .*{message}"):
        bhpop.read_events(write_event(tmp_path / "GW200101_000000_nocosmo.h5", **changes))


def test_the_distance_prior_follows_the_name_or_must_be_stated(tmp_path):
    def samples(name, **options):
        return bhpop.read_events(write_event(tmp_path / name), **options).events[0].samples

    euclidean = samples("a_nocosmo.h5")
    assert np.ptp(euclidean.log_prior - 2 * np.log(euclidean.luminosity_distance)) < 1e-9
    lvk, z = FlatLambdaCDM(67.9, 0.3065), np.linspace(0.01, 1, 5000)
    distance = lvk.luminosity_distance(z).value
    density = lvk.differential_comoving_volume(z).value / (1 + z) / np.gradient(distance, z)
    for found in (samples("a_cosmo.h5"), samples("a.h5", distance_prior="source-frame")):
        expected = np.log(np.interp(found.luminosity_distance, distance, density))
        assert np.ptp(found.log_prior - expected) < 1e-4
    with pytest.raises(bhpop.BhpopError, match="--distance-prior"):
        samples("a.h5")


def test_events_are_known_by_their_whole_name(tmp_path):
    for name in ("GW190521_nocosmo.h5", "GW190521_074359_nocosmo.h5"):
        write_event(tmp_path / name)
    (tmp_path / "._GW190521_nocosmo.h5").write_bytes(b"left by macOS")
    assert bhpop.read_events(tmp_path, exclude=["gw190521"]).names == ["GW190521_074359"]
    with pytest.raises(bhpop.BhpopError, match="unknown event 'GW190521_07'"):
        bhpop.read_events(tmp_path, exclude=["GW190521_07"])
    write_event(tmp_path / "GW190521_030229_cosmo.h5")
    with pytest.raises(bhpop.BhpopError, match="is the same event as"):
        bhpop.read_events(tmp_path)


def test_the_real_files_are_read_or_refused(data):
    assert len(bhpop.read_events(data / "gwtc3/o3", data / "gwtc3/o1o2")) == 69
    assert "cos_tilt_2" in bhpop.read_events(data / "gwtc3/o3_with_spins").events[0].samples.spins
    (event,) = bhpop.read_events(data / "formats/GW170608_GWTC-1.hdf5")
    assert (event.name, len(event.samples)) == ("GW170608_020116", 6448)
    with pytest.raises(bhpop.BhpopError, match="neutron-star"):
        bhpop.read_events(data / "formats/GW170817_GWTC-1.hdf5")
    with pytest.raises(bhpop.BhpopError, match="lacks total_generated"):
        bhpop.read_injections(data / "formats/injections_without_normalisation.hdf5")
    assert read_snrs([data / "formats/GWTC-2.csv"])["GW190412_053044"] == pytest.approx(
        18.86, abs=0.01
    )


def test_the_o3_injections_have_their_published_draw_density(data):
    injections = bhpop.read_injections(data / "gwtc3/injections_o3.h5")
    m1, m2, z, log_prior = injections.samples.source_frame(bhpop.model("truncated").cosmology)
    volume = 4 * np.pi * FlatLambdaCDM(67.9, 0.3065).differential_comoving_volume(z).value / 1e9
    expected = 1.35 * m1**-2.35 / (2**-1.35 - 100**-1.35) * 2 * m2 / (m1**2 - 4)
    expected *= volume * injections.analysis_time / 524.18379
    assert np.median(np.exp(log_prior) / expected) == pytest.approx(1, abs=2e-4)
    assert injections.analysis_time == pytest.approx(0.911019)


@pytest.mark.parametrize(
    "text",
    [
        "progenitor_mass,remnant_mass\n10,9\n50,30.5\n",
        "\ufeffMy track\r\n\r\nRemnant Mass;Z;Progenitor Mass\r\n9;a;10\r\n;;\r\n30.5;b;50\r\n",
        "# progenitor_mass remnant_mass\n  10   9\n\t50\t3.05E1",
        '"progenitor_mass", "remnant_mass",\n50, 30.5,\n10, 9,\n',
        "# M_BH,M_CO\n9,10\n30.5,50",
        "# M_I M_BH\n10\t9\n50\t30.5\n",
    ],
)
def test_tables_read_the_same_however_they_were_saved(text, tmp_path):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
    table = bhpop.RemnantTable(tmp_path / "t.csv")
    assert (table.progenitors.tolist(), table.remnants.tolist()) == ([10, 50], [9, 30.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a header"),
        ("Grid,\na,b\n1,2\n3,4", "expected a header.*it has a, b"),
        ("progenitor_mass;remnant_mass\n10;9\n50;30,5", "line 3: remnant_mass is '30,5'"),
        ("progenitor_mass,remnant_mass\n10,9\n50,30,5", "line 3: has 3 cells"),
        ("10 9\n10 8\n50 30", "appears twice"),
        ("10 9\n50 nan", "not a number"),
        ("10,9\n#VALUE!,20\n50,30", "line 2: progenitor_mass is '#VALUE!'"),
    ],
)
def test_ambiguous_tables_are_refused(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(bhpop.BhpopError, match=f"t.csv.*{message}"):
        bhpop.RemnantTable(tmp_path / "t.csv")


def test_a_saved_mock_gives_the_same_likelihood(mock, tmp_path):
    folder = mock.save(tmp_path / "mock", report=False)
    stored = bhpop.read_events(folder), bhpop.read_injections(folder / "injections.h5")
    before, after = (
        bhpop.Likelihood(mock.model, *d)({}) for d in ((mock.events, mock.injections), stored)
    )
    assert after == pytest.approx(before, abs=1e-3)
    assert stored[0].digest() == mock.events.digest()
    with h5py.File(folder / "events.h5", "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(bhpop.BhpopError, match="upgrade bhpop"):
        bhpop.read_events(folder)


def test_data_are_recognised_despite_the_last_digits_of_their_distances(mock):
    samples = mock.injections.samples

    def digest(factor):
        moved = replace(samples, luminosity_distance=factor * samples.luminosity_distance)
        return replace(mock.injections, samples=moved).digest()

    assert digest(1) == digest(1 + 2e-7) != digest(1.01)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_format_version_open(version):
    folder = FIXTURES / str(version)
    events = bhpop.read_events(folder / "events.h5")
    injections, fit = bhpop.read_injections(folder / "injections.h5"), bhpop.load_fit(folder)
    assert events.digest() == fit.info["data"]["events_digest"]
    assert fit.posterior.quantiles() == fit.info["parameters"]
    recomputed = bhpop.Likelihood(fit.model, events, injections)(
        fit.model.values_of(fit.posterior.draws)
    )
    assert recomputed == pytest.approx(fit.posterior.stats["log_likelihood"], abs=0.01)
    assert 0 < bhpop.detector(folder).detection_probability(30, 30, 2000) < 1


def write_result(folder, overwrite=False, fail=False):
    with result_folder(folder, "test", {"failed": fail}, overwrite) as staged:
        (staged / "numbers.txt").write_text("1")
        if fail:
            raise OSError("No space left on device")


def test_a_failed_write_leaves_nothing_and_keeps_the_earlier_result(tmp_path):
    with pytest.raises(OSError):
        write_result(tmp_path / "out", fail=True)
    assert not list(tmp_path.iterdir())
    write_result(tmp_path / "out")
    with pytest.raises(OSError):
        write_result(tmp_path / "out", overwrite=True, fail=True)
    assert json.loads((tmp_path / "out/summary.json").read_text())["failed"] is False
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_overwriting_needs_asking_and_never_takes_other_files(tmp_path):
    write_result(tmp_path / "out")
    with pytest.raises(bhpop.BhpopError, match="--overwrite"):
        write_result(tmp_path / "out")
    write_result(tmp_path / "out", overwrite=True)
    shutil.copy(tmp_path / "out/numbers.txt", tmp_path / "out/notes.txt")
    with pytest.raises(bhpop.BhpopError, match=r"holds notes.txt"):
        write_result(tmp_path / "out", overwrite=True)
    assert (tmp_path / "out/notes.txt").exists()


def test_mock_events_refuse_the_injections_of_another_plan(mock, tmp_path):
    options = {"n_events": 3, "n_samples": 20, "n_injections": 1000}
    other = bhpop.simulate("truncated", years=2, **options).save(tmp_path / "other", report=False)
    with pytest.raises(bhpop.BhpopError, match=r"for 2 yr, but .* for 0.911"):
        bhpop.Likelihood(mock.model, bhpop.read_events(other), mock.injections)
