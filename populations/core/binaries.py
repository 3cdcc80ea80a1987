"""The columns that a model's functions may ask for, and the limits of a population."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax

from bhpop.populations.core.numerics import Array, namespace

MAX_REDSHIFT = 20.0
type Spins = dict[str, Array]
COMPONENT_SPINS = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
EFFECTIVE_SPINS = ("chi_eff", "chi_p")
SPIN_RANGES = {"chi_eff": (-1.0, 1.0), "a_1": (0.0, 1.0), "a_2": (0.0, 1.0)}
SPIN_RANGES |= {"cos_tilt_1": (-1.0, 1.0), "cos_tilt_2": (-1.0, 1.0), "chi_p": (0.0, 1.0)}
# The sets of spins that a density can be over.
SPIN_SETS = ((), EFFECTIVE_SPINS[:1], EFFECTIVE_SPINS, COMPONENT_SPINS)

_COLUMNS: dict[str, Callable[[Any, Array, Array, Array], Array]] = {
    "mass_1": lambda xp, m1, m2, z: m1,
    "mass_2": lambda xp, m1, m2, z: m2,
    "mass_ratio": lambda xp, m1, m2, z: m2 / m1,
    "redshift": lambda xp, m1, m2, z: z,
    "log_mass_1": lambda xp, m1, m2, z: xp.log(m1),
    "log_mass_2": lambda xp, m1, m2, z: xp.log(m2),
    "log_total_mass": lambda xp, m1, m2, z: xp.log(m1 + m2),
    "log1p_redshift": lambda xp, m1, m2, z: xp.log1p(z),
}
BINARY_COLUMNS = (*_COLUMNS, *SPIN_RANGES)
REDSHIFT_COLUMNS = frozenset({"redshift", "log1p_redshift"})
MASS_COLUMNS = frozenset(_COLUMNS.keys() - REDSHIFT_COLUMNS)


# Static, so that it can be an argument of a user's own jitted function.
@jax.tree_util.register_static
@dataclass(frozen=True)
class Limits:
    """Where a population ends: source-frame solar masses, and redshift."""

    min_mass: float = 2.0
    max_mass: float = 100.0
    max_redshift: float = 1.9

    def __str__(self) -> str:
        return f"{self.min_mass:.4g} to {self.max_mass:.4g} M☉, z ≤ {self.max_redshift:.3g}"

    def __and__(self, other: Limits) -> Limits:
        return Limits(
            max(self.min_mass, other.min_mass),
            min(self.max_mass, other.max_mass),
            min(self.max_redshift, other.max_redshift),
        )

    def contain(self, mass_1: Array, mass_2: Array, redshift: Array) -> Array:
        """Which of these source-frame binaries lie within."""
        masses = (self.min_mass <= mass_2) & (mass_2 <= mass_1) & (mass_1 <= self.max_mass)
        return masses & (redshift >= 0) & (redshift <= self.max_redshift)


def binary_columns(
    names: Iterable[str], mass_1: Array, mass_2: Array, redshift: Array
) -> dict[str, Array]:
    """Those of `names` that follow from source-frame masses and redshift."""
    xp = namespace(mass_1, mass_2, redshift)
    return {n: _COLUMNS[n](xp, mass_1, mass_2, redshift) for n in names if n in _COLUMNS}


def chirp_mass(mass_1: Array, mass_2: Array) -> Array:
    """In the unit and frame of the masses."""
    return (mass_1 * mass_2) ** 0.6 / (mass_1 + mass_2) ** 0.2


def log_primary_over_chirp(mass_ratio: Array) -> Array:
    """ln(m1 / chirp mass)."""
    xp = namespace(mass_ratio)
    return 0.2 * xp.log1p(mass_ratio) - 0.6 * xp.log(mass_ratio)


def effective_spin(mass_ratio: Array, spins: Spins) -> Array:
    """chi_eff, from both magnitudes and tilt cosines."""
    aligned = [spins[f"a_{body}"] * spins[f"cos_tilt_{body}"] for body in (1, 2)]
    return (aligned[0] + mass_ratio * aligned[1]) / (1 + mass_ratio)


def mass_asymmetry(mass_ratio: Array) -> Array:
    """1 − 4η, where η is the symmetric mass ratio."""
    return ((1 - mass_ratio) / (1 + mass_ratio)) ** 2


def precession_weight(mass_ratio: Array) -> Array:
    """Of the secondary's spin in the orbital plane, against the primary's (Schmidt et al. 2015)."""
    return mass_ratio * (4 * mass_ratio + 3) / (4 + 3 * mass_ratio)


def precessing_spin(mass_ratio: Array, spins: Spins) -> Array:
    """chi_p, from both magnitudes and tilt cosines."""
    first, second = (
        spins[f"a_{n}"] * (1 - spins[f"cos_tilt_{n}"] ** 2).clip(0) ** 0.5 for n in (1, 2)
    )
    return namespace(first).maximum(first, precession_weight(mass_ratio) * second)


def with_effective_spins(
    mass_ratio: Array, spins: Spins, names: Iterable[str] = EFFECTIVE_SPINS
) -> Spins:
    """`spins`, with those of `names` that they lack and that follow from their components."""
    derivations = dict(zip(EFFECTIVE_SPINS, (effective_spin, precessing_spin), strict=True))
    missing = [n for n in names if n in derivations and n not in spins]
    if not spins.keys() >= set(COMPONENT_SPINS):
        return spins
    return spins | {name: derivations[name](mass_ratio, spins) for name in missing}
