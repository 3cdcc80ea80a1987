"""Forecasts at small size, against closed forms where there are any."""

import gc
import json
import shutil
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_plots
from scipy import integrate
from scipy.stats import norm

import bhpop
from bhpop.catalogs.weights import effective_size, relative_weights
from bhpop.cli import main
from bhpop.populations.mass.stretch import stretched
from bhpop.runtime.errors import FitError
from bhpop.runtime.runner import task_generator
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.mock.catalog import draw_catalog
from bhpop.simulators.mock.future import draw_future
from bhpop.studies.forecast import catalogs, information
from bhpop.studies.forecast import study as studies
from bhpop.studies.forecast.catalogs import stepping_stones
from bhpop.studies.forecast.effects import Evolution
from bhpop.studies.forecast.information import Knowledge, NormalCatalogs
from bhpop.studies.forecast.new_events import event_sums, samples_needed
from bhpop.studies.forecast.pools import EventPool, cross_covariance
from bhpop.studies.forecast.power import (
    Aims,
    Outcomes,
    Point,
    fitted_points,
    outlook,
    power,
    size_for,
    threshold,
)

FIXED = {"m_min": 6, "beta": 1.3, "alpha_1": -1.8}
MODEL = bhpop.model("truncated", priors=FIXED)


def test_thresholds_and_power_match_two_normals():
    rng = np.random.default_rng(0)
    levels = threshold(rng.normal(size=(20_000, 39)), 0.05)
    assert norm.sf(levels).mean() == pytest.approx(0.05, abs=0.002)
    found = power(0.05, -1, rng.normal(-2, 1, (100, 300)), rng.normal(size=(100, 300)))
    assert np.mean(found) == pytest.approx(norm.sf(norm.isf(0.05) - 2), abs=0.02)


def test_the_size_for_a_power_is_exact_for_a_normal_test_and_never_extrapolated():
    sizes = [100, 400, 1600]
    chances = norm.sf(norm.isf(0.05) - np.sqrt(sizes) / 10)
    assert size_for(sizes, chances, 0.9) == pytest.approx(
        100 * (norm.isf(0.05) + norm.isf(0.1)) ** 2
    )
    assert (size_for(sizes, chances, 0.995), size_for(sizes, chances, 0.1)) == (np.inf, 0)


def test_intervals_on_sizes_cover_the_true_size_nine_times_in_ten():
    """The statistic is a random walk, which drifts under the first hypothesis."""
    rng, sizes = np.random.default_rng(0), np.array([300, 600, 1200, 2400])
    exact, steps, covered = (
        100 * (norm.isf(0.05) + norm.isf(0.1)) ** 2,
        np.diff(sizes, prepend=0),
        [],
    )
    for _ in range(80):
        walks = rng.normal(np.outer([0.1, 0], steps)[:, None], steps**0.5, (2, 100, 4)).cumsum(-1)
        points = [
            Point(
                int(n),
                "fits",
                [
                    Outcomes({"log_bayes_factor": w[:, [i]]}, np.full(100, n / 50), {})
                    for w in walks
                ],
            )
            for i, n in enumerate(sizes)
        ]
        goal = outlook(points, 0, Aims())["tests"]["log_bayes_factor"]["reach"]["90"]
        low, high = goal["n_events_90"]
        covered.append((low or 0) < exact < (high or np.inf))
        assert goal["years"] == pytest.approx(goal["n_events"] / 50, rel=0.01)
    assert 0.82 < np.mean(covered) < 0.98


def test_the_evidence_of_a_quadratic_likelihood_is_its_integral():
    known = Knowledge(MODEL, np.array([0.3]), np.array([[2.0]]), 1.5)
    found = known.updated(np.array([-0.4]), np.array([[0.7, 5.0]]), np.array([[9.0]]))
    x = np.linspace(-5, 5, 2001)
    weights = norm.pdf(x, 0.3, 2**-0.5) * np.exp(2.2 + 5 * (x + 0.4) - 4.5 * (x + 0.4) ** 2)
    assert found.log_evidence == pytest.approx(np.log(integrate.trapezoid(weights, x)))
    assert found.centre + found.shifts[0] == pytest.approx(np.average(x, weights=weights))


