"""The awkward event files beside the real data, whose right values were worked out with NumPy."""

import numpy as np
import pytest

import bhpop

EUCLIDEAN = {"distance_prior": "euclidean"}


@pytest.fixture(scope="module")
def cases(data):
    if not (data.parent / "cases").is_dir():
        pytest.skip("the awkward cases are absent")
    return data.parent / "cases"


@pytest.fixture(scope="module")
def injections(data):
    return bhpop.read_injections(data / "gwtc3/injections_o3.h5")


@pytest.fixture
def mean(mock):
    """The mean of a source-frame column, with the prior divided out."""

    def over_likelihood(events, name):
        (columns,), _ = bhpop.to_gwpopulation(events, mock.injections)
        return np.average(columns[name], weights=1 / columns["prior"])

    return over_likelihood


@pytest.mark.parametrize("name", ["mock_nocosmo.h5", "mock_result.json"])
def test_weights(name, cases, mean):
    events = bhpop.read_events(cases / "weights" / name)
    samples = events.events[0].samples
    weights = samples.weights
    assert np.average(samples.mass_1_detector, weights=weights) == pytest.approx(40.7, abs=0.05)
    assert weights.sum() ** 2 / (weights**2).sum() == pytest.approx(290, abs=1)
    assert mean(events, "mass_1") == pytest.approx(32.5, abs=0.05)


def test_repeated_samples(cases, injections):
    values = {"m_min": 5, "m_max": 90, "m_break": 40, "alpha_1": -1.5, "alpha_2": -6}
    found = bhpop.Likelihood(
        bhpop.model("broken-power-law"),
        bhpop.read_events(cases / "repeated-samples/upsampled_nocosmo.h5"),
        injections,
    ).evaluate(values | {"beta": 1, "kappa": 2})
    assert found.effective_samples[0, 0] == pytest.approx(29, abs=0.5)
    assert found.variance[0] == pytest.approx(0.022, abs=5e-4)


def test_source_frame_mass_prior(cases, mean):
    folder, stated = cases / "source-frame-mass-prior", "source-frame"
    table = bhpop.read_events(folder / "samples.csv", distance_prior=stated, mass_prior=stated)
    for events in (table, bhpop.read_events(folder / "mock_result.json")):
        assert mean(events, "redshift") == pytest.approx(0.659, abs=5e-4)


def test_aligned_spins(cases, injections):
    folder = cases / "aligned-spins"
    with pytest.raises(bhpop.BhpopError, match="--spin-prior"):
        bhpop.read_events(folder / "samples.csv", **EUCLIDEAN)
    table = bhpop.read_events(folder / "samples.csv", **EUCLIDEAN, spin_prior="aligned-uniform")
    for events in (table, bhpop.read_events(folder / "mock_result.json")):
        for spins, expected in ((["chi_eff"], 0.29), ([], 0.194)):
            (columns,), _ = bhpop.to_gwpopulation(events, injections, spins)
            chi_eff = events.events[0].samples.spins["chi_eff"]
            found = np.average(chi_eff, weights=1 / columns["prior"])
            assert found == pytest.approx(expected, abs=0.005 if spins else 0.0005)


def test_other_cosmology(cases, mean):
    events = bhpop.read_events(cases / "other-cosmology")
    samples = events.events[0].samples
    nearest, *_, farthest = samples.log_prior[np.argsort(samples.luminosity_distance)]
    assert farthest - nearest == pytest.approx(0.429, abs=5e-4)
    assert mean(events, "redshift") == pytest.approx(0.613, abs=5e-4)


def test_names(cases):
    folder = cases / "superevent-name"
    with pytest.raises(bhpop.BhpopError, match="is the same event as"):
        bhpop.read_events(folder / "GW190521_030229.h5", folder / "S190521g.h5")
    assert len(bhpop.read_events(folder / "GW190521_030229.h5", folder / "S190521r.h5")) == 2
    assert bhpop.read_events(cases / "letter-suffix", **EUCLIDEAN).names[0] == "GW170817A"
    with pytest.raises(bhpop.BhpopError, match="'GW170817'; did you mean GW170817A"):
        bhpop.read_events(cases / "letter-suffix", **EUCLIDEAN, exclude="GW170817")
    assert len(bhpop.read_events(cases / "txt-beside-csv", **EUCLIDEAN)) == 3


def test_gwosc_tables(cases):
    def names(case, *tables, **options):
        paths = [cases / case / table for table in tables]
        return bhpop.read_events(cases / case / "events", gwosc_tables=paths, **options).names

    assert len(names("gwosc-blank-far", "earlier.csv", "later.csv")) == 3
    assert len(names("gwosc-far-at-threshold", "table.csv", max_far=0.25)) == 2
    expected = ["GW190412_053044", "GW190719_215514", "GW200112_155838"]
    assert names("gwosc-v2", "event-versions.csv") == expected


def test_the_cumulative_gwosc_table_gives_the_published_count(data):
    folders = [data / name for name in ("gwtc3/o1o2", "gwtc3/o3", "gwtc4/o4a")]
    assert len(bhpop.read_events(folders, gwosc_tables=data / "gwtc4/GWTC.csv")) == 153


OWN = {"mass_1_detector": "heavy_det", "mass_2_detector": "light_det"}
OWN |= {"luminosity_distance": "DL_Mpc"}
LAYOUTS = "plain.csv flat.h5 pycbc.hdf dingo.hdf5 extrinsic_posterior_samples.dat netcdf3.h5"


@pytest.mark.parametrize("name", [*LAYOUTS.split(), "own-names.txt"])
def test_event_layouts(name, cases, mean):
    columns = None if name in LAYOUTS else OWN
    events = bhpop.read_events(cases / "event-layouts" / name, **EUCLIDEAN, columns=columns)
    assert events.events[0].samples.mass_1_detector.mean() == pytest.approx(45.16, abs=0.005)
    assert mean(events, "mass_1") == pytest.approx(35.56, abs=0.005)
    assert mean(events, "redshift") == pytest.approx(0.2474, abs=5e-5)
