"""The same samples give the same likelihood, whichever file they come in."""

import logging
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import layouts
import numpy as np
import pandas as pd
import pytest

import bhpop
from bhpop.catalogs.event_lists import EVENT_LISTS
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.samples import Samples

NAME = "GW190408_181802"
SOURCE_FRAME = (
    "bilby.gw.prior.UniformSourceFrame(minimum=100.0, maximum=1e4, cosmology='Planck15_LAL')"
)
STALE = {"luminosity_distance": "PowerLaw(alpha=2, minimum=100, maximum=10000)"}
O4 = "IGWN-GWTC4p0-1a206db3d_721-{}-combined_PEDataRelease.hdf5"


def source_columns(c):
    z = layouts.redshift(c["luminosity_distance"])
    return {"mass_1": c["mass_1"] / (1 + z), "mass_ratio": c["mass_2"] / c["mass_1"], "redshift": z}


def gwpopulation_columns(c):
    source = source_columns(c)
    z = source["redshift"]
    per_redshift = c["luminosity_distance"] ** 2 * layouts.distance_slope(z)
    return source | {"prior": per_redshift * (1 + z) ** 2 * source["mass_1"]}


def chirp_columns(c):
    chirp = (c["mass_1"] * c["mass_2"]) ** 0.6 / (c["mass_1"] + c["mass_2"]) ** 0.2
    return {
        "chirp_mass": chirp,
        "mass_ratio": c["mass_2"] / c["mass_1"],
        "luminosity_distance": c["luminosity_distance"],
    }


def pesummary(*labels, priors=None):
    return lambda path, columns: layouts.write_pesummary(path, columns, labels, priors)


def table(convert=dict, separator=","):
    return lambda path, columns: layouts.write_csv(path, convert(columns), separator)


EUCLIDEAN = {"distance_prior": "euclidean"}
# File name, writer, the prior that it must be read with, and what the user has to state.
CASES = {
    "gwtc1": ("{}_GWTC-1.hdf5", layouts.write_gwtc1, "euclidean", {}),
    "gwtc2 comoving": (
        "{}_comoving.h5",
        pesummary("PublicationSamples", "C01:NRSur7dq4"),
        "source-frame",
        {},
    ),
    "gwtc2.1 v1": (
        "IGWN-GWTC2p1-v1-{}_PEDataRelease.h5",
        pesummary("PrecessingSpinIMRHM"),
        "euclidean",
        {},
    ),
    "older": ("IGWN-GWTC2p1-v1-{}_PEDataRelease.h5", layouts.write_old_pesummary, "euclidean", {}),
    "nocosmo": (
        "{}_mixed_nocosmo.h5",
        pesummary("C01:Mixed", "C01:IMRPhenomXPHM"),
        "euclidean",
        {},
    ),
    "cosmo": (
        "{}_mixed_cosmo.h5",
        pesummary("C01:Mixed", "C01:X", priors=STALE),
        "source-frame",
        {},
    ),
    "gwtc4": (O4, pesummary("C00:NRSur7dq4", "C00:Mixed"), "source-frame", {}),
    "gwtc5": (
        O4.replace("4p0", "5p0"),
        pesummary(
            "C01:Mixed",
            "C01:IMRPhenomXPHM-SpinTaylor",
            priors={"luminosity_distance": SOURCE_FRAME},
        ),
        "source-frame",
        {},
    ),
    "own label": ("{}.h5", pesummary("b", "a"), "euclidean", EUCLIDEAN | {"label": "b"}),
    "bilby": ("{}_result.json", layouts.write_bilby, "euclidean", {}),
    "bilby volume": (
        "{}_result.json",
        lambda p, c: layouts.write_bilby(p, c, "UniformComovingVolume"),
        "comoving-volume",
        {},
    ),
    "csv": (
        "{}.csv",
        table(),
        "source-frame",
        {"distance_prior": "source-frame", "mass_frame": "detector"},
    ),
    "chirp mass": (
        "{}.dat",
        table(chirp_columns, " "),
        "euclidean",
        EUCLIDEAN | {"mass_frame": "detector"},
    ),
    "source frame": (
        "{}.txt",
        table(source_columns, "\t"),
        "euclidean",
        EUCLIDEAN | {"mass_frame": "source"},
    ),
    "gwpopulation": ("{}.csv", table(gwpopulation_columns), "euclidean", {}),
}


def plain_columns(samples):
    names = ("mass_1", "mass_2", "luminosity_distance")
    return dict(zip(names, samples.columns.values(), strict=False))


