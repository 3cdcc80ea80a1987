"""Inference from draws alone, against the exact route: `make validate`.

Networks and exact fits are kept in `runs/validate`. Delete them after a change to either route.
"""

import time
from dataclasses import replace
from pathlib import Path

import distributed
import numpy as np
import pytest
from scipy.stats import binomtest
from twins import CMC_COLUMNS, EXAMPLES, OPTIONS, SIMULATOR, TWINS, plain

import bhpop
from bhpop.components import power_law_mass, power_law_rate
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.mock.catalog import draw_catalog
from bhpop.studies.posterior.simulator_checks import check_likeness
from bhpop.studies.validation.two_routes import agreement

pytestmark = pytest.mark.validate
RUNS = Path(__file__).parents[1] / "runs/validate"
SIZES = {"min_events": 50, "max_events": 100}
MINUTES = {"log-normal": 8, "gamma": 6, "progenitor": 36}


def missed(how):
    return pytest.mark.xfail(raises=AssertionError, reason=f"the target is missed {how}")


def network(name, model, **options):
    if not (folder := RUNS / f"network-{name}").exists():
        training = bhpop.train(model, work_folder=f"{folder}.unfinished", **SIZES | options)
        training.save(folder)
        print(training)
    return bhpop.estimator(folder, model=model)


def twin_network(name):
    return network(name, TWINS[name][0], minutes=MINUTES[name])


def exact_fit(truth, number, fitted):
    """Mock `number` of 100 events, from a draw of the prior of `truth`; and its fit."""
    mock, folder = RUNS / f"mock-{truth}-{number}", RUNS / f"fit-{truth}-{number}-{fitted}"
    if not mock.exists():
        values = {n: x[0] for n, x in TWINS[truth][1].draw_prior(1, number).items()}
        bhpop.simulate(TWINS[truth][1], values, n_events=100, seed=number).save(mock, report=False)
    events = bhpop.read_events(mock)
    if not folder.exists():
        injections = bhpop.read_injections(mock / "injections.h5")
        bhpop.fit(TWINS[fitted][1], events, injections).save(folder, report=False)
    return events, bhpop.load_fit(folder, TWINS[fitted][1])


def assert_near_exact(name, estimator, numbers=range(20)):
    errors = []
    for number in numbers:
        events, exact = exact_fit(name, number, name)
        rows = agreement(exact.posterior, estimator.posterior(events))
        errors.append([[row["shift"], row["width_ratio"] - 1] for row in rows.values()])
    medians = np.median(np.abs(errors), axis=0)
    print(dict(zip(rows, medians.round(3).tolist(), strict=True)))
    assert (medians < [0.25, 0.15]).all()


@pytest.mark.parametrize("name", ["log-normal", "progenitor"])
def test_a_network_of_draws_is_near_the_exact_posterior(name):
    assert_near_exact(name, twin_network(name))


@pytest.mark.parametrize("rounds", [1, pytest.param(3, marks=missed("by 0.52 σ in kappa"))])
def test_a_slow_simulator_is_near_it_too(rounds):
    calls, options = [], {"simulations": 1900, "minutes": 12}

    def slow(rng, redshift, m_peak, width):
        calls.append(time.sleep(1))
        return plain(rng, redshift, m_peak, width)

    if rounds > 1:
        options = {
            "simulations": 600,
            "minutes": 6,
            "events": exact_fit("log-normal", 0, "log-normal")[0],
        }
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=8, processes=False, dashboard_address="127.0.0.1:0"
    ) as cluster:
        model = bhpop.Simulator("slow", slow, **OPTIONS)
        estimator = network(f"slow-{rounds}", model, scheduler=cluster, **options)
    print("calls:", len(calls))
    assert len(calls) <= 2000
    assert_near_exact("log-normal", estimator, range(20 if rounds == 1 else 1))


@missed("in 3 of 12 catalogs, by up to 0.7")
def test_neural_bayes_factors_are_near_the_exact_ones():
    names, rows = ("log-normal", "gamma"), []
    networks = [twin_network(name) for name in names]
    for truth, number in ((truth, number) for number in range(6) for truth in names):
        (events, first), (_, second) = (exact_fit(truth, number, name) for name in names)
        if abs(exact := first.info["log_evidence"] - second.info["log_evidence"]) < 5:
            best, other = bhpop.evidence(*networks, events=events).info["bayes_factors"]
            sign = -1 if best["model"] == names[0] else 1
            rows.append((exact, sign * other["log_bayes_factor"], other["error"]))
            print(truth, number, np.round(rows[-1], 2), flush=True)
    exact, neural, _ = np.transpose(rows)
    assert len(rows) >= 8 and np.ptp(exact) > 4 and np.abs(neural - exact).max() < 0.5


def test_the_hierarchical_example_is_calibrated_and_takes_the_real_events(data):
    model = bhpop.model(EXAMPLES / "hierarchical.py")
    estimator = network("hierarchical", model, min_events=30, max_events=60, minutes=22)
    found = bhpop.recover(model, catalogs=500, n_events=59, network=estimator)
    print(found, found.info["failures"])
    real = bhpop.infer(estimator, bhpop.read_events(data / "gwtc3/o3"))
    real.save(RUNS / "hierarchical-o3", overwrite=True)
    print(real)
    assert found.info["calibrated"] and found.info["failed"] < 15


