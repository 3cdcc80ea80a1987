"""numpyro's No-U-Turn Sampler on the full likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc

from bhpop.likelihood.adaptation import Search
from bhpop.likelihood.edges import find_hard_edge
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.gradient import Stack, log_likelihood
from bhpop.likelihood.importance import Sampled
from bhpop.likelihood.target import CatalogTarget
from bhpop.populations.numerics import Array
from bhpop.runtime.compute import threaded, using
from bhpop.runtime.errors import FitError, ModelError
from bhpop.runtime.progress import progress_bar

CHAINS, WARMUP = 4, 150
MAX_R_HAT, MAX_DIVERGENT_SHARE = 1.01, 0.01
MAX_STEPS_PER_DRAW = 10


def nuts_sample(likelihood: Likelihood, effective_draws: int, rng: np.random.Generator) -> Sampled:
    """Chains run on the priors' unit-normal scores until every parameter has converged."""
    model = likelihood.model
    # A few seconds of adaptation replace the long warm-up that finds the mass matrix.
    typical = Search(CatalogTarget(likelihood), np.inf, rng).temper().typical
    if edge := find_hard_edge(likelihood, typical):
        raise ModelError(
            f"NUTS cannot sample {model.name}: {edge} moves a hard edge across the samples, which "
            "gradients cannot see; use the default sampler, or fix that parameter"
        )

    def potential(blocks: Stack) -> Array:
        def energy(scores: Array) -> Array:
            values = model.prior_map.values(scores)
            value = log_likelihood(likelihood.full.density, blocks, values)
            return jnp.where(model.meets_constraint(values), 0.5 * scores @ scores - value, jnp.inf)

        return energy

    initialise, transition = hmc(potential_fn_gen=potential, algo="NUTS")
    blocks = likelihood.full.stack
    with using(likelihood.precision):
        options: dict[str, Array] = {
            "dense_mass": True,
            "adapt_mass_matrix": False,
            "step_size": 0.3,
        }
        options |= {"inverse_mass_matrix": np.atleast_2d(np.cov(typical.T)), "max_tree_depth": 7}
        start = jax.jit(
            lambda scores, key, blocks: initialise(
                scores, WARMUP, model_args=(blocks,), rng_key=key, **options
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

            threaded(extend, range(CHAINS), likelihood.precision)
        scores = np.array([[z for z, _ in chain[WARMUP:]] for chain in draws])
        divergences = sum(diverged for chain in draws for _, diverged in chain[WARMUP:])
        r_hat, ess = split_gelman_rubin(scores), effective_sample_size(scores)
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
    flat = scores.reshape(CHAINS * length, -1)
    diagnostics = {
        "r_hat": dict(zip(model.free_parameters, r_hat.tolist(), strict=True)),
        "divergences": divergences,
    }
    evaluation = likelihood.full(model.prior_map.values(flat))
    rows = np.arange(len(flat))
    return Sampled(flat, evaluation, rows, float(ess.min()), CHAINS, diagnostics=diagnostics)
