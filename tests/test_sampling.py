"""Each sampler against a grid and the reference values, and the ways that a fit must fail."""

import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import REFERENCED, gaps
from scipy import special, stats

import bhpop
from bhpop.catalogs.events import Catalog
from bhpop.likelihood import samplers
from bhpop.likelihood.compression.surrogate import CatalogTarget
from bhpop.likelihood.engine import sample_posterior
from bhpop.likelihood.proposals import adaptation
from bhpop.likelihood.target import Target
from bhpop.runtime.errors import FitError, MonteCarloError

SMOOTH = {"m_min": 5.0, "m_break": 60.0, "beta": 1.0}


@pytest.fixture(scope="module")
def two_slopes():
    return bhpop.model("truncated", priors=SMOOTH | {"kappa": "Normal(2, 2)"})


@pytest.fixture(scope="module")
def grid(two_slopes, mock):
    axes = {"alpha_1": np.linspace(-5, 2, 141), "kappa": np.linspace(-8, 12, 101)}
    alpha, kappa = np.meshgrid(*axes.values(), indexing="ij")
    result = bhpop.Likelihood(two_slopes, mock.events, mock.injections).evaluate(
        {"alpha_1": alpha, "kappa": kappa}
    )
    log_cells = result.log_likelihood.reshape(alpha.shape) + stats.norm.logpdf(kappa, 2, 2)
    log_cells += np.log(0.05 * 0.2 / 7)
    weights = special.softmax(log_cells)
    quantiles = {}
    for (name, axis), marginal in zip(axes.items(), (weights.sum(1), weights.sum(0)), strict=True):
        values = np.interp([0.05, 0.5, 0.95], np.cumsum(marginal) - marginal / 2, axis)
        quantiles[name] = dict(zip(("q05", "median", "q95"), values, strict=True))
    rate = len(mock.events) * 1.2**kappa / np.exp(result.log_detections.reshape(alpha.shape))
    return quantiles, special.logsumexp(log_cells), (weights * rate).sum()


def largest_gap(fit, expected):
    return gaps(fit, expected)[0]


@pytest.mark.parametrize(
    "sampler", ["importance", "smc", pytest.param("nuts", marks=pytest.mark.validate)]
)
def test_sampler_matches_a_grid(sampler, two_slopes, mock, grid):
    quantiles, log_evidence, mean_rate = grid
    fit = bhpop.fit(two_slopes, mock.events, mock.injections, sampler=sampler)
    assert largest_gap(fit, quantiles)[0] < 0.06
    assert fit.info["ess"] >= 2000
    assert fit.posterior["rate"].mean() == pytest.approx(mean_rate, rel=0.03)
    if sampler == "nuts":
        assert max(fit.info["diagnostics"]["r_hat"].values()) <= 1.01
        assert fit.info["diagnostics"]["divergences"] == 0
    assert abs(fit.info["log_evidence"] - log_evidence) < 4 * fit.info["log_evidence_error"] < 0.1
    likelihood = bhpop.Likelihood(two_slopes, mock.events, mock.injections)
    exact = likelihood(two_slopes.values_of(fit.posterior.draws))
    assert fit.posterior.stats["log_likelihood"] == pytest.approx(exact, abs=1e-3)


def test_a_wrong_cheap_likelihood_cannot_bias_the_answer(two_slopes, mock, grid, monkeypatch):
    honest = adaptation.AdaptiveSampler.draw

    def tilted(search, count):
        drawn = honest(search, count)
        drawn.log_likelihood[:] += 0.7 * drawn.latent[:, 1]
        return drawn

    monkeypatch.setattr(adaptation.AdaptiveSampler, "draw", tilted)
    fit = bhpop.fit(two_slopes, mock.events, mock.injections)
    assert largest_gap(fit, grid[0])[0] < 0.06
    assert fit.info["log_evidence"] == pytest.approx(grid[1], abs=0.05)


