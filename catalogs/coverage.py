"""Whether the events lie within a population's limits, and where there are injections."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.injections import PLAN, Injections
from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import COMPONENT_SPINS, MAX_REDSHIFT, Limits, chirp_mass
from bhpop.populations.model import Model
from bhpop.runtime.errors import InputError

# An event is refused with more than the first share beyond the limits, and named with the second.
REFUSED_SHARE, NAMED_SHARE = 0.5, 0.2
SAMPLES_PER_EVENT, MAX_INJECTION_ROWS = 500, 200_000
FINE_BINS, COARSE_BINS = 192, 24
# A hole has this many times fewer injections than its share of the events would give it.
# Real sets stay within a factor of 30.
HOLE_CONTRAST = 1000
# Where fewer injections than this are expected, or lie around it, a hole may be chance.
MIN_EXPECTED_INJECTIONS = 100
_LOGARITHMIC = ("m1", "m2", "chirp mass", "detector-frame total mass")
type Columns = dict[str, np.ndarray]


def covered(model: Model, injections: Injections) -> Limits | None:
    """Where the events' samples count, if other cosmologies take `model` beyond the injections.

    Samples beyond would reward a population for mergers that cost it no expected detections.
    """
    return injections.coverage(model.cosmology) if model.population.cosmological else None


def shares_beyond_limits(model: Model, events: Catalog, injections: Injections) -> dict[str, float]:
    """The events with over a fifth of their posterior beyond the limits, and that share.

    Raises `InputError` for any that lies mostly beyond: its few other samples would sway the fit.
    """
    shares, limits = {}, model.frames.apparent(model.limits, covered(model, injections))
    for event in events:
        source = _spread(event.samples, 4 * SAMPLES_PER_EVENT).source_frame(model.cosmology)
        share = 1 - float(np.mean(limits.contain(*source[:3])))
        if share > NAMED_SHARE:
            shares[event.name] = round(share, 3)
    suspects = [event for event in events if shares.get(event.name, 0) > REFUSED_SHARE]
    if refused := [event for event in suspects if not _simulated_within(model, event, injections)]:
        raise InputError(_beyond_limits(model, refused, shares, injections))
    return shares


def _simulated_within(model: Model, event: Event, injections: Injections) -> bool:
    """Mock injections span their population. Only noise takes its events beyond them."""
    if PLAN not in event.origin or PLAN not in injections.origin:
        return False
    drawn, limits = injections.coverage(model.cosmology), model.frames.apparent(model.limits)
    return (
        limits.min_mass <= 1.01 * drawn.min_mass
        and drawn.max_mass <= 1.01 * limits.max_mass
        and drawn.max_redshift <= 1.01 * limits.max_redshift
    )


def _beyond_limits(
    model: Model, refused: Sequence[Event], shares: dict[str, float], injections: Injections
) -> str:
    limits = model.frames.apparent(model.limits, covered(model, injections))
    drawn = injections.coverage(model.cosmology)
    sources = [_spread(e.samples, SAMPLES_PER_EVENT).source_frame(model.cosmology) for e in refused]
    mass_1, mass_2, z, _ = map(np.concatenate, zip(*sources, strict=True))
    options = {
        "lower --min-mass": np.mean(mass_2 < limits.min_mass),
        "raise --max-mass": np.mean(mass_1 > limits.max_mass),
        "raise --max-redshift": np.mean(z > limits.max_redshift),
    }
    remedies = [option for option, share in options.items() if share > 0.1]
    return (
        f"{_listed({event.name: shares[event.name] for event in refused})} "
        f"{'lies' if len(refused) == 1 else 'lie'} mostly beyond the population's limits "
        f"({limits}); {' and '.join(remedies)}, with injections that reach as far "
        f"({injections.place} has {drawn}), or leave {'it' if len(refused) == 1 else 'them'} "
        "out with --exclude"
    )


def _listed(shares: dict[str, float], most: int = 5) -> str:
    names = sorted(shares, key=shares.__getitem__, reverse=True)
    rest = f" and {len(names) - most} more" * (len(names) > most)
    return ", ".join(f"{name} ({shares[name]:.0%})" for name in names[:most]) + rest


class _Axis(NamedTuple):
    """One quantity in bins: their edges, and the bin of each event sample and injection."""

    name: str
    edges: np.ndarray
    samples: np.ndarray
    injections: np.ndarray

    def coarse(self) -> _Axis:
        """Fewer bins, which hold about equal shares of the events."""
        below = np.cumsum(np.bincount(self.samples, minlength=FINE_BINS)) / len(self.samples)
        starts = np.unique([0, *np.searchsorted(below, np.arange(1, COARSE_BINS) / COARSE_BINS)])
        groups = np.searchsorted(starts, np.arange(FINE_BINS), side="right") - 1
        edges = self.edges[[*starts, -1]]
        return _Axis(self.name, edges, groups[self.samples], groups[self.injections])


def require_no_holes(model: Model, events: Catalog, injections: Injections) -> None:
    """Refuse a range of one or two quantities where events lie, and injections do not.

    The likelihood would take mergers there to be undetectable, and so to cost nothing.
    """
    rows = injections.samples[:: -(-len(injections) // MAX_INJECTION_ROWS)]
    spins = [
        name
        for name in ("chi_eff", *COMPONENT_SPINS)
        if all(s.has_spin(name) for s in (rows, *(event.samples for event in events)))
    ]
    # Real events show whether a limit that the injections set cuts the population short.
    simulated = any(PLAN in event.origin for event in events)
    farthest = injections.default_redshift(model.cosmology) if simulated else MAX_REDSHIFT
    limits = model.with_default_redshift(farthest).limits
    parts = [_spread(event.samples, SAMPLES_PER_EVENT) for event in events]
    pooled = Samples.joined([replace(p, spins=p.spin_columns(spins, "")) for p in parts])
    (samples, kept), (found, _) = (_quantities(s, model, limits, spins) for s in (pooled, rows))
    owners = np.flatnonzero(kept) // SAMPLES_PER_EVENT
    if not len(owners) or not len(found["z"]):
        return
    fine = [_binned(name, samples[name], found[name]) for name in found]
    # A posterior shifts by about one σ for each √N events that are wrongly counted.
    least = max(0.5, 0.06 * math.sqrt(len(events))) * SAMPLES_PER_EVENT
    least = max(least, MIN_EXPECTED_INJECTIONS * len(owners) / len(found["z"]))
    for group in ([(axis,) for axis in fine], combinations([axis.coarse() for axis in fine], 2)):
        size, axes, spans = max(map(_largest_hole, group), key=lambda hole: hole[0])
        bounds = list(zip(axes, spans, strict=True))
        inside = np.all([(a.samples >= i) & (a.samples < j) for a, (i, j) in bounds], axis=0)
        held_there = {axis.name: samples[axis.name][inside] for axis in axes}
        # One loud, nearby event fits in a sliver of two quantities, where few injections belong.
        large = size > max(least, (len(axes) - 1) * SAMPLES_PER_EVENT)
        if large and _count_around(held_there, found) >= MIN_EXPECTED_INJECTIONS:
            shares = np.bincount(owners[inside], minlength=len(events)) / SAMPLES_PER_EVENT
            held = {n: s for n, s in zip(events.names, shares.tolist(), strict=True) if s > 0.005}
            raise InputError(
                f"{injections.place}: has no found injections, or next to none, at "
                f"{' and '.join(_range(axis, *span) for axis, span in bounds)}, where "
                f"{size / SAMPLES_PER_EVENT:.1f} events' worth of samples lie: {_listed(held)}; "
                "use injections that cover the whole population, with no rows cut but the missed"
            )


def _count_around(samples: Columns, found: Columns) -> int:
    """The injections that are no farther from the samples in a box than those are spread.

    The box itself may be wide where no binary can be, as beside one loud, nearby event.
    """
    ranges = [(found[name], column.min(), column.max()) for name, column in samples.items()]
    near = [(x > 2 * low - high) & (x < 2 * high - low) for x, low, high in ranges]
    return int(np.all(near, axis=0).sum())


def _spread(samples: Samples, count: int) -> Samples:
    return samples.equally_weighted()[np.arange(count) * len(samples) // count]


def _quantities(
    samples: Samples, model: Model, limits: Limits, spins: Sequence[str]
) -> tuple[Columns, np.ndarray]:
    """What people cut tables by, for the rows within `limits`; and which rows those are."""
    mass_1, mass_2, z, _ = samples.source_frame(model.cosmology)
    columns = {"m1": mass_1, "q": mass_2 / mass_1, "z": z, "m2": mass_2}
    columns["chirp mass"] = chirp_mass(mass_1, mass_2)
    columns["detector-frame total mass"] = (mass_1 + mass_2) * (1 + z)
    inside = limits.contain(mass_1, mass_2, z)
    columns |= samples.spin_columns(spins, "")
    return {name: column[inside] for name, column in columns.items()}, inside


def _binned(name: str, samples: np.ndarray, injections: np.ndarray) -> _Axis:
    """The end bins are open."""
    forth, back = (np.log, np.exp) if name in _LOGARITHMIC else (np.positive, np.positive)
    ends = np.quantile(samples[::7], [0.0005, 0.9995])
    low, high = forth(ends)
    step = max(high - low, 1e-9) / (FINE_BINS - 2)
    bins = [((forth(x) - low) / step + 1).clip(0, FINE_BINS - 1) for x in (samples, injections)]
    edges = back(low + step * np.arange(-1, FINE_BINS))
    return _Axis(name, edges, bins[0].astype(int), bins[1].astype(int))


def _largest_hole(axes: Sequence[_Axis]) -> tuple[int, Sequence[_Axis], list[tuple[int, int]]]:
    """Of all boxes of bins that lack injections: the most event samples, and that box's spans."""
    shape = [len(axis.edges) - 1 for axis in axes]
    spans = [np.triu_indices(bins + 1, 1) for bins in shape]

    def in_each_box(bins: Iterator[np.ndarray]) -> np.ndarray:
        cells = np.ravel_multi_index(tuple(bins), shape)
        counts: np.ndarray = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
        for place, (starts, stops) in enumerate(spans):
            below = np.cumulative_sum(counts, axis=place, dtype=np.float32, include_initial=True)
            counts = below.take(stops, place) - below.take(starts, place)
        return counts

    samples, found = in_each_box(a.samples for a in axes), in_each_box(a.injections for a in axes)
    per_injection = HOLE_CONTRAST * len(axes[0].samples) / len(axes[0].injections)
    # Each injection counts against a box, so that the best one ends where the hole does.
    best = np.unravel_index(np.argmax(samples - per_injection * found), samples.shape)
    size = int(samples[best]) if samples[best] > per_injection * found[best] else 0
    return (
        size,
        axes,
        [(int(starts[i]), int(stops[i])) for i, (starts, stops) in zip(best, spans, strict=True)],
    )


def _range(axis: _Axis, start: int, stop: int) -> str:
    unit = " M☉" * (axis.name in _LOGARITHMIC)
    low, high = f"{axis.edges[start]:.3g}", f"{axis.edges[stop]:.3g}{unit}"
    if stop == len(axis.edges) - 1:
        return f"{axis.name} > {low}{unit}"
    return f"{low} < " * int(start > 0) + f"{axis.name} < {high}"
