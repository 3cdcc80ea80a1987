"""Samples on a grid give the sums that they would give one by one, and nearly the exact ones."""

import jax.numpy as jnp
import numpy as np
import pytest

import bhpop
from bhpop.catalogs.weights import limited
from bhpop.likelihood.compression import bins
from bhpop.likelihood.engine import variance_limit
from bhpop.likelihood.evaluator import Evaluator


@bhpop.log_density(centre="Uniform(20, 40)", drift="Uniform(-9, 9)")
def moving_bump(mass_1, mass_2, redshift, centre, drift):
    bump = -0.5 * ((mass_1 - centre - drift * redshift) / 8) ** 2
    return jnp.logaddexp(bump, jnp.where(mass_2 > mass_1 / 2, -2.0, -3.0)) - jnp.log(mass_1)


@bhpop.log_density(shift="Uniform(0, 1)")
def looked_up(mass_1, redshift, shift):
    return jnp.interp(mass_1 * (1 + redshift), jnp.linspace(0, 200, 32), -shift * jnp.arange(32.0))


def evaluator(law, mock):
    model = bhpop.Model("own", law, mass_range=(4, 100))
    return bhpop.Likelihood(model, mock.events, mock.injections).full


def test_tables_give_the_sums_of_the_moved_samples(mock):
    exact = evaluator(moving_bump, mock)
    binned, draws = bins.on_grid(exact), exact.model.draw_prior(70)
    if not bins.on_cpu():
        pytest.skip("only a CPU uses bins")
    assert isinstance(binned, bins.BinnedEvaluator)
    one_by_one = Evaluator(exact.model, exact.population, binned.samples)(draws)
    found = binned(draws)
    assert found.log_likelihood == pytest.approx(one_by_one.log_likelihood, abs=1e-3)
    assert found.variance == pytest.approx(one_by_one.variance, rel=1e-3)
    assert np.ptp(found.log_likelihood - exact(draws).log_likelihood) < 0.1
    assert (binned.samples.columns["mass_2"] < binned.samples.columns["mass_1"]).all()


def test_a_table_in_two_quantities_is_left_unbinned(mock):
    exact = evaluator(looked_up, mock)
    assert bins.on_grid(exact) is exact


def test_bins_that_are_too_coarse_do_not_serve_as_the_full_likelihood(mock, monkeypatch):
    exact = evaluator(moving_bump, mock)
    monkeypatch.setattr(bins, "MOST_BINS", 32)
    assert bins.on_checked_grid(exact, exact.model.draw_prior(32)) is exact


def test_limited_weights_keep_their_order_and_their_limit():
    weights = np.random.default_rng(0).pareto(0.7, 5000)
    levelled = limited(weights, 0.02)
    assert levelled.sum() == pytest.approx(1) and levelled.max() == pytest.approx(0.02)
    small = levelled < levelled.max()
    assert np.ptp(levelled[small] / weights[small]) < 1e-12 and small.sum() > 4975


@pytest.mark.validate
def test_noise_within_the_limit_leaves_a_large_catalogs_posterior_alone():
    """Two sets of samples and injections, of the same noisy data."""
    from bhpop.simulators.detector.plans import make_plan
    from bhpop.simulators.mock.catalog import draw_catalog
    from bhpop.studies.validation.sizing import sized_data

    rng = np.random.default_rng(0)
    mock = draw_catalog(bhpop.model("progenitor"), None, make_plan("o3"), rng, 3000)
    first, second = (bhpop.fit(mock.model, *sized_data(mock, rng)[:2]) for _ in range(2))
    variance = first.info["diagnostics"]["monte_carlo"]["median_variance"]
    shifts = [
        abs(first.posterior[n].mean() - second.posterior[n].mean()) / first.posterior[n].std()
        for n in mock.model.free_parameters
    ]
    print(variance, max(shifts))
    assert 1 < variance < variance_limit(3000) and max(shifts) < 0.2