def under(events, kind):
    """The same rows, taken as drawn under another distance prior."""

    def samples(s):
        log_prior = np.log(layouts.distance_density(s.luminosity_distance, kind))
        return Samples(s.mass_1_detector, s.mass_2_detector, s.luminosity_distance, log_prior)

    return Catalog([replace(event, samples=samples(event.samples), origin={}) for event in events])


@pytest.fixture(scope="module", params=["mock", "real"])
def some(request):
    if request.param == "mock":
        mock = request.getfixturevalue("mock")
        names = EVENT_LISTS["o3"][2:8]
        return Catalog(
            [replace(e, name=n) for e, n in zip(mock.events, names, strict=False)]
        ), mock.injections
    data = request.getfixturevalue("data")
    events = bhpop.read_events(sorted((data / "gwtc3/o3_with_spins").iterdir())[2:8])
    return events, bhpop.read_injections(data / "gwtc3/injections_o3.h5")


def differences(events, injections):
    values = {"kappa": [0, 4, -3], "alpha_1": [-2, -1, -3], "m_break": [60, 50, 90], "m_min": 3}
    return np.diff(bhpop.Likelihood(bhpop.model("truncated"), events, injections)(values))


@pytest.mark.parametrize("case", CASES)
def test_each_layout_gives_the_likelihood_of_its_prior(case, some, tmp_path):
    (events, injections), (pattern, write, kind, options) = some, CASES[case]
    for event in events:
        write(tmp_path / pattern.format(event.name), plain_columns(event.samples))
    read = bhpop.read_events(tmp_path, **options)
    assert read.names == events.names
    assert differences(read, injections) == pytest.approx(
        differences(under(events, kind), injections), abs=2e-3
    )


def test_samples_redrawn_under_another_prior_give_the_same_likelihood(some, tmp_path):
    (events, injections), rng = some, np.random.default_rng(0)
    for event in events:
        distance = event.samples.luminosity_distance
        odds = layouts.distance_density(distance, "source-frame") / distance**2
        rows = np.searchsorted(
            np.cumsum(odds) / odds.sum(), (np.arange(40_000) + rng.random()) / 40_000
        )
        layouts.write_pesummary(
            tmp_path / f"{event.name}_cosmo.h5", plain_columns(event.samples[rows])
        )
    expected = differences(under(events, "euclidean"), injections)
    assert differences(bhpop.read_events(tmp_path), injections) == pytest.approx(expected, abs=0.01)
    assert np.abs(differences(under(events, "source-frame"), injections) - expected).max() > 0.1


def test_frames_and_exported_files_come_back_the_same(mock, tmp_path):
    expected = differences(mock.events, mock.injections)
    frames, found = bhpop.to_gwpopulation(mock.events, mock.injections)
    in_memory = bhpop.read_events([pd.DataFrame(f) for f in frames]), bhpop.read_injections(found)
    assert differences(*in_memory) == pytest.approx(expected, abs=0.01)
    folder = bhpop.export(mock.events, mock.injections, gwpopulation=True).save(tmp_path / "out")
    assert pd.read_csv(folder / "events/mock-00001.csv").to_numpy() == pytest.approx(
        pd.DataFrame(frames[0]).to_numpy()
    )
    stored = bhpop.read_events(folder), bhpop.read_injections(folder / "injections.h5")
    assert differences(*stored) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("extension", ["json", "hdf5"])
@pytest.mark.parametrize("flat_in_chirp_mass", [False, True])
def test_bilbys_own_results_are_read_with_bilbys_own_prior(extension, flat_in_chirp_mass, tmp_path):
    bilby = pytest.importorskip("bilby")
    logging.getLogger("bilby").setLevel("ERROR")
    priors = bilby.gw.prior.BBHPriorDict()
    if flat_in_chirp_mass:
        priors["chirp_mass"] = bilby.core.prior.Uniform(25, 100, "chirp_mass")
        priors["mass_ratio"] = bilby.core.prior.Uniform(0.125, 1, "mass_ratio")
    bilby.core.utils.random.seed(1)
    posterior = pd.DataFrame(priors.sample(200))
    result = bilby.core.result.Result(
        "mine",
        str(tmp_path),
        priors=priors,
        posterior=posterior,
        search_parameter_keys=list(posterior),
    )
    result.save_to_file(extension=extension)
    (event,) = bhpop.read_events(tmp_path)
    names = ("chirp_mass", "mass_ratio", "luminosity_distance")
    expected = sum(priors[name].ln_prob(posterior[name].to_numpy()) for name in names)
    expected += np.log(posterior.chirp_mass.to_numpy() / event.samples.mass_1_detector**2)
    assert np.std(event.samples.log_prior - expected) < 3e-3
    assert event.samples.spins["cos_tilt_1"] == pytest.approx(np.cos(posterior.tilt_1))
    assert event.origin["distance_prior"] == "source-frame" and event.samples.max_spin == 0.99