def test_normal_catalogs_have_the_power_of_a_two_sided_test_through_a_plan():
    """One parameter, with information 0.01 for each event of the first run and 0.04 after it."""
    model = bhpop.model(MODEL, priors={"m_break": 55, "kappa": "Normal(0, 1)"})
    wide = Knowledge(model, np.zeros(1), np.array([[1e-4]]), 0.0)
    fixed = Knowledge(model, np.zeros(1), np.array([[1e12]]), 0.0)

    def pool(number):
        side = number % 2
        # Rows: each model's ln L and score. The truth is 1 under the first, and 0 under its rival.
        loads = np.array([0, 1, -1, 1] if side == 0 else [0, 1, 0, 1])
        means = np.array([0, 0, -0.5, 1]) * (side == 0)
        runs = [
            {"mean": i * means, "covariance": i * np.outer(loads, loads), "yearly": 100}
            for i in (0.01, 0.04)
        ]
        latent = [[1.0 - side], [0.0]]
        return {
            "pool": number,
            "hypothesis": side,
            "latent": latent,
            "runs": runs,
            "growth": [None] * 2,
        }

    normal = NormalCatalogs(list(map(pool, range(64))), [wide, fixed], make_plan(["o3:2", "o4"]), 0)
    points = [Point(n, "information", normal.outcomes(n, True)) for n in (200, 300, 500)]
    found = outlook(points, 0, Aims())
    goal = found["tests"]["log_bayes_factor"]["reach"]["90"]
    assert goal["n_events"] == pytest.approx(200 + ((1.96 + 1.2816) ** 2 - 2) / 0.04, rel=0.04)
    assert goal["years"] == pytest.approx(goal["n_events"] / 100, rel=0.02)
    assert found["width_90"]["kappa"]["300"]["median"] == pytest.approx(3.29 / 6**0.5, rel=0.03)


def test_the_noise_of_samples_is_no_information():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(1, 1, 50_000)) + 2 * rng.normal(size=(2, 2, 50_000))
    assert cross_covariance(terms) == pytest.approx(np.ones((2, 2)), abs=0.07)


def test_a_pool_finds_the_truth_and_the_information_that_a_fit_has(mock):
    """The information is the curvature of ln L, which a plain likelihood gives independently."""
    model, (run,), rng = mock.model.with_priors(**FIXED), make_plan("o3"), task_generator(0)
    injections = draw_catalog(model, {}, [run], rng, 1).campaign.draw(50_000, rng)
    pool = EventPool(model, {"kappa": 3.5, "m_break": 50, "rate": 30}, run, injections, 2048, rng)
    latent = pool.closest(model, np.zeros((1, 2)), rng)
    values = model.prior_map.values(latent[None])
    assert (values["kappa"], values["m_break"]) == pytest.approx((3.5, 50), abs=0.1)
    axis = np.eye(2)[model.latent_names().index("kappa")]
    found = axis @ cross_covariance(pool.expansion(model, latent).terms[1:]) @ axis
    steps = model.prior_map.values(latent + np.outer([-0.2, 0, 0.2], axis))
    curvature = -np.diff(pool.evaluator(model)(steps).log_likelihood, 2)[0] / 0.2**2 / 4096
    assert found == pytest.approx(curvature, rel=0.1)


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("evolving-progenitor", ("m_tr_dot",), {"m_tr_dot": 10}),
        ("linear-truncated", ("m_break_slope", "alpha_1_slope"), {"m_break_slope": 5}),
        ("power-law-peak", ("stretch",), {"stretch": np.log(39 / 34)}),
    ],
)
def test_a_shift_sets_the_parameter_that_moves_the_feature(name, parameters, expected):
    evolution = Evolution.of(bhpop.model(name), needed=True)
    assert evolution.names == parameters
    assert evolution.values_for({}, 5) == pytest.approx(expected, rel=1e-3)
    wider = evolution.widened(expected)
    assert np.ptp(wider.shift(wider.model.draw_prior(200))) > 25


def test_a_users_own_prior_on_the_effect_is_kept():
    model = bhpop.model("evolving-progenitor", priors={"m_tr_dot": "Uniform(-3, 12)"})
    assert Evolution.of(model).widened({}).model is model


