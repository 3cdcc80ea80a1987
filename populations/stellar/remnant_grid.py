"""A remnant map between the tracks of a grid, such as one track for each metallicity.

An average at one progenitor mass would flatten the pile-up, and put black holes in the gap. So the
tracks are first stretched until their heaviest remnants and the gap's two edges line up.
"""

from collections.abc import Mapping
from itertools import pairwise, product
from typing import Any

import numpy as np

from bhpop.populations.core.numerics import Array, bracket, namespace
from bhpop.populations.stellar.remnant_curve import LIGHTEST_IN_GAP
from bhpop.populations.stellar.remnant_files import Column, Grid
from bhpop.populations.stellar.remnant_tracks import (
    HEAVIEST_NEUTRON_STAR,
    chosen_rows,
    means_metallicity,
)
from bhpop.runtime.errors import InputError

# Between one landmark and the next. Remnants that differ by more M☉ across one are not joined.
CELLS, JUMP = 4096, 1.0
STRETCHES = 4
type Place = tuple[float, ...]


def axes_of_files(place: str, axes: Mapping[str, Any], files: int) -> list[dict[str, Any]]:
    """Each file's axes, with its own number, as a tuple of one, in the place of any list."""
    each: list[dict[str, Any]] = [{} for _ in range(files)]
    for name in filter(means_metallicity, map(str, axes)):
        raise InputError(f'{place}: call the axis "metallicity", not "{name}", and give Z itself')
    try:
        for name, axis in axes.items():
            if not name.isidentifier() or name == "progenitor_mass":
                raise ValueError(f"{name!r} cannot be the name of an argument")
            if isinstance(axis, Mapping):
                ((column, labels),) = axis.items()
                own: list[Any] = [{column: {key: float(x) for key, x in labels.items()}}] * files
            else:
                own = [axis] * files if isinstance(axis, str | int) else [(float(x),) for x in axis]
            for one, value in zip(each, own, strict=True):
                one[name] = value
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{place}: axes must give each argument's name a column, a list with one number for "
            f"each of the {files} file(s), or {{column: {{label: number}}}}; not {axes!r}"
        ) from error
    return each


def tracks_along(
    grid: Grid, where: Mapping[Column, Any], axes: Mapping[str, Any]
) -> dict[Place, Mapping[Column, Any]]:
    """Each place along one file's `axes`, and the `where` that chooses its track."""
    tracks: dict[Place, Mapping[Column, Any]] = {(): where}
    for axis in axes.values():
        tracks = {
            (*place, value): {**chosen, **choice}
            for place, chosen in tracks.items()
            for value, choice in _choices(grid, chosen, axis)
        }
    return tracks


def _choices(grid: Grid, where: Mapping[Column, Any], axis: Any) -> list[tuple[float, Any]]:
    if isinstance(axis, tuple):
        return [(axis[0], {})]
    if isinstance(axis, dict):
        ((column, labels),) = axis.items()
        if len(set(labels.values())) < len(labels):
            raise InputError(f"{grid.table.path}: two labels of {column} have the same number")
        return [(value, {column: label}) for label, value in labels.items()]
    values = np.unique(chosen_rows(grid, where).numbers(grid.find(axis))).tolist()
    return [(value, {axis: value}) for value in values]


