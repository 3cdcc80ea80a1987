"""numpyro's No-U-Turn Sampler on the full likelihood."""

from typing import Any

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc

from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.hard_edges import find_hard_edge
from bhpop.likelihood.proposals.adaptation import AdaptiveSampler
from bhpop.populations.core.formula import select_draws
from bhpop.populations.core.numerics import Array
from bhpop.runtime.compute import threaded, using
from bhpop.runtime.errors import FitError, InputError, ModelError
from bhpop.runtime.progress import progress_bar

CHAINS, WARMUP = 4, 150
MAX_R_HAT, MAX_DIVERGENT_SHARE = 1.01, 0.01
MAX_STEPS_PER_DRAW = 10


def sample(request: Request) -> PosteriorDraws:
    """Chains run on the priors' latent axes until every one has converged."""
    target, effective_draws, rng = request.target, request.effective_draws, request.rng
    if np.isfinite(request.max_variance):
        raise InputError("NUTS cannot see the edge of a variance cut; use the default sampler")
    # A few seconds of adaptation replace the long warm-up that finds the mass matrix.
    typical = AdaptiveSampler(request).temper().typical
    model, full = target.model, target.full
    assert isinstance(full, Evaluator)
    if edge := find_hard_edge(full, typical):
        raise ModelError(
            f"NUTS cannot sample {model.name}: {edge} moves a hard edge across the samples, which "
            "gradients cannot see; use the default sampler, or fix that parameter"
        )

    def potential(blocks: Any) -> Array:
        def energy(latent: Array) -> Array:
            values = select_draws(model.prior_map.values(latent[None]), 0)
            return 0.5 * latent @ latent - full.traced(values, blocks)[0]

        return energy

    initialise, transition = hmc(potential_fn_gen=potential, algo="NUTS")
    blocks = full.stack
    with using(full.precision):
        options: dict[str, Array] = {
            "dense_mass": True,
            "adapt_mass_matrix": False,
            "step_size": 0.3,
        }
        options |= {"inverse_mass_matrix": np.atleast_2d(np.cov(typical.T)), "max_tree_depth": 7}
        start = jax.jit(
            lambda latent, key, blocks: initialise(
                latent, WARMUP, model_args=(blocks,), rng_key=key, **options
            )
        )
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), CHAINS)
        states = [start(typical[chain], keys[chain], blocks) for chain in range(CHAINS)]
    step = jax.jit(lambda state, blocks: transition(state, model_args=(blocks,)))
    draws: list[list[tuple[np.ndarray, bool]]] = [[] for _ in range(CHAINS)]
    length = max(effective_draws // CHAINS, 250)
    while True:
        with progress_bar("NUTS", CHAINS * (WARMUP + length - len(draws[0])), "draws") as bar:

            def extend(chain: int, length: int = length) -> None:
                while len(draws[chain]) < WARMUP + length:
                    states[chain] = state = step(states[chain], blocks)
                    draws[chain].append((np.asarray(state.z, float), bool(state.diverging)))
                    bar.update()

            threaded(extend, range(CHAINS), full.precision)
        latent = np.array([[z for z, _ in chain[WARMUP:]] for chain in draws])
        divergences = sum(diverged for chain in draws for _, diverged in chain[WARMUP:])
        r_hat, ess = split_gelman_rubin(latent), effective_sample_size(latent)
        if divergences > MAX_DIVERGENT_SHARE * CHAINS * length:
            raise FitError(
                f"NUTS did not converge: {divergences} of {CHAINS * length} transitions diverged; "
                "use the default sampler"
            )
        if r_hat.max() <= MAX_R_HAT and ess.min() >= effective_draws:
            break
        if CHAINS * length >= MAX_STEPS_PER_DRAW * max(effective_draws, 1000):
            raise FitError(
                f"NUTS did not converge: R-hat is {r_hat.max():.3f}, with {ess.min():.0f} "
                "effective draws; use the default sampler"
            )
        length = int(
            length * np.clip(1.1 * effective_draws / np.nan_to_num(ess.min() + 1), 1.25, 2)
        )
    diagnostics = {
        "r_hat": dict(zip(model.latent_names(), r_hat.tolist(), strict=True)),
        "divergences": divergences,
    }
    flat = latent.reshape(CHAINS * length, -1)
    return request.result(flat, float(ess.min()), chains=CHAINS, diagnostics=diagnostics)
