"""The default: importance sampling where it can find the posterior, and otherwise `smc`."""

from contextlib import suppress

from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.samplers import importance, smc
from bhpop.runtime.errors import ConvergenceError

# The efficiency of independent draws falls exponentially with the number of free numbers.
MAX_SEARCH_DIMENSIONS = 14


def sample(request: Request) -> PosteriorDraws:
    """Draws, with the evidence."""
    if request.target.model.prior_map.dimensions <= MAX_SEARCH_DIMENSIONS:
        with suppress(ConvergenceError):
            if (draws := importance.sample(request)).ess >= request.effective_draws:
                return draws
    return smc.sample(request)
