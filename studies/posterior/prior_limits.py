"""Where the prior, and not the data, made a posterior."""

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.priors import Parameter, unwrapped
from bhpop.populations.model import Model

PRIOR_DRAWS = 20_000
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
    before = model.reported(model.draw_prior(PRIOR_DRAWS))
    findings = {
        column: _finding(model.parameters[name], posterior[column], np.sort(before[column]))
        for name in model.free_parameters
        for column in model.column_names([name])
    }
    return {name: finding for name, finding in findings.items() if finding}


def _finding(parameter: Parameter, draws: np.ndarray, prior_draws: np.ndarray) -> str | None:
    places = np.interp(draws, prior_draws, np.linspace(0, 1, len(prior_draws)))
    support = getattr(unwrapped(parameter.prior), "support", None)
    for side, beyond, end in zip(
        ("lower", "upper"), (places, 1 - places), parameter.domain, strict=True
    ):
        edge = float(np.mean(getattr(support, f"{side}_bound", np.inf)))
        # No wider prior exists where the model itself ends, as at a fraction of zero.
        if np.isclose(edge, end):
            continue
        if np.isfinite(edge) and _piled(beyond) and _piled(np.abs(draws - edge)):
            return f"{side} edge"
        if not _flat(parameter) and np.median(beyond) < FAR_TAIL:
            return f"{side} tail"
    width = np.ptp(np.quantile(places, [0.05, 0.95]))
    return "unconstrained" if width > 0.9 * UNINFORMED_WIDTH else None


def _flat(parameter: Parameter) -> bool:
    return type(unwrapped(parameter.prior)).__name__ in ("Uniform", "LogUniform", "Dirichlet")


def _piled(distances: np.ndarray) -> bool:
    return bool(np.mean(distances < 0.1 * np.quantile(distances, 0.95)) > PILED_SHARE)