@pytest.mark.validate
def test_a_tail_that_rests_on_an_events_last_samples_is_not_cut_off():
    mock = bhpop.simulate("truncated", n_events=8, n_samples=20_000, n_injections=20_000)
    lighter = (event.samples.source_frame(mock.model.cosmology).mass_2 for event in mock.events)
    # This prior presses the edge into the last thousandth of the lightest event's samples.
    mean = min(np.quantile(masses, 0.999) for masses in lighter) + 2
    prior = f"TruncatedNormal({mean}, 1, low=3, high=60)"
    model, edges = mock.model.with_priors(**mock.truth | {"m_min": prior}), np.arange(3, mean, 0.01)
    log_likelihood = bhpop.Likelihood(model, mock.events, mock.injections)({"m_min": edges})
    below = special.softmax(log_likelihood + stats.norm.logpdf(edges, mean)).cumsum()
    for seed in range(8):
        fit = bhpop.fit(model, mock.events, mock.injections, effective_draws=500, seed=seed)
        beyond = np.mean(fit.posterior["m_min"] > np.interp(0.95, below, edges))
        assert beyond == pytest.approx(0.05, abs=0.02)


def test_both_modes_get_their_share_and_a_constraint_keeps_the_evidence(mock):
    @bhpop.log_density
    def mirrored(log_mass_1, log_mass_2, root):
        return log_mass_2 - (3 + root**2) * log_mass_1

    model = bhpop.Model("two", mirrored, parameters={"root": "Uniform(-3, 3)"}, mass_range=(5, 100))
    both = bhpop.fit(model, mock.events, mock.injections)
    assert np.mean(both.posterior["root"] > 0) == pytest.approx(0.5, abs=0.03)
    half = bhpop.fit(replace(model, constraint=lambda root: root > 0), mock.events, mock.injections)
    assert half.posterior["root"].min() > 0
    assert half.info["log_evidence"] == pytest.approx(both.info["log_evidence"], abs=0.06)


@pytest.mark.parametrize(("name", "edge"), [("truncated", "m_min"), ("power-law-peak", "mmax")])
def test_nuts_refuses_a_hard_edge(name, edge, mock):
    with pytest.raises(bhpop.BhpopError, match=f"{edge} moves a hard edge"):
        bhpop.fit(name, mock.events, mock.injections, sampler="nuts")


def test_monte_carlo_error_fails_a_fit_and_the_cut_reports_what_it_removed(two_slopes, mock):
    few = replace(mock.injections, samples=mock.injections.samples[:1400])
    model = bhpop.model(two_slopes, min_mass=5, max_mass=80)
    with pytest.raises(MonteCarloError, match=r"from the injections.*or --max-variance 1"):
        bhpop.fit(model, mock.events, few)
    fit = bhpop.fit(model, mock.events, few, max_variance=1)
    assert fit.posterior.stats["log_likelihood_variance"].max() <= 1
    assert 0.05 < fit.info["diagnostics"]["variance_cut"]["removed_share"] < 1


def test_a_harmless_cut_is_applied_unasked_and_named(mock, monkeypatch):
    few = replace(mock.injections, samples=mock.injections.samples[:2500])
    model = bhpop.model("truncated", priors=SMOOTH, min_mass=5, max_mass=80)
    with pytest.raises(MonteCarloError, match=r"moves a quantile by 0\.1"):
        bhpop.fit(model, mock.events, few)
    # With two parameters, nearly any cut that is needed moves a quantile by more than 0.08.
    monkeypatch.setattr("bhpop.likelihood.fitting.HARMLESS_SHIFT", 0.2)
    fit = bhpop.fit(model, mock.events, few)
    cut = fit.info["diagnostics"]["variance_cut"]
    assert cut["automatic"] and cut["removed_share"] > 0.05
    assert fit.posterior.stats["log_likelihood_variance"].max() <= 1
    assert largest_gap(fit, cut["without_cut"])[0] == pytest.approx(cut["largest_shift"], abs=0.05)
    assert "is cut where" in repr(fit)
    with pytest.raises(MonteCarloError):
        bhpop.fit(model, mock.events, few, max_variance=np.inf)


