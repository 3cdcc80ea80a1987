"""A remnant map from the output of a stellar-evolution code."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from bhpop.populations.core.formula import signature_of
from bhpop.populations.core.numerics import Array, namespace
from bhpop.populations.core.priors import Parameter
from bhpop.populations.stellar.remnant_curve import knots, merged
from bhpop.populations.stellar.remnant_files import Column, read_grid
from bhpop.populations.stellar.remnant_grid import RemnantGrid, axes_of_files, tracks_along
from bhpop.populations.stellar.remnant_tracks import (
    chosen_rows,
    refuse_labelled_tracks,
    refuse_unlabelled_tracks,
)
from bhpop.runtime.errors import InputError, require_positive

MAX_MASS = 1e6
# The codes of SSE and its heirs for white dwarfs, neutron stars, black holes and nothing.
REMNANT_TYPES = range(10, 16)


class RemnantTable:
    """Remnant mass against progenitor mass along a stellar track, both in solar masses.

    Rows are joined by straight lines, but not across a jump between a neutron star, a black hole
    and nothing. Zero means that nothing is left, as is so beyond the table's `progenitor_range`.
    For masses that are already in memory, use `from_arrays`.

    Args:
        path: A text table, a journal's machine-readable table, or a NumPy `.npz` archive. With
            `axes`, it may be a list of them.
        columns: The progenitor's and the remnant's column, by name or by number from 0. Needed
            unless the header leaves no doubt, or there are just two columns in that order.
        where: Chooses one track by the values in other columns, as in `{"Z": 0.002}`.
        axes: Further arguments of the map, which go between tracks. Each is a column, as in
            `{"metallicity": "Z"}`; a list with a value for each file; or a column with numbers for
            its labels, as in `{"carbon": {"setting": {"low": -1, "high": 1}}}`.
        max_step: Stars between two rows that are farther apart than this leave nothing. By
            default an omitted pair-instability gap is recognised, and any other hole refused.

    Attributes:
        parameters: For each axis, a flat prior over the table's range.
    """

    parameters: Mapping[str, Parameter] = {}
    _grid: RemnantGrid | None = None

    def __init__(
        self,
        path: str | Path | Sequence[str | Path],
        columns: Sequence[Column] | None = None,
        *,
        where: Mapping[Column, Any] | None = None,
        axes: Mapping[str, Any] | None = None,
        max_step: float | None = None,
    ) -> None:
        paths: Any = path if axes and isinstance(path, list | tuple) else [path]
        where, axes = {} if where is None else where, axes or {}
        for one in paths or [None]:
            _check_arguments(one, columns, where)
        place, tracks = ", ".join(map(str, paths)), {}
        for one, own_axes in zip(paths, axes_of_files(place, axes, len(paths)), strict=True):
            grid = read_grid(Path(one))
            names = grid.mass_columns(columns)
            for at, chosen in tracks_along(grid, where, own_axes).items():
                label = f"{one} at {dict(zip(axes, at, strict=True))}" if axes else str(one)
                if at in tracks:
                    raise InputError(f"{label}: has two tracks; give each its own values")
                table = chosen_rows(grid, chosen)
                progenitors, remnants = map(table.numbers, names)
                _check_masses(label, progenitors, remnants)
                settled = [*names, *map(grid.find, chosen)]
                refuse_labelled_tracks(table, progenitors, remnants, settled)
                self._join(label, progenitors, remnants, max_step)
                tracks[at] = self._knots
        self.__name__ = f"the remnant table {place}"
        if axes:
            self._span(RemnantGrid(place, list(axes), tracks))

    def _span(self, grid: RemnantGrid) -> None:
        """Be that grid, and not the last track read."""
        del self.progenitors, self.remnants, self._knots
        self._grid, self.progenitor_range = grid, grid.progenitor_range
        self.__signature__ = signature_of(["progenitor_mass", *grid.values])
        ends = {name: (float(v[0]), float(v[-1])) for name, v in grid.values.items()}
        self.parameters = {
            name: Parameter(
                (dist.LogUniform if name == "metallicity" else dist.Uniform)(low, high),
                description="an axis of the remnant table",
                domain=(low - 1e-9 * (high - low), high + 1e-9 * (high - low)),
            )
            for name, (low, high) in ends.items()
        }

    @classmethod
    def from_arrays(
        cls, progenitors: Array, remnants: Array, *, max_step: float | None = None
    ) -> Self:
        """The map of one track's progenitor and remnant masses, in solar masses and any order."""
        place = "RemnantTable.from_arrays"
        try:
            pair = np.array([np.ma.filled(x, np.nan) for x in (progenitors, remnants)], float)
        except ValueError, TypeError:
            pair = np.empty(0)
        if pair.ndim != 2:
            raise InputError(f"{place}: needs two equally long lists of numbers")
        _check_masses(place, *pair)
        table = cls.__new__(cls)
        table._join(place, pair[0], pair[1], max_step)
        table.__name__ = "the remnant table"
        return table

    def _join(
        self, place: str, progenitors: np.ndarray, remnants: np.ndarray, max_step: float | None
    ) -> None:
        if max_step is not None and max_step != np.inf:
            require_positive("max_step", max_step)
        self.progenitors, self.remnants = merged(place, progenitors, remnants)
        refuse_unlabelled_tracks(place, progenitors, remnants)
        self._knots = knots(place, self.progenitors, self.remnants, max_step)
        self.progenitor_range = (float(self.progenitors[0]), float(self.progenitors[-1]))

    def __call__(self, progenitor_mass: Array, **axes: Array) -> Array:
        """The remnant mass, or 0 for none. Both masses are in solar masses; axes go by name."""
        xp = namespace(progenitor_mass)
        mass = xp.asarray(progenitor_mass)
        if axes.keys() != self.parameters.keys():
            wanted = ", ".join(f"{name}=..." for name in self.parameters)
            raise InputError(f"call {self.__name__} with a mass and {wanted or 'nothing else'}")
        if self._grid:
            return self._grid(mass, axes)
        # A copy, because JAX remembers an array at the precision that it first saw it in.
        remnant = xp.interp(mass, *self._knots.T.copy())
        lightest, heaviest = self.progenitor_range
        # The margin keeps the table's own ends within it, despite rounding.
        within = (mass > 0.99999 * lightest) & (mass < 1.00001 * heaviest)
        return xp.where(within, remnant, 0.0)


