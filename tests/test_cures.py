"""More injections from a calibrated detector, and densities in the place of samples."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import gaps
from scipy import stats

import bhpop
from bhpop.catalogs.densities import with_fitted_densities
from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.samples import Samples
from bhpop.populations.registry import BUILT_IN
from bhpop.runtime.errors import MonteCarloError
from bhpop.studies.cures import cured


def some(injections, share, seed=0):
    kept = np.random.default_rng(seed).random(len(injections)) < share
    generated = share * injections.total_generated
    return replace(injections, samples=injections.samples[kept], total_generated=generated)


def quantiles(fit):
    return {name: fit.info["parameters"][name] for name in fit.model.column_names()}


def test_a_fitted_density_keeps_an_events_likelihood_under_any_prior():
    """The integral of a known likelihood times a narrow window, which few samples fall in."""
    rng, count = np.random.default_rng(0), 3000
    mass, distance = rng.lognormal(3.5, 0.1, count), rng.lognormal(7, 0.3, count)
    q = rng.beta(4, 1, count)
    log_prior = 2 * np.log(distance) + 0.3 * np.sin(np.log(distance)) + q
    old = Samples(mass, q * mass, distance, log_prior)
    (event,) = with_fitted_densities(Catalog([Event("one", old)]), (), rng)
    new = event.samples
    # With the prior as a factor, the average is a probability under the posterior.
    prior = np.exp(0.3 * np.sin(np.log(new.luminosity_distance)) + new.mass_ratio - new.log_prior)
    prior *= new.luminosity_distance**2
    assert len(new) > 5 * count and prior.mean() == pytest.approx(1, abs=0.02)
    assert np.mean(prior * (new.mass_ratio > 0.95)) == pytest.approx(1 - 0.95**4, rel=0.1)
    window = np.abs(np.log(new.mass_1_detector) - 3.6) < 0.02
    assert np.mean(prior * window) == pytest.approx(np.ptp(stats.norm.cdf([0.8, 1.2])), rel=0.12)


def test_cures_lower_the_variance_and_keep_the_likelihood(mock):
    few = Catalog([replace(event, samples=event.samples[:300]) for event in mock.events])
    model = bhpop.model("truncated", max_redshift=1.9)
    noisy = bhpop.Likelihood(model, few, some(mock.injections, 0.5))
    values = {"alpha_1": [-1.8, -1.4, -2.2, -1.8], "kappa": [2.7, 2.7, 2.7, 1]}
    before, after = (x.evaluate(values) for x in (noisy, cured(noisy, True, True)))
    expected = bhpop.Likelihood(model, mock.events, mock.injections)(values)
    assert (after.variance < before.variance / 8).all()
    assert np.ptp(after.log_likelihood - expected) < 0.3


@pytest.mark.validate
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_model_fits_the_69_events(name, real):
    fit = bhpop.fit(name, *real("power-law-peak"))
    print(name, {k: v for k, v in fit.info["diagnostics"].items() if k == "extra_injections"})
    assert fit.ess >= 2000 and fit.posterior.stats["log_likelihood_variance"].mean() < 1


@pytest.mark.validate
def test_extra_injections_are_taken_unasked_only_if_harmless(real, monkeypatch, tmp_path):
    data = real("power-law-peak")
    fit = bhpop.fit("progenitor", *data)
    assert fit.info["settings"]["extra_injections"] and "These data needed them" in repr(fit)
    assert bhpop.check(fit.save(tmp_path / "fit"), draws=100, priors={"beta": 0}).info[
        "variations"
    ][-1]["shifts"]
    with pytest.raises(bhpop.BhpopError, match="differs from"):
        bhpop.compare(fit, bhpop.fit("power-law-peak", *data))
    monkeypatch.setattr("bhpop.studies.cures.HARMLESS_SHIFT", 0.01)
    with pytest.raises(MonteCarloError, match=r"or --extra-injections.*would move one by"):
        bhpop.fit("progenitor", *data)


@pytest.mark.validate
@pytest.mark.parametrize("name", ["power-law-peak", "progenitor"])
def test_the_bias_of_each_cure_is_small(name, real):
    events, injections = real("progenitor")
    whole = quantiles(bhpop.fit(name, events, injections, effective_draws=8000))
    options = {"effective_draws": 8000, "extra_injections": True}
    found = {
        "extra injections": bhpop.fit(name, events, injections, **options),
        "densities": bhpop.fit(
            name, events, injections, effective_draws=8000, event_densities=True
        ),
        "a tenth": bhpop.fit(name, events, some(injections, 0.1), **options),
    }
    print(name, worst := {label: gaps(fit, whole)[0] for label, fit in found.items()})
    assert max(worst.values())[0] < 0.1


@pytest.mark.validate
def test_the_cures_free_a_narrow_model_from_the_cut(real):
    model, data = bhpop.model("power-law-peak", spin="q-chi-eff"), real("power-law-peak")
    cures = {"extra_injections": True, "event_densities": True}
    before, after = (
        bhpop.fit(model, *data, max_variance=1, **options).info["diagnostics"]["variance_cut"]
        for options in ({}, cures)
    )
    print(before["removed_share"], after["removed_share"])
    assert before["removed_share"] > 0.4 and after["removed_share"] < 0.05
