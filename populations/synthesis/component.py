"""An emulator as a component: a rate, times normalised densities of the masses and of χeff."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    MAX_REDSHIFT,
    REDSHIFT_COLUMNS,
    binary_columns,
)
from bhpop.populations.core.components import Component, Product, require_component
from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array, look_up, look_up_2d, midpoints
from bhpop.populations.core.priors import Parameter
from bhpop.populations.redshift.cosmology import Cosmology, FixedCosmology
from bhpop.populations.synthesis.cells import Axis
from bhpop.populations.synthesis.emulator import Emulator, is_wide
from bhpop.runtime.errors import ModelError

MERGER_NODES, DELAYS_PER_CELL = 32, 32
# Binaries form at these ln(1 + z), and no earlier.
FORMATION_NODES = np.linspace(0, np.log1p(MAX_REDSHIFT), 64)
# No table falls below this, whose logarithm single precision can hold.
TINY = 1e-30


@lru_cache(16)
def _delay_kernel(delays: Axis, max_redshift: float, cosmology: Cosmology) -> np.ndarray:
    """The weight of each formation node, for each merger redshift and each cell of delays."""
    stretches = np.linspace(0, FORMATION_NODES[-1], 4096)
    lookback = cosmology.lookback_time(np.expm1(stretches))
    merging = np.interp(np.linspace(0, np.log1p(max_redshift), MERGER_NODES), stretches, lookback)
    offsets = delays.step * (midpoints(DELAYS_PER_CELL) - 0.5)
    formed = merging[:, None, None] + np.exp(delays.centres[:, None] + offsets)
    places = np.interp(formed, lookback, stretches, right=np.inf) / FORMATION_NODES[1]
    hats = (1 - np.abs(places[..., None] - np.arange(len(FORMATION_NODES)))).clip(0)
    return np.asarray(hats.mean(axis=2), np.float32)


def _squares(tables: Mapping[str, Array], axis: Axis) -> Array:
    """Each class's density over both ln masses, at the cells' centres, inside a border of zeros.

    Straight lines between those keep each cell's mergers, and spread them as a triangle.
    """
    both = np.meshgrid(axis.centres, axis.centres)
    cells, doubled = axis.pair_cell(np.maximum(*both), np.minimum(*both)), 1 + np.eye(axis.cells)
    return jnp.pad(tables["masses"][:, cells] * (doubled / axis.step**2), [(0, 0), (1, 1), (1, 1)])


def _triangle_below(log_masses: np.ndarray, axis: Axis) -> np.ndarray:
    """The share of each cell's triangle that lies below each of `log_masses`."""
    x = ((log_masses - axis.centres[:, None]) / axis.step).clip(-1, 1)
    return np.asarray(0.5 + x - x * np.abs(x) / 2)


