"""Data that do not belong together, or that a model cannot describe, give no posterior."""

import json
from dataclasses import replace

import numpy as np
import pytest

import bhpop
from bhpop.catalogs.coverage import require_no_holes
from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.runs import mismatch_with_time
from bhpop.catalogs.samples import Samples, SourceFrame
from bhpop.cli import main
from bhpop.populations.core.binaries import chirp_mass
from bhpop.populations.registry import BUILT_IN
from bhpop.studies.posterior.prior_limits import prior_limited

PEAK = bhpop.model("power-law-peak")


@pytest.fixture(scope="module")
def o3(real):
    return real("progenitor")


@pytest.fixture(scope="module")
def gwtc3(real):
    return real("power-law-peak")


def keeping(injections, rule):
    m1, m2, z, _ = injections.samples.source_frame(PEAK.cosmology)
    return replace(injections, samples=injections.samples[rule(m1, m2, z)])


@pytest.mark.parametrize(
    ("rule", "region"),
    [
        (lambda m1, m2, z: m2 / m1 > 0.5, r"q < 0\.(49|5)"),
        (lambda m1, m2, z: (m1 < 50) | (m1 > 90), r"(49|50)\S* < m1 < (89|90)"),
        (lambda m1, m2, z: abs(z - 0.4) > 0.1, r"0\.(29|3)\S* < z < 0\.(49|5)"),
        (lambda m1, m2, z: abs(chirp_mass(m1, m2) - 27) > 3, r"2[34]\S* < chirp mass < (29|30)"),
        (lambda m1, m2, z: (m1 < 40) | (z > 0.5), r"m1 > .* and z < "),
    ],
)
def test_a_hole_in_the_injections_is_named_with_its_events(rule, region, gwtc3):
    with pytest.raises(bhpop.BhpopError, match=rf"no found injections.* at {region}.*GW\d+_"):
        bhpop.Likelihood(PEAK, gwtc3[0], keeping(gwtc3[1], rule))


def test_a_loud_nearby_event_is_no_hole(o3):
    events, injections = o3
    rng, model = np.random.default_rng(0), bhpop.model("truncated")
    for mass in (12, 20, 27, 35, 45):
        lighter, heavier = np.sort(rng.normal(mass, 0.015 * mass, (2, 2000)), axis=0)
        samples = Samples(heavier, lighter, rng.normal(120, 8, 2000), np.zeros(2000))
        few = Catalog([*events.events[:19], replace(events.events[19], samples=samples)])
        require_no_holes(model, few, injections)
    with pytest.raises(bhpop.BhpopError, match="has no found injections"):
        cut = replace(injections, samples=injections.samples[injections.samples.mass_ratio > 0.6])
        require_no_holes(model, few, cut)


@pytest.mark.validate
def test_a_nearby_event_of_a_narrow_peak_is_no_hole():
    model = bhpop.model("power-law-peak")
    truth = {name: column[0] for name, column in model.draw_prior(1, 165).items()}
    mock = bhpop.simulate(model, truth, detector="gwtc2", n_events=20, seed=165)
    assert mock.sources["redshift"].min() < 0.02
    require_no_holes(model, mock.events, mock.injections)


def test_injections_that_stop_short_in_redshift_are_refused(gwtc3):
    with pytest.raises(
        bhpop.BhpopError, match=r"GW190805.* z ≤ 0.6\).*injections that reach as far"
    ):
        bhpop.Likelihood(PEAK, gwtc3[0], keeping(gwtc3[1], lambda m1, m2, z: z < 0.6))


def test_injections_of_other_runs_are_refused(o3, gwtc3, real):
    with pytest.raises(bhpop.BhpopError, match=r"covers O3a O3b, but GW150914_095045 is from O1"):
        bhpop.Likelihood(PEAK, gwtc3[0], o3[1])
    with pytest.raises(bhpop.BhpopError, match="none of the 59 events is from O1 or O2"):
        bhpop.Likelihood(PEAK, o3[0], gwtc3[1])
    with pytest.raises(bhpop.BhpopError, match="own runs"):
        bhpop.Likelihood(PEAK, o3[0], real("truncated")[1])


@pytest.mark.parametrize(
    ("years", "fits"), [(0.75, True), (0.95, True), (0.4, False), (1.9, False), (6.0, False)]
)
def test_an_analysis_time_must_suit_the_runs_of_dated_events(years, fits, mock):
    days = np.resize(["190601", "191201"], len(mock.events))
    names = [f"GW{day}_{row:06d}" for row, day in enumerate(days)]
    dated = Catalog([Event(n, e.samples) for n, e in zip(names, mock.events, strict=True)])
    assert (mismatch_with_time(years, dated) is None) == fits
    assert mismatch_with_time(years, mock.events) is None


