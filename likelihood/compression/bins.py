"""Samples moved onto a fine grid, where their sums cost several times less."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.sums import Sums, binned_tile_sums, sums_of_draws
from bhpop.populations.core.binaries import BINARY_COLUMNS, binary_columns
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.core.numerics import Array, midpoints
from bhpop.runtime.binning import Binned
from bhpop.runtime.compute import on_cpu
from bhpop.runtime.staging import Prepared, Staged

FEWEST_BINS, MOST_BINS, SAMPLES_PER_BIN = 512, 8192, 64
# Bins serve as the full likelihood if they change no difference in ln L by more than this.
TOLERANCE, CHECKED_DRAWS = 0.02, 32
_LOGARITHMS = {"log_mass_1": "mass_1", "log_mass_2": "mass_2", "log1p_redshift": "redshift"}
_BINS = {name: f"bin of {_LOGARITHMS.get(name, name)}" for name in BINARY_COLUMNS}


@lru_cache(256)
def _binned(density: Staged) -> Binned:
    return Binned(density, _BINS)


@dataclass(frozen=True, eq=False)
class BinnedEvaluator(Evaluator):
    """`nodes` has each column's value in each bin, and every sample lies on them."""

    nodes: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def _tile_columns(self) -> list[str]:
        return _binned(self.density).columns

    def _sums(self, draws: Draws) -> Sums:
        density, (tiles, layout) = _binned(self.density), self._tiles

        def start(batch: Prepared) -> list[Array]:
            tables = density.tables(self.nodes, batch)
            return [binned_tile_sums(density, tile, [tables, batch.rows]) for tile in tiles]

        return sums_of_draws(self.density, start, layout, draws)


def on_grid(evaluator: Evaluator) -> Evaluator:
    """Nearly the same likelihood, or `evaluator` itself if bins would not speed it up."""
    density, samples = evaluator.density, evaluator.samples
    if not (on_cpu() and _binned(density).elementwise):
        return evaluator
    columns = {name: c for name, c in samples.columns.items() if name in BINARY_COLUMNS}
    size = 1 << (len(samples.log_weight) // SAMPLES_PER_BIN).bit_length()
    size, dtype = int(np.clip(size, FEWEST_BINS, MOST_BINS)), samples.log_weight.dtype
    # Both masses share their bins, so that the second stays the lighter.
    mass = np.exp(_nodes(np.log(np.append(columns["mass_1"], columns["mass_2"])), size))
    redshift = _nodes(columns["redshift"], size)
    nodes = binary_columns([*_LOGARITHMS, *_LOGARITHMS.values()], mass, mass, redshift)
    nodes |= {name: _nodes(columns[name], size) for name in density.columns if name not in nodes}
    nodes = {name: column.astype(dtype) for name, column in nodes.items()}
    quantities = {"mass_1", "mass_2", *(_LOGARITHMS.get(name, name) for name in density.columns)}
    bins = {
        name: np.searchsorted((nodes[name][1:] + nodes[name][:-1]) / 2, columns[name])
        for name in quantities
    }
    # A normalised p(m2 | m1) has no bound at equal masses near its edge, so they stay a bin apart.
    equal, first = bins["mass_1"] == bins["mass_2"], bins["mass_1"]
    rises = (columns["mass_1"] + columns["mass_2"] > 2 * mass[first]) | (first == 0)
    rises &= first < size - 1
    bins["mass_1"], bins["mass_2"] = first + (equal & rises), bins["mass_2"] - (equal & ~rises)
    columns |= {_BINS[name]: column.astype(np.int16) for name, column in bins.items()}
    columns |= {name: nodes[name][columns[_BINS[name]]] for name in density.columns}
    moved, used = replace(samples, columns=columns), {n: nodes[n] for n in density.columns}
    settings = evaluator.precision, evaluator.width
    return BinnedEvaluator(evaluator.model, evaluator.population, moved, *settings, used)


def on_checked_grid(evaluator: Evaluator, draws: Draws) -> Evaluator:
    """`on_grid`, unless that changes ln L at `draws` by more than the tolerance."""
    if (binned := on_grid(evaluator)) is evaluator:
        return evaluator
    some = select_draws(draws, np.s_[:CHECKED_DRAWS])
    exact, near = (
        e(some).event_log_likelihood.sum(axis=1, dtype=float) for e in (evaluator, binned)
    )
    possible = np.isfinite(exact)
    return (
        binned
        if possible.any() and np.ptp(near[possible] - exact[possible]) < TOLERANCE
        else evaluator
    )


def _nodes(column: np.ndarray, size: int) -> np.ndarray:
    """Half of them follow the samples, and half are even over their range."""
    ordered = np.append(column[:: len(column) // (16 * size) + 1], [column.min(), column.max()])
    ordered = np.sort(ordered).astype(float)
    places = midpoints(len(ordered)) + (ordered - ordered[0]) / (np.ptp(ordered) + 1e-30)
    return np.interp(2 * midpoints(size), places, ordered)
