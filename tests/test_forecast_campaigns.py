"""The information per event against fits, and its intervals against repeats: `make validate`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import bhpop

pytestmark = pytest.mark.validate
RUNS = Path(__file__).parents[1] / "runs/validate"
CUTOFF = bhpop.model("evolving-truncated", priors={"m_min": 5})
CASES = {
    "cut-off": (CUTOFF, "o4b", 10, 400),
    "pile-up": (bhpop.model("evolving-progenitor"), "o4b", 10, 780),
    "spins": (bhpop.model(CUTOFF, spin="gaussian-chi-eff"), "o4b", 10, 400),
}


def answer(forecast):
    return forecast.info["hypotheses"][0]["tests"]["log_bayes_factor"]


@pytest.mark.parametrize("case", CASES)
def test_the_information_agrees_with_fits(case):
    model, detector, shift, size = CASES[case]
    options = {"shift": shift, "detector": detector, "sizes": [size], "catalogs": 100}
    normal, fitted = (
        bhpop.forecast(model, method=m, work_folder=RUNS / f"{case}-{m}.unfinished", **options)
        for m in ("information", "fits")
    )
    (effect,), key = normal.info["effect"]["priors"], str(size)
    ours, theirs = (forecast.info["hypotheses"][0] for forecast in (normal, fitted))
    widths = theirs["width_90"].items()
    ratios = {name: ours["width_90"][name][key]["median"] / w[key]["median"] for name, w in widths}
    print(normal, fitted, ratios, sep="\n")
    assert ratios[effect] == pytest.approx(1, abs=0.15) and fitted.info["failed"] < 5
    for pair in ((answer(normal), answer(fitted)), (ours["decisive"], theirs["decisive"])):
        assert np.ptp([test["by_size"][key]["power"] for test in pair]) < 0.1
    # The information's threshold is independent of the fitted catalogs of the rival.
    rivals = [r["sizes"][0] for r in fitted.records if r["hypothesis"] == 1 and "sizes" in r]
    level = answer(normal)["by_size"][key]["threshold"]
    alarms = sum(row["statistics"]["log_bayes_factor"] > level for row in rivals)
    print("false alarms:", alarms, "of", len(rivals))
    assert binomtest(alarms, len(rivals), 0.05).pvalue > 0.01


def test_intervals_cover_the_pooled_size():
    options = {"shift": 10, "detector": "o4b", "method": "information", "sizes": [100, 10_000]}
    goals = [answer(bhpop.forecast(CUTOFF, seed=s, **options))["reach"]["90"] for s in range(20)]
    pooled = np.mean([goal["n_events"] for goal in goals])
    covered = sum(goal["n_events_90"][0] <= pooled <= goal["n_events_90"][1] for goal in goals)
    print(pooled, covered, goals)
    assert binomtest(covered, len(goals), 0.9).pvalue > 0.02


def test_a_fit_with_spins_and_a_variance_cut_can_be_the_truth(data):
    events = bhpop.read_events(data / "gwtc3/o3_with_spins")
    injections = bhpop.read_injections(data / "gwtc3/injections_o3.h5")
    model = bhpop.model("power-law-peak", spin="gaussian-chi-eff")
    fit = bhpop.fit(model, events, injections, max_variance=1, effective_draws=500)
    forecast = bhpop.forecast(fit, sizes=[2 * len(events)], catalogs=4, method="fits")
    (width,) = forecast.info["hypotheses"][0]["width_90"]["mu_chi_eff"].values()
    today = np.ptp(np.quantile(fit.posterior["mu_chi_eff"], [0.05, 0.95]))
    print(forecast.precision(), today)
    assert not forecast.info["failed"] and width["median"] == pytest.approx(today / 2**0.5, rel=0.3)


def test_a_model_that_does_not_evolve_takes_a_shift():
    fixed = {"mmin": 5, "mmax": 87, "delta_m": 4.8, "beta": 1.1, "sigpp": 4, "lam": 0.04}
    options = {"sizes": [100], "catalogs": 4, "precision_only": True, "method": "fits"}
    forecast = bhpop.forecast(bhpop.model("power-law-peak", priors=fixed), shift=20, **options)
    print(forecast, forecast.precision(), sep="\n")
    assert forecast.info["effect"]["shift"]["median"] == pytest.approx(20, abs=0.1)
    assert min(r["sizes"][0]["statistics"]["growth_credibility"] for r in forecast.records) > 0.9
