"""The headline numbers of a fit, as `summary.json` holds them."""

from typing import Any

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import quantiles
from bhpop.catalogs.readers.rereading import describe_data
from bhpop.likelihood.fitting import ExactFit
from bhpop.populations import registry
from bhpop.populations.core.quadrature import rate_redshift
from bhpop.studies.posterior.curves import PosteriorCurves, growth_record
from bhpop.studies.posterior.prior_limits import prior_limited
from bhpop.studies.posterior.reweighting import memberships


def summarise_posterior(
    curves: PosteriorCurves, events: Catalog, injections: Injections | None
) -> dict[str, Any]:
    """What any posterior has, by either route."""
    model, at = curves.model, [rate_redshift(curves.model.limits)]
    described = registry.describe(model) | registry.fingerprint(model)
    # A simulator's spectra take hundreds of calls, and its draws are among what is described.
    known = model.population.black_box or (described["built_in"] and not injections)
    return {
        "parameters": curves.posterior.quantiles(),
        **growth_record(curves),
        "prior_limited": prior_limited(model, curves.posterior),
        "branching_fractions": {
            name: quantiles(channel.branching_fraction(at).draws)
            for name, channel in curves.channels.items()
        },
        "model": described,
        "data": describe_data(events, injections),
    } | ({} if known else {"fingerprint": curves.fingerprint()})


def summarise_fit(curves: PosteriorCurves, fit: ExactFit) -> dict[str, Any]:
    """With all that the exact likelihood adds."""
    return summarise_posterior(curves, fit.likelihood.events, fit.likelihood.injections) | {
        "ess": fit.draws.ess,
        "log_evidence": fit.draws.log_evidence,
        "log_evidence_error": fit.draws.log_evidence_error,
        "diagnostics": fit.diagnostics,
        "membership": memberships(fit.likelihood, fit.posterior),
        "mass_spectrum": curves.mass_spectrum().table(),
    }
