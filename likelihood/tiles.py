"""Weighted samples packed into a few fixed shapes, so that catalogs share compiled code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.numerics import Array
from bhpop.runtime.compute import on_cpu, padded_size

BLOCK_WIDTH = 256


def tile_points() -> int:
    """A tile stays in a CPU's cache through a batch of draws, or fills a GPU with that batch."""
    return 2**15 if on_cpu() else 2**20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tile:
    """`WeightedSamples` as (blocks, width), each block within one sum. Padding has zero weight."""

    columns: dict[str, Array]
    log_weight: Array
    draw_weight: Array | None
    inclusion: Array | None
    stratified: bool = field(metadata={"static": True})


class Layout(NamedTuple):
    """The sum that owns each block; and each sum's first block, and one over its `drawn`."""

    owner: Array
    starts: Array
    inverse_drawn: Array


def pack(
    samples: WeightedSamples, inputs: Sequence[str], width: int, tile_points: int
) -> tuple[Tile, Layout]:
    """Stacked tiles of at most `tile_points`, in one of a few shapes."""
    counts = -(-samples.sizes // width)
    starts, blocks = np.cumsum(counts) - counts, int(counts.sum())
    tiles = -(-blocks * width // tile_points)
    height = padded_size(-(-blocks // tiles)) if tiles <= 4 else tile_points // width
    filled = np.full(tiles * height, 0)
    filled[:blocks] = width
    filled[starts + counts - 1] = samples.sizes - (counts - 1) * width
    real = (np.arange(width) < filled[:, None]).reshape(tiles, height, width)

    def laid_out(column: np.ndarray, padding: float) -> np.ndarray:
        padded = np.full(real.shape, padding, samples.log_weight.dtype)
        padded[real] = column
        return padded

    stack = Tile(
        {name: laid_out(samples.columns[name], samples.columns[name][0]) for name in inputs},
        laid_out(samples.log_weight, -np.inf),
        None if samples.draw_weight is None else laid_out(samples.draw_weight, 0),
        None if samples.inclusion is None else laid_out(samples.inclusion, 1),
        samples.stratified,
    )
    owner = np.searchsorted(starts, np.arange(len(filled)), side="right") - 1
    return stack, Layout(owner, starts, (not samples.stratified) / samples.drawn)
