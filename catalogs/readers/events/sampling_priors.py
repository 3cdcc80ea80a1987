"""The distance and mass priors that posterior samples were drawn under, named or stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bhpop.populations.core.binaries import chirp_mass
from bhpop.populations.redshift.cosmology import LVK_NAME, choose_cosmology
from bhpop.runtime.errors import InputError

DISTANCE_PRIORS = ("euclidean", "source-frame", "comoving-volume")
# By parameter, a bilby prior as "Class(arguments)". It is searched, and never evaluated.
type Stored = Mapping[str, str]
_NUMBER = r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_DARK_ENERGY = ("Ode0", "w0", "wa", "wp", "zp", "wz")


def family(text: str) -> str:
    """The class of a stored prior."""
    return text.partition("(")[0].rpartition(".")[2].strip()


def argument(text: str, name: str) -> float | None:
    """The first number that a stored prior gives for `name`."""
    match = re.search(rf"\b{name}\W+?(?:[a-z_]+\W+?)*?{_NUMBER}", text, re.I)
    return float(match[1]) if match else None


def sampled(stored: Stored) -> dict[str, str]:
    """The family of each parameter that varies. Constraints only cut."""
    families = {name: family(text) for name, text in stored.items() if "(" in text}
    return {n: f for n, f in families.items() if f not in ("Constraint", "DeltaFunction")}


@dataclass(frozen=True)
class DistancePrior:
    """One of DISTANCE_PRIORS; a "euclidean" one goes as the distance to `power`."""

    kind: str
    power: float = 2.0
    cosmology: Any = LVK_NAME  # as choose_cosmology takes it

    @classmethod
    def stored(cls, stored: Stored) -> DistancePrior | None:
        """None if `stored` has no distance prior that can be divided out."""
        text = stored.get("luminosity_distance", "")
        powers = {"PowerLaw": argument(text, "alpha"), "Uniform": 0.0, "LogUniform": -1.0}
        if (power := powers.get(family(text))) is not None:
            return cls("euclidean", power)
        kinds = {"UniformSourceFrame": "source-frame", "UniformComovingVolume": "comoving-volume"}
        if family(text) not in kinds:
            return None
        return cls(kinds[family(text)], cosmology=_cosmology(text))

    def __str__(self) -> str:
        return self.kind if self.power == 2 else f"distance^{self.power:g}"

    def log_density(self, distance: np.ndarray) -> np.ndarray:
        """Up to a constant, at luminosity distances in Mpc."""
        if self.kind == "euclidean":
            return np.asarray(self.power * np.log(distance))
        cosmology = choose_cosmology(self.cosmology)
        z = cosmology.redshift(distance)
        stretches = 2 if self.kind == "source-frame" else 3
        log_volume = cosmology.log_spacetime_volume(z) + stretches * np.log1p(z)
        return np.asarray(log_volume - cosmology.log_frame_jacobian(z))


def _cosmology(text: str) -> Any:
    """That of a stored distance prior. Radiation is left out, as it is from the LVK's."""
    hubble, matter = argument(text, "H0"), argument(text, "Om0")
    if not (hubble and matter):
        named = re.search(r"Planck\d+(_LAL)?|WMAP\d", text, re.I)
        return named[0] if named else "Planck15"
    values = {n: value for n in _DARK_ENERGY if (value := argument(text, n)) is not None}
    if values.keys() <= {"Ode0"} and np.isclose(values.get("Ode0", 1 - matter), 1 - matter):
        return f"H0={hubble},Om0={matter}"
    # This import would add a tenth to the time of a whole fit.
    from astropy import cosmology

    if not (kind := re.search(r"\b(Flat)?(Lambda|w|w0wa|wpwa|w0wz)CDM\b", text)):
        raise ValueError("its distance prior has a cosmology that is not one of astropy's")
    return getattr(cosmology, kind[0])(H0=hubble, Om0=matter, **values)


@dataclass(frozen=True)
class MassPrior:
    """Flat in `coordinates`, a key of _MASS_COORDINATES, with masses in `frame`."""

    coordinates: str = "mass_1 mass_2"
    frame: str = "detector"

    @classmethod
    def stored(cls, stored: Stored, place: str) -> MassPrior | None:
        """None if `stored` says nothing of masses."""
        families = {n: f for n, f in sampled(stored).items() if re.search("mass(_|$)", n)}
        if not families:
            return None
        frames = {name.endswith("_source") for name in families if name != "mass_ratio"}
        plain = {name.removesuffix("_source"): family for name, family in families.items()}
        for coordinates, (known, _) in _MASS_COORDINATES.items():
            if plain in known and len(frames) == 1:
                return cls(coordinates, "source" if frames.pop() else "detector")
        described = ", ".join(f"{family} in {name}" for name, family in families.items())
        raise InputError(
            f"{place}: its mass prior ({described}) is not one that bhpop can divide out; save "
            "the samples as a table with a prior column"
        )

    def __str__(self) -> str:
        names = {prior: name for name, prior in MASS_PRIORS.items()}
        return names.get(self, f"flat in {self.coordinates} ({self.frame} frame)")

    def log_density(
        self, mass_1: np.ndarray, mass_2: np.ndarray, stretch: np.ndarray
    ) -> np.ndarray:
        """Over these detector-frame masses, at a given distance. `stretch` is 1 + z."""
        scale = stretch if self.frame == "source" else 1.0
        chirp_power, primary_power = _MASS_COORDINATES[self.coordinates][1]
        log_chirp = np.log(chirp_mass(mass_1, mass_2) / scale) if chirp_power else 0.0
        log_primary = np.log(mass_1 / scale) if primary_power else 0.0
        return np.asarray(chirp_power * log_chirp + primary_power * log_primary - 2 * np.log(scale))


_CHIRP, _RATIO = "UniformInComponentsChirpMass", "UniformInComponentsMassRatio"
# The bilby priors that are flat in each pair of coordinates, and their density over (m₁, m₂) as
# powers of the chirp mass and of m₁.
_MASS_COORDINATES = {
    "mass_1 mass_2": (
        [{"mass_1": "Uniform", "mass_2": "Uniform"}, {"chirp_mass": _CHIRP, "mass_ratio": _RATIO}],
        (0, 0),
    ),
    "chirp_mass mass_ratio": ([{"chirp_mass": "Uniform", "mass_ratio": "Uniform"}], (1, -2)),
    "mass_1 mass_ratio": ([{"mass_1": "Uniform", "mass_ratio": "Uniform"}], (0, -1)),
    "chirp_mass alone": ([{"chirp_mass": "Uniform", "mass_ratio": _RATIO}], (-1, 0)),
    "mass_ratio alone": ([{"chirp_mass": _CHIRP, "mass_ratio": "Uniform"}], (2, -2)),
}
MASS_PRIORS = {
    "detector-frame": MassPrior(),
    "source-frame": MassPrior(frame="source"),
    "chirp-mass": MassPrior("chirp_mass mass_ratio"),
}
