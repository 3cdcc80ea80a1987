"""Where the prior, and not the data, made a posterior."""

import numpy as np
from scipy.special import ndtr

from bhpop.catalogs.posterior import Posterior
from bhpop.populations.model import Model
from bhpop.populations.priors import Parameter

PRIOR_DRAWS = 4000
# The posterior's 90% width over the prior's, both in prior probability.
UNINFORMED_WIDTH = 0.85
# The share of draws in the first tenth of the way from an edge to the far 5% quantile. It is 0.095
# for a flat posterior, and 0.155 for a normal one that peaks on the edge.
PILED_SHARE = 0.125
# The prior probability beyond the posterior's median.
FAR_TAIL = 0.005


def prior_limited(model: Model, posterior: Posterior) -> dict[str, str]:
    """The parameters that their prior holds back, each with how.

    That is "lower edge", "upper edge", "lower tail", "upper tail", or "unconstrained" for a
    posterior that is no narrower than its prior.
    """
    before, after = (
        ndtr(model.prior_map.scores(draws)).T
        for draws in (model.draw_prior(PRIOR_DRAWS), posterior.draws)
    )
    findings = {
        name: _finding(model.parameters[name], posterior[name], places, prior_places)
        for name, places, prior_places in zip(model.free_parameters, after, before, strict=True)
    }
    return {name: finding for name, finding in findings.items() if finding}


def _finding(
    parameter: Parameter, draws: np.ndarray, places: np.ndarray, prior_places: np.ndarray
) -> str | None:
    """`places` are the prior's cumulative probability at each draw."""
    for side, beyond, end in zip(
        ("lower", "upper"), (places, 1 - places), parameter.domain, strict=True
    ):
        edge = float(getattr(parameter.prior.support, f"{side}_bound", np.inf))
        # No wider prior exists where the model itself ends, as at a fraction of zero.
        if np.isclose(edge, end):
            continue
        if np.isfinite(edge) and _piled(beyond) and _piled(np.abs(draws - edge)):
            return f"{side} edge"
        if not _flat(parameter) and np.median(beyond) < FAR_TAIL:
            return f"{side} tail"
    return "unconstrained" if _width(places) > UNINFORMED_WIDTH * _width(prior_places) else None


def _flat(parameter: Parameter) -> bool:
    return type(parameter.prior).__name__ in ("Uniform", "LogUniform")


def _piled(distances: np.ndarray) -> bool:
    return bool(np.mean(distances < 0.1 * np.quantile(distances, 0.95)) > PILED_SHARE)


def _width(places: np.ndarray) -> float:
    return float(np.ptp(np.quantile(places, [0.05, 0.95])))
