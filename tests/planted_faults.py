"""Likelihoods that are wrong as real analyses have been."""

from dataclasses import replace

import numpy as np

import bhpop
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.simulators.detector.calibration import all_under_reference


def _with_log_prior(holder, change, cosmology):
    z = cosmology.redshift(holder.samples.luminosity_distance)
    samples = replace(holder.samples, log_prior=change(holder.samples.log_prior, z))
    return replace(holder, samples=samples)


def no_selection(model, events, injections):
    everything = all_under_reference(model.limits)[0]
    found = Injections(everything, len(everything), 1.0, injections.max_distance)
    return bhpop.Likelihood(model, events, found)


def no_time_dilation(model, events, injections):
    def change(holder):
        return _with_log_prior(
            holder, lambda log_prior, z: log_prior - np.log1p(z), model.cosmology
        )

    return bhpop.Likelihood(model, Catalog(list(map(change, events))), change(injections))


def prior_left_in(model, events, injections):
    def flat(log_prior, z):
        return -model.cosmology.log_frame_jacobian(z)

    changed = [_with_log_prior(event, flat, model.cosmology) for event in events]
    return bhpop.Likelihood(model, Catalog(changed), injections)


def spinless_selection(model, events, injections):
    """The selection term of the same masses, as if spins did not matter to detection."""
    exact = bhpop.Likelihood(model, events, injections)
    plain = bhpop.Likelihood(bhpop.model(exact.model, spin="none"), events, injections)

    def log_likelihood(values):
        found = exact.evaluate(values)
        wrong = plain.evaluate({name: values[name] for name in plain.model.parameters})
        return found.log_likelihood + len(events) * (found.log_detections - wrong.log_detections)

    return log_likelihood


def right(model, events, injections):
    """A plain function, with none of what the sampler knows of bhpop's own class."""
    likelihood = bhpop.Likelihood(model, events, injections)
    return lambda values: likelihood(values)
