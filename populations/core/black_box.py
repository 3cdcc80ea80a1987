"""A component that is known only by its draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from bhpop.populations.core.binaries import SPIN_RANGES, SPIN_SETS
from bhpop.populations.core.components import Component
from bhpop.populations.core.formula import Draws, Formula, Scope, describe_draw, select_draws
from bhpop.runtime.errors import ModelError, unknown

type Columns = dict[str, np.ndarray]
MASSES = ("mass_1", "mass_2")
_RANGES = dict.fromkeys((*MASSES, "weight"), (0.0, np.finfo(float).max)) | SPIN_RANGES
_PAIRS = (MASSES, ("a_1", "a_2"), ("cos_tilt_1", "cos_tilt_2"))


@dataclass(frozen=True)
class BlackBox(Component):
    """A user's function that draws binaries at given redshifts, with these `spins`.

    A `slow` one is called seldom, for many binaries at a time.
    """

    formula: Formula
    spins: tuple[str, ...] = ()
    slow: bool = False

    @property
    def name(self) -> str:
        return self.formula.name

    @property
    def inputs(self) -> tuple[str, ...]:
        # The redshift is left out, since nothing tells whether the masses depend on it.
        own = (name for name in self.formula.inputs if name not in ("rng", "redshift"))
        return (*MASSES, *self.spins, *own)

    @property
    def black_box(self) -> BlackBox:
        return self

    def log_density(self, scope: Scope) -> NoReturn:
        raise ModelError(
            f"this needs a density, and a simulator ({self.name}) has none. Use `bhpop train`, and "
            "give its folder as --estimator to `bhpop recover`, or to `bhpop infer` without "
            "--injections; or learn a density with bhpop.emulate"
        )

    def without_spins(self) -> Component:
        return replace(self, spins=())

    def draw(self, rng: np.random.Generator, redshift: np.ndarray, values: Draws) -> Columns:
        """Both masses, heavier first, any spins and a `weight`, for one row of `values`.

        Binaries of zero weight are set to harmless values.
        """
        scope = {**select_draws(values, 0), "rng": rng, "redshift": redshift.copy()}
        try:
            columns = _checked(self.name, self.formula.call(scope), len(redshift))
        except ModelError as error:
            raise ModelError(f"{error}, at {describe_draw(values, 0)}") from error
        swapped = columns["mass_2"] > columns["mass_1"]
        for first, second in (pair for pair in _PAIRS if pair[0] in columns):
            pair = np.array([columns[first], columns[second]])
            columns[first], columns[second] = np.where(swapped, pair[::-1], pair)
        return columns


def spins_among(columns: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of the spins, in their usual order."""
    return next((s for s in SPIN_SETS if set(s) == columns.keys() & SPIN_RANGES.keys()), ())


def _checked(name: str, given: Any, count: int) -> Columns:
    if not isinstance(given, Mapping) or not given.keys() >= set(MASSES):
        raise ModelError(f"{name} must return a dict with mass_1 and mass_2")
    for key in given.keys() - _RANGES.keys():
        raise ModelError(f"{name} returns an {unknown('column', str(key), _RANGES)}")
    if (spins := given.keys() & SPIN_RANGES.keys()) and not spins_among(given):
        sets = "; ".join(", ".join(names) for names in SPIN_SETS[1:])
        raise ModelError(f"{name} returns {', '.join(sorted(spins))}, which is none of: {sets}")
    columns = {"weight": np.ones(count)} | {key: np.asarray(x) for key, x in given.items()}
    for key, column in columns.items():
        if column.dtype.kind not in "biuf":
            raise ModelError(f"{name} returns a {key} that is not real numbers")
        if column.shape != (count,):
            raise ModelError(
                f"{name} returns the wrong shape: {key} is {column.shape} for {count} redshifts"
            )
    merges = columns["weight"] != 0
    for key, column in columns.items():
        columns[key] = column = np.where(merges, column.astype(float), float(key in MASSES))
        low, high = _RANGES[key]
        for value in column[~((column >= low) & (column <= high))][:1]:
            cure = " (to drop a binary, give it a weight of 0)" * bool(key in MASSES and value < 0)
            raise ModelError(f"{name} returns {key} = {value:g}{cure}".replace("= nan", "= NaN"))
    return columns
