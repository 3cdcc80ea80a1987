"""Recovery studies at small size, and the statistics that they rest on."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.stats import kstest, norm

import bhpop
from bhpop.catalogs.samples import Samples
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.runtime.errors import FitError, MonteCarloError
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.mock.future import draw_future
from bhpop.studies.validation import recovery
from bhpop.studies.validation.ranks import LOG_LIKELIHOOD, rank
from bhpop.studies.validation.verdict import CONTRAST, verdict

FIXED = {"m_min": 6, "beta": 1.3, "alpha_1": -1.8}
MODEL = bhpop.model("truncated", priors=FIXED)


def test_ranks_are_uniform_with_few_draws_and_with_ties():
    rng = np.random.default_rng(0)
    ranks = [rank(row[0], row[1:], rng) for row in rng.integers(3, size=(4000, 5))]
    assert kstest(ranks, "uniform").pvalue > 1e-3


def gaussian_ranks(
    rng, likelihood_shift=0.0, network_shift=0.0, network_width=1.0, information=0.3
):
    """Thirty catalogs of twelve unit-normal parameters; either route may shift the first."""
    truths, first = rng.normal(size=(12, 30)), np.eye(12, 1)
    exact = dict(enumerate(norm.cdf(truths - likelihood_shift * first)))
    exact[CONTRAST] = norm.cdf(np.sign(-likelihood_shift or 1) * (truths[0] - likelihood_shift))
    neural = dict(enumerate(norm.cdf((truths - network_shift * first) / network_width)))
    return exact, neural | {LOG_LIKELIHOOD: norm.cdf(rng.normal(information, 1, 30))}, network_width


@pytest.mark.parametrize(
    ("case", "likelihood", "network"),
    [
        ({}, True, True),
        ({"network_width": 1.5, "information": 1.0}, True, True),
        ({"likelihood_shift": 1.0}, False, True),
        ({"network_shift": 1.2}, True, False),
        ({"network_width": 0.5}, True, False),
        ({"information": 2.7}, True, False),
    ],
)
def test_the_verdict_names_the_route_at_fault_at_its_stated_rate(case, likelihood, network):
    rng = np.random.default_rng(0)
    verdicts = [verdict(*gaussian_ranks(rng, **case)) for _ in range(400)]
    for route, sound in (("likelihood", likelihood), ("network", network)):
        passed = np.mean([v[route]["passes"] for v in verdicts])
        assert passed > 0.98 if sound else passed < 0.05


def test_events_arrive_at_the_rate_that_simulate_expects():
    model, plan = bhpop.model("truncated", max_redshift=1.9), make_plan(["o3:2", "o4"])
    mock = bhpop.simulate(
        model, detector=["o3:2", "o4"], n_events=3, n_samples=20, n_injections=1000
    )
    yearly = [60 * run["sensitive_volume_time"] / run["years"] for run in mock.info["runs"]]
    future = draw_future(model, {"rate": 60}, plan, 2000, np.random.default_rng(0))
    first, last = (future.years[future.run == run] for run in (0, 1))
    assert len(first) + len(last) == 2000 and first[-1] < 2 < last[0]
    assert abs(len(first) - 2 * yearly[0]) < 4 * (2 * yearly[0]) ** 0.5
    assert len(last) / (last[-1] - 2) == pytest.approx(yearly[1], rel=0.12)


def test_the_variance_of_stratified_samples_bounds_their_true_scatter(mock):
    model, rng = mock.model, np.random.default_rng(0)
    future, draws = draw_future(model, {"rate": 30}, make_plan("o3"), 20, rng), model.complete()
    selection = replace(
        WeightedSamples.of_injections(model, mock.injections, "single"), stratified=True
    )

    def evaluate():
        ((samples,),) = future.reshifted(rng).even_samples(np.full(20, 256)).values()
        events = replace(
            WeightedSamples.of(model, samples.flat(), "", "single", 20), stratified=True
        )
        return Evaluator(model, model.population, WeightedSamples.joined([events, selection]))(
            draws
        )

    results = [evaluate() for _ in range(60)]
    scatter = np.var([result.log_likelihood for result in results])
    stated = np.mean([np.sum(1 / result.effective_samples) for result in results])
    print("stated over true variance:", stated / scatter)
    assert 0.7 * scatter < stated < 10 * scatter


def test_an_event_wholly_beyond_the_limits_keeps_one_valid_term_of_no_weight():
    masses = np.repeat([500.0, 30.0, 500.0], 8)
    samples = Samples(masses, masses / 2, np.full_like(masses, 500), np.zeros_like(masses))
    sums = WeightedSamples.of(MODEL, samples, "", "single", 3)
    assert sums.sizes.tolist() == [1, 8, 1] and sums.columns["mass_1"].max() < 30
    assert np.isneginf(sums.log_weight).tolist() == [True, *[False] * 8, True]


@pytest.mark.validate
def test_a_small_recovery_is_calibrated_and_narrows_with_size(tmp_path):
    study = bhpop.recover(MODEL, catalogs=8, n_events=[10, 40])
    assert (
        study.info["calibrated"] and not study.info["failed"] and "ln L" in study.info["rank_tests"]
    )
    small, large = (rows["kappa"]["median_width_90"] for rows in study.info["by_size"].values())
    assert large < 0.8 * small
    assert len(bhpop.load_recovery(study.save(tmp_path / "out")).records) == 16
    shown = {text.get_text().strip() for text in study.plot_widths().legends[0].get_texts()}
    assert "kappa" in shown and "rate" not in shown


@pytest.mark.validate
def test_a_study_compiles_for_each_shape_and_not_for_each_catalog():
    compiled = []

    def note(event, _, fun_name="", **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        model = bhpop.model("truncated", priors=FIXED, max_redshift=1.7)
        bhpop.recover(model, catalogs=2, n_events=40)
        first = len(compiled)
        bhpop.recover(model, catalogs=6, n_events=40, seed=1)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    # Another catalog may bring another height of tile.
    assert first > 5 and set(compiled[first:]) <= {"jit(_tile_sums)"} and len(compiled) - first < 4


@pytest.mark.validate
def test_a_wrong_model_shows_as_bias():
    wrong = MODEL.with_priors(alpha_1=1.5)
    study = bhpop.recover(wrong, simulated_model=MODEL, truth={"kappa": 3}, catalogs=8, n_events=40)
    row = study.info["by_size"]["40"]["kappa"]
    assert study.info["calibrated"] is None and row["bias"] < -3 * row["bias_error"]


def test_noisy_fits_get_more_data_and_failed_ones_are_counted(monkeypatch, tmp_path):
    honest, sizes = recovery.fit_exactly, {}

    def moody(likelihood, *options, **named):
        seen = sizes.setdefault(len(likelihood.events), [])
        seen.append(len(likelihood.injections))
        if len(likelihood.events) == 11:
            raise FitError("planted")
        if len(seen) == 1:
            raise MonteCarloError("planted")
        return honest(likelihood, *options, **named)

    monkeypatch.setattr(recovery, "fit_exactly", moody)
    study = bhpop.recover(MODEL, catalogs=1, n_events=[10, 11])
    assert sizes[10][1] > 2.5 * sizes[10][0]
    assert (study.info["failed"], study.info["failures"][0]["n_events"]) == (1, 11)
    assert "1 of 2 catalogs failed" in repr(study)
    again = bhpop.load_recovery(study.save(tmp_path / "out", report=False))
    assert repr(again) == repr(study) and again.records == study.records
