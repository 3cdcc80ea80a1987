"""Mock catalogs are consistent with their own injections, rates and plans."""

import tracemalloc

import numpy as np
import pytest
from helpers import log_population_weights
from scipy import stats

import bhpop
from bhpop.runtime.errors import MonteCarloError
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.measurement.observations import posterior_samples
from bhpop.simulators.mock.catalog import draw_catalog
from bhpop.simulators.sources.mergers import draw_mergers
from bhpop.studies.validation.sizing import sized_data

SMALL = {"n_samples": 20, "n_injections": 20_000}


@pytest.mark.validate
@pytest.mark.parametrize("spin", ["none", "gaussian-chi-eff", "fiducial"])
def test_injections_of_a_plan_count_the_detections_that_the_simulator_draws(spin):
    model = bhpop.model("truncated", spin=spin)
    mock = bhpop.simulate(
        model, detector=["o3:2", ("o4", 0.5)], rate=30, n_samples=20, n_injections=200_000
    )
    truth = mock.model.complete()
    weights = np.exp(log_population_weights(mock.model, truth, mock.injections.samples, ""))
    # The model is normalised at z = 0, and the rate is quoted at z = 0.2.
    expected = 30 / 1.2 ** truth["kappa"][0] * weights.sum() * np.exp(mock.injections.log_exposure)
    by_run = [30 * run["sensitive_volume_time"] for run in mock.info["runs"]]
    assert expected == pytest.approx(sum(by_run), rel=0.015)
    for run, mean in zip(mock.info["runs"], by_run, strict=True):
        assert abs(run["events"] - mean) < 4 * np.sqrt(mean)
    assert mock.model.limits.max_redshift > 1.9
    assert mock.injections.analysis_time == 2.5


def test_the_number_of_events_is_poisson():
    rng, plan, model = np.random.default_rng(0), make_plan("o3", 1.0), bhpop.model("truncated")
    mocks = [draw_catalog(model, None, plan, rng, rate=10) for _ in range(15)]
    counts, mean = (
        np.array([len(mock) for mock in mocks]),
        10 * mocks[0].runs[0]["sensitive_volume_time"],
    )
    assert 0.001 < stats.chi2(len(counts)).cdf(((counts - mean) ** 2 / mean).sum()) < 0.999


def test_sources_below_the_threshold_follow_on_and_leave_the_detections_alone():
    plain = bhpop.simulate("truncated", n_events=400, **SMALL).sources
    deep = bhpop.simulate("truncated", n_events=400, snr_floor=6, **SMALL)
    snr, detected = deep.sources["observed_snr"], deep.sources["detected"]
    assert len(deep.events) == 400 and snr.min() > 6
    assert np.array_equal(detected, snr > 8)
    assert np.array_equal(deep.sources["mass_1"][detected], plain["mass_1"])
    # Sources uniform in volume would give (8/6)³ − 1 = 1.4; noise lifts faint ones a little more.
    assert 1.1 < np.sum(~detected) / 400 < 2.2


def test_values_outside_the_priors_are_simulated():
    mock = bhpop.simulate("truncated", {"m_min": 20, "kappa": 9}, n_events=50, **SMALL)
    assert mock.truth["m_min"] == 20 and mock.sources["mass_2"].min() >= 20


@pytest.mark.validate
@pytest.mark.parametrize("name", ["progenitor", "truncated"])
def test_nothing_detectable_is_an_error(name):
    with pytest.raises(bhpop.BhpopError, match="no sources that o3 × 1e-09 can detect"):
        bhpop.simulate(name, n_events=10, range_factor=1e-9)


def test_each_catalog_of_a_batch_follows_its_own_values():
    model, detector = bhpop.model("truncated"), bhpop.detector("o3")
    (batch,) = bhpop.simulate_batches(model, detector, 12, 400)
    assert np.all(batch.mergers.mass_2.min(axis=1) >= batch.values["m_min"] * (1 - 1e-6))
    alone = draw_mergers(model, batch.values, 4000, detector, 1)
    chances = stats.ks_2samp(batch.mergers.mass_1, alone.mass_1, axis=1).pvalue
    assert chances.min() > 1e-3 / 12
    assert stats.ks_2samp(batch.mergers.mass_1[::-1], alone.mass_1, axis=1).pvalue.min() < 1e-9