@pytest.mark.validate
def test_pesummarys_own_files_are_read(tmp_path):
    python = os.environ.get("PESUMMARY_PYTHON") or pytest.skip("run this through `make validate`")
    subprocess.run(
        [python, Path(__file__).parent / "write_with_pesummary.py", tmp_path], check=True
    )
    written = np.load(tmp_path / "written.npy")
    (event,) = bhpop.read_events(tmp_path / "mine.h5")
    assert event.samples.mass_1_detector == pytest.approx(written[0])
    assert (
        np.ptp(
            event.samples.log_prior - np.log(layouts.distance_density(written[2], "source-frame"))
        )
        < 1e-3
    )


COLUMNS = {
    "mass_1": np.array([40.0, 42]),
    "mass_2": np.array([30.0, 31]),
    "luminosity_distance": np.array([900.0, 1200]),
}
STATED = EUCLIDEAN | {"mass_frame": "detector"}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, EUCLIDEAN, "--mass-frame"),
        ({}, {"mass_frame": "source"}, "--distance-prior"),
        ({"mass_1": np.array([40, np.nan])}, STATED, "line 3: mass_1 is 'nan'"),
        ({"mass_2": np.array([30, -3])}, STATED, "mass_2 is not a positive number"),
        ({"mass_2": np.array([30, 50])}, STATED, "second mass is the heavier"),
        ({"luminosity_distance": np.array([12.0, 15])}, STATED, "Mpc, not Gpc"),
        ({"weights": np.array([-0.1, 0.9])}, STATED, "weights is negative"),
        ({"weights": np.zeros(2)}, STATED, "weight of zero"),
        ({"logwt": np.array([-1, -9]), "weight": np.array([1, 2])}, STATED, "differ; choose one"),
        ({"w": np.array([1, 2])}, STATED, "weights=w, or weights=none"),
        ({"chi_1": np.array([0.1, 0.2]), "chi_2": np.zeros(2)}, STATED, "--spin-prior"),
        ({"event": np.array([1, 2])}, STATED, "several events"),
        ({"prior": np.array([1, 2])}, STATED, "only in gwpopulation's convention"),
        ({"luminosity_distance": np.array([9e8, 1e9])}, STATED, "must be in Mpc"),
        ({"mass_1": np.array([8e31, 9e31])}, STATED, "solar masses"),
        ({name: np.empty(0) for name in COLUMNS}, STATED, "has no rows"),
    ],
)
def test_a_table_is_never_guessed_at(changes, options, message, tmp_path):
    layouts.write_csv(tmp_path / "t.csv", COLUMNS | changes)
    with pytest.raises(bhpop.BhpopError, match=f"t.csv.*{message}"):
        bhpop.read_events(tmp_path / "t.csv", **options)


def test_other_ambiguous_files_are_refused(tmp_path):
    layouts.write_pesummary(tmp_path / f"{NAME}.h5", COLUMNS, ["C01:Mixed"], STALE)
    layouts.write_pesummary(tmp_path / "two_nocosmo.h5", COLUMNS, ["a", "b"])
    layouts.write_csv(
        tmp_path / "both.csv", gwpopulation_columns(COLUMNS) | {"mass_2": COLUMNS["mass_2"]}
    )
    (tmp_path / "frames.pkl").write_bytes(b"cos\nsystem\n")
    (tmp_path / "empty.csv").touch()
    for name, message in {
        f"{NAME}.h5": "--distance-prior",
        "two_nocosmo.h5": "--label",
        "both.csv": "what `prior` is a density over",
        "frames.pkl": "opens none",
        "empty.csv": "expected a header",
    }.items():
        with pytest.raises(bhpop.BhpopError, match=f"{name}: .*{message}"):
            bhpop.read_events(tmp_path / name)


