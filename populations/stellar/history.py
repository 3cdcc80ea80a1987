"""The merger rate that follows from star formation, metallicity and delay times."""

import math
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    MAX_REDSHIFT,
    REDSHIFT_COLUMNS,
    binary_columns,
)
from bhpop.populations.core.components import Component, merged_parameters, require_component
from bhpop.populations.core.formula import STELLAR_COLUMNS, Scope
from bhpop.populations.core.numerics import Array, look_up, midpoints, namespace
from bhpop.populations.stellar.formation_laws import (
    madau_fragos_metallicities,
    madau_fragos_star_formation,
    metal_poor_yield,
    power_law_delays,
)
from bhpop.runtime.errors import ModelError

# Stars form no earlier than this ln(1 + z), within these ln Z, and merge after at least 1 Myr.
EARLIEST = math.log1p(MAX_REDSHIFT)
LOG_METALLICITY_RANGE = (math.log(1e-7), 0.0)
# Delays and yields are cheap, and may have edges, so they get this many times the nodes.
FINER = 8
TINY = 1e-30
# Each stage, and the columns that it may take.
_STAGES = {
    "star_formation": REDSHIFT_COLUMNS,
    "metallicities": REDSHIFT_COLUMNS | {"metallicity"},
    "merger_yield": {"metallicity"},
    "delays": {"delay_time"},
}
_COLUMNS = {*BINARY_COLUMNS, *STELLAR_COLUMNS}


def metallicity_at(place: Array) -> Array:
    """Z, at a place from 0 to 1 along the range of ln Z."""
    low, high = LOG_METALLICITY_RANGE
    return namespace(place).exp(low + (high - low) * place)