@dataclass(frozen=True)
class _Factor(Component):
    """`formation` is the rate at which binaries form, if the emulator has delay times."""

    emulator: Emulator
    formation: Component | None
    role: Literal["rate", "masses", "spin"]

    @property
    def name(self) -> str:
        return f"the emulated {self.role}"

    @property
    def _evolves(self) -> bool:
        return bool(self.emulator.axes.keys() & {"delay_time", "redshift"})

    @property
    def inputs(self) -> tuple[str, ...]:
        columns = ["log1p_redshift"] * self._evolves + ["chi_eff"] * (self.role == "spin")
        columns += ["log_mass_1", "log_mass_2"] * (self.role != "rate")
        law = set(self.formation.inputs if self.formation else ()) - {*BINARY_COLUMNS, "limits"}
        return (*columns, "limits", *self.emulator.ranges, *sorted(law))

    def _histories(self, tables: Mapping[str, Array], scope: Scope) -> tuple[Array, float, float]:
        """Each class's rate, at even nodes between two values of ln(1 + z)."""
        axes, end = self.emulator.axes, scope["limits"].max_redshift
        if self.formation:
            if not isinstance(scope["cosmology"], FixedCosmology):
                raise ModelError("an emulator with delay times needs a fixed cosmology")
            nodes = binary_columns(REDSHIFT_COLUMNS, None, None, np.expm1(FORMATION_NODES))
            formed = jnp.exp(self.formation.log_density({**scope, **nodes}))
            by_delay = _delay_kernel(axes["delay_time"], end, scope["cosmology"]) @ formed
            return tables["delay_time"] @ by_delay.T, 0.0, float(np.log1p(end))
        if axis := axes.get("redshift"):
            if np.log1p(end) > axis.high + axis.step:
                raise ModelError(
                    f"the emulator ends at z = {np.expm1(axis.high):.2g}; lower --max-redshift, or "
                    "emulate the simulator with a higher one"
                )
            return tables["redshift"] * axis.cells, *axis.centres[[0, -1]]
        return jnp.ones((len(tables["masses"]), 2)), 0.0, 1.0

    def log_density(self, scope: Scope) -> Array:
        log_scale, tables = self.emulator.mergers(scope)
        axis, limits = self.emulator.axes["masses"], scope["limits"]
        # The model's limits may cut through cells.
        inside = np.diff(_triangle_below(np.log([limits.min_mass, limits.max_mass]), axis))[:, 0]
        first, second = np.tril_indices(axis.cells)
        totals = tables["masses"] @ (inside[first] * inside[second])
        histories, *span = self._histories(tables, scope)
        histories += TINY
        rates = totals @ histories + TINY
        if self.role == "rate":
            rate = look_up(rates, scope["log1p_redshift"], *span) if self._evolves else rates[0]
            return log_scale + jnp.log(rate)
        heavier, lighter = scope["log_mass_1"], scope["log_mass_2"]
        ends, squares = (
            (axis.low - axis.step / 2, axis.high + axis.step / 2),
            _squares(tables, axis),
        )
        terms = [look_up_2d(square, heavier, ends, lighter, ends) for square in squares]
        if self._evolves:
            # Straight lines between the nodes keep the masses normalised at every redshift.
            shares = [look_up(own, scope["log1p_redshift"], *span) for own in histories / rates]
        else:
            shares = list(histories[:, 0] / rates[0])
        terms = [term * share + TINY for term, share in zip(terms, shares, strict=True)]
        if self.role == "masses":
            within = (lighter > ends[0]) & (heavier < ends[1])
            return jnp.where(within, jnp.log(sum(terms)) - heavier - lighter, -jnp.inf)
        spins = self.emulator.axes["chi_eff"]
        cell = spins.cell(scope["chi_eff"])
        own = (jnp.take(table, cell, mode="clip") for table in tables["chi_eff"] / spins.step)
        return jnp.log(sum(a * b for a, b in zip(terms, own, strict=True)) / sum(terms) + TINY)


def emulated_component(emulator: Emulator, formation: Component | None) -> Component:
    """Its parameters have flat priors over the grid, in their logarithm if it is wide."""
    parameters = {}
    for name, (low, high) in emulator.ranges.items():
        prior = (dist.LogUniform if is_wide(low, high) else dist.Uniform)(low, high)
        room = 1e-6 * max(abs(low), abs(high))
        domain = low - min(room, abs(low) / 1000), high + room
        parameters[name] = Parameter(prior, description="a parameter of the grid", domain=domain)
    if formation:
        if require_component(formation, "formation").takes(set(BINARY_COLUMNS) - REDSHIFT_COLUMNS):
            raise ModelError(f"the formation rate {formation.name} may take no column but redshift")
        parameters = dict(formation.parameters) | parameters
    roles: list[Literal["rate", "masses", "spin"]] = ["masses", "rate"]
    roles += ["spin"] if "chi_eff" in emulator.axes else []
    return Product.of(
        _Factor(emulator, formation, role, normalised=role != "rate", parameters=parameters)
        for role in roles
    )