def test_stated_runs_settle_an_unusual_analysis_time(o3):
    events, injections = o3
    frame = bhpop.to_gwpopulation(events, injections)[1] | {"analysis_time": 0.45}
    with pytest.raises(bhpop.BhpopError, match="state their runs with --runs"):
        bhpop.read_injections(frame).require_cover(events)
    bhpop.read_injections(frame, runs=["O3"]).require_cover(events)
    with pytest.raises(bhpop.BhpopError, match="is from O3b"):
        bhpop.read_injections(frame, runs=["O3a"]).require_cover(events)


def test_the_o3_network_refuses_events_of_other_runs(gwtc3):
    with pytest.raises(bhpop.BhpopError, match=r"detector o3.*GW150914_095045 is from O1"):
        bhpop.infer("evolving-progenitor", gwtc3[0])


def with_event(events, mass_1, mass_2, redshift):
    scatter = np.random.default_rng(0).lognormal(0, 0.15, (3, 2000))
    m2, m1 = np.sort([mass_1 * scatter[0], mass_2 * scatter[1]], axis=0)
    source = SourceFrame(m1, m2, redshift * scatter[2], np.zeros(2000))
    return Catalog([*events, Event("odd", Samples.from_source_frame(source, PEAK.cosmology))])


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ((140, 100, 0.8), "raise --max-mass"),
        ((40, 30, 1.95), "raise --max-redshift"),
        ((6, 1.8, 0.1), "lower --min-mass"),
    ],
)
def test_an_event_mostly_beyond_the_limits_is_refused(source, remedy, o3):
    with pytest.raises(bhpop.BhpopError, match=rf"odd \(\d+%\) lies mostly.*{remedy}.*--exclude"):
        bhpop.Likelihood(PEAK, with_event(o3[0], *source), o3[1])


def test_an_event_partly_beyond_the_limits_is_named(o3):
    shares = bhpop.Likelihood(PEAK, *o3).beyond_limits
    assert shares == {"GW190521_030229": pytest.approx(0.26, abs=0.02)}


@pytest.mark.validate
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_reaches_300_solar_masses(name):
    model = bhpop.model(name, max_mass=300)
    values = model.draw_prior(64)
    assert np.isfinite(model.log_rate(values, [250, 301], 100, 0.5)).any(axis=0).tolist() == [1, 0]


def test_an_event_of_two_samples_needs_to_be_declared_exact(mock):
    first, *rest = mock.events
    events = Catalog([replace(first, samples=first.samples[:2]), *rest])
    with pytest.raises(bhpop.BhpopError, match=r"has 2 independent.*--exact"):
        bhpop.Likelihood(mock.model, events, mock.injections)
    exact = bhpop.Likelihood(mock.model, events.marked({"exact": "yes"}), mock.injections)
    assert np.isfinite(exact({"m_min": 2.5}))


def test_parameters_that_the_prior_sets_are_told_from_measured_ones():
    rng = np.random.default_rng(0)
    draws = PEAK.draw_prior(4000, rng)
    draws |= {
        "alpha": rng.normal(3.5, 0.4, 4000),
        "mpp": 50 - abs(rng.normal(0, 2, 4000)),
        "mmin": 2 + rng.exponential(0.5, 4000),
        "lam": abs(rng.normal(0, 0.02, 4000)),
    }
    flat = dict.fromkeys(("beta", "mmax", "sigpp", "delta_m", "lamb"), "unconstrained")
    assert prior_limited(PEAK, Posterior(draws)) == flat | {
        "mpp": "upper edge",
        "mmin": "lower edge",
    }


def test_a_truth_beyond_the_prior_is_named_in_the_headline_report_and_summary(mock, tmp_path):
    fixed = {name: mock.truth[name] for name in ("m_min", "beta", "m_break", "kappa")}
    model = mock.model.with_priors(**fixed, alpha_1="Uniform(0, 2)")
    fit = bhpop.fit(model, mock.events, mock.injections, effective_draws=300)
    folder, finding = fit.save(tmp_path / "fit"), "alpha_1 is piled against its lower edge"
    assert finding in repr(fit) and finding in (folder / "report.html").read_text()
    assert json.loads((folder / "summary.json").read_text())["prior_limited"] == {
        "alpha_1": "lower edge"
    }
    assert "Limits: 2 to 100 M☉, z ≤" in repr(fit)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set beta=1e30", "too steep"),
        ("--set kappa=1e300", "has no meaning"),
        ("--set beta=50000", "too narrow a range"),
        ("--n-events 5000 --n-samples 100000", "simulate fewer events"),
    ],
)
def test_extreme_requests_are_refused_and_write_nothing(option, message, tmp_path, capsys):
    assert main(f"simulate --model truncated --n-events 5 {option} --out {tmp_path}/a".split())
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