def test_events_are_selected_by_list_or_table_before_the_rest_are_opened(tmp_path):
    assert [len(names) for names in EVENT_LISTS.values()] == [44, 59, 69, 153]
    for shift, name in enumerate(EVENT_LISTS["gwtc3"]):
        layouts.write_pesummary(
            tmp_path / f"{name}_nocosmo.h5", {n: c + shift for n, c in COLUMNS.items()}
        )
    (tmp_path / "GW190425_nocosmo.h5").write_text("never opened")
    assert bhpop.read_events(tmp_path, select=59).names == EVENT_LISTS["o3"]
    assert len(bhpop.read_events(tmp_path, exclude="GW190425")) == 69
    with pytest.raises(bhpop.BhpopError, match="GW190424_180648 is selected, but not among"):
        bhpop.read_events(tmp_path, select="gwtc2")
    rows = [
        "commonName,far,mass_2_source",
        "GW190521,1e-4,66",
        f"{NAME},0.5,18",
        "GW190425,0.01,1.4",
        "GW190412,3,8",
    ]
    (tmp_path / "table").write_text("\n".join(rows))
    chosen = [
        bhpop.read_events(tmp_path, gwosc_tables=tmp_path / "table", max_far=far).names
        for far in (1, 0.25)
    ]
    assert chosen == [[NAME, "GW190521_030229"], ["GW190521_030229"]]


def test_a_folder_never_loses_an_event_and_no_choice_is_ignored(tmp_path):
    layouts.write_pesummary(tmp_path / f"{NAME}_nocosmo.h5", COLUMNS)
    for name in (f"{NAME}_prior.npy", "notes.txt"):
        (tmp_path / name).write_text("beside the samples")
    assert bhpop.read_events(tmp_path).names == [NAME]
    with pytest.raises(bhpop.BhpopError, match="takes --gwosc-tables"):
        bhpop.read_events(tmp_path, min_secondary_mass=10)
    with pytest.raises(bhpop.BhpopError, match="read_events returns"):
        bhpop.fit("truncated", [COLUMNS], {})
    (tmp_path / "GW190412.csv.gz").write_text("packed")
    with pytest.raises(bhpop.BhpopError, match=r"GW190412.csv.gz: is not HDF5"):
        bhpop.read_events(tmp_path)


def test_the_lists_are_the_real_catalogs(data):
    for name, folders in {"gwtc2": ["gwtc2/events"], "gwtc3": ["gwtc3/o1o2", "gwtc3/o3"]}.items():
        assert [
            f.name[:15] for folder in folders for f in sorted((data / folder).iterdir())
        ] == EVENT_LISTS[name]
    chosen = bhpop.read_events(
        data / "gwtc3/o3", gwosc_tables=data / "formats/GWTC-3-confident.csv"
    )
    assert chosen.names == [name for name in EVENT_LISTS["o3"] if name > "GW1911"]


def test_oversized_files_are_refused_unread(tmp_path):
    with h5py.File(tmp_path / "big_nocosmo.h5", "w") as file:
        file.create_dataset(
            "C01:Mixed/posterior_samples", (10**10,), layouts.records(COLUMNS).dtype, chunks=True
        )
    with pytest.raises(bhpop.BhpopError, match="the limit is 200,000,000"):
        bhpop.read_events(tmp_path)
    with pytest.raises(bhpop.BhpopError, match="the limit is 100,000"):
        bhpop.read_events([COLUMNS] * 100_001)


def test_event_names_stay_text(mock, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "../up"]
    events = Catalog([replace(e, name=n) for e, n in zip(mock.events, names, strict=False)])
    fit = bhpop.fit(
        bhpop.model("truncated", priors={"m_min": 3, "beta": 1}),
        events,
        mock.injections,
        effective_draws=100,
    )
    page = (fit.save(tmp_path / "fit") / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert list(pd.read_csv(tmp_path / "fit/events.csv").name) == [names[0], "'=1+1", names[2]]
    folder = bhpop.export(events, mock.injections, gwpopulation=True).save(
        tmp_path / "out", report=False
    )
    assert len(list((folder / "events").iterdir())) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_gives_one_line_and_keeps_the_earlier_result(mock, tmp_path):
    mock.save(tmp_path / "mock", report=False)
    before = (
        bhpop.export(mock.events, mock.injections).save(tmp_path / "out", report=False)
        / "events.h5"
    ).read_bytes()
    command = "export --events mock --injections mock/injections.h5 --out out --overwrite"
    done = subprocess.run(
        ["sh", "-c", f"ulimit -f 100; exec {sys.executable} -m bhpop {command}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "out" in done.stderr
    assert (tmp_path / "out/events.h5").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mock", "out"]