def test_a_stretch_scales_both_masses_and_keeps_the_rate():
    masses, factor = (np.array([20.0, 50.0]), np.array([15.0, 30.0])), np.exp(0.2)
    found = stretched(MODEL).log_rate({"stretch": 0.2}, *(factor * m for m in masses), 1.0)
    assert found == pytest.approx(MODEL.log_rate({}, *masses, 1.0) - 0.4, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model binned-truncated --shift 5", "takes no shift"),
        ("--model evolving-truncated --shift 500", "cannot move the feature by 500"),
        ("--model evolving-truncated --shift 5 --set b_1=1", "a shift sets b_1"),
        ("--model truncated --set kappa=30", "kappa = 30 lies outside its prior"),
        ("--model truncated --shift 5 --scan shift=1,2", "both scanned and set"),
        ("--model truncated --scan kappa=1,two", "must be numbers"),
        ("--model truncated --scan kapa=1,2", "unknown parameter 'kapa'"),
        ("--model truncated --scan detector=o3,o9", "unknown detector 'o9'"),
        ("--model evolving-progenitor --shift 0", "does not evolve"),
        ("--model truncated --detector gwtc-4", "did you mean gwtc4"),
        ("--model truncated --power 90", "from 0.5 to 0.99"),
        ("--model truncated --sizes 2000000", "1,000,000"),
        ("--model truncated --sizes 9000 --method fits", "5,000"),
        ("--model truncated --sizes 9000", "m_min moves a hard edge"),
    ],
)
def test_a_forecast_refuses_what_it_cannot_answer(options, cause, tmp_path, capsys):
    assert main(["forecast", *options.split(), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_scan_resumes_and_opens_again(tmp_path, monkeypatch):
    monkeypatch.setattr("bhpop.studies.forecast.study.POOLS", 3)
    monkeypatch.setattr(information, "POOL_EVENTS", 512)
    model = bhpop.model("evolving-truncated", priors=FIXED | {"kappa": 2.7})
    options = {"scan": {"shift": [4, 8]}, "method": "information", "work_folder": tmp_path / "work"}
    scan = bhpop.forecast(model, **options)
    small, large = (
        one.info["hypotheses"][0]["tests"]["log_bayes_factor"]["reach"]["90"]
        for one in scan.forecasts
    )
    assert 2.5 < small["n_events"] / large["n_events"] < 6
    for one in scan.forecasts:
        truth, rival = one.info["truths"].values()
        assert one.info["effect"]["shift"]["median"] == pytest.approx(
            one.info["scanned"]["shift"], rel=0.01
        )
        assert rival["b_0"]["median"] > truth["b_0"]["median"] and rival["b_1"]["median"] == 0
    again = bhpop.load_forecast(scan.save(tmp_path / "out"))
    assert repr(again) == repr(scan) and len(again.forecasts[1].records) == 6
    assert again.plot().axes[0].has_data()
    sizes, powers = again.forecasts[0].plot_power().axes[0].lines[0].get_data()
    assert np.interp(0.9, powers, sizes) == pytest.approx(small["n_events"], rel=0.04)
    monkeypatch.setattr(information.PoolJob, "__call__", None)
    assert repr(bhpop.forecast(model, **options)) == repr(scan)


@pytest.mark.parametrize("observed", [0, 44, 153])
def test_no_quick_fit_starts_from_a_catalog_under_a_quarter_of_its_size(observed):
    rng = np.random.default_rng(0)
    for _ in range(200):
        asked = np.unique(np.exp(rng.uniform(0, 8.5, 3)).astype(int)).tolist()
        stones = stepping_stones(asked, observed)
        sizes = observed + np.array([0, *sorted(asked + stones)])
        assert (np.diff(sizes) > 0).all() and sizes[-1] == observed + asked[-1]
        assert (sizes[1:] <= 4 * sizes[:-1].clip(30)).all()


def test_only_a_pilot_catalog_is_fitted_from_the_prior(monkeypatch):
    cold, sample, alive = [], catalogs.sample_posterior, weakref.WeakValueDictionary()

    def watched(target, *arguments, start, **options):
        cold.extend([len(target.places)] * (start is None))
        alive[id(target)] = target
        return sample(target, *arguments, start=start, **options)

    monkeypatch.setattr(catalogs, "sample_posterior", watched)
    gc.disable()
    try:
        study = bhpop.forecast(MODEL, sizes=[40], catalogs=3, method="fits")
        assert not alive, "a finished fit's samples must not wait for the garbage collector"
    finally:
        gc.enable()
    assert cold == [10] and not study.info["failed"]
    assert len({record["sizes"][0]["years"] for record in study.records}) == 3


def test_events_that_an_edge_cuts_get_enough_samples():
    model, rng = bhpop.model("truncated"), task_generator(0)
    future = draw_future(model, {"rate": 30, "alpha_1": -4}, make_plan("o3"), 200, rng)

    def effective(counts):
        sums = event_sums(model, future.reshifted(rng).even_samples(counts)[0])
        log_terms = model.population.tabulate(sums.columns, future.truth)[0] + sums.log_weight
        sizes = [effective_size(relative_weights(log_terms[rows])) for rows in sums.rows]
        return np.array(sizes)[future.places(counts)]

    counts = samples_needed(future, model, 64, 16)
    assert np.median(counts) <= 128 and effective(np.full(200, 64)).min() < 4
    assert np.quantile(effective(counts), 0.05) > 12


@pytest.mark.parametrize(("width", "failures"), [(1, 0), (1, 2), (2, 0)])
def test_large_sizes_are_refused_unless_fits_bear_the_information_out(width, failures):
    def row(value):
        return {"years": 1, "statistics": {}, "width_90": {"kappa": value}}

    records = [{"hypothesis": 0, "sizes": [row(width)]}] * (8 - failures)
    records += [{"hypothesis": 0, "failure": "noise"}] * failures
    forecast = SimpleNamespace(
        n_observed=0,
        judged=(),
        checks=[],
        _fits=lambda *_: records,
        _point=lambda *_: Point(1000, "information", [Outcomes.of_fits([row(1)])]),
    )
    if (width, failures) == (1, 0):
        assert studies._Forecast._check(forecast, None, [30_000]) == (1000, set())
    else:
        with pytest.raises(FitError, match="not yet normal"):
            studies._Forecast._check(forecast, None, [30_000])


def test_a_forecast_of_format_1_opens_and_gains_intervals(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored/1/forecast", tmp_path / "old")
    stored, old = json.loads((folder / "summary.json").read_text()), bhpop.load_forecast(folder)
    for before, after in zip(stored["hypotheses"], old.info["hypotheses"], strict=True):
        assert after["width_90"] == before["width_90"] and after["decisive"]
        for name, test in before["tests"].items():
            for size, row in test["by_size"].items():
                again = after["tests"][name]["by_size"][size]
                assert (again["power"], again["threshold"]) == (row["power"], row["threshold"])
    assert repr(bhpop.load_forecast(old.save(tmp_path / "new"))) == repr(old)
    with pytest.raises(bhpop.BhpopError, match="not a bhpop recovery file"):
        bhpop.load_recovery(folder)


@pytest.mark.validate
def test_a_forecast_from_fits_keeps_the_observed_events_once(mock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mock.save("mock", report=False)
    files = "--events mock --injections mock/injections.h5 --no-report"
    fixed = "--fix m_min=6 beta=1.3 alpha_1=-1.8 m_break=55"
    assert main(f"fit --model truncated {fixed} {files} --out a".split()) == 0
    options = "--sizes 30,50,130 --catalogs 9 --false-alarm 0.1 --verify 1 --method fits"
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
        row = {
            "years": 1,
            "statistics": {"growth_credibility": credibility, "log_bayes_factor": 0},
            "width_90": {},
        }
        return {"catalog": 0, "hypothesis": side, "sizes": [row]}

    records = [record(0, 0.99)] * 4 + [record(1, c) for c in (0.01, 0.3, 0.6, 0.9)]
    outlooks = [outlook(fitted_points(records, [100]), side, Aims(0.25)) for side in (0, 1)]
    assert [o["zero_growth_excluded"]["by_size"]["100"]["power"] for o in outlooks] == [1, 0.25]
    with pytest.raises(bhpop.BhpopError, match="not the text '100,150'"):
        bhpop.forecast(MODEL, sizes="100,150")


@pytest.mark.validate
def test_a_forecast_from_values_finds_strong_evolution(tmp_path):
    model = bhpop.model("evolving-truncated", priors=FIXED | {"kappa": 2.7})
    options = {"sizes": [5, 80], "catalogs": 6, "precision_only": True, "method": "fits"}
    study = bhpop.forecast(model, values={"b_0": 0.2, "b_1": 3}, **options)
    shares = study.info["hypotheses"][0]["zero_growth_excluded"]["by_size"]
    assert shares["5"]["power"] < shares["80"]["power"] == 1
    assert (study.save(tmp_path / "out") / "power.png").exists()
    assert_plots(study)
    records = json.loads((tmp_path / "out/catalogs.json").read_text())["catalogs"]
    credible = [r["sizes"][1]["statistics"]["growth_credibility"] for r in records]
    assert 0.99 < max(credible) < 1 and len(set(credible)) == 6 and "90% chance" in repr(study)
    study.info["hypotheses"][0]["width_90"].clear()
    assert not (study.save(tmp_path / "no-widths") / "precision.png").exists()
    with pytest.raises(FitError, match="to give widths"):
        study.plot_precision()
