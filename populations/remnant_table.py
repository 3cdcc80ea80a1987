"""A remnant map from the output of a stellar-evolution code."""

from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from bhpop.populations.numerics import Array
from bhpop.runtime.errors import InputError
from bhpop.runtime.tables import read_table


class RemnantTable:
    """Linear interpolation of remnant against progenitor mass, both in solar masses.

    A remnant mass of zero means none is left, as is so beyond the table's `progenitor_range`.
    """

    def __init__(
        self, path: str | Path, columns: Sequence[str] = ("progenitor_mass", "remnant_mass")
    ) -> None:
        table = read_table(Path(path), columns, header_optional=True)
        progenitors, remnants = (table.numbers(name) for name in columns)
        order = np.argsort(progenitors)
        self.progenitors, self.remnants = progenitors[order], remnants[order]
        if len(order) < 2 or self.progenitors[0] <= 0 or self.remnants.min() < 0:
            raise InputError(
                f"{path}: needs two or more rows, positive progenitor masses and no negative "
                "remnant mass"
            )
        if not table.named and np.median(remnants / progenitors) > 1:
            raise InputError(
                f"{path}: its second column is the heavier, so the order is unclear; give it the "
                f"header {','.join(columns)} or name its own with columns=(...)"
            )
        repeated = self.progenitors[1:][np.diff(self.progenitors) == 0]
        if len(repeated):
            raise InputError(
                f"{path}: progenitor mass {repeated[0]:g} appears twice; keep one track, "
                "such as one metallicity"
            )
        self.progenitor_range = (float(self.progenitors[0]), float(self.progenitors[-1]))
        self.__name__ = f"the remnant table {path}"

    def __call__(self, progenitor_mass: Array) -> Array:
        # Copies, because JAX remembers an array at the precision that it first saw it in.
        remnant = jnp.interp(progenitor_mass, self.progenitors.copy(), self.remnants.copy())
        lightest, heaviest = self.progenitor_range
        # The margin keeps the table's own ends within it, despite rounding.
        within = (progenitor_mass > 0.99999 * lightest) & (progenitor_mass < 1.00001 * heaviest)
        return jnp.where(within, remnant, 0.0)
