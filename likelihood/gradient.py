"""The likelihood in a form that JAX can differentiate."""

from functools import partial

import jax

from bhpop.likelihood.points import BLOCK_WIDTH, Layout, Points, Tile, pack, tile_points
from bhpop.likelihood.sums import block_sums, combine, gather
from bhpop.populations.numerics import Array
from bhpop.populations.population import Values
from bhpop.runtime.compute import lone_kernel, using
from bhpop.runtime.staging import Staged

type Stack = tuple[Tile, Layout]


def stacked(density: Staged, points: Points) -> Stack:
    # At twice the usual size, XLA spreads a tile over the cores by itself.
    stack = pack(points, density.columns, BLOCK_WIDTH, 2 * tile_points())
    with using(density.precision):
        return tuple(jax.device_put(stack))


def log_likelihood(density: Staged, stack: Stack, values: Values) -> Array:
    """ln L, less the constant that `Points.log_scale` holds."""
    tiles, layout = stack
    # One tile at a time stays in the cache, where recomputing is cheaper than storing.
    step = jax.checkpoint(
        partial(block_sums, density, prepared=density.prepare(values)),
        prevent_cse=False,
        policy=jax.checkpoint_policies.save_only_these_names("scaled"),
    )
    blocks = jax.lax.map(step, tiles).swapaxes(0, 1)
    return combine(gather(blocks.reshape(len(blocks), -1), layout))[0]


@partial(lone_kernel, static_argnums=(0, 1))
def value_and_gradient(
    density: Staged, names: tuple[str, ...], stack: Stack, row: Array
) -> tuple[Array, Array]:
    """At the values in `row`, which have `names`."""

    def at(row: Array) -> Array:
        return log_likelihood(density, stack, dict(zip(names, row, strict=True)))

    return tuple(jax.value_and_grad(at)(row))
