"""Event samples and injections, prepared once and packed for the compiled sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.populations.binaries import binary_columns
from bhpop.populations.model import Model
from bhpop.populations.numerics import Array
from bhpop.runtime.compute import Precision, padded_size
from bhpop.runtime.errors import ModelError

POSITION = ("mass_1", "mass_2", "redshift")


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

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def selection(self) -> "Points":
        """The injections' sum alone."""
        rows = slice(self.starts[-1], None)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Points(
            columns, self.log_weight[rows], self.sizes[-1:], self.log_scale[-1:], self.drawn[-1:]
        )


class Blocks(NamedTuple):
    """`Points` as equal blocks, each within one sum. Padding has zero weight."""

    columns: dict[str, Array]
    log_weight: Array
    inclusion: Array | None
    owner: Array
    is_event: Array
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
    dtype = np.float64 if precision == "double" else np.float32

    def kept(samples: Samples, place: str) -> tuple[dict[str, np.ndarray], float]:
        columns, log_weight, inside = terms(model, samples, place)
        if not inside.any():
            limits = model.limits
            raise ModelError(
                f"{place}: no sample lies within the population's limits ({limits.min_mass:g} to "
                f"{limits.max_mass:g} M☉, z ≤ {limits.max_redshift:g})"
            )
        # Centred weights keep their digits in single precision.
        centre = float(log_weight[inside].mean())
        columns[""] = log_weight - centre
        return {name: column[inside].astype(dtype) for name, column in columns.items()}, centre

    sets = [kept(event.samples, event.place) for event in events]
    sets.append(kept(injections.samples, injections.place))
    columns = {name: np.concatenate([c[name] for c, _ in sets]) for name in sets[0][0]}
    counts = np.array([len(event.samples) for event in events])
    return Points(
        log_weight=columns.pop(""),
        columns=columns,
        sizes=np.array([len(c[""]) for c, _ in sets]),
        log_scale=np.append(-np.log(counts), injections.log_exposure) + [c for _, c in sets],
        drawn=np.append(counts, injections.total_generated),
    )


def pack(points: Points, inputs: Sequence[str], width: int) -> Blocks:
    """Pad to a few shapes, so that similar catalogs share one compilation."""
    counts = -(-points.sizes // width)
    blocks, sums = padded_size(int(counts.sum())), padded_size(len(counts))
    slots = np.arange(len(points.log_weight)) + np.repeat(
        (np.cumsum(counts) - counts) * width - points.starts, points.sizes
    )

    def laid_out(column: np.ndarray, padding: float) -> np.ndarray:
        padded = np.full(blocks * width, padding, points.log_weight.dtype)
        padded[slots] = column
        return padded.reshape(blocks, width)

    # The injections take the last sum, wherever the events end.
    places = np.append(np.arange(len(counts) - 1), sums - 1)
    owner = np.full(blocks, sums - 1, np.int32)
    owner[: counts.sum()] = np.repeat(places, counts)
    inverse_drawn = np.zeros(sums)
    inverse_drawn[places] = 1 / points.drawn
    return Blocks(
        {name: laid_out(c, c[0]) for name, c in points.columns.items() if name in inputs},
        laid_out(points.log_weight, -np.inf),
        None if points.inclusion is None else laid_out(points.inclusion, 1),
        owner,
        np.arange(sums) < len(counts) - 1,
        inverse_drawn,
    )
