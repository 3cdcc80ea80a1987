"""Drawing from a table of cells. Whole-number weights make each cell's chance exact."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bhpop.populations.core.numerics import Array

TICKETS = 2**31
# Every cell keeps a small chance, so a wrong bound shows up instead of leaving a hole.
MAIN_SHARE, FLOOR_SHARE = 0.98, 0.015
LOG_ZERO = -1e30


class Cells(NamedTuple):
    """Rows of equal cells that each tile the unit cube. The row length is a power of two."""

    tickets: Array
    cumulative: Array
    log_scale: Array  # the row's envelope is its drawing density times exp(this)

    @classmethod
    def under(cls, log_envelope: Array) -> Cells:
        """From ln(an upper bound) in each cell, as (rows, cells)."""
        size = log_envelope.shape[1]
        peak = jnp.maximum(log_envelope.max(axis=1, keepdims=True), LOG_ZERO)
        heights = jnp.exp(log_envelope - peak)
        total = jnp.maximum(heights.sum(axis=1, keepdims=True), 1.0)
        tickets = (heights * (MAIN_SHARE * TICKETS / total)).astype(jnp.int32)
        tickets += int(FLOOR_SHARE * TICKETS / size)
        log_scale = (peak + jnp.log(total / (size * MAIN_SHARE)))[:, 0]
        return cls(tickets, jnp.cumsum(tickets, axis=1), log_scale)

    def draw(self, row: Array, bits: Array) -> tuple[Array, Array]:
        """A cell for each 32 random bits, and ln of its drawing density: +∞ for a blank."""
        size = self.tickets.shape[1]
        ticket, cumulative = (bits >> 1).astype(jnp.int32), self.cumulative.ravel()

        def narrow(level: Array, index: Array) -> Array:
            step = size >> level
            passed = jnp.take(cumulative, index + step - 1, mode="clip") <= ticket
            return index + step * passed

        start = jnp.broadcast_to(row * size, bits.shape).astype(jnp.int32)
        index = jax.lax.fori_loop(1, size.bit_length(), narrow, start)
        held = jnp.take(self.tickets.ravel(), index, mode="clip").astype(float)
        used = ticket < jnp.take(cumulative, index, mode="clip")
        return index - start, jnp.where(used, jnp.log(held) + math.log(size / TICKETS), jnp.inf)


def unit_interval(bits: Array) -> Array:
    """A number strictly between 0 and 1 for each 32 random bits."""
    return ((bits >> 9).astype(float) + 0.5) * 2.0**-23


def cell_max(corners: Array, axes: tuple[int, ...]) -> Array:
    """The largest value at any corner of each cell. An axis of length one is constant."""
    # Shifted slices would be fused with what makes `corners`, and work it out once for each.
    window = [min(size, 2) if axis in axes else 1 for axis, size in enumerate(corners.shape)]
    return jax.lax.reduce_window(
        corners, -jnp.inf, jax.lax.max, window, [1] * corners.ndim, "VALID"
    )