def test_few_samples_fail_a_fit_too(mock):
    thin = Catalog([replace(event, samples=event.samples[:20]) for event in mock.events])
    with pytest.raises(MonteCarloError, match="fewest effective samples"):
        bhpop.fit("truncated", thin, mock.injections)


def test_an_event_without_support_is_named(mock):
    model = bhpop.model("broken-power-law", priors={"m_min": "Uniform(20, 25)"})
    with pytest.raises(FitError, match=r"mock-\d+: has no support"):
        bhpop.fit(model, mock.events, mock.injections)


def test_a_fit_that_cannot_reach_its_effective_draws_fails(two_slopes, mock):
    smooth, rng = (
        bhpop.Likelihood(two_slopes, mock.events, mock.injections).full,
        np.random.default_rng(0),
    )

    def rough(draws):
        result = smooth(draws)
        return result._replace(
            log_likelihood=result.log_likelihood + rng.normal(0, 4, len(result.variance))
        )

    with pytest.raises(FitError, match=r"did not converge: \d+ effective draws of the 500 wanted"):
        sample_posterior(Target(smooth.model, rough, smooth), 500, rng, sampler="importance")


def test_a_sampler_is_one_new_file_and_gets_the_engines_guards(
    two_slopes, mock, grid, tmp_path, monkeypatch
):
    page = (Path(__file__).parents[1] / "docs/contributing.md").read_text()
    (tmp_path / "rejection.py").write_text(re.search(r"rejection.py\n(.*?)```", page, re.S)[1])
    monkeypatch.setattr(samplers, "__path__", [*samplers.__path__, str(tmp_path)])
    fit = bhpop.fit(
        two_slopes, mock.events, mock.injections, sampler="rejection", effective_draws=400
    )
    assert largest_gap(fit, grid[0])[0] < 0.1
    thin = Catalog([replace(event, samples=event.samples[:20]) for event in mock.events])
    with pytest.raises(MonteCarloError):
        bhpop.fit(two_slopes, thin, mock.injections, sampler="rejection", effective_draws=100)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU adds in no fixed order")
def test_the_seed_decides_the_draws(two_slopes, mock):
    fits = [bhpop.fit(two_slopes, mock.events, mock.injections, seed=s) for s in (3, 3, 4)]
    first, again, other = (fit.posterior["kappa"][:500] for fit in fits)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def check_against_reference(names, real, reference, seed):
    fits = {name: bhpop.fit(name, *real(name), seed=seed) for name in names}
    misses = set()
    for name, fit in fits.items():
        entry = reference[name]
        found, error = gaps(fit, entry["parameters"]), 0.0
        if "log_evidence" in entry:
            base = fits[entry["log_evidence_relative_to"]].info["log_evidence"]
            error = fit.info["log_evidence"] - base - entry["log_evidence"]
        worst = [(round(gap, 3), *place) for gap, *place in found[:2]]
        print(f"seed {seed} {name}: quantiles {worst}, evidence {error:+.3f}")
        assert abs(error) < 0.2 and fit.info["ess"] >= 2000
        misses |= {(name, *place) for gap, *place in found if gap > 0.08}
    if misses == {("binned-truncated", "m_break_low", "q95")}:
        pytest.xfail("the reference puts this quantile too low: see the test against nautilus")
    assert not misses


def test_the_progenitor_fit_matches_the_reference(real, reference):
    check_against_reference(["progenitor"], real, reference, 0)


@pytest.mark.validate
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_every_fit_matches_the_reference(seed, real, reference):
    check_against_reference(REFERENCED, real, reference, seed)


