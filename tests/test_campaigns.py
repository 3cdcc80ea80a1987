"""The long studies of `make validate`. They resume, and leave their reports in runs/validate."""

import json
import logging
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import betabinom

import bhpop
from bhpop.catalogs.weights import log_unit_normal
from bhpop.cli import main
from bhpop.sbi_runs.estimator import NeuralPosterior
from bhpop.studies.forecast.power import threshold

pytestmark = pytest.mark.validate
TESTS = Path(__file__).parent
RUNS = TESTS.parent / "runs/validate"


def run(command, name):
    logging.disable(logging.INFO)
    assert main([*shlex.split(command), "--out", str(RUNS / name), "--overwrite"]) == 0
    return json.loads((RUNS / name / "summary.json").read_text())


def test_the_shipped_network_matches_the_exact_posterior():
    summary = run(
        "crosscheck --model evolving-progenitor --catalogs 50 --n-events 30,100,400 --seed 1",
        "shipped",
    )
    assert summary["verdict"]["passes"] and not summary["failed"]
    assert summary["by_size"]["100"]["efficiency"] >= 0.2
    for row in summary["by_size"]["100"]["parameters"].values():
        assert row["shift"] < 0.25 and row["width_ratio"] < 1.15
    for row in summary["network_coverage"]["100"]["parameters"].values():
        assert 0.45 <= row["coverage_50"] <= 0.61 and 0.87 <= row["coverage_90"] <= 0.97


def test_a_network_learns_evolution():
    run("train --model evolving-truncated --minutes 34 --catalogs 128000", "network")
    summary = run(f"crosscheck --estimator {RUNS}/network --catalogs 50 --seed 1", "evolution")
    row = summary["by_size"]["100"]["parameters"]["b_1"]
    assert row["shift"] < 0.25 and row["width_ratio"] < 1.15


@pytest.mark.parametrize("fault", [None, "no_selection", "no_time_dilation", "prior_left_in"])
def test_the_verdict_catches_a_planted_fault(fault):
    option = f"--likelihood {TESTS}/planted_faults.py:{fault}" if fault else ""
    command = f"crosscheck --model evolving-progenitor --coverage-catalogs 0 --seed 2 {option}"
    verdict = run(command, fault or "right")["verdict"]
    assert verdict["likelihood"]["passes"] == (fault is None)
    assert verdict["network"]["passes"]


def test_the_verdict_fails_a_network_that_returns_the_prior(monkeypatch):
    monkeypatch.setattr(NeuralPosterior, "draw", lambda _, count, rng: rng.normal(size=(count, 12)))
    monkeypatch.setattr(NeuralPosterior, "log_density", lambda _, points: log_unit_normal(points))
    command = "crosscheck --model evolving-progenitor --catalogs 15 --coverage-catalogs 0"
    verdict = run(command, "prior")["verdict"]
    assert verdict["likelihood"]["passes"] and "misses most of the information" in verdict["text"]


@pytest.mark.parametrize("model", ["evolving-progenitor", "evolving-truncated"])
def test_the_exact_route_is_calibrated(model):
    summary = run(f"recover --model {model} --catalogs 200 --n-events 100", f"recover-{model}")
    assert summary["calibrated"] and summary["failed"] < 2


@pytest.mark.parametrize(
    ("name", "model", "catalogs", "size"),
    [
        ("two-peaks", "broken-power-law-two-peaks", 100, 50),
        ("q-chi-eff", "truncated --spin q-chi-eff", 200, 50),
        ("metallicity", "metallicity-progenitor", 200, 30),
        ("hubble", "power-law-peak --prior 'H0=Uniform(20, 140)'", 200, 30),
    ],
)
def test_todays_models_are_calibrated(name, model, catalogs, size):
    command = f"recover --model {model} --catalogs {catalogs} --n-events {size}"
    summary = run(command, f"recover-{name}")
    assert summary["calibrated"] and summary["failed"] <= catalogs / 50


def test_the_verdict_catches_spins_left_out_of_the_selection_term():
    model = "truncated --spin gaussian-chi-eff --fix m_min=5 m_break=60 beta=1 alpha_1=-2"
    model += " --prior 'sigma_chi_eff=Uniform(0.1, 0.5)'"
    run(f"train --model {model} --min-events 60 --max-events 60 --minutes 3", "spin-network")
    command = f"crosscheck --estimator {RUNS}/spin-network --n-events 60 --catalogs 12"
    assert run(f"{command} --coverage-catalogs 300", "spins-right")["verdict"]["passes"]
    fault = f"--likelihood {TESTS}/planted_faults.py:spinless_selection --coverage-catalogs 0"
    verdict = run(f"{command} {fault}", "spins-wrong")["verdict"]
    assert not verdict["likelihood"]["passes"] and verdict["network"]["passes"]


@pytest.fixture(scope="module")
def rivals(data):
    for model in ("evolving-truncated", "broken-power-law", "evolving-broken-power-law"):
        files = f"--events {data}/gwtc2/events --injections {data}/gwtc2/injections.h5"
        run(f"fit --model {model} {files} --no-report --quiet", model)
    pair = f"--truth {RUNS}/evolving-truncated --against {RUNS}/broken-power-law"
    return f"forecast {pair} --detector gwtc2 --sizes 44,100,200,400"


def test_quick_evidences_agree_with_full_fits(rivals):
    verified = run(f"{rivals} --catalogs 19 --verify 30 --seed 1", "verified")["verified"]
    pairs = [
        (v["n_events"], v["quick"]["log_bayes_factor"], v["full"]["log_bayes_factor"])
        for v in verified
    ]
    sizes, quick, full = np.array([pair for pair in pairs if abs(pair[2]) < 5]).T
    print(np.unique(sizes, return_counts=True), np.abs(quick - full).max(), np.std(quick - full))
    assert len(sizes) >= 20 and set(sizes) == {100, 200, 400}
    assert np.abs(quick - full).max() < 0.3


