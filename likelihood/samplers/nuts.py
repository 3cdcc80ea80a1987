"""numpyro's No-U-Turn Sampler on the surrogate, with its draws weighted by the full likelihood."""

from typing import Any

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc
from scipy.linalg import sqrtm

from bhpop.likelihood.chains import weighted_by_full
from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.evaluator import Evaluator, variance_wall
from bhpop.likelihood.hard_edges import find_hard_edge
from bhpop.likelihood.proposals.adaptation import AdaptiveSampler
from bhpop.populations.core.formula import select_draws
from bhpop.populations.core.numerics import Array
from bhpop.runtime.compute import threaded, using
from bhpop.runtime.errors import ConvergenceError, ModelError
from bhpop.runtime.progress import progress_bar

# The steps of each stage of the warm-up. Those of the first are by far the dearest.
CHAINS, STAGES = 4, (20, 40, 80, 80)
MAX_R_HAT, MAX_DIVERGENT_SHARE = 1.01, 0.01
MAX_STEPS_PER_DRAW = 10
# In ln(variance). A leapfrog step would overshoot a steeper wall.
WALL_WIDTH = 0.1


def sample(request: Request) -> PosteriorDraws:
    """Chains start at the best of some prior draws, and run until every one has converged."""
    target, wanted = request.target, request.effective_draws
    target.grow()
    search = AdaptiveSampler(request)
    search.find_support(1024)
    latent, _, log_likelihood = search.bridge()
    search.typical = latent[
        np.argsort(-log_likelihood)[: min(32, np.isfinite(log_likelihood).sum())]
    ]
    assert isinstance(target.full, Evaluator)
    if edge := find_hard_edge(target.full, search.typical):
        raise ModelError(
            f"NUTS cannot sample {target.model.name}: {edge} moves a hard edge across the samples, "
            "which gradients cannot see; use the default sampler, or fix that parameter"
        )
    chains, length = _Chains(search), max(wanted // CHAINS, 250)
    chains.warm_up()
    known = None
    while True:
        latent, _, diverged = chains.run(length)
        r_hat, ess = split_gelman_rubin(latent), float(effective_sample_size(latent).min())
        if diverged.mean() > MAX_DIVERGENT_SHARE:
            raise ConvergenceError(
                f"NUTS did not converge: {diverged.sum()} of {diverged.size} transitions diverged; "
                "use the default sampler"
            )
        if r_hat.max() <= MAX_R_HAT and ess >= 1.1 * wanted:
            diagnostics = {
                "r_hat": dict(zip(target.model.latent_names(), r_hat.tolist(), strict=True)),
                "divergences": int(diverged.sum()),
            }
            more: dict[str, Any] = {"chains": CHAINS, "diagnostics": diagnostics}
            steps = latent.swapaxes(0, 1)
            draws = weighted_by_full(request, steps, ess, chains.log_surrogate, known, **more)
            known = draws.evaluation
            if (ess := draws.ess) >= wanted:
                return draws
        if CHAINS * length >= MAX_STEPS_PER_DRAW * max(wanted, 1000):
            raise ConvergenceError(
                f"NUTS did not converge: R-hat is {r_hat.max():.3f}, with {ess:.0f} "
                "effective draws; use the default sampler"
            )
        length = int(length * np.clip(1.25 * wanted / np.nan_to_num(ess + 1), 1.25, 2))


class _Chains:
    """They share one mass matrix, and start from the `typical` draws of `search`."""

    def __init__(self, search: AdaptiveSampler) -> None:
        self.search, first = search, self._surrogate(search)
        self.draws: list[list[Any]] = []

        def potential(stack: Any) -> Array:
            def energy(latent: Array) -> Array:
                values = select_draws(search.values(latent[None]), 0)
                value, variance, _ = first.traced(values, stack)
                wall = variance_wall(variance, search.max_variance, WALL_WIDTH)
                return 0.5 * latent @ latent - value + wall

            return energy

        initialise, transition = hmc(potential_fn_gen=potential, algo="NUTS")

        def start(latent: Array, key: Array, covariance: Array, stack: Any) -> Any:
            options: dict[str, Any] = {
                "dense_mass": True,
                "adapt_mass_matrix": False,
                "max_tree_depth": 8,
            }
            options |= {"inverse_mass_matrix": covariance, "model_args": (stack,), "rng_key": key}
            return initialise(latent, STAGES[-1], step_size=0.3, target_accept_prob=0.85, **options)

        self._start = jax.jit(start)
        self._step = jax.jit(lambda state, stack: transition(state, model_args=(stack,)))

    @staticmethod
    def _surrogate(search: AdaptiveSampler) -> Evaluator:
        assert isinstance(search.target.surrogate, Evaluator)
        return search.target.surrogate

    def log_surrogate(self, latent: np.ndarray) -> np.ndarray:
        """The ln L that the chains follow."""
        return self.search.log_surrogate(latent, WALL_WIDTH)

    def warm_up(self) -> None:
        """Each stage finds a step size, and gives the next its mass matrix and surrogate."""
        search = self.search
        places, covariance = np.resize(search.typical, (CHAINS, search.typical.shape[1])), None
        for stage, steps in enumerate(STAGES, 1):
            search.refresh()
            self.surrogate, self.draws = self._surrogate(search), [[] for _ in places]
            with using(self.surrogate.precision):
                keys = jax.random.split(jax.random.key(search.rng.integers(2**31)), CHAINS)
                matrix = np.eye(places.shape[1]) if covariance is None else covariance
                self.states = [
                    self._start(place, key, matrix, self.surrogate.stack)
                    for place, key in zip(places, keys, strict=True)
                ]
            latent, slopes, _ = self.run(steps)
            if stage < len(STAGES):
                places, later = latent[:, -1], np.s_[:, steps // 4 :]
                search.typical = search.rng.permutation(np.concatenate(latent[later]))
                covariance = _covariance(search.typical, np.concatenate(slopes[later]))
        self.draws = [[] for _ in places]
        search.target.resolve(search.values(search.typical))
        search.require_precision()

    def run(self, length: int) -> list[np.ndarray]:
        """Extend every chain to `length`: its places, gradients and divergences."""
        stack = self.surrogate.stack
        with progress_bar("NUTS", CHAINS * (length - len(self.draws[0])), "draws") as bar:

            def extend(chain: int) -> None:
                while len(self.draws[chain]) < length:
                    self.states[chain] = state = self._step(self.states[chain], stack)
                    self.draws[chain].append(
                        jax.device_get((state.z, state.z_grad, state.diverging))
                    )
                    bar.update()

            threaded(extend, range(CHAINS), self.surrogate.precision)
        kinds = enumerate((float, float, bool))
        return [np.array([[d[i] for d in chain] for chain in self.draws], t) for i, t in kinds]


def _covariance(latent: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The geometric mean of the draws' covariance and the inverse of their gradients'.

    For a normal posterior that is exact with any number of draws (Seyboldt et al., nutpie).
    """
    spread, steepness = (np.cov(x.T) + 1e-5 * np.eye(x.shape[1]) for x in (latent, slopes))
    root = sqrtm(steepness).real
    inverse = np.linalg.inv(root)
    return inverse @ sqrtm(root @ spread @ root).real @ inverse
