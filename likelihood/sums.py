"""The compiled heart of the likelihood: weighted sums over samples and injections."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from bhpop.likelihood.tiles import Layout, Tile
from bhpop.populations.core.formula import Draws, draw_count, select_draws
from bhpop.populations.core.numerics import Array, namespace
from bhpop.populations.core.population import Values
from bhpop.runtime.binning import Binned
from bhpop.runtime.compute import kernel, over_some_draws, shares_of, threaded
from bhpop.runtime.staging import BATCH_DRAWS, Prepared, Staged

EMPTY = -1e30
WAITING_BLOCKS = 2**13
# So many rows, each with a batch of draws, stay in the cache.
BINNED_ROWS = 256


class Sums(NamedTuple):
    """The last axis has one entry for each event, then one for the injections."""

    log_total: Array
    inverse_size: Array  # Σw²/(Σw)², one over the effective number of samples
    variance: Array  # of ln(total)


def block_sums(density: Staged | Binned, tile: Tile, prepared: list[Array]) -> Array:
    """For each block: its largest ln(term), and the sums of its terms and squares over that."""
    log_terms = density.finish({**tile.columns, "": tile.log_weight}, prepared) + tile.log_weight
    # Scaling by the largest term keeps the steepest models from underflowing.
    peak = jax.lax.stop_gradient(jnp.maximum(log_terms.max(axis=1), EMPTY))
    terms = jnp.exp(checkpoint_name(log_terms - peak[:, None], "scaled"))
    # Without the maximum, XLA turns the square into a second exponential.
    terms = jnp.maximum(terms, -1)
    if tile.inclusion is not None:
        squares = terms**2 * tile.inclusion
    elif tile.stratified:
        # The variance of a stratified sum, from pairs of neighbours (Cochran 1977, §5A.12).
        squares = (terms[:, ::2] - terms[:, 1::2]) ** 2 * (tile.log_weight[:, 1::2] > -jnp.inf)
    else:
        squares = terms**2
    moments = [squares] if tile.draw_weight is None else [squares, terms * tile.draw_weight]
    return jnp.stack([peak, terms.sum(axis=1), *(m.sum(axis=1) for m in moments)])


@partial(kernel, static_argnums=0)
def tile_sums(density: Staged, tile: Tile, batch: Prepared) -> Array:
    """`block_sums` for each draw of a batch."""
    function = partial(block_sums, density, tile)
    return over_some_draws(function, batch.rows, 0, batch.length, BATCH_DRAWS)


@partial(kernel, static_argnums=0)
def binned_tile_sums(density: Binned, tile: Tile, prepared: list[Array]) -> Array:
    """The same, for a tile of bins."""
    height, width = tile.log_weight.shape
    group = math.gcd(height, max(BINNED_ROWS // width, 1))
    groups = jax.tree.map(lambda column: column.reshape(-1, group, width, 1), tile)
    sums = jax.lax.map(partial(block_sums, density, prepared=prepared), groups)
    return sums.transpose(3, 1, 0, 2).reshape(BATCH_DRAWS, -1, height)


def sums_of_draws(
    density: Staged, tiles: Callable[[Prepared], list[Array]], layout: Layout, draws: Draws
) -> Sums:
    """`tiles` gives the `tile_sums` of a batch."""

    def start(_: slice, batch: Prepared) -> tuple[int, list[Array]]:
        return batch.length, tiles(batch)

    def some(rows: slice) -> Sums:
        # Each wait hands Python's lock to another thread, so all batches start before the first.
        started = density.in_batches(start, select_draws(draws, rows))
        batches = [[[np.asarray(p)[:length] for p in parts]] for length, parts in started]
        blocks = np.block(batches)
        return gather(blocks.swapaxes(0, 1), layout)

    most = BATCH_DRAWS * np.clip(WAITING_BLOCKS // len(layout.owner), 1, 8)
    parts = threaded(some, shares_of(draw_count(draws), most), density.precision)
    return Sums(*(np.concatenate(part, dtype=float) for part in zip(*parts, strict=True)))


def sums_of_one_draw(density: Staged, tiles: Tile, layout: Layout, values: Values) -> Sums:
    """Over stacked tiles, in a form that JAX can trace and differentiate."""
    # One tile at a time stays in the cache, where recomputing is cheaper than storing.
    step = jax.checkpoint(
        partial(block_sums, density, prepared=density.prepare(values)),
        prevent_cse=False,
        policy=jax.checkpoint_policies.save_only_these_names("scaled"),
    )
    blocks = jax.lax.map(step, tiles).swapaxes(0, 1)
    return gather(blocks.reshape(len(blocks), -1), layout)


def _by_owner(ufunc: Any, blocks: Array, layout: Layout) -> Array:
    if namespace(blocks) is np:
        return ufunc.reduceat(blocks, layout.starts, axis=-1)
    segments = jax.ops.segment_sum if ufunc is np.add else jax.ops.segment_max
    return segments(blocks, layout.owner, len(layout.starts), indices_are_sorted=True)


def gather(blocks: Array, layout: Layout) -> Sums:
    """The blocks of `block_sums`, added up within each sum."""
    block_peak, totals, squares, *weighted = blocks
    xp = namespace(block_peak)
    peak = _by_owner(np.maximum, block_peak, layout)
    with np.errstate(invalid="ignore"):
        scale = xp.exp(block_peak - xp.take(peak, layout.owner, axis=-1))
    total = _by_owner(np.add, totals * scale, layout)
    square = _by_owner(np.add, squares * scale**2, layout)
    safe = xp.where(total == 0, 1.0, total)
    inverse_size = xp.where(total == 0, 1.0, square / safe**2)
    # The variance is Σ(share − draw weight)², and equal weights make this overlap 1/drawn.
    overlap = layout.inverse_drawn
    for products in weighted:
        overlap = _by_owner(np.add, products * scale, layout) / safe
    return Sums(
        xp.where(total == 0, -np.inf, xp.log(safe) + peak),
        inverse_size,
        inverse_size - 2 * overlap + layout.inverse_drawn,
    )


def combine(sums: Sums) -> tuple[Array, Array]:
    """ln L with the rate marginalised (G eq. A4), and its variance.

    L is zero without more than 4N effective injections (Farr 2019).
    """
    count = sums.variance.shape[-1] - 1
    log_total = sums.log_total.clip(min=EMPTY)
    selection = sums.variance[..., -1]
    value = (log_total[..., :-1] - log_total[..., -1:]).sum(axis=-1)
    return (
        namespace(value).where((4 * count * selection < 1) & (value > EMPTY / 2), value, -np.inf),
        sums.variance[..., :-1].sum(axis=-1) + count**2 * selection,
    )