def _landmarks(knots: np.ndarray) -> np.ndarray:
    """The progenitor masses at a track's start, its peak, the edges of its gap, and its end."""
    masses, remnants = knots.T
    black_holes = np.maximum.accumulate(remnants) > HEAVIEST_NEUTRON_STAR
    empty = np.flatnonzero((remnants == 0) & black_holes & (masses > LIGHTEST_IN_GAP))
    start = empty[0] if len(empty) else len(masses) - 1
    # An island of black holes may lie inside the gap, which ends at the last star to leave nothing.
    inside = empty[empty < np.flatnonzero(remnants)[-1]]
    stop = inside[-1] if len(inside) else -1
    # A flat top counts by its middle.
    top = masses[: start + 1][remnants[: start + 1] == remnants[: start + 1].max()]
    return np.array([masses[0], top[len(top) // 2], masses[start], masses[stop], masses[-1]])


def _stretched(knots: np.ndarray) -> np.ndarray:
    """The remnants at even steps from each landmark to the next."""
    along, marks = np.linspace(0, STRETCHES, STRETCHES * CELLS + 1), _landmarks(knots)
    masses = np.interp(along, range(STRETCHES + 1), marks)
    # A track that ends before any gap has nothing to add to other tracks' branches above it.
    ended = (along > 2) & (marks[2] == marks[-1])
    return np.where(ended, 0, np.interp(masses, *knots.T))


class RemnantGrid:
    """`tracks` has the knots at each combination of the values along `axes`."""

    def __init__(self, place: str, axes: list[str], tracks: Mapping[Place, np.ndarray]) -> None:
        self.values = dict(zip(axes, map(np.unique, zip(*tracks, strict=True)), strict=True))
        for name, values in self.values.items():
            if len(values) < 2:
                raise InputError(f"{place}: has only one {name}; an axis needs two or more")
            if name == "metallicity" and not 0 < values[0] < values[-1] < 1:
                raise InputError(
                    f"{place}: a metallicity is a metal fraction, such as 0.002, not "
                    f"{values.tolist()}"
                )
        places = list(product(*(values.tolist() for values in self.values.values())))
        for missing in (own for own in places if own not in tracks):
            at = dict(zip(axes, missing, strict=True))
            raise InputError(f"{place}: has no track at {at}; the axes must make a full grid")
        self._landmarks = np.array([_landmarks(tracks[own]) for own in places])
        self.progenitor_range = float(self._landmarks.min()), float(self._landmarks.max())
        self._remnants = np.array([_stretched(tracks[own]) for own in places])

    def _corners(self, given: Mapping[str, Array]) -> list[tuple[Array, Array]]:
        """The number and the weight of each track around those values."""
        corners: list[tuple[Array, Array]] = [(0, 1.0)]
        for name, values in self.values.items():
            xp, size = namespace(value := given[name]), len(values)
            # Stars span all metallicities, and take the nearest track's. A parameter must not.
            scale, (low, high) = (
                xp.asarray,
                values[[0, -1]] + 1e-5 * np.ptp(values) * np.array([-1, 1]),
            )
            if name == "metallicity":
                scale, low, high = xp.log, 0, 1.001
            valid = (xp.asarray(value) > low) & (xp.asarray(value) < high)
            if xp is np and not valid.all():
                raise InputError(f"this table's {name} must be from {low:.3g} to {high:.3g}")
            position = xp.interp(scale(value), scale(values.copy()), np.arange(size, dtype=float))
            below, share = bracket(position, 0, size - 1, size)
            share = xp.where(valid, share, np.nan)
            sides = (below, 1 - share), (below + 1, share)
            corners = [(n * size + i, w * v) for n, w in corners for i, v in sides]
        return corners

    def __call__(self, mass: Array, given: Mapping[str, Array]) -> Array:
        """The remnant mass. The nearer tracks decide between nothing, a neutron star and a hole."""
        xp, corners = namespace(mass, *given.values()), self._corners(given)
        marks = [
            sum(weight * xp.take(column.copy(), track) for track, weight in corners)
            for column in self._landmarks.T
        ]
        along = sum(
            xp.clip((mass - low) / xp.maximum(high - low, 1e-4), 0, 1)
            for low, high in pairwise(marks)
        )
        size, table = self._remnants.shape[1], self._remnants.flatten()
        cell, share = bracket(xp.nan_to_num(along), 0, STRETCHES, size)
        found = []
        for track, weight in corners:
            left, right = (xp.take(table, track * size + cell + step) for step in (0, 1))
            jumps = abs(right - left) > JUMP
            found.append((left + xp.where(jumps, share.round(), share) * (right - left), weight))
        remnant, votes = 0.0, 0.0
        for low, high in ((-1, 0), (0, HEAVIEST_NEUTRON_STAR), (HEAVIEST_NEUTRON_STAR, np.inf)):
            alike = [(own, weight * ((own > low) & (own <= high))) for own, weight in found]
            total = sum(weight for _, weight in alike)
            mean = sum(own * weight for own, weight in alike) / xp.maximum(total, 1e-6)
            remnant, votes = xp.where(total > votes, mean, remnant), xp.maximum(total, votes)
        within = (mass > 0.99999 * marks[0]) & (mass < 1.00001 * marks[-1])
        return xp.where(within, remnant, 0.0) + 0 * along