@pytest.mark.validate
def test_memory_does_not_grow_with_the_number_of_catalogs():
    def peak(catalogs):
        tracemalloc.start()
        batches = bhpop.simulate_batches(
            bhpop.model("truncated"), bhpop.detector("o3"), catalogs, 500
        )
        assert sum(len(batch.data.snr) for batch in batches) == catalogs
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(64)
    assert peak(1280) < 1.5 * peak(128)


def test_resampled_injections_look_like_simulated_detections(mock):
    values = {"alpha_1": -2.5, "kappa": 1}
    resampled = bhpop.resample_injections(mock.model, values, mock.injections, 1000)
    drawn = draw_mergers(mock.model, values, 20_000, bhpop.detector("o3"))
    for name in ("mass_1", "mass_2", "redshift"):
        assert stats.ks_2samp(resampled[name][0], getattr(drawn, name)[0]).pvalue > 1e-3
    with pytest.raises(MonteCarloError, match="effective injections are too few"):
        bhpop.resample_injections(mock.model, values, mock.injections, 10_000)


def recovery(name, values, n_events, seed, detector="o3"):
    mock = bhpop.simulate(name, values, n_events=n_events, seed=seed, detector=detector)
    fit = bhpop.fit(name, mock.events, mock.injections, seed=seed)
    truth = mock.truth | {"rate": mock.info["rate"]}
    names = [*fit.model.free_parameters, "rate"]
    ranks = {n: np.mean(fit.posterior[n] < truth[n]).round(4).item() for n in names}
    noise = fit.info["diagnostics"]["monte_carlo"]
    print(
        name,
        seed,
        ranks,
        "variance",
        noise["median_variance"],
        "above 1:",
        noise["share_above_one"],
    )
    return np.array(list(ranks.values())), noise


@pytest.mark.validate
def test_a_catalog_with_automatic_sizes_is_recovered():
    ranks, noise = recovery("evolving-truncated", {}, 150, 0)
    assert np.all((ranks > 0.001) & (ranks < 0.999))
    assert noise["median_variance"] < 0.5


@pytest.mark.validate
@pytest.mark.parametrize(
    ("name", "values"), [("evolving-progenitor", {"m_tr_dot": 5}), ("evolving-truncated", {})]
)
def test_a_thousand_events_from_an_evolving_population_are_recovered(name, values):
    for seed in range(2):
        ranks, noise = recovery(name, values, 1000, seed)
        assert np.all((ranks > 0.001) & (ranks < 0.999))
        assert noise["median_variance"] < 0.5


@pytest.mark.validate
def test_an_event_measured_far_beyond_the_limits_gets_enough_samples():
    rng, model = np.random.default_rng(0), bhpop.model("broken-power-law")
    mock = draw_catalog(model, {"m_max": 100}, make_plan("o3"), rng, 3)
    data = mock.data
    scores, share = rng.normal(size=(4, 200_000)), 1.0
    while share > 1e-4:
        data.log_chirp[0] += 0.02 if share < 0.01 else 0.1
        source = posterior_samples(mock.plan[0].detector, data.rows(0), scores).source_frame(
            model.cosmology
        )
        share = mock.model.limits.contain(*source[:3]).mean()
    sized = sized_data(mock, rng, injections=1000)
    assert len(sized.events.events[0].samples) > 5 / share
    assert np.isfinite(bhpop.Likelihood(mock.model, sized.events, sized.injections)({"m_max": 100}))


@pytest.mark.validate
def test_twenty_thousand_events_of_the_einstein_telescope_are_recovered():
    ranks, noise = recovery("progenitor", {}, 20_000, 0, detector="et")
    assert np.all((ranks > 0.001) & (ranks < 0.999)) and not noise["share_above_one"]
