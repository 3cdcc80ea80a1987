"""The compiled heart of the likelihood: weighted sums over samples and injections."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bhpop.likelihood.points import Blocks
from bhpop.populations.numerics import Array
from bhpop.populations.population import Population, Values
from bhpop.runtime.compute import KERNEL_OPTIONS
from bhpop.runtime.staging import keep, staged_over_draws, staged_over_rows

EMPTY = -1e30


class Sums(NamedTuple):
    """One entry for each event, then padding, then the injections."""

    log_total: Array
    inverse_size: Array  # Σw²/(Σw)², one over the effective number of samples


def _block_sums(population: Population, rows: tuple[Any, ...], values: Values) -> tuple[Array, ...]:
    """For each block: its largest ln(term), and the sums of its terms and squares over that."""
    columns, log_weight, inclusion = rows
    log_terms = population.log_density(columns, values) + log_weight
    # Scaling by the largest term keeps the steepest models from underflowing.
    peak = jax.lax.stop_gradient(jnp.maximum(log_terms.max(axis=1), EMPTY))
    terms = jnp.exp(keep(log_terms - peak[:, None]))
    squares = terms**2 if inclusion is None else terms**2 * inclusion
    return peak, terms.sum(axis=1), jax.lax.stop_gradient(squares.sum(axis=1))


def _gather(block_sums: tuple[Array, ...], blocks: Blocks) -> Sums:
    block_peak, totals, squares = block_sums
    grouping: dict[str, Any] = {"num_segments": len(blocks.is_event), "indices_are_sorted": True}
    peak = jnp.maximum(jax.ops.segment_max(block_peak, blocks.owner, **grouping), EMPTY)
    scale = jnp.exp(block_peak - peak[blocks.owner])
    total = jax.ops.segment_sum(totals * scale, blocks.owner, **grouping)
    square = jax.ops.segment_sum(squares * scale**2, blocks.owner, **grouping)
    safe = jnp.where(total == 0, 1.0, total)
    return Sums(
        jnp.where(total == 0, -jnp.inf, jnp.log(safe) + peak),
        jnp.where(total == 0, 1.0, square / safe**2),
    )


def combine(sums: Sums, blocks: Blocks) -> tuple[Array, Array, Array]:
    """ln L with the rate marginalised (G eq. A4), its variance, and whether the guard holds.

    The guard asks for more than 4N effective injections (Farr 2019). Runs in NumPy too.
    """
    count = blocks.is_event.sum()
    relative_variance = sums.inverse_size - blocks.inverse_drawn
    ratios = sums.log_total.clip(min=EMPTY) - sums.log_total[..., -1:].clip(min=EMPTY)
    selection = relative_variance[..., -1]
    return (
        (ratios * blocks.is_event).sum(axis=-1),
        (relative_variance * blocks.is_event).sum(axis=-1) + count**2 * selection,
        4 * count * selection < 1,
    )


@partial(jax.jit, static_argnums=0, compiler_options=KERNEL_OPTIONS)
def sums_of_draws(population: Population, blocks: Blocks, draws: Values) -> Sums:
    def sums(blocks: Blocks, values: Values) -> Sums:
        return _gather(_block_sums(population, blocks[:3], values), blocks)

    result: Sums = staged_over_draws(sums, blocks, draws)
    return result


def log_likelihood(population: Population, blocks: Blocks, values: Values) -> Array:
    """Differentiable ln L, less the constant that `Points.log_scale` holds."""
    block_sums = staged_over_rows(partial(_block_sums, population), blocks[:3], values)
    value, _, guarded = combine(_gather(block_sums, blocks), blocks)
    return jnp.where(guarded & (value > EMPTY / 2), value, -jnp.inf)


value_and_gradient = jax.jit(
    jax.value_and_grad(log_likelihood, argnums=2), static_argnums=0, compiler_options=KERNEL_OPTIONS
)
