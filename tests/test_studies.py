"""Recovery studies and forecasts at small size, and the statistics that they rest on."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import assert_plots
from scipy.stats import kstest, norm

import bhpop
from bhpop.catalogs.samples import Samples
from bhpop.cli import main
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.runtime.errors import FitError, MonteCarloError
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.mock.future import draw_future
from bhpop.studies.forecast.power import power, reach, summarise_forecast, threshold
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


def test_thresholds_and_power_match_two_normals():
    rng = np.random.default_rng(0)
    levels = threshold(rng.normal(size=(20_000, 39)), 0.05)
    assert norm.sf(levels).mean() == pytest.approx(0.05, abs=0.002)
    rows = [power(rng.normal(-2, 1, 300), rng.normal(size=300), 0.05, -1) for _ in range(100)]
    found = [row["power"] for row in rows]
    assert np.mean(found) == pytest.approx(norm.sf(norm.isf(0.05) - 2), abs=0.02)
    assert np.mean([row["error"] for row in rows]) == pytest.approx(np.std(found), rel=0.25)


def test_the_size_for_a_power_is_interpolated_and_never_extrapolated():
    sizes, years = [100, 400], [1.0, 4.0]
    assert reach(sizes, years, [0.2, 0.8], 0.5) == {
        "n_events": 200,
        "years": pytest.approx(2),
        "or_fewer": False,
    }
    assert reach(sizes, years, [0.2, 0.8], 0.9) is None
    assert reach(sizes, years, [0.6, 0.8], 0.5)["or_fewer"]


def test_events_arrive_at_the_rate_that_simulate_expects():
    model, plan = bhpop.model("truncated", max_redshift=1.9), make_plan(["o3:2", "o4"])
    mock = bhpop.simulate(
        model, detector=["o3:2", "o4"], n_events=3, n_samples=20, n_injections=1000
    )
    yearly = [60 * run["sensitive_volume_time"] / run["years"] for run in mock.info["runs"]]
    future = draw_future(model, {}, 60, plan, 2000, np.random.default_rng(0))
    first, last = (future.years[future.run == run] for run in (0, 1))
    assert len(first) + len(last) == 2000 and first[-1] < 2 < last[0]
    assert abs(len(first) - 2 * yearly[0]) < 4 * (2 * yearly[0]) ** 0.5
    assert len(last) / (last[-1] - 2) == pytest.approx(yearly[1], rel=0.12)


def test_the_variance_of_stratified_samples_bounds_their_true_scatter(mock):
    model, rng = mock.model, np.random.default_rng(0)
    future, draws = draw_future(model, {}, 30, make_plan("o3"), 20, rng), model.complete()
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
    saved = json.loads((study.save(tmp_path / "out") / "catalogs.json").read_text())
    assert len(saved["catalogs"]) == 16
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


def test_noisy_fits_get_more_data_and_failed_ones_are_counted(monkeypatch):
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


def test_a_forecast_from_fits_keeps_the_observed_events_once(mock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mock.save("mock", report=False)
    files = "--events mock --injections mock/injections.h5 --no-report"
    fixed = "--fix m_min=6 beta=1.3 alpha_1=-1.8 m_break=55"
    assert main(f"fit --model truncated {fixed} {files} --out a".split()) == 0
    options = "--sizes 30,50,130 --catalogs 9 --false-alarm 0.1 --verify 1"
    assert main(f"forecast --truth a --against-fix kappa=1 {options} --out none".split()) == 2
    fixed = fixed.replace("m_break=55", "kappa=0")
    assert main(f"fit --model truncated {fixed} {files} --out b".split()) == 0
    assert main(f"forecast --truth a --against b {options} --out out".split()) == 0
    assert not (tmp_path / "out.unfinished").exists()
    summary, a, b = (
        json.loads((tmp_path / name / "summary.json").read_text()) for name in ("out", "a", "b")
    )
    assert summary["sizes"] == [50, 130] and not summary["failed"]
    assert summary["observed"]["log_bayes_factor"] == pytest.approx(
        a["log_evidence"] - b["log_evidence"], abs=0.06
    )
    assert summary["verified"]
    for row in summary["verified"]:
        assert row["quick"]["log_bayes_factor"] == pytest.approx(
            row["full"]["log_bayes_factor"], abs=0.3
        )
    today = a["parameters"]["kappa"]["q95"] - a["parameters"]["kappa"]["q05"]
    for size, width in summary["hypotheses"][0]["width_90"]["kappa"].items():
        assert width["median"] == pytest.approx(today * (30 / int(size)) ** 0.5, rel=0.2)


def test_a_forecast_shows_how_often_growth_is_claimed_where_there_is_none():
    def record(side, credibility):
        row = {"years": 1, "statistics": {"growth_credibility": credibility}, "width_90": {}}
        return {"catalog": 0, "hypothesis": side, "sizes": [row]}

    records = [record(0, 0.99)] * 4 + [record(1, c) for c in (0.01, 0.3, 0.6, 0.9)]
    outlooks = summarise_forecast(records, ["grows", "static"], [100], 0.25)["hypotheses"]
    assert [o["zero_growth_excluded"]["by_size"]["100"]["power"] for o in outlooks] == [1, 0.25]
    with pytest.raises(bhpop.BhpopError, match="not the text '100,150'"):
        bhpop.forecast(MODEL, sizes="100,150")


@pytest.mark.validate
def test_a_forecast_from_values_finds_strong_evolution(tmp_path):
    model = bhpop.model("evolving-truncated", priors=FIXED | {"kappa": 2.7})
    study = bhpop.forecast(model, values={"b_0": 0.2, "b_1": 3}, sizes=[5, 80], catalogs=6)
    shares = study.info["hypotheses"][0]["zero_growth_excluded"]["by_size"]
    assert shares["5"]["power"] < shares["80"]["power"] == 1
    assert (study.save(tmp_path / "out") / "power.png").exists()
    assert_plots(study)
    records = json.loads((tmp_path / "out/catalogs.json").read_text())["catalogs"]
    credible = [r["sizes"][1]["statistics"]["growth_credibility"] for r in records]
    assert 0.99 < max(credible) < 1 and len(set(credible)) == 6 and "uncertain by" in repr(study)
    study.info["hypotheses"][0]["width_90"].clear()
    assert not (study.save(tmp_path / "no-widths") / "precision.png").exists()
    with pytest.raises(FitError, match="to give widths"):
        study.plot_precision()
