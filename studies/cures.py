"""Two cures for Monte Carlo error, and a fit that takes one where it is needed and harmless."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import SourceFrame
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import HARMLESS_SHIFT, ExactFit, fit_exactly, largest_shift
from bhpop.likelihood.proposals.warped import Distribution, Proposal
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import BhpopError, MonteCarloError

CURES = ("extra_injections", "event_densities")
FEWEST_INJECTIONS, INJECTIONS_PER_EVENT = 300_000, 5000
TYPICAL_DETECTIONS = 32_768


def cures_of(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Those that a saved fit had."""
    return {name: bool(settings.get(name)) for name in CURES}


def cured(
    likelihood: Likelihood, extra_injections: bool = False, event_densities: bool = False
) -> Likelihood:
    """A likelihood of the same data, that sums over smoother ones. Equal data give equal draws."""
    if not (extra_injections or event_densities):
        return likelihood
    events, injections = likelihood.summed
    if extra_injections:
        injections = _more_injections(likelihood)
    if event_densities:
        # scikit-learn takes a second to import, which most fits need not wait for.
        from bhpop.catalogs.densities import with_fitted_densities

        spins = likelihood.model.population.spin_columns
        events = with_fitted_densities(events, spins, np.random.default_rng(0))
    result = copy(likelihood)
    vars(result).pop("full", None)
    result.summed = events, injections
    return result


def _more_injections(likelihood: Likelihood) -> Injections:
    """From a detector that is calibrated to the given ones, and densest where the events are."""
    from bhpop.simulators.detector.calibration import fit_selection
    from bhpop.simulators.detector.plans import Run
    from bhpop.simulators.detector.sensitivity import find_detector
    from bhpop.simulators.mock.injections import InjectionCampaign

    model, events, given = likelihood.model, likelihood.events, likelihood.injections
    spins, rng, parts = model.population.spin_columns, np.random.default_rng(0), []
    for event in events:
        samples = event.samples.equally_weighted()
        some = samples[rng.choice(len(samples), TYPICAL_DETECTIONS // len(events) + 1)]
        source = dict(zip(SourceFrame._fields, some.source_frame(model.cosmology), strict=True))
        parts.append(source | some.spin_columns(spins, event.place))
    typical = {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
    detector = fit_selection("calibrated", given, find_detector("o3"), None, bool(spins), 1e-7)
    campaign = InjectionCampaign(
        model, [Run(detector, given.analysis_time)], typical, near_share=0.5
    )
    count = max(FEWEST_INJECTIONS, min(len(events), 1000) * INJECTIONS_PER_EVENT, 500 * len(events))
    return replace(campaign.draw(count, rng), origin=given.origin)


def fit_with_cures(
    likelihood: Likelihood,
    cures: Mapping[str, bool],
    effective_draws: int,
    seed: int,
    sampler: str,
    max_variance: float | None,
    start: Distribution | None,
) -> tuple[ExactFit, dict[str, bool]]:
    """`fit_exactly` with those `cures`; and the cures that it had in the end.

    If the injections' noise defeats it, it tries extra ones. It keeps that fit only if no quantile
    moves by more than a cut may: two estimates of the selection then agree on the posterior.
    """
    rng, chosen = random_generator(seed), cured(likelihood, **cures)
    try:
        return fit_exactly(chosen, effective_draws, rng, sampler, max_variance, start), dict(cures)
    except MonteCarloError as error:
        noisy, model = error.latent, likelihood.model
        if cures["extra_injections"] or max_variance or noisy is None or not error.injections_alone:
            raise
        try:
            start = Proposal.fit(noisy, np.ones(len(noisy)), rng)
            fit = fit_exactly(cured(chosen, True), effective_draws, rng, sampler, None, start)
        except BhpopError:
            raise error from None
        shift = largest_shift(model.reported(model.prior_map.values(noisy)), fit.posterior.draws)
        if not shift <= HARMLESS_SHIFT:
            error.args = (f"{error}. Extra injections would move one by {shift:.2f}",)
            raise
        fit.diagnostics["extra_injections"] = {"automatic": True, "largest_shift": shift}
        return fit, {**cures, "extra_injections": True}
