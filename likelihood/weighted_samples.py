"""Event samples and injections, with all that does not depend on the parameters worked out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np

from bhpop.catalogs.coverage import covered
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.catalogs.weights import effective_size
from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.model import Model
from bhpop.runtime.compute import Precision, float_type, threaded
from bhpop.runtime.errors import ModelError

RANK_BITS = 10


@dataclass(frozen=True)
class WeightedSamples:
    """The terms of several sums, end to end: one for each event, then one for the injections.

    A term is the model's density at `columns`, times exp(`log_weight` + `log_scale` of its sum).
    Within a sum, neighbouring rows are similar binaries.

    Attributes:
        sizes: The number of terms in each sum.
        drawn: The effective number of draws that each sum averages, rejected ones included.
        places: What error messages call each sum.
        draw_weight: Each term's share of those draws, unless all are equal.
        inclusion: After compression, each term's chance of having been kept.
        stratified: The rows are spread evenly, so their error is that between neighbours.
    """

    columns: dict[str, np.ndarray]
    log_weight: np.ndarray
    sizes: np.ndarray
    log_scale: np.ndarray
    drawn: np.ndarray
    places: tuple[str, ...]
    draw_weight: np.ndarray | None = None
    inclusion: np.ndarray | None = None
    stratified: bool = False

    @classmethod
    def of(
        cls,
        model: Model,
        samples: Samples,
        place: str,
        precision: Precision,
        sums: int = 1,
        covered: Limits | None = None,
    ) -> WeightedSamples:
        """`sums` equally long runs of `samples`, without the rows beyond the model's limits."""
        dtype, parts, weights, within = float_type(precision), [], [], []
        for chunk in samples.chunks():
            columns, log_weight, inside = chunk.under(model, place, covered)
            parts.append({name: column[inside].astype(dtype) for name, column in columns.items()})
            weights.append(log_weight[inside])
            within.append(inside)
        inside, log_weight = np.concatenate(within), np.concatenate(weights)
        sizes, count = inside.reshape(sums, -1).sum(axis=1), len(samples) // sums
        if not inside.any():
            raise ModelError(
                f"{place}: no sample lies within the population's limits ({model.limits})"
            )
        # Centred weights keep their digits in single precision.
        centre, own = log_weight.mean(), samples.weights
        columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in columns}
        # A sum with no row within the limits keeps one term of zero weight.
        if len(empty := np.cumsum(sizes)[sizes == 0]):
            columns = {name: np.insert(c, empty, c[0]) for name, c in columns.items()}
            log_weight = np.insert(log_weight, empty, -np.inf)
        return cls(
            columns,
            (log_weight - centre).astype(dtype),
            sizes.clip(1),
            np.full(sums, centre - np.log(count)),
            np.full(sums, count if own is None else effective_size(own)),
            (place,) * sums,
            None if own is None else (own / own.sum())[inside].astype(dtype),
        )

    @classmethod
    def of_injections(
        cls, model: Model, injections: Injections, precision: Precision
    ) -> WeightedSamples:
        """The sum that gives the expected number of detections."""
        found = cls.of(model, injections.samples, injections.place, precision).ordered()
        log_scale = found.log_scale + np.log(len(injections)) + injections.log_exposure
        return replace(found, log_scale=log_scale, drawn=np.array([injections.total_generated]))

    @classmethod
    def of_catalog(
        cls, model: Model, events: Catalog, injections: Injections, precision: Precision
    ) -> WeightedSamples:
        """All the sums of a likelihood."""
        of = partial(cls.of, model, precision=precision, covered=covered(model, injections))
        parts = threaded(lambda event: of(event.samples, event.place).ordered(), events)
        return cls.joined([*parts, cls.of_injections(model, injections, precision)])

    @classmethod
    def joined(cls, parts: Sequence[WeightedSamples]) -> WeightedSamples:
        """Their sums in turn. All or none of them may have an `inclusion`."""
        arrays = ["log_weight", "sizes", "log_scale", "drawn"]
        arrays += ["inclusion"] * (parts[0].inclusion is not None)
        weights = None
        if any(part.draw_weight is not None for part in parts):
            even = [np.repeat(1 / part.drawn, part.sizes) for part in parts]
            own = [part.draw_weight for part in parts]
            weights = np.hstack([e if w is None else w for e, w in zip(even, own, strict=True)])
        return cls(
            {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns},
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays},
            places=tuple(place for part in parts for place in part.places),
            draw_weight=weights,
            stratified=all(part.stratified for part in parts),
        )

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each sum."""
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @property
    def rows(self) -> list[slice]:
        """Those of each sum."""
        return [slice(start, stop) for start, stop in pairwise([0, *np.cumsum(self.sizes)])]

    def taken(self, rows: np.ndarray, sizes: np.ndarray) -> WeightedSamples:
        """Only those `rows`, of which each sum has `sizes`."""
        by_row = ("log_weight", "draw_weight", "inclusion")
        changes = {n: getattr(self, n)[rows] for n in by_row if getattr(self, n) is not None}
        return replace(self, columns=select_draws(self.columns, rows), sizes=sizes, **changes)

    def as_one_sum(self) -> WeightedSamples:
        """The total of these sums, which are parts of one set of draws."""
        shifts = (self.log_scale - self.log_scale[0]).astype(self.log_weight.dtype)
        log_weight, sizes = (
            self.log_weight + shifts.repeat(self.sizes),
            self.sizes.sum(keepdims=True),
        )
        first = {name: getattr(self, name)[:1] for name in ("log_scale", "drawn", "places")}
        return replace(self, log_weight=log_weight, sizes=sizes, **first)

    def ordered(self) -> WeightedSamples:
        """A single sum, along a space-filling curve."""
        return self.taken(_curve_order(self.columns), self.sizes)


def _curve_order(columns: Draws) -> np.ndarray:
    """Morton order in masses, redshift and one spin, each scaled to its range."""
    axes = [np.log(columns["mass_1"]), columns["redshift"], np.log(columns["mass_2"])]
    axes += [columns[name] for name in ("chi_eff", "a_1") if name in columns]
    key = np.zeros(len(axes[0]), int)
    for x in axes:
        level = (x - x.min()) * ((2**RANK_BITS - 1) / max(np.ptp(x), 1e-6))
        key = key << 1 | np.take(_spread_bits(len(axes)), level.astype(int))
    return np.argsort(key)


@cache
def _spread_bits(dimensions: int) -> np.ndarray:
    levels = np.arange(2**RANK_BITS)
    return np.sum([((levels >> bit) & 1) << (dimensions * bit) for bit in range(RANK_BITS)], axis=0)
