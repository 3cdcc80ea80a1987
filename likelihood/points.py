"""Event samples and injections, prepared once and packed for the compiled sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.catalogs.weights import effective_size
from bhpop.populations.binaries import binary_columns
from bhpop.populations.model import Model
from bhpop.populations.numerics import Array
from bhpop.runtime.compute import Precision, float_type, on_cpu, padded_size
from bhpop.runtime.errors import ModelError

POSITION = ("mass_1", "mass_2", "redshift")
BLOCK_WIDTH = 256


def tile_points() -> int:
    """A tile stays in a CPU's cache through a batch of draws, or fills a GPU with that batch."""
    return 2**15 if on_cpu() else 2**20


@dataclass(frozen=True)
class Points:
    """The terms of one sum for each event, then one for the injections, end to end.

    A term is the model's density at `columns` times exp(`log_weight` + `log_scale` of its sum).
    """

    columns: dict[str, np.ndarray]
    log_weight: np.ndarray
    sizes: np.ndarray
    log_scale: np.ndarray
    drawn: np.ndarray  # how many draws each sum averages, those outside the limits included
    inclusion: np.ndarray | None = None  # for a subset: each term's chance of being in it
    draw_weight: np.ndarray | None = None  # each term's share of those draws, unless all are equal

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @property
    def rows(self) -> list[slice]:
        """Those of each sum."""
        return [slice(start, stop) for start, stop in pairwise([0, *np.cumsum(self.sizes)])]

    def selection(self) -> Points:
        """The injections' sum alone."""
        rows = self.rows[-1]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Points(
            columns, self.log_weight[rows], self.sizes[-1:], self.log_scale[-1:], self.drawn[-1:]
        )


class Tile(NamedTuple):
    """Points as (blocks, width), each block within one sum. Padding has zero weight."""

    columns: dict[str, Array]
    log_weight: Array
    inclusion: Array | None
    draw_weight: Array | None


class Layout(NamedTuple):
    """The sum that owns each block; and each sum's first block, and one over its `drawn`."""

    owner: Array
    starts: Array
    inverse_drawn: Array


def terms(
    model: Model, samples: Samples, place: str
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The model's columns, ln(weight), and which samples lie within its limits."""
    source = samples.source_frame(model.cosmology)
    spins = samples.spin_columns(model.population.spin_columns, place)
    log_weight = model.cosmology.log_spacetime_volume(source.redshift) - source.log_prior
    log_weight -= samples.log_isotropic_spins(spins)
    columns = binary_columns(dict.fromkeys((*POSITION, *model.population.inputs)), *source[:3])
    return columns | spins, log_weight, model.limits.contain(*source[:3])


def prepare(model: Model, events: Catalog, injections: Injections, precision: Precision) -> Points:
    """Work out everything that does not depend on the parameters."""
    dtype = float_type(precision)
    weighted = any(event.samples.weights is not None for event in events)

    def kept(
        samples: Samples, place: str, total: float
    ) -> tuple[list[dict[str, np.ndarray]], float]:
        parts: list[dict[str, np.ndarray]] = []
        for chunk in samples.chunks():
            columns, log_weight, inside = terms(model, chunk, place)
            if inside.any():
                # Centred weights keep their digits in single precision.
                if not parts:
                    centre = float(log_weight[inside].mean())
                columns[""] = log_weight - centre
                if weighted:
                    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
                    columns["draw weight"] = weights / total
                parts.append({name: c[inside].astype(dtype) for name, c in columns.items()})
        if not parts:
            raise ModelError(
                f"{place}: no sample lies within the population's limits ({model.limits})"
            )
        return parts, centre

    weights = [
        np.ones(len(e.samples)) if e.samples.weights is None else e.samples.weights for e in events
    ]
    sets = [kept(e.samples, e.place, w.sum()) for e, w in zip(events, weights, strict=True)]
    sets.append(kept(injections.samples, injections.place, injections.total_generated))
    sizes = np.array([sum(len(part[""]) for part in parts) for parts, _ in sets])
    columns = {
        name: np.concatenate([part.pop(name) for parts, _ in sets for part in parts])
        for name in list(sets[0][0][0])
    }
    counts = np.array([len(event.samples) for event in events])
    return Points(
        log_weight=columns.pop(""),
        draw_weight=columns.pop("draw weight", None),
        columns=columns,
        sizes=sizes,
        log_scale=np.append(-np.log(counts), injections.log_exposure) + [c for _, c in sets],
        drawn=np.append([effective_size(w) for w in weights], injections.total_generated),
    )


def pack(
    points: Points, inputs: Sequence[str], width: int, tile_points: int
) -> tuple[Tile, Layout]:
    """Stacked tiles of at most `tile_points`, in one of a few shapes."""
    counts = -(-points.sizes // width)
    starts, blocks = np.cumsum(counts) - counts, int(counts.sum())
    tiles = -(-blocks * width // tile_points)
    height = padded_size(-(-blocks // tiles)) if tiles <= 4 else tile_points // width
    filled = np.full(tiles * height, 0)
    filled[:blocks] = width
    filled[starts + counts - 1] = points.sizes - (counts - 1) * width
    real = (np.arange(width) < filled[:, None]).reshape(tiles, height, width)

    def laid_out(column: np.ndarray, padding: float) -> np.ndarray:
        padded = np.full(real.shape, padding, points.log_weight.dtype)
        padded[real] = column
        return padded

    stack = Tile(
        {name: laid_out(points.columns[name], points.columns[name][0]) for name in inputs},
        laid_out(points.log_weight, -np.inf),
        None if points.inclusion is None else laid_out(points.inclusion, 1),
        None if points.draw_weight is None else laid_out(points.draw_weight, 0),
    )
    owner = np.searchsorted(starts, np.arange(len(filled)), side="right") - 1
    return stack, Layout(owner, starts, 1 / points.drawn)
