"""Distances and volumes, tabulated once for millions of samples."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bhpop.populations.core.numerics import Array, look_up, namespace
from bhpop.runtime.errors import InputError, unknown

LVK_NAME = "Planck15_LAL"
LOG_REDSHIFT_RANGE = (float(np.log(1e-6)), float(np.log(100.0)))
NODES = 8192
LIGHT_SPEED = 299_792.458  # km/s
HUBBLE_TIME = 977_792.2  # Myr, for 1 km/s/Mpc


@dataclass(frozen=True, eq=False)
class Cosmology:
    """Distances are luminosity distances in Mpc; volumes are full-sky, in Gpc³."""

    name: str
    hubble: float  # km/s/Mpc
    expansion: Callable[[np.ndarray], np.ndarray]  # H(z)/H0
    curvature: float = 0.0  # Ωk

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        """Hogg 1999, eqs. 15, 16, 21 and 28."""
        log_z, scale = np.linspace(*LOG_REDSHIFT_RANGE, NODES), LIGHT_SPEED / self.hubble
        z = np.exp(log_z)
        steps = np.diff(z, prepend=0)
        comoving = np.cumsum(steps / self.expansion(z - steps / 2))
        angle = np.sqrt(complex(-self.curvature)) * comoving
        transverse = scale * comoving * np.sinc(angle / np.pi).real
        depth = scale / self.expansion(z)
        distance = np.log((1 + z) * transverse)
        return {
            "distance": distance,
            "slope": np.log(transverse + (1 + z) * depth * np.cos(angle).real),
            "volume": np.log(4 * np.pi * transverse**2 * depth / 1e9),
            "redshift": np.interp(np.linspace(distance[0], distance[-1], NODES), distance, log_z),
        }

    def _at(self, table: str, redshift: Array) -> Array:
        return look_up(self._tables[table], namespace(redshift).log(redshift), *LOG_REDSHIFT_RANGE)

    def log_distance(self, redshift: Array) -> Array:
        """ln(luminosity distance / Mpc)."""
        return self._at("distance", redshift)

    def redshift(self, distance: Array) -> np.ndarray:
        """At a luminosity distance in Mpc."""
        nearest, farthest = self._tables["distance"][[0, -1]]
        return np.exp(look_up(self._tables["redshift"], np.log(distance), nearest, farthest))

    def lookback_time(self, redshift: np.ndarray) -> np.ndarray:
        """In Myr (Hogg 1999, eq. 30)."""
        nodes = np.linspace(0, np.log1p(np.exp(LOG_REDSHIFT_RANGE[1])), NODES)
        steps = nodes[1] / self.expansion(np.expm1(nodes[1:] - nodes[1] / 2))
        times = np.append(0, steps.cumsum()) * HUBBLE_TIME / self.hubble
        return np.asarray(np.interp(np.log1p(redshift), nodes, times))

    def log_spacetime_volume(self, redshift: Array) -> Array:
        """ln of (dVc/dz)/(1 + z): mergers per detector year and unit z, at unit rate (G eq. 9)."""
        return self._at("volume", redshift) - namespace(redshift).log1p(redshift)

    def log_frame_jacobian(self, redshift: Array) -> Array:
        """ln |∂(detector masses, distance)/∂(source masses, redshift)|."""
        return 2 * namespace(redshift).log1p(redshift) + self._at("slope", redshift)


def choose_cosmology(choice: Any = LVK_NAME) -> Cosmology:
    """From an astropy cosmology, its name, or flat ΛCDM written as "H0=70,Om0=0.3"."""
    if isinstance(choice, Cosmology):
        return choice
    return _from_astropy(str(choice), choice) if hasattr(choice, "efunc") else _named(str(choice))


def _from_astropy(name: str, given: Any) -> Cosmology:
    return Cosmology(name, float(given.H0.value), given.efunc, float(given.Ok0))


def _flat_expansion(matter: float, redshift: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(matter * (1 + redshift) ** 3 + 1 - matter))


@cache
def _named(name: str) -> Cosmology:
    if name.lower() == LVK_NAME.lower():
        return Cosmology(LVK_NAME, 67.90, partial(_flat_expansion, 0.3065))
    if flat := re.fullmatch(r"H0=(\d+\.?\d*),Om0=(\d*\.?\d+)", name.replace(" ", ""), re.I):
        hubble, matter = map(float, flat.groups())
        if not (10 <= hubble <= 300 and 0 < matter <= 1):
            raise InputError(f"cosmology {name!r}: H0 must be 10 to 300 km/s/Mpc, and Om0 0 to 1")
        return Cosmology(name, hubble, partial(_flat_expansion, matter))
    # This import would add a tenth to the time of a whole fit.
    from astropy.cosmology import realizations

    for known in realizations.available:
        if known.lower() == name.lower():
            return _from_astropy(known, getattr(realizations, known))
    raise unknown("cosmology", name, [LVK_NAME, *realizations.available, "H0=70,Om0=0.3"])
