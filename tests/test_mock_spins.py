"""Spins in the simulator: their draws, their pull on detection, and their posteriors."""

import numpy as np
import pytest
from helpers import log_population_weights
from scipy import stats

import bhpop
from bhpop.populations.core.binaries import COMPONENT_SPINS, effective_spin, precessing_spin
from bhpop.simulators.measurement.observations import (
    Observations,
    posterior_points,
    posterior_samples,
    score_count,
)
from bhpop.simulators.measurement.spin_widths import ratio_spin_moments
from bhpop.simulators.measurement.spins import chi_p_width
from bhpop.simulators.mock.observing import observe
from bhpop.simulators.sources.spins import draw_spins

O3 = bhpop.detector("o3")


@pytest.mark.parametrize(("mean", "log_width"), [(0.1, -0.7), (-0.6, -2.5), (1.5, -2.0)])
def test_narrow_and_piled_up_spins_are_drawn_exactly(mean, log_width):
    model, rng = bhpop.model("truncated", spin="q-chi-eff"), np.random.default_rng(0)
    values = {"mu_chi_eff": mean, "log10_sigma_chi_eff": log_width, "log10_sigma_chi_eff_slope": 0}
    q, ones = rng.uniform(0.2, 1, 4000), np.ones(4000)
    spins = draw_spins(model, model.complete(values), (30 * ones, 30 * q, 0.2 * ones), rng)
    centre, width = mean - 0.46 * (q - 0.5), 10**log_width
    law = stats.truncnorm((-1 - centre) / width, (1 - centre) / width, centre, width)
    assert stats.kstest(law.cdf(spins["chi_eff"]), "uniform").pvalue > 1e-3


def test_detected_spins_are_those_that_the_real_searches_find(real):
    model = bhpop.model("truncated", spin="gaussian-chi-eff", max_redshift=1.9)
    values, found = {"mu_chi_eff": [0, 0], "sigma_chi_eff": [0.15, 0.4]}, real("progenitor")[1]
    batch = observe(model, values, 12_000, O3)
    weights = np.exp(log_population_weights(model, batch.values, found.samples, ""))
    expected = weights @ found.samples.spin_columns(["chi_eff"], "")["chi_eff"] / weights.sum(1)
    assert expected[1] > 0.1
    assert batch.mergers.spins["chi_eff"].mean(axis=1) == pytest.approx(expected, abs=0.015)
    yearly = weights.sum(axis=1) / found.total_generated
    assert np.exp(batch.mergers.log_yearly) == pytest.approx(yearly, rel=0.04)


@pytest.mark.parametrize(
    "spin",
    [
        "q-chi-eff",
        pytest.param("gaussian-chi-eff-chi-p", marks=pytest.mark.validate),
        pytest.param("gaussian-components", marks=pytest.mark.validate),
    ],
)
def test_posteriors_with_spins_are_calibrated(spin):
    model, rng = bhpop.model("truncated", spin=spin, max_redshift=1.9), np.random.default_rng(0)
    names, batch = model.population.spin_columns, observe(model, None, 600, O3, rng)
    scores = rng.normal(size=(score_count(names), 600, 1500))
    samples = posterior_samples(O3, batch.data.rows(np.s_[0, :, None]), scores, names).flat()
    weights = np.exp(log_population_weights(model, batch.values, samples, "")).reshape(600, -1)
    mass_1, mass_2, z = (column[0] for column in batch.mergers[:3])
    pairs = [(samples.mass_ratio, mass_2 / mass_1)]
    pairs += [(samples.source_frame(model.cosmology).redshift, z)]
    for name, truth in batch.mergers.spins.items():
        pairs += [(samples.spin_columns([name], "")[name], truth[0])]
    for drawn, truth in pairs:
        ranks = (weights * (drawn.reshape(600, -1) < truth[:, None])).sum(1) / weights.sum(1)
        assert stats.kstest(ranks, "uniform").pvalue > 0.01 / len(pairs)


def test_component_spins_match_isotropic_draws_weighted_by_their_likelihood():
    rng, own, count = np.random.default_rng(0), O3.for_spins(), 200_000
    data = Observations(*np.array([np.log(9.0), -0.3, 0.0, 20.0, 0.2, 0.7]))
    scores = rng.normal(size=(9, count))
    points = posterior_points(O3, data, scores, COMPONENT_SPINS)
    # The distance's prior follows the SNR, and so χeff. Only the rest is a prior on spins.
    plain = posterior_points(O3, data, scores, ("chi_eff",))
    q, asymmetry = points.mass_ratio, ((1 - points.mass_ratio) / (1 + points.mass_ratio)) ** 2
    mean = 0.2 + data.width(own, "ratio_spin_slope") * asymmetry
    law = stats.norm(mean, data.width(own, "chi_eff"))
    ours = np.exp(plain.log_prior - points.log_prior) * (law.cdf(1) - law.cdf(-1)) / 4
    spins = {name: rng.uniform(-("cos" in name), 1, count) for name in COMPONENT_SPINS}
    direct = law.pdf(effective_spin(q, spins))
    direct *= np.exp(-0.5 * ((precessing_spin(q, spins) - 0.7) / chi_p_width(own, data)) ** 2)
    assert ours.mean() == pytest.approx(direct.mean(), rel=0.03)
    for name in COMPONENT_SPINS:
        found = np.average(points.spins[name], weights=ours)
        assert found == pytest.approx(np.average(spins[name], weights=direct), abs=0.012)


def test_light_mock_events_have_the_real_tie_of_spin_to_mass_ratio(real):
    def correlation(samples, weights):
        return np.tanh(ratio_spin_moments(samples.mass_ratio, samples.spins["chi_eff"], weights)[2])

    def is_light(samples):
        return np.median(samples.mass_1_detector + samples.mass_2_detector) < 35

    model = bhpop.model("power-law-peak", spin="gaussian-chi-eff")
    mock = bhpop.simulate(model, n_events=150, n_samples=1000, n_injections=1000).events
    ours = [
        correlation(s, 1 / (np.exp(s.log_prior) / s.luminosity_distance**2))
        for s in (event.samples for event in mock)
        if is_light(s)
    ]
    theirs = [
        correlation(e.samples, np.ones(len(e.samples)))
        for e in real("progenitor")[0]
        if is_light(e.samples)
    ]
    assert np.median(theirs) < -0.6
    assert np.median(ours) == pytest.approx(np.median(theirs), abs=0.15)


@pytest.mark.validate
def test_a_forecast_takes_spins():
    model = bhpop.model("truncated", spin="gaussian-chi-eff", priors={"m_min": 5, "m_break": 60})
    result = bhpop.forecast(
        model, sizes=(50, 200), catalogs=8, verify=8, method="fits", detector=["o3:0.5", "o4a"]
    )
    widths = result.info["hypotheses"][0]["width_90"]["mu_chi_eff"]
    assert not result.info["failed"]
    assert widths["50"]["median"] / widths["200"]["median"] == pytest.approx(2, rel=0.25)
    rows = [record["sizes"][1] for record in result.records]
    ratios = [row["width_90"]["mu_chi_eff"] / row["full_width_90"]["mu_chi_eff"] for row in rows]
    assert np.median(ratios) == pytest.approx(1, abs=0.1)