@pytest.mark.validate
@pytest.mark.parametrize("name", ["progenitor", "evolving-progenitor"])
def test_nuts_matches_the_reference(name, real, reference):
    fit = bhpop.fit(name, *real(name), sampler="nuts")
    gap = largest_gap(fit, reference[name]["parameters"])
    print(name, gap, fit.summary().note)
    assert gap[0] < 0.08


@pytest.mark.validate
def test_the_wide_prior_matches_the_independent_interval(real):
    model = bhpop.model("evolving-progenitor", priors={"m_tr_dot": "Uniform(-50, 60)"})
    found = bhpop.fit(model, *real("evolving-progenitor")).info["parameters"]["m_tr_dot"]
    print("wide prior:", found)
    assert [found["q05"], found["q95"]] == pytest.approx([-20.4, 34.5], abs=0.08 * 54.9)


@pytest.mark.validate
def test_the_small_second_mode_of_the_binned_model_matches_nautilus(real):
    """About 2% of this posterior has m_break_low above 65, which moves its 95% quantile."""
    nautilus, name = pytest.importorskip("nautilus"), "binned-truncated"
    likelihood, prior = bhpop.Likelihood(bhpop.model(name), *real(name)), nautilus.Prior()
    for key, parameter in likelihood.model.parameters.items():
        prior.add_parameter(key, dist=(parameter.prior.low, parameter.prior.high))
    sampler = nautilus.Sampler(prior, likelihood, n_live=3000, vectorized=True, seed=0, n_batch=256)
    sampler.run(n_eff=40_000, discard_exploration=True)
    draws, log_weights, _ = sampler.posterior(return_as_dict=True)
    weights = np.exp(log_weights)
    theirs = np.quantile(draws["m_break_low"], [0.05, 0.95], weights=weights, method="inverted_cdf")
    fit = bhpop.fit(name, *real(name), effective_draws=40_000)
    ours = fit.info["parameters"]["m_break_low"]["q95"]
    print("95% quantile of m_break_low:", ours, "and by nautilus:", theirs[1])
    assert ours == pytest.approx(theirs[1], abs=0.03 * np.ptp(theirs))
    assert fit.info["log_evidence"] == pytest.approx(sampler.log_z, abs=0.03)


@pytest.mark.parametrize("picks", [8, 4096])
def test_the_surrogate_takes_more_injections_only_where_they_steer_it_badly(picks, mock):
    model, rng = bhpop.model("truncated", priors=SMOOTH), np.random.default_rng(0)
    target = CatalogTarget(bhpop.Likelihood(model, mock.events, mock.injections).full)
    draws = model.complete({"alpha_1": rng.normal(-2, 1, 400), "kappa": rng.normal(2, 3, 400)})
    target.quotas[-1] = picks

    def scatter():
        return 30 * np.std(
            target.surrogate(draws).log_detections - target.full(draws).log_detections
        )

    target.focus(draws, rng)
    before = scatter()
    while target.refine(draws, rng):
        pass
    assert (target.quotas[-1] > picks) == (before > 1) == (picks == 8)
    assert scatter() < 1


def test_the_surrogate_takes_no_more_injections_for_an_error_that_all_sums_share(mock):
    """A coarse table's normalisation is such an error."""
    model, rng = bhpop.model("truncated", priors=SMOOTH), np.random.default_rng(0)
    target = CatalogTarget(bhpop.Likelihood(model, mock.events, mock.injections).full)
    draws = model.complete({"kappa": rng.normal(2, 1, 400)})
    target.focus(draws, rng)
    scaled = model.population.component * bhpop.log_density(lambda kappa: kappa)
    target.surrogate = replace(target.surrogate, population=model.population.of(scaled))
    rough, full = target.surrogate(draws), target.full(draws)
    assert np.std(rough.log_detections - full.log_detections) > 0.9
    assert np.std(rough.log_likelihood - full.log_likelihood) < 0.2
    assert not target.refine(draws, rng)
