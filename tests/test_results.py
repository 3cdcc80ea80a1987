"""Derived quantities, saved fits and comparisons."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_plots, log_population_weights
from scipy import stats

import bhpop
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.posterior import Posterior
from bhpop.studies.posterior.comparison import bayes_factors
from bhpop.studies.posterior.curves import PosteriorCurves, growth_record
from bhpop.studies.posterior.rate_grids import rates_on_grids

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture(scope="module")
def fit(mock):
    model = bhpop.model("evolving-truncated", priors={"beta": 1, "kappa": "Normal(2, 2)"})
    return bhpop.fit(model, mock.events, mock.injections, effective_draws=500)


def at_one_point(model, rate=20.0, **values):
    return PosteriorCurves(model, Posterior(model.complete(values) | {"rate": np.array([rate])}))


def test_curves_match_closed_forms():
    values = {"m_min": 5, "m_max": 80, "alpha_1": -2, "alpha_2": -2, "kappa": 3}
    curves, primary = (
        at_one_point(bhpop.model("broken-power-law"), **values),
        stats.truncpareto(1, 16, scale=5),
    )
    total = 20 * (2 / 1.2) ** 3
    assert curves.mass_spectrum(1.0, [10, 50]).median == pytest.approx(
        total * primary.pdf([10, 50]), rel=0.01
    )
    assert curves.rate_history([1.0], above=45).median == pytest.approx(
        total * primary.sf(45), rel=0.01
    )
    assert curves.rate_history([0.2], below=45).median == pytest.approx(
        20 * primary.cdf(45), rel=0.01
    )
    assert curves.mass_percentile([0.5]).median == pytest.approx(primary.ppf(0.99), rel=0.005)
    assert curves.mass_ratio_distribution().median.mean() == pytest.approx(1, abs=0.03)
    assert curves.growth_credibility() is None
    with pytest.raises(bhpop.BhpopError, match="no progenitors"):
        curves.remnant_map()


def test_the_progenitor_function_and_remnant_map_are_the_equations():
    curves = at_one_point(
        bhpop.model("evolving-progenitor"), m_tr=30, dm_max=4, m_tr_dot=6, a=2, b=1
    )
    remnants, progenitors = curves.remnant_map(1.0), curves.progenitor_function()
    assert remnants.median.max() == pytest.approx(37, abs=0.02)
    assert remnants.median[-1] == 0
    assert curves.mass_spectrum().median[-1] > 0
    x = progenitors.x
    assert progenitors.median == pytest.approx((x / 20) ** np.where(x < 20, -2, -1), rel=1e-4)


def test_growth_from_the_percentile_agrees_with_the_models_own_measure(fit):
    own = np.mean(fit.posterior["b_1"] > 0)
    assert fit.growth_credibility() == own
    generic = PosteriorCurves(replace(fit.model, growth=None), fit.posterior).growth_credibility()
    assert generic == pytest.approx(own, abs=0.06)


def test_every_plot_of_a_fit_draws_or_says_why_not(fit):
    assert_plots(fit, "plot_spins", "plot_remnant_map", "plot_progenitor_function")
    assert_plots(bhpop.compare(fit, fit))
    for plot in (fit.plot_remnant_map, fit.plot_progenitor_function):
        with pytest.raises(bhpop.BhpopError, match="no progenitors"):
            plot()


def test_reweighted_events_match_direct_weights(fit, mock):
    event = mock.events.events[0]
    found = fit.reweighted_events(mock.events, mock.injections, 20_000)[event.name]["mass_1"]
    values = fit.model.values_of(fit.posterior.draws)
    weights = np.exp(log_population_weights(fit.model, values, event.samples, ""))
    weights = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=0)
    masses = event.samples.source_frame(fit.model.cosmology).mass_1
    assert (
        abs(found.mean() - weights @ masses)
        < 0.05 * found.std()
        < abs(masses.mean() - found.mean())
    )


def test_a_saved_fit_comes_back_and_opens_in_arviz(fit, tmp_path):
    folder = fit.save(tmp_path / "fit", report=False)
    loaded = bhpop.load_fit(folder)
    assert loaded.model.settings() == fit.model.settings()
    assert loaded.mass_spectrum(0.7).median == pytest.approx(fit.mass_spectrum(0.7).median)
    opened = pytest.importorskip("arviz").from_netcdf(folder / "posterior.nc")
    assert opened.posterior["b_1"].dims == ("chain", "draw")
    assert np.array_equal(opened.posterior["b_1"].values.ravel(), fit.posterior["b_1"])
    assert opened.sample_stats["log_likelihood"].size == len(fit.posterior)


@pytest.mark.validate
@pytest.mark.parametrize("name", ["density.py", "remnant_table.py", "remnant_map.py"])
def test_an_own_model_is_simulated_fitted_and_never_run_from_a_saved_file(name, tmp_path):
    mock = bhpop.simulate(EXAMPLES / name, n_events=40)
    fit = bhpop.fit(EXAMPLES / name, mock.events, mock.injections, effective_draws=200)
    for parameter in fit.model.free_parameters:
        draws = fit.posterior[parameter]
        assert abs(draws.mean() - mock.truth[parameter]) < 4 * draws.std()
    folder = fit.save(tmp_path / "fit", report=False)
    with pytest.raises(bhpop.BhpopError, match="your own model"):
        bhpop.load_fit(folder)
    assert bhpop.load_fit(folder, EXAMPLES / name).model.settings() == fit.model.settings()


def test_bayes_factor_matches_the_savage_dickey_ratio(mock):
    fixed = {"m_min": 5.0, "m_break": 60.0, "beta": 1.0}
    free = bhpop.fit(bhpop.model("truncated", priors=fixed), mock.events, mock.injections)
    nested = bhpop.fit(free.model.with_priors(kappa=2.0), mock.events, mock.injections)
    best, other = bhpop.compare(free, nested).info["bayes_factors"]
    expected = np.log(12 * np.mean(np.abs(free.posterior["kappa"] - 2) < 0.4) / 0.8)
    assert best["fit"].startswith("2")
    assert -other["log_bayes_factor"] == pytest.approx(expected, abs=0.15)
    assert 0 < other["error"] < 0.05
    fewer = bhpop.fit(nested.model, mock.events.without("mock-00001"), mock.injections)
    with pytest.raises(bhpop.BhpopError, match="other events"):
        bhpop.compare(nested, fewer)
    longer = bhpop.fit(nested.model, mock.events, replace(mock.injections, analysis_time=2.0))
    with pytest.raises(bhpop.BhpopError, match="other injections"):
        bhpop.compare(nested, longer)


@pytest.mark.parametrize(("events", "usual"), [(100, 1.0), (2000, 6.0)])
def test_no_cut_compares_with_the_usual_cut_for_that_size_and_with_no_other(events, usual):
    def fit(cut):
        data = {"events": [{}] * events, "events_digest": "", "injections_digest": ""}
        evidence = {"log_evidence": 0.0, "log_evidence_error": 0.0, "model": {"name": "a"}}
        return evidence | {"data": data, "settings": {"max_variance": cut}}

    assert len(bayes_factors({"a": fit(None), "b": fit(usual)})) == 2
    with pytest.raises(bhpop.BhpopError, match="another variance cut"):
        bayes_factors({"a": fit(None), "b": fit(7 - usual)})


@pytest.mark.parametrize("measure", [lambda b_1: b_1, None])
def test_the_credibility_of_growth_stands_beside_the_priors(fit, measure):
    model = replace(fit.model.with_priors(b_1="Uniform(-1, 3)"), growth=measure)
    record = growth_record(PosteriorCurves(model, fit.posterior))
    assert record["prior_growth_credibility"] == pytest.approx(0.75, abs=0.01 if measure else 0.06)
    assert f"prior alone gives {fit.info['prior_growth_credibility']:.0%}" in str(fit.summary())


def test_names_stay_text_in_the_report(mock, tmp_path):
    events = Catalog([replace(e, name=f"<script>{e.name}") for e in mock.events])
    model = replace(bhpop.model("evolving-truncated"), name="<b>$\\nonsense{$")
    folder = bhpop.fit(model, events, mock.injections, effective_draws=200).save(tmp_path / "fit")
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;mock" in page and "&lt;b&gt;" in page
    assert "<script>" not in page and "<b>" not in page
    assert f"<td>{model.parameters['beta'].description}</td>" in page
    assert page.count("data:image/png;base64,") == len(list(folder.glob("*.png"))) == 5


def test_a_saved_fit_survives_a_comment_in_its_model_but_not_other_physics(mock, tmp_path):
    path, text = tmp_path / "mine.py", (EXAMPLES / "density.py").read_text()
    path.write_text(text)
    fit = bhpop.fit(path, mock.events, mock.injections, effective_draws=100)
    folder = fit.save(tmp_path / "fit", report=False)
    path.write_text(text + "# a comment\n")
    assert bhpop.load_fit(folder, path).growth_credibility() == fit.growth_credibility()
    path.write_text(text.replace("(1 + redshift) ** kappa", "(1 + 2 * redshift) ** kappa"))
    with pytest.raises(bhpop.BhpopError, match="no longer gives the spectra"):
        bhpop.load_fit(folder, path)


def test_popsummary_grids_pair_with_samples_and_hold_rates_at_redshift_zero():
    model = bhpop.model("evolving-progenitor")
    values = model.draw_prior(12)
    draws, grids = rates_on_grids(model, Posterior(values | {"rate": np.arange(10.0, 22)}))
    for key in ("mass_1", "mass_ratio"):
        area = np.trapezoid(grids[key].rates, grids[key].positions)
        assert area == pytest.approx(draws["rate"], rel=1e-3)
    assert grids["redshift"].rates[:, 0] == pytest.approx(draws["rate"])
    # A plain sum over both masses, at three redshifts.
    edges, z = np.geomspace(2, 100, 301), grids["redshift"].positions[20]
    masses, widths = np.sqrt(edges[1:] * edges[:-1]), np.diff(edges)
    rates = np.exp(model.log_rate(values, masses[:, None], masses, np.c_[[0, 0.2, z]][..., None]))
    totals = (rates.reshape(12, 3, 300, 300) * (1 - np.eye(300) / 2)) @ widths @ widths
    scaled = totals * (np.arange(10.0, 22) / totals[:, 1])[:, None]
    assert draws["rate"] == pytest.approx(scaled[:, 0], rel=0.01)
    assert grids["redshift"].rates[:, 20] == pytest.approx(scaled[:, 2], rel=0.01)


def test_the_lvks_reader_opens_a_popsummary_file(fit, tmp_path):
    reader = pytest.importorskip("popsummary").PopulationResult
    result = reader(str(fit.save(tmp_path / "fit", report=False) / "popsummary.h5"))
    rate, kappa, quoted = result.get_hyperparameter_samples(
        hyperparameters=["rate", "kappa", "rate_at_z0-2"]
    ).T
    assert quoted == pytest.approx(fit.posterior["rate"])
    assert rate * 1.2**kappa == pytest.approx(quoted, rel=1e-4)
    for key in ("mass_1", "mass_ratio"):
        positions, rates = result.get_rates_on_grids(key)
        assert np.trapezoid(rates, positions[0]) == pytest.approx(rate, rel=0.01)
