"""Simulated mergers, counted in the cells on which an emulator learns their density."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, log
from typing import NamedTuple

import numpy as np

from bhpop.populations.core.numerics import Array, midpoints, namespace

# Cells are about this wide in ln(mass). A spike is learned as one cell.
MASS_STEP, MASS_CELLS = 0.04, (16, 128)
# An odd number in χeff puts holes without spin in the middle of a cell.
CELLS = {"chi_eff": 41, "delay_time": 48, "redshift": 24}


class Axis(NamedTuple):
    """Even cells in χeff, or in the logarithm of mass / M☉, delay time / Myr or 1 + z."""

    low: float
    high: float
    cells: int

    @classmethod
    def of_masses(cls, lightest: float, heaviest: float) -> Axis:
        """With a little room, so that rounding loses no spike at either end."""
        low, high = log(lightest) - 1e-4, log(heaviest) + 1e-4
        return cls(low, high, int(np.clip(ceil((high - low) / MASS_STEP), *MASS_CELLS)))

    @property
    def step(self) -> float:
        """The width of a cell."""
        return (self.high - self.low) / self.cells

    @property
    def centres(self) -> np.ndarray:
        """Of the cells."""
        return self.low + (self.high - self.low) * midpoints(self.cells)

    def cell(self, x: Array) -> Array:
        """The cell of each value. The outermost cells take those beyond."""
        return namespace(x).clip((x - self.low) / self.step, 0, self.cells - 1).astype(np.int32)

    def pair_cell(self, heavier: np.ndarray, lighter: np.ndarray) -> np.ndarray:
        """The cell of each pair, in the order of `np.tril_indices`."""
        row = self.cell(heavier)
        return np.asarray(row * (row + 1) // 2 + self.cell(lighter))

    def pair_masses(self) -> np.ndarray:
        """Both masses of each pair of cells, in M☉."""
        return np.exp(self.centres[np.array(np.tril_indices(self.cells))])

    def emphasis(self) -> np.ndarray:
        """Heavy binaries are seen farthest, so the training counts them this much more."""
        return np.asarray(np.sqrt(self.pair_masses().prod(axis=0)))


@dataclass(frozen=True)
class Grid:
    """Mergers, in the order of their simulations.

    Attributes:
        ranges: Of each parameter.
        values: Each parameter's value in each simulation.
        axes: `masses`, and any of `CELLS`.
        simulation: That of each merger.
        cells: Each merger's, along each axis.
    """

    ranges: Mapping[str, tuple[float, float]]
    values: Mapping[str, np.ndarray]
    axes: Mapping[str, Axis]
    simulation: np.ndarray
    cells: Mapping[str, np.ndarray]
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        ranges: Mapping[str, tuple[float, float]],
        values: Mapping[str, np.ndarray],
        simulation: np.ndarray,
        columns: Mapping[str, np.ndarray],
    ) -> Grid:
        """From the mergers' `weight`, both masses in either order, and any of `CELLS`."""
        order = np.argsort(simulation, kind="stable")
        lighter, heavier = np.sort([columns["mass_1"][order], columns["mass_2"][order]], axis=0)
        axes = {"masses": Axis.of_masses(lighter.min(), heavier.max())}
        cells = {"masses": axes["masses"].pair_cell(np.log(heavier), np.log(lighter))}
        for name in (name for name in CELLS if name in columns):
            x = columns[name][order]
            # Delays below 1 Myr are as good as none.
            x = np.log(x.clip(1)) if name == "delay_time" else x
            x = np.log1p(x) if name == "redshift" else x
            ends = (-1, 1) if name == "chi_eff" else (x.min() - 1e-4, x.max() + 1e-4)
            axes[name] = Axis(float(ends[0]), float(ends[1]), CELLS[name])
            cells[name] = axes[name].cell(x)
        return cls(ranges, values, axes, simulation[order], cells, columns["weight"][order])

    @property
    def count(self) -> int:
        """Of the simulations."""
        return int(self.simulation[-1]) + 1

    def sums(self, terms: np.ndarray) -> np.ndarray:
        """Over each simulation's mergers."""
        return np.bincount(self.simulation, terms, self.count)
