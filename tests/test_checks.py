"""Predictive checks, robustness, and the other things made from a saved fit."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_plots, log_population_weights

import bhpop
from bhpop.cli import main
from bhpop.studies.posterior.carbon import GapEdge
from bhpop.studies.posterior.robustness import thinned

MODEL = bhpop.model("truncated", priors={"m_min": 6, "beta": 1.3})


@pytest.fixture(scope="module")
def fit(mock):
    return bhpop.fit(MODEL, mock.events, mock.injections)


def test_the_true_model_passes_and_a_wrong_one_is_exposed(fit, mock):
    check = bhpop.check(fit)
    assert not any(row["extreme"] for row in check.info["predictive"].values())
    assert_plots(check)
    wrong = bhpop.fit(MODEL.with_priors(alpha_1=0.5, m_break=55), mock.events, mock.injections)
    assert bhpop.check(wrong).info["predictive"]["mean m₁ at low z"]["p_value"] > 0.99


def test_predicted_events_are_those_that_the_simulator_detects(mock):
    fixed = MODEL.with_priors(alpha_1=-1.8, m_break=55, kappa="Uniform(2.69, 2.71)")
    predictions = bhpop.check(bhpop.fit(fixed, mock.events, mock.injections), draws=100).predictions
    drawn = next(bhpop.simulate_batches(fixed, bhpop.detector("o3"), 1, 30_000)).mergers
    for name in ("mass_1", "redshift"):
        found, expected = (
            np.quantile(getattr(c, name), [0.1, 0.5, 0.9]) for c in (predictions.reference, drawn)
        )
        assert found == pytest.approx(expected, rel=0.03)


def test_leaving_out_agrees_with_a_fit_without_the_event(fit, mock, monkeypatch):
    rows = bhpop.check(fit, draws=100, leave_out="each").info["variations"]
    assert len(rows) == 30
    # No event of this catalog needs a new fit, so one is forced to have it.
    monkeypatch.setattr("bhpop.studies.posterior.robustness.MIN_EFFICIENCY", 1.0)
    rows += bhpop.check(fit, draws=100, leave_out="mock-00001").info["variations"]
    for method in ("reweighted", "refit"):
        row = max(
            (r for r in rows if r["method"] == method),
            key=lambda r: max(map(abs, r["shifts"].values())),
        )
        direct = bhpop.fit(
            MODEL, mock.events.without(row["change"].split()[1]), mock.injections, seed=1
        )
        for name in MODEL.free_parameters:
            expected = direct.info["parameters"][name]
            assert row["parameters"][name] == pytest.approx(
                expected, abs=0.08 * (expected["q95"] - expected["q05"])
            )


def test_thinning_removes_that_share_of_the_regions_detections(mock):
    model, source = mock.model, mock.injections.samples.source_frame(mock.model.cosmology)
    inside = (source.mass_1 + source.mass_2 > 80) & (source.redshift < 0.4)
    before, after = (
        np.exp(log_population_weights(model, model.complete(), found.samples, ""))[0]
        for found in (mock.injections, thinned(mock.injections, 0.9, 80, 0.4, model.cosmology))
    )
    assert (
        after.sum() == pytest.approx(before.sum() - 0.9 * before[inside].sum())
        and before[inside].any()
    )


def test_a_saved_fit_finds_its_data_from_any_folder_and_notices_other_data(
    mock, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    mock.save("mock", report=False)
    command = (
        "fit --model truncated --fix m_min=6 beta=1.3 --events mock --injections mock/injections.h5"
    )
    assert main(f"{command} --exclude mock-00002 --out fit --no-report".split()) == 0
    monkeypatch.chdir(tmp_path / "mock")
    assert (
        main(["check", "../fit", "--thin", "0.9", "--prior", "kappa=0", "--out", "../check"]) == 0
    )
    assert "kappa = 0" in capsys.readouterr().out
    assert main(["check", "../fit", "--events", ".", "--out", "../other"]) == 2
    assert "made with other events" in capsys.readouterr().err


def test_popsummary_and_pandas_open_a_saved_fit(fit, tmp_path):
    popsummary = pytest.importorskip("popsummary")
    folder = fit.save(tmp_path / "fit", report=False)
    assert pd.read_csv(folder / "posterior.csv").kappa.to_numpy() == pytest.approx(
        fit.posterior["kappa"]
    )
    result = popsummary.PopulationResult(str(folder / "popsummary.h5"))
    kappa = result.get_hyperparameter_samples(hyperparameters=["kappa"]).ravel()
    assert kappa == pytest.approx(fit.posterior["kappa"])
    assert list(result.get_metadata("events")) == [e["name"] for e in fit.info["data"]["events"]]
    (z,), (rates,) = result.get_rates_on_grids("redshift", hyper_sample_idx=[len(kappa) - 1])
    assert rates == pytest.approx(
        fit.posterior["rate"][-1] * ((1 + z) / 1.2) ** kappa[-1], rel=1e-3
    )


def test_the_carbon_rate_follows_its_anchors_or_a_table(tmp_path):
    rate = GapEdge.read().reaction_rate(np.array([47.0, 40.001, 35.0]))
    assert rate["sigma_c12"] == pytest.approx(
        [0, 3, 3 * np.log(47 / 35) / np.log(47 / 40)], abs=1e-3
    )
    assert rate["s_300"][:2] == pytest.approx([165, 165 * np.e], rel=1e-3)
    assert rate["extrapolated"].tolist() == [False, False, True]
    (tmp_path / "t.csv").write_text("edge_mass;sigma_c12\n45;1\n90;-3\n50;0")
    assert GapEdge.read(tmp_path / "t.csv").sigma(np.array([50, 40.5])) == pytest.approx([0, 2])
    (tmp_path / "t.csv").write_text("0,45\n1,50")
    with pytest.raises(bhpop.BhpopError, match="falling"):
        GapEdge.read(tmp_path / "t.csv")
