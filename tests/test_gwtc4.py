"""The LVK's GWTC-4.0 model and the splines. The 153 events here are a stand-in."""

import json

import numpy as np
import pytest
from helpers import gaps
from scipy import integrate, interpolate

import bhpop
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.marginals import log_total_rate
from bhpop.populations.mass.splines import smoothing_prior
from bhpop.reports.pages.fit import posterior_figure
from bhpop.studies.posterior.curves import PosteriorCurves

NAME = "broken-power-law-two-peaks"


@pytest.fixture(scope="module")
def stand_in(data):
    entry = json.loads((data / "gwtc4/reference.json").read_text())[NAME]
    events = bhpop.read_events([data / folder for folder in entry["events"]], select="gwtc4")
    return entry, events, bhpop.read_injections(data / entry["injections"])


def test_the_masses_have_their_check_values_at_the_published_medians():
    model, q = bhpop.model(NAME), np.linspace(0.005, 1, 2000)
    masses = np.geomspace(5, 300, 1500)
    by_ratio = np.exp(model.log_rate({}, masses[:, None], q * masses[:, None], 0)).reshape(1500, -1)
    primary = masses * integrate.trapezoid(by_ratio, q)
    primary /= integrate.trapezoid(primary, masses)
    assert np.interp([7, 10, 20, 35, 80], masses, primary) == pytest.approx(
        [0.01628, 0.3972, 0.006678, 0.007629, 6.370e-5], rel=0.003
    )
    for mass, expected in ((10, [0.1783, 2.8995]), (35, [0.9861, 1.9627])):
        ratios = np.exp(model.log_rate({}, mass, q * mass, 0)[0])
        found = np.interp([0.5, 0.9], q, ratios) / integrate.trapezoid(ratios, q)
        assert found == pytest.approx(expected, rel=0.003)


def test_the_total_rate_counts_a_peak_of_any_width():
    """With no taper, the masses integrate to 1."""
    model, rng = bhpop.model(NAME), np.random.default_rng(0)
    widths = dict(zip(("sigpp_1", "sigpp_2"), 10 ** rng.uniform(-3, 0, (2, 40)), strict=True))
    draws = model.complete(widths | {"mpp_1": rng.uniform(6, 20, 40), "delta_m_1": 0, "lamb": 0})
    assert log_total_rate(model.population, draws) == pytest.approx(0, abs=0.01)


def test_the_likelihood_matches_the_reference(stand_in):
    entry, *data = stand_in
    likelihood, points = bhpop.Likelihood(bhpop.model(NAME), *data), entry["points"]
    found = likelihood.evaluate({n: [p["values"][n] for p in points] for n in points[0]["values"]})
    assert found.log_likelihood - found.log_likelihood[0] == pytest.approx(
        [point["log_likelihood_minus_first"] for point in points], abs=0.05
    )
    assert found.variance == pytest.approx([point["variance"] for point in points], abs=0.02)


@pytest.mark.validate
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_posterior_matches_the_reference(seed, stand_in):
    entry, *data = stand_in
    fit = bhpop.fit(NAME, *data, seed=seed)
    print(seed, worst := gaps(fit, entry["parameters"])[:2], fit.log_evidence)
    print("share with a narrow second peak:", narrow := np.mean(fit.posterior["sigpp_2"] < 5))
    # The LVK's own posterior has 71% in that mode, and the rest close to a plain break.
    assert worst[0][0] < 0.1 and 0.55 < narrow < 0.85


@pytest.mark.validate
def test_the_paper_is_reproduced_on_the_stand_in_and_says_so(stand_in, tmp_path):
    result = bhpop.reproduce("gwtc-4", *stand_in[1:])
    print(result)
    rate = next(row for row in result.info["numbers"] if row["quantity"] == "rate at z = 0")
    assert 12 < rate["median"] < 22
    assert "stand-in" in repr(result)
    assert "stand-in" in (result.save(tmp_path / "out") / "report.html").read_text()


def test_the_spline_passes_through_its_heights():
    heights, knots = np.random.default_rng(0).normal(size=18), np.geomspace(2, 100, 20)
    model, masses = bhpop.model("power-law-spline"), np.geomspace(10, 80, 50)
    bent, flat = (
        model.log_rate({"heights": h}, masses, masses, 0)[0] for h in (heights, 0 * heights)
    )
    spline = interpolate.CubicSpline(np.log(knots), np.pad(heights, 1), bc_type="natural")
    assert bent - flat == pytest.approx(spline(np.log(masses)), abs=0.003)


def test_the_smoothing_prior_is_a_normal_times_a_penalty():
    coefficients = np.random.default_rng(0).normal(size=(6, 18))
    expected = -(coefficients**2).sum(1) / 32 - 5 * (np.diff(coefficients, 2) ** 2).sum(1) / 2
    assert np.ptp(smoothing_prior(18, 4, 5.0).log_prob(coefficients) - expected) < 1e-3


@pytest.mark.validate
@pytest.mark.parametrize("name", ["power-law-spline", "b-spline"])
def test_a_spline_finds_the_excess_near_35_solar_masses(name, real, tmp_path):
    fit = bhpop.fit(name, *real("power-law-peak"))
    low, peak, high = np.log(fit.mass_spectrum(masses=[24, 34, 48]).draws).T
    print(name, credibility := np.mean(peak > (low + high) / 2))
    assert credibility > 0.95
    assert bhpop.load_fit(fit.save(tmp_path / "fit")).summary().rows == fit.summary().rows


def test_the_corner_plot_leaves_out_a_splines_coefficients():
    model = bhpop.model("power-law-spline")
    curves = PosteriorCurves(model, Posterior(model.reported(model.draw_prior(200))))

    def labels(*names):
        return {text.get_text() for text in posterior_figure(curves, names).axes[0].texts}

    assert "alpha" in labels() and not any("heights" in label for label in labels())
    assert "heights[3]" in labels("alpha", "heights[3]")


def test_any_model_takes_the_madau_dickinson_rate():
    model, z = bhpop.model("power-law-peak", rate_law="madau-dickinson"), np.linspace(0, 1.9, 9)
    found = model.log_rate({"lambda_z": 2.7, "dkappa": 2.9, "z_peak": 1.9}, 30, 25, z)[0]
    expected = np.log((1 + z) ** 2.7 / (1 + ((1 + z) / 2.9) ** 5.6))
    assert np.ptp(found - expected) < 1e-4 and "lamb" not in model.parameters
