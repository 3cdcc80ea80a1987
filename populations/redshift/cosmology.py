"""Distances, volumes and times, in a fixed cosmology or in one whose parameters are fitted."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bhpop.populations.core.numerics import Array, look_up, namespace
from bhpop.populations.core.priors import uniform
from bhpop.runtime.errors import InputError, unknown

LVK_NAME = "Planck15_LAL"
REDSHIFT_RANGE = (1e-6, 100.0)
LOG_REDSHIFT_RANGE = (float(np.log(REDSHIFT_RANGE[0])), float(np.log(REDSHIFT_RANGE[1])))
NODES = 8192
LIGHT_SPEED = 299_792.458  # km/s
HUBBLE_TIME = 977_792.2  # Myr, for 1 km/s/Mpc
# Any model may take these. They make a flat universe of matter and dark energy.
COSMOLOGICAL = {
    "H0": uniform(20, 140, 67.9, "H_0", "Hubble constant", unit="km/s/Mpc", domain=(10, 300)),
    "Om0": uniform(0.05, 1, 0.3065, r"\Omega_\mathrm{m}", "matter density", domain=(0.01, 1)),
    "w0": uniform(-3, -0.3, -1.0, "w_0", "dark energy's equation of state", domain=(-4, 0)),
}
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


@dataclass(frozen=True)
class Cosmology:
    """Distances are luminosity distances in Mpc; volumes are full-sky, in Gpc³.

    Attributes:
        values: H0, Om0 and w0: its own, or those of the nearest flat universe.
        expansion: H(z)/H0.
        curvature: Ωk.
    """

    name: str
    values: Mapping[str, Array] = field(compare=False)
    expansion: Callable[[Array], Array] = field(compare=False)
    curvature: float = field(default=0.0, compare=False)

    def at(self, values: Mapping[str, Array]) -> Cosmology:
        """With those of `COSMOLOGICAL` changed, to numbers that JAX may be tracing."""
        if not values:
            return self
        own = {**self.values, **values}
        return Cosmology("", own, partial(_flat_expansion, own["Om0"], own["w0"]))

    def _geometry(self, z: Array) -> dict[str, Array]:
        """The logarithms of Hogg 1999, eqs. 15, 16, 21, 28 and 30."""
        xp = namespace(z, *self.values.values())
        # In (1 + z)^(−1/2) the integrands are so smooth that one short Gauss rule serves any z.
        span = -xp.expm1(-xp.log1p(z) / 2)
        root = 1 - span[..., None] * (_NODES + 1) / 2
        steps = 1 / (root * self.expansion(root**-2 - 1))
        transverse, bend = span * (steps / root**2 @ _WEIGHTS), 1.0
        if self.curvature:
            angle = np.sqrt(complex(-self.curvature)) * transverse
            transverse, bend = transverse * np.sinc(angle / np.pi).real, np.cos(angle).real
        depth, hubble = 1 / self.expansion(z), self.values["H0"]
        scale = LIGHT_SPEED / hubble
        columns = {
            "distance": scale * (1 + z) * transverse,
            "slope": scale * (transverse + (1 + z) * depth * bend),
            "volume": 4 * np.pi * (scale / 1000) ** 3 * transverse**2 * depth,
            "lookback": HUBBLE_TIME / hubble * span * (steps @ _WEIGHTS),
            "hubble time": HUBBLE_TIME / hubble * depth,
        }
        return {name: xp.log(column) for name, column in columns.items()}

    def _log(self, quantity: str, redshift: Array) -> Array:
        return self._geometry(redshift)[quantity]

    def log_distance(self, redshift: Array) -> Array:
        """ln(luminosity distance / Mpc)."""
        return self._log("distance", redshift)

    def redshift(self, distance: Array) -> Array:
        """At a luminosity distance in Mpc."""
        xp = namespace(distance, *self.values.values())
        z = distance * self.values["H0"] / LIGHT_SPEED
        # ln(distance) is nearly straight in ln z, so Newton's method needs few steps.
        for _ in range(3):
            at = self._geometry(z)
            gap = xp.log(distance) - at["distance"]
            z = z * xp.exp(gap * xp.exp(at["distance"] - at["slope"]) / z)
        return z

    def lookback_time(self, redshift: Array) -> Array:
        """In Myr."""
        log_time = self._log("lookback", namespace(redshift).maximum(redshift, REDSHIFT_RANGE[0]))
        return namespace(log_time).exp(log_time)

    def log_hubble_time(self, redshift: Array) -> Array:
        """ln of 1/H(z) in Myr: the time that passes in one unit of ln(1 + z)."""
        return self._log("hubble time", redshift)

    def log_spacetime_volume(self, redshift: Array) -> Array:
        """ln of (dVc/dz)/(1 + z): mergers per detector year and unit z, at unit rate (G eq. 9)."""
        return self._log("volume", redshift) - namespace(redshift).log1p(redshift)

    def log_frame_jacobian(self, redshift: Array) -> Array:
        """ln |∂(detector masses, distance)/∂(source masses, redshift)|."""
        return 2 * namespace(redshift).log1p(redshift) + self._log("slope", redshift)

    def seen_as(self, other: Cosmology, redshift: Array) -> Array:
        """The redshift that `other` gives to a source at this one's `redshift`."""
        return redshift if other is self else other.redshift(np.exp(self.log_distance(redshift)))


