"""Distances and volumes from astropy, tabulated once for millions of samples."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import astropy.cosmology
import numpy as np
from scipy.interpolate import CubicSpline

from bhpop.populations.numerics import Array, look_up, namespace
from bhpop.runtime.errors import InputError, unknown

LVK_NAME = "Planck15_LAL"
LOG_REDSHIFT_RANGE = (float(np.log(1e-6)), float(np.log(100.0)))
NODES = 8192


@dataclass(frozen=True, eq=False)
class Cosmology:
    """Distances are luminosity distances in Mpc; volumes are full-sky, in Gpc³."""

    name: str
    astropy: Any

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        knots = np.linspace(*LOG_REDSHIFT_RANGE, 160)
        log_z = np.linspace(*LOG_REDSHIFT_RANGE, NODES)
        distance = np.log(self.astropy.luminosity_distance(np.exp(knots)).to_value("Mpc"))
        per_steradian = self.astropy.differential_comoving_volume(np.exp(knots)).value / 1e9
        spline = CubicSpline(knots, distance)
        return {
            "distance": spline(log_z),
            "slope": spline(log_z) - log_z + np.log(spline(log_z, 1)),
            "volume": CubicSpline(knots, np.log(4 * np.pi * per_steradian))(log_z),
            "redshift": CubicSpline(distance, knots)(np.linspace(distance[0], distance[-1], NODES)),
        }

    def _at(self, table: str, redshift: Array) -> Array:
        return look_up(self._tables[table], namespace(redshift).log(redshift), *LOG_REDSHIFT_RANGE)

    def log_distance(self, redshift: Array) -> Array:
        return self._at("distance", redshift)

    def redshift(self, distance: Array) -> np.ndarray:
        nearest, farthest = self._tables["distance"][[0, -1]]
        return np.exp(look_up(self._tables["redshift"], np.log(distance), nearest, farthest))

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
    if isinstance(choice, astropy.cosmology.FLRW):
        return Cosmology(str(choice), choice)
    return _named(str(choice))


@cache
def _named(name: str) -> Cosmology:
    if name.lower() == LVK_NAME.lower():
        return Cosmology(LVK_NAME, astropy.cosmology.FlatLambdaCDM(H0=67.90, Om0=0.3065))
    if flat := re.fullmatch(r"H0=(\d+\.?\d*),Om0=(\d*\.?\d+)", name.replace(" ", ""), re.I):
        hubble, matter = map(float, flat.groups())
        if not (10 <= hubble <= 300 and 0 < matter <= 1):
            raise InputError(f"cosmology {name!r}: H0 must be 10 to 300 km/s/Mpc, and Om0 0 to 1")
        return Cosmology(name, astropy.cosmology.FlatLambdaCDM(H0=hubble, Om0=matter))
    available = astropy.cosmology.realizations.available
    for known in available:
        if known.lower() == name.lower():
            return Cosmology(known, getattr(astropy.cosmology.realizations, known))
    raise unknown("cosmology", name, [LVK_NAME, *available, "H0=70,Om0=0.3"])