@dataclass(frozen=True)
class MergerHistory(Component):
    """A rate law. Its sums have so many `cells` in the redshift of birth, and in ln Z."""

    star_formation: Component
    metallicities: Component
    merger_yield: Component
    delays: Component
    cells: int = 128

    @property
    def _stages(self) -> list[Component]:
        return [getattr(self, role) for role in _STAGES]

    @property
    def name(self) -> str:
        return " or ".join(stage.name for stage in self._stages)

    @property
    def inputs(self) -> tuple[str, ...]:
        names = (name for stage in self._stages for name in stage.inputs if name not in _COLUMNS)
        return tuple(dict.fromkeys(("log1p_redshift", "limits", *names)))

    def coarse(self) -> MergerHistory:
        return replace(self, cells=self.cells // 2)

    @property
    def _births(self) -> np.ndarray:
        """Even nodes in ln(1 + z)."""
        return np.linspace(0, EARLIEST, self.cells + 1)

    def merger_nodes(self, scope: Scope) -> np.ndarray:
        """Every other one of those, up to the redshift limit."""
        steps = math.ceil(math.log1p(scope["limits"].max_redshift) / (2 * self._births[1]))
        return self._births[: 2 * steps + 1 : 2]

    def _at_births(self, stage: Component, scope: Scope) -> Array:
        """As (birth nodes, metallicity cells)."""
        columns = binary_columns(REDSHIFT_COLUMNS, None, None, np.expm1(self._births)[:, None])
        columns["metallicity"] = metallicity_at(midpoints(self.cells))
        log_density = stage.log_density({**scope, **columns})
        return jnp.exp(log_density + np.zeros((self.cells + 1, self.cells)))

    def metallicity_areas(self, scope: Scope) -> Array:
        """The mean of `metallicities` over the range of ln Z, at each birth node."""
        return self._at_births(self.metallicities, scope).mean(axis=1) + TINY

    def _delay_shares(self, scope: Scope) -> Array:
        """∫ p(τ) dτ from around each birth node, as (merger nodes, birth nodes)."""
        lookback, births = scope["cosmology"].lookback_time, self._births
        edges = lookback(np.expm1(np.convolve(np.pad(births, 1, "edge"), [0.5, 0.5], "valid")))
        xp = namespace(edges)
        longest, size = xp.log(edges[-1]), FINER * self.cells
        delays = xp.exp(longest * midpoints(size))
        terms = jnp.exp(self.delays.log_density({**scope, "delay_time": delays})) * delays
        # Summed from the long end, the small shares of long delays keep their digits.
        longer = jnp.append(jnp.cumsum(terms[::-1])[::-1], 0) * (longest / size)
        gaps = edges - lookback(np.expm1(self.merger_nodes(scope)))[:, None]
        return (-jnp.diff(look_up(longer, xp.log(xp.maximum(gaps, 1)), 0, longest))).clip(0)

    def mergers(self, scope: Scope) -> Array:
        """The rate at each merger node, from each cell of metallicity."""
        columns = binary_columns(REDSHIFT_COLUMNS, None, None, np.expm1(self._births))
        formed = jnp.exp(self.star_formation.log_density({**scope, **columns}))
        weights = self._delay_shares(scope) * (formed / self.metallicity_areas(scope))
        fine = metallicity_at(midpoints(FINER * self.cells)).reshape(-1, FINER)
        log_yields = self.merger_yield.log_density({**scope, "metallicity": fine}) + 0 * fine
        yields = jnp.exp(log_yields).mean(axis=1) / self.cells
        # XLA takes up to ten times as long over this as a product of small matrices.
        return (weights[..., None] * self._at_births(self.metallicities, scope)).sum(1) * yields

    def log_density(self, scope: Scope) -> Array:
        log_rates = jnp.log(self.mergers(scope).sum(axis=1) + TINY)
        return look_up(log_rates, scope["log1p_redshift"], 0, self.merger_nodes(scope)[-1])

    def quadrature(self, scope: Scope, count: int) -> tuple[Array, Array]:
        """`count` metallicities, and their shares of the mergers at each merger node.

        This is the midpoint rule, in a variable that crowds the nodes where the mergers are.
        """
        mergers = self.mergers(scope)
        overall = mergers.sum(axis=0) + TINY
        density = (overall / overall.max() + 1e-12) ** 0.25
        below = jnp.append(0, jnp.cumsum(density))
        places = jnp.interp(midpoints(count) * below[-1], below, np.arange(self.cells + 1.0))
        hats = (1 - jnp.abs(places - 0.5 - np.arange(self.cells)[:, None])).clip(0)
        shares = ((mergers / density)[..., None] * hats).sum(axis=1) + TINY
        return metallicity_at(places / self.cells), shares / shares.sum(axis=1, keepdims=True)

    def typical_metallicity(self, scope: Scope) -> Array:
        """The geometric mean of Z, over the mergers at the scope's one `redshift`."""
        mergers = self.mergers(scope) + TINY
        places = mergers @ midpoints(self.cells) / mergers.sum(axis=1)
        last = self.merger_nodes(scope)[-1]
        return metallicity_at(look_up(places, jnp.log1p(scope["redshift"]), 0, last))


def merger_history(
    *,
    star_formation: Component = madau_fragos_star_formation,
    metallicities: Component = madau_fragos_metallicities,
    merger_yield: Component = metal_poor_yield,
    delays: Component = power_law_delays,
) -> Component:
    """A rate law that follows from how stars form, and how long their binaries take to merge.

    As the `rate` of `progenitor_model`, it lets the remnant map and the progenitors take the
    `metallicity` that a binary's two stars share. Stars form from z = 20 on, with Z from 10⁻⁷ to 1.

    Args:
        star_formation: A component in `redshift`, of any scale.
        metallicities: A density over ln Z, that takes `metallicity` and `redshift`. bhpop
            normalises it at each redshift.
        merger_yield: Mergers per mass of stars formed: a component in `metallicity`.
        delays: A density over `delay_time`, from birth to merger in Myr. Delays start at 1 Myr.
    """
    stages = star_formation, metallicities, merger_yield, delays
    for (role, allowed), stage in zip(_STAGES.items(), stages, strict=True):
        for column in require_component(stage, role).takes(_COLUMNS - allowed):
            raise ModelError(
                f"{stage.name} takes {column}, but {role} may take no column other than "
                + " and ".join(sorted(allowed - {"log1p_redshift"}))
            )
    for stage, column in ((metallicities, "metallicity"), (delays, "delay_time")):
        if column not in stage.inputs:
            raise ModelError(f"{stage.name} must take the argument {column}")
    return MergerHistory(*stages, parameters=merged_parameters(stages))
