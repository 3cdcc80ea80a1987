"""A density on cells that changes smoothly with a grid's parameters.

Mergers fall into a few classes. Within one, masses, spin and time are independent. Each of those
has a table, whose logarithm is a sum of fixed shapes with heights that follow the parameters.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.numerics import Array
from bhpop.populations.synthesis.cells import Axis

type Weights = dict[str, Array]
CLASSES, WIDTH, SMOOTH, SHARP = 4, 32, 13, 3
LAYERS = 3
# A parameter that spans more than this factor is learned in its logarithm.
WIDE = 7.0


class Tables(NamedTuple):
    """For one set of values. The mergers are counted with their `Axis.emphasis`."""

    log_total: Array
    log_classes: Array
    log_cells: dict[str, Array]  # by axis, as (classes, cells)


def _perceptron(weights: Weights, name: str, x: Array) -> Array:
    for layer in range(LAYERS):
        x = jax.nn.silu(x) if layer else x
        x = x @ weights[f"{name}.{layer}"][1:] + weights[f"{name}.{layer}"][0]
    return x


def _places(name: str, axis: Axis) -> np.ndarray:
    """For masses: each one's cell, and their difference. A spike is a line of one of these."""
    first, second = np.tril_indices(axis.cells)
    pairs = [first, second, first - second]
    return np.array(pairs if name == "masses" else [np.arange(axis.cells)])


def is_wide(low: float, high: float) -> bool:
    """Whether a parameter with this range is learned in its logarithm."""
    return 0 < WIDE * low < high


@dataclass(frozen=True, eq=False)
class Emulator:
    """`ranges` are those of the parameters, and `log_scale` a typical ln(emphasised yield)."""

    ranges: Mapping[str, tuple[float, float]]
    axes: Mapping[str, Axis]
    log_scale: float
    weights: Weights

    @staticmethod
    def first_weights(
        parameters: int, axes: Mapping[str, Axis], rng: np.random.Generator
    ) -> Weights:
        """Random ones, whose tables are nearly flat."""

        def layers(name: str, inputs: int, outputs: int, scale: float) -> Weights:
            sizes = zip(
                [inputs, WIDTH, WIDTH], [WIDTH, WIDTH, outputs], [1.5, 1.5, scale], strict=True
            )
            return {
                f"{name}.{layer}": rng.normal(0, gain / np.sqrt(a + 1), (a + 1, b))
                for layer, (a, b, gain) in enumerate(sizes)
            }

        classes = CLASSES if len(axes) > 1 else 1
        weights = layers("total", parameters, 1, 0.1)
        weights |= layers("heights", parameters, classes * (1 + len(axes) * (SMOOTH + SHARP)), 0.3)
        for name, axis in axes.items():
            count = len(_places(name, axis))
            weights |= layers(name, count, SMOOTH, 1.0)
            weights[f"{name}.sharp"] = rng.normal(0, 0.01, (count, axis.cells, SHARP))
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def shapes(self, weights: Weights) -> dict[str, Array]:
        """By axis, as (shapes, cells): smooth ones, and a few that may jump from cell to cell."""
        shapes = {}
        for name, axis in self.axes.items():
            places, own = _places(name, axis), weights[f"{name}.sharp"]
            smooth = _perceptron(weights, name, 6 * (places.T / axis.cells - 0.5))
            sharp = sum(table[cells] for table, cells in zip(own, places, strict=True))
            shapes[name] = jnp.hstack([smooth, sharp]).T
        return shapes

    @cached_property
    def own_shapes(self) -> dict[str, np.ndarray]:
        """Those of its own weights."""
        with jax.ensure_compile_time_eval():
            found = jax.jit(self.shapes)(self.weights)
        return {name: np.asarray(shapes, np.float32) for name, shapes in found.items()}

    def inputs(self, values: Mapping[str, Any]) -> Array:
        """One set of values, each scaled so that its range is −1 to 1."""
        scaled = []
        for name, ends in self.ranges.items():
            x, low, high = (jnp.log(v) if is_wide(*ends) else v for v in (values[name], *ends))
            scaled.append(2 * (x - low) / (high - low) - 1)
        return jnp.array(scaled)

    def tables(self, weights: Weights, shapes: Mapping[str, Array], inputs: Array) -> Tables:
        """At one row of `inputs`."""
        heights = _perceptron(weights, "heights", inputs)
        heights = heights.reshape(-1, 1 + len(self.axes) * (SMOOTH + SHARP))
        parts = zip(self.axes, jnp.split(heights[:, 1:], len(self.axes), axis=1), strict=True)
        return Tables(
            self.log_scale + _perceptron(weights, "total", inputs)[0],
            jax.nn.log_softmax(heights[:, 0]),
            {name: jax.nn.log_softmax(own @ shapes[name]) for name, own in parts},
        )

    def mergers(self, values: Mapping[str, Any]) -> tuple[Array, dict[str, Array]]:
        """ln of a scale, and tables by axis. Their products, over the classes, sum to the yield."""
        found = self.tables(self.weights, self.own_shapes, self.inputs(values))
        cells = {name: jnp.exp(table) for name, table in found.log_cells.items()}
        masses = cells["masses"] * jnp.exp(found.log_classes)[:, None]
        return found.log_total, cells | {"masses": masses / self.axes["masses"].emphasis()}

    def expected(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """At one set of values: ln(yield), and the mean of each mass, in M☉."""
        log_scale, tables = self.mergers(values)
        masses = tables["masses"].sum(axis=0)
        means = self.axes["masses"].pair_masses() @ masses / masses.sum()
        return {
            "log_yield": log_scale + jnp.log(masses.sum()),
            "mass_1": means[0],
            "mass_2": means[1],
        }