def test_the_likeness_test_finds_a_missing_peak():
    """The peak is that of GWTC-3's Power Law + Peak."""

    def draw(rng, redshift, alpha, beta, m_max, share=0.0):
        mass_1 = 5 * (m_max / 5) ** rng.random(len(redshift))
        law = (alpha - 1) * (mass_1 / 5) ** -alpha / 5 / (1 - (m_max / 5) ** (1 - alpha))
        peak = np.exp(-0.5 * ((mass_1 - 34) / 3.6) ** 2) / (3.6 * np.sqrt(2 * np.pi))
        least = (5 / mass_1) ** (1 + beta)
        ratio = rng.uniform(least, 1) ** (1 / (1 + beta))
        weight = mass_1 * np.log(m_max / 5) * ((1 - share) * law + share * peak)
        return {"mass_1": mass_1, "mass_2": ratio * mass_1, "weight": weight}

    priors = {"alpha": "Uniform(1.2, 4.5)", "beta": "Uniform(0, 6)", "m_max": "Uniform(40, 95)"}
    own, peaked = (
        bhpop.Simulator("power-law", function, parameters=priors, rate=SIMULATOR.rate)
        for function in (
            draw,
            lambda rng, redshift, alpha, beta, m_max: draw(rng, redshift, alpha, beta, m_max, 0.04),
        )
    )
    estimator, rng = network("power-law", own, minutes=4), np.random.default_rng(0)

    def flagged(model, values):
        events = draw_catalog(model, values, make_plan("o3"), rng, 100).events(500, rng)
        features = estimator.summaries.of_events(events)
        return not check_likeness(estimator, features, rng, None)["passes"]

    found = sum(flagged(peaked, {"alpha": 3.4, "beta": 1.1, "m_max": 87}) for _ in range(100))
    truths = ({n: x[0] for n, x in own.draw_prior(1, rng).items()} for _ in range(160))
    alarms = sum(flagged(own, values) for values in truths)
    print("flagged:", found, "of 100, and", alarms, "of 160")
    assert found >= 90 and alarms <= 0.05 * 160


@pytest.fixture(scope="module")
def clusters(data):
    table = bhpop.read_popsynth(data / "popsynth/cmc/data.txt", CMC_COLUMNS)
    masses = np.array([table["mass_1"], table["mass_2"]])
    kept = (table["stars"] < 3e6) & (masses.min(axis=0) > 3) & (masses.max(axis=0) < 100)
    return {name: column[kept] for name, column in table.items()}


def test_the_emulator_predicts_clusters_that_it_never_saw(clusters):
    names = list(CMC_COLUMNS)[:4]
    grid, cluster = np.unique([clusters[name] for name in names], axis=1, return_inverse=True)
    left_out = np.random.default_rng(0).permutation(grid.shape[1])[:28]
    seen = ~np.isin(cluster, left_out)
    emulator = bhpop.emulate({name: column[seen] for name, column in clusters.items()})
    predicted = emulator.predict(**dict(zip(names, grid[:, left_out], strict=True)))
    counts, heavier = np.bincount(cluster), np.maximum(clusters["mass_1"], clusters["mass_2"])
    actual = {"log_yield": np.log(counts), "mass_1": np.bincount(cluster, heavier) / counts}
    for name, column in actual.items():
        error, spread = np.sqrt(np.mean((predicted[name] - column[left_out]) ** 2)), column.std()
        print(name, "error", error, "spread", spread)
        assert error < 0.45 * spread


def test_a_mixture_with_the_clusters_recovers_its_branching_fraction(clusters, real):
    cluster = bhpop.emulate(clusters).component()
    fixed = {"distance": 8, "stars": 8e5, "lambda_z": 2.7, "dkappa": 2.9, "z_peak": 3}
    mixed = bhpop.mixture(field=power_law_mass * power_law_rate, cluster=cluster)
    priors = {"alpha": "Uniform(1, 7)", "m_min": 5, "m_max": 100, "beta": "Uniform(-2, 4)"}
    model = bhpop.Model("field-and-clusters", mixed, parameters=priors | fixed, mass_range=(2, 100))
    print(fit := bhpop.fit(model, *real("progenitor")))
    assert fit.info["ess"] >= 2000
    model = replace(model.with_priors(kappa="Normal(2.7, 1)"), max_redshift=1.9)
    print(found := bhpop.recover(model, catalogs=30, n_events=100))
    rows = [
        r["parameters"]["fractions[cluster]"] | r["truth"] for r in found.records if "ranks" in r
    ]
    inside = sum(row["q05"] < row["fractions[cluster]"] < row["q95"] for row in rows)
    print("inside:", inside, "of", len(rows))
    assert found.info["calibrated"] and binomtest(inside, len(rows), 0.9).pvalue > 0.01
    assert len(rows) > 27 and np.median([row["q95"] - row["q05"] for row in rows]) < 0.5


def test_a_simulator_forecasts_as_its_density_does():
    options = {"shift": 5, "sizes": [300, 3000], "method": "information"}
    ours, exact = (
        bhpop.forecast(model, **options).info["hypotheses"][0] for model in TWINS["log-normal"]
    )
    ratios = {
        n: w["3000"]["median"] / exact["width_90"][n]["3000"]["median"]
        for n, w in ours["width_90"].items()
    }
    print(ratios)
    assert list(ratios.values()) == pytest.approx([1] * 4, abs=0.15)