def test_quick_widths_agree_with_full_fits():
    run(
        "forecast --model evolving-truncated --sizes 100,400 --catalogs 16 --verify 16 "
        "--precision-only",
        "widths",
    )
    records = json.loads((RUNS / "widths/catalogs.json").read_text())["catalogs"]
    for rows in zip(*(record["sizes"] for record in records), strict=True):
        ratios = {
            name: np.median([row["width_90"][name] / row["full_width_90"][name] for row in rows])
            for name in rows[0]["width_90"]
        }
        print({name: f"{ratio:.2f}" for name, ratio in ratios.items()})
        assert list(ratios.values()) == pytest.approx([1] * len(ratios), abs=0.1)


def test_thresholds_hold_on_fresh_catalogs(rivals):
    summary = run(f"{rivals} --catalogs 500", "forecast")
    assert summary["failed"] < 10
    records = json.loads((RUNS / "forecast/catalogs.json").read_text())["catalogs"]
    chances = []
    for side, outlook in enumerate(summary["hypotheses"]):
        # No two catalogs share a mock event, so one half is fresh to the other's threshold.
        nulls = [r["sizes"] for r in records if r["hypothesis"] != side and "sizes" in r]
        for name, test in outlook["tests"].items():
            sign = 1 if test["side"] == "above" else -1
            for step in range(3):
                values = np.array([sign * null[step]["statistics"][name] for null in nulls])
                first, fresh = values[::2], values[1::2]
                alarms = int(np.sum(fresh > threshold(first, 0.05)))
                print(outlook["label"], name, step, f"{alarms / len(fresh):.3f}")
                expected = betabinom(len(fresh), int(0.05 * (len(first) + 1)), 0.95 * len(first))
                chances.append(expected.sf(alarms - 1))
    assert min(chances) > 0.01 / len(chances)


def test_evolution_alone_is_forecast(rivals):
    pair = f"--truth {RUNS}/evolving-broken-power-law --against-fix b_1=0"
    summary = run(f"forecast {pair} --detector gwtc2 --sizes 44,100,200,400 --catalogs 40", "b_1")
    widths = summary["hypotheses"][0]["width_90"]["b_1"]
    assert widths["400"]["median"] < widths["100"]["median"] and summary["failed"] < 3


@pytest.mark.parametrize("detector", ["o4", "o5"])
def test_the_precision_of_a_moving_bump_is_forecast(detector):
    truth = "--model evolving-progenitor --set m_tr_dot=5 --precision-only --method fits"
    summary = run(
        f"forecast {truth} --detector {detector} --sizes 100,300,1000 --catalogs 20", detector
    )
    widths = summary["hypotheses"][0]["width_90"]["m_tr"]
    assert widths["1000"]["median"] < widths["100"]["median"] and not summary["failed"]


# For some quoted numbers: what an independent implementation finds on these data.
INDEPENDENT = {
    "golomb-2024": {
        "evolving: lambda_z": (2.4, 4.1, 5.8),
        "progenitor: m_bh_max": (33.8, 37.4, 41.6),
        "progenitor: sigma": (0.05, 0.09, 0.18),
        "evolving: beta": (-3.7, -2.1, -0.4),
        "wide: m_tr_dot": (-20.4, None, 34.5),
    },
    "fishbach-2021": {
        "broken-power-law: m_break": (30.6, 37.8, 48.7),
        "broken-power-law: kappa": (1.0, 3.2, 5.2),
        "evolving-truncated: kappa": (-1.8, 0.9, 3.4),
        "binned-truncated: m_break_low": (37, 42, 55),
        "binned-truncated: m_break_high": (55, 73, 96),
        "evolving-truncated: credibility of growth": 0.993,
        "binned-truncated: credibility of growth": 0.99,
        "evolving-broken-power-law: credibility of growth": 0.69,
    },
}


@pytest.mark.parametrize("paper", INDEPENDENT)
def test_a_paper_is_reproduced(paper, data):
    files = f"--events {data}/gwtc2/events --injections {data}/gwtc2/injections.h5"
    if paper == "golomb-2024":
        files = f"--events {data}/gwtc3/o3 --injections {data}/gwtc3/injections_o3.h5"
        files += f" --spin-events {data}/gwtc3/o3_with_spins"
    summary = run(f"reproduce {paper} {files}", paper)
    rows = {row["quantity"]: row for row in summary["numbers"]}
    for name, expected in INDEPENDENT[paper].items():
        row = rows[name]
        if "probability" in row:
            assert row["probability"] == pytest.approx(expected, abs=0.005 + 4 * row["error"])
            continue
        # The reference is rounded to its last digit.
        limit = 0.08 * (expected[2] - expected[0]) + 0.5 * 10.0 ** -len(
            f"{expected[2]}".partition(".")[2]
        )
        for key, value in zip(("q05", "median", "q95"), expected, strict=True):
            assert value is None or abs(row[key] - value) < limit, (name, key)
    assert sum(name.endswith(".pdf") for name in summary["files"]) == (12 if "gol" in paper else 11)


def test_checks_expose_missing_evolution_and_pass_the_true_model():
    mock = bhpop.simulate(
        "evolving-truncated", {"b_0": 0.15, "b_1": 3.5}, n_events=400, n_injections=1_500_000
    )
    for model, misfit in (("evolving-truncated", False), ("broken-power-law", True)):
        fit = bhpop.fit(model, mock.events, mock.injections, effective_draws=500)
        check = bhpop.check(fit, draws=300)
        print(check)
        assert any(row["extreme"] for row in check.info["predictive"].values()) == misfit
