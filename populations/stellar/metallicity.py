"""Pairs of black holes whose stars shared one metallicity, which ties their masses together."""

import math
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp

from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array
from bhpop.populations.stellar.history import TINY, MergerHistory
from bhpop.populations.stellar.population import (
    NOTHING,
    TOLERANCE,
    ProgenitorPopulation,
    detection_weights,
    fine_cell,
    mass_cell,
    subdivided,
)
from bhpop.runtime.errors import ModelError

# The root-mean-square error allowed in ln(density). It ripples on scales that no event resolves.
RIPPLE_TOLERANCE = 0.02
MAX_METALLICITIES = 64


@dataclass(frozen=True)
class MetallicityPopulation(ProgenitorPopulation):
    """dN/dm1 × dN/dm2, averaged over the metallicities of the mergers at each redshift.

    Its stages take `metallicity`, and its table has one row for each of `rows` metallicities.
    """

    gridded: bool = True
    history: MergerHistory = field(kw_only=True)

    @property
    def name(self) -> str:
        return f"{super().name} or {self.history.name}"

    @property
    def evolves(self) -> bool:
        return True

    @property
    def inputs(self) -> tuple[str, ...]:
        own = (name for name in super().inputs if name != "metallicity")
        return tuple(dict.fromkeys((*own, *self.history.inputs)))

    def typical(self, scope: Scope) -> Scope:
        return {**scope, "metallicity": self.history.typical_metallicity(scope)}

    def coarse(self) -> MetallicityPopulation:
        return replace(super().coarse(), history=self.history.coarse())

    def _rows_and_shares(self, scope: Scope) -> tuple[Array, Array]:
        metallicities, shares = self.history.quadrature(scope, self.rows)
        return jax.vmap(lambda z: self._row({**scope, "metallicity": z}))(metallicities), shares

    def log_mass_function(self, log_mass: Array, scope: Scope) -> Array:
        return self._log_mean_product(scope, log_mass)

    def log_density(self, scope: Scope) -> Array:
        return self._log_mean_product(scope, scope["log_mass_1"], scope["log_mass_2"])

    def _log_mean_product(self, scope: Scope, *log_masses: Array) -> Array:
        rows, shares = self._rows_and_shares(scope)
        table = self._tapered(rows, scope)
        # Over their largest, the rows multiply without underflow, and need no exponential later.
        largest = table.max(axis=0)
        ratios, shares = jnp.exp(table - largest).T, subdivided(shares.T).T
        cells = [mass_cell(log_mass, scope, len(largest)) for log_mass in log_masses]
        last = self.history.merger_nodes(scope)[-1]
        epoch = fine_cell(scope["log1p_redshift"], 0, last, len(shares))
        factors = [jnp.take(ratios, cell, axis=0, mode="clip") for cell in cells]
        factors.append(jnp.take(shares, epoch, axis=0, mode="clip"))
        # Written out term by term, each look-up is in one quantity, and a binned sum hoists it.
        mean = TINY + sum(math.prod(f[..., row] for f in factors) for row in range(self.rows))
        total = sum(jnp.take(largest, cell, mode="clip") for cell in cells)
        return total + jnp.log(mean) + jnp.where(total < NOTHING / 4, -jnp.inf, 0.0)

    def table_errors(self, scope: Scope) -> Array:
        """The second is judged against twice the metallicities, halfway to the redshift limit."""
        own, finer = (replace(self, rows=n * self.rows)._rows_and_shares(scope) for n in (1, 2))
        middle, largest = len(own[1]) // 2, finer[0].max(axis=0)
        pairs = []
        for rows, shares in (own, finer):
            ratios = jnp.exp(rows - largest)
            pairs.append(ratios.T * shares[middle] @ ratios + TINY)
        seen = detection_weights(largest[None], scope)[0]
        weights = pairs[1] * seen * seen[:, None]
        ripple = jnp.sqrt((weights * jnp.log(pairs[0] / pairs[1]) ** 2).sum() / weights.sum())
        return jnp.stack([self._bend(own[0], scope, 1), ripple * (TOLERANCE / RIPPLE_TOLERANCE)])

    def _more_rows(self, error: float) -> int:
        """The midpoint rule's error falls faster than any power of the spacing."""
        rows = self.rows * (1 + (error > TOLERANCE))
        if rows > MAX_METALLICITIES:
            raise ModelError(
                f"{self.name} changes too sharply with metallicity to sum over it; smooth the map, "
                "or raise the prior's lowest sigma"
            )
        return rows