def _check_arguments(path: Any, columns: Any, where: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            "RemnantTable takes a file's path, or a list of them with axes=; for arrays, write "
            "RemnantTable.from_arrays(progenitors, remnants)"
        )
    if columns is not None and np.shape(np.array(columns, object)) != (2,):
        raise InputError(
            f"{path}: columns must be two names or numbers, the progenitor's and the remnant's, "
            f"not {columns!r}"
        )
    if not isinstance(where, Mapping):
        raise InputError(f"{path}: where must be a dict such as {{'Z': 0.002}}, not {where!r}")


def _check_masses(place: str, progenitors: np.ndarray, remnants: np.ndarray) -> None:
    valid = (progenitors > 0) & (remnants >= 0) & (np.maximum(progenitors, remnants) < MAX_MASS)
    for row in np.flatnonzero(~valid):
        raise InputError(
            f"{place}: has a progenitor of {progenitors[row]:g} with a remnant of "
            f"{remnants[row]:g}; both must be positive and in solar masses, with 0 for no remnant"
        )
    if len(np.unique(progenitors)) < 2:
        raise InputError(f"{place}: needs two or more rows, with different progenitor masses")
    if not remnants.any():
        raise InputError(f"{place}: every remnant mass is 0; choose another track or column")
    if len(remnants) > 20 and np.isin(remnants, REMNANT_TYPES).all():
        raise InputError(
            f"{place}: the remnant's column holds type codes, not masses; columns are numbered "
            "from 0"
        )