class FixedCosmology(Cosmology):
    """Tabulated once, for millions of samples."""

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        log_z = np.linspace(*LOG_REDSHIFT_RANGE, NODES)
        tables = self._geometry(np.exp(log_z))
        even = np.linspace(tables["distance"][0], tables["distance"][-1], NODES)
        return tables | {"redshift": np.interp(even, tables["distance"], log_z)}

    def _log(self, quantity: str, redshift: Array) -> Array:
        log_z = namespace(redshift).log(redshift)
        return look_up(self._tables[quantity], log_z, *LOG_REDSHIFT_RANGE)

    def redshift(self, distance: Array) -> np.ndarray:
        nearest, farthest = self._tables["distance"][[0, -1]]
        return np.exp(look_up(self._tables["redshift"], np.log(distance), nearest, farthest))


def choose_cosmology(choice: Any = LVK_NAME) -> Cosmology:
    """From an astropy cosmology, its name, or a flat one written as "H0=70,Om0=0.3,w0=-1"."""
    if isinstance(choice, Cosmology):
        return choice
    return _from_astropy(str(choice), choice) if hasattr(choice, "efunc") else _named(str(choice))


def flat_name(values: Mapping[str, float]) -> str:
    """The text that `choose_cosmology` reads as the flat universe of those values."""
    return ",".join(f"{name}={value:.10g}" for name, value in values.items())


def _from_astropy(name: str, given: Any) -> Cosmology:
    values = {"H0": given.H0.value, "Om0": 1 - given.Ode0, "w0": given.w(0.0)}
    values = {key: float(value) for key, value in values.items()}
    _require_meaning(name, {"H0": values["H0"]})
    return FixedCosmology(name, values, given.efunc, float(given.Ok0))


def _require_meaning(name: str, values: Mapping[str, float]) -> None:
    for key, value in values.items():
        (low, high), unit = COSMOLOGICAL[key].domain, COSMOLOGICAL[key].unit
        if not low <= value <= high:
            raise InputError(
                f"cosmology {name!r}: {key} must be from {low:g} to {high:g} {unit}".strip()
            )


def _flat_expansion(matter: Array, state: Array, redshift: Array) -> Array:
    squared = (1 + redshift) ** 3 * (matter + (1 - matter) * (1 + redshift) ** (3 * state))
    return namespace(squared).sqrt(squared)


def _flat(name: str, given: Mapping[str, float]) -> Cosmology:
    values = {key: given.get(key.lower(), usual.typical) for key, usual in COSMOLOGICAL.items()}
    _require_meaning(name, values)
    return FixedCosmology(name, values, partial(_flat_expansion, values["Om0"], values["w0"]))


@cache
def _named(name: str) -> Cosmology:
    if name.lower() == LVK_NAME.lower():
        return _flat(LVK_NAME, {})
    entry, text = r"(h0|om0|w0)=(-?(?:\d+\.?\d*|\.\d+))", name.replace(" ", "").lower()
    given = dict(re.findall(entry, text))
    if re.fullmatch(f"{entry}(,{entry})*", text) and len(given) == text.count("="):
        return _flat(name, {key: float(value) for key, value in given.items()})
    # This import would add a tenth to the time of a whole fit.
    from astropy.cosmology import realizations

    for known in realizations.available:
        if known.lower() == name.lower():
            return _from_astropy(known, getattr(realizations, known))
    raise unknown("cosmology", name, [LVK_NAME, *realizations.available, "H0=70,Om0=0.3"])
