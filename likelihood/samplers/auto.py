"""The default: importance sampling where it can follow the posterior, and otherwise `smc`."""

from contextlib import suppress

from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.proposals.adaptation import AdaptiveSampler
from bhpop.likelihood.samplers import importance, smc
from bhpop.runtime.errors import ConvergenceError

# The efficiency of independent draws falls exponentially with the number of free numbers. Up to
# the first, they can find a posterior. Up to the second, they can sample one that particles found.
MAX_SEARCH_DIMENSIONS, MAX_IMPORTANCE_DIMENSIONS = 14, 30


def sample(request: Request) -> PosteriorDraws:
    """Draws, with the evidence."""
    dimensions, wanted = request.target.model.prior_map.dimensions, request.effective_draws
    if dimensions <= MAX_SEARCH_DIMENSIONS:
        with suppress(ConvergenceError):
            if (draws := importance.sample(request)).ess >= wanted:
                return draws
    particles = smc.Particles(AdaptiveSampler(request), smc.ISLAND_SIZE).temper()
    if dimensions <= MAX_IMPORTANCE_DIMENSIONS:
        with suppress(ConvergenceError):
            if (
                draws := importance.finish(particles.search.teach(wanted), wanted, 0)
            ).ess >= wanted:
                return draws
    return smc.finish(request, particles)
