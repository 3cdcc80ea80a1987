"""The priors that posterior samples were drawn under, from their names or their stored text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bhpop.populations.binaries import chirp_mass
from bhpop.populations.cosmology import LVK_NAME, choose_cosmology
from bhpop.runtime.errors import InputError

DISTANCE_PRIORS = ("euclidean", "source-frame", "comoving-volume")
RELEASED_MAX_SPIN = 0.99
# By parameter, a bilby prior as "Class(arguments)". It is searched, and never evaluated.
type Stored = Mapping[str, str]
_NUMBER = r"(-?\d+\.?\d*(?:e-?\d+)?)"


def _family(text: str) -> str:
    return text.partition("(")[0].rpartition(".")[2].strip()


def _argument(text: str, name: str) -> float | None:
    match = re.search(rf"\b{name}\W+?(?:[a-z_]+\W+?)*?{_NUMBER}", text, re.I)
    return float(match[1]) if match else None


def _sampled(stored: Stored) -> dict[str, str]:
    """Each parameter's family. Constraints only cut."""
    return {name: _family(text) for name, text in stored.items() if _family(text) != "Constraint"}


@dataclass(frozen=True)
class DistancePrior:
    """One of DISTANCE_PRIORS; a "euclidean" one goes as the distance to `power`."""

    kind: str
    power: float = 2.0
    cosmology: str = LVK_NAME

    @classmethod
    def stored(cls, stored: Stored) -> DistancePrior | None:
        text = stored.get("luminosity_distance", "")
        powers = {"PowerLaw": _argument(text, "alpha"), "Uniform": 0.0, "LogUniform": -1.0}
        if (power := powers.get(_family(text))) is not None:
            return cls("euclidean", power)
        kinds = {"UniformSourceFrame": "source-frame", "UniformComovingVolume": "comoving-volume"}
        if _family(text) not in kinds:
            return None
        hubble, matter = _argument(text, "H0"), _argument(text, "Om0")
        named = re.search(r"Planck\d+(_LAL)?|WMAP\d", text, re.I)
        cosmology = (
            f"H0={hubble},Om0={matter}" if hubble and matter else named[0] if named else "Planck15"
        )
        return cls(kinds[_family(text)], cosmology=cosmology)

    def __str__(self) -> str:
        return self.kind if self.power == 2 else f"distance^{self.power:g}"

    def log_density(self, distance: np.ndarray) -> np.ndarray:
        if self.kind == "euclidean":
            return np.asarray(self.power * np.log(distance))
        cosmology = choose_cosmology(self.cosmology)
        z = cosmology.redshift(distance)
        stretches = 2 if self.kind == "source-frame" else 3
        log_volume = cosmology.log_spacetime_volume(z) + stretches * np.log1p(z)
        return np.asarray(log_volume - cosmology.log_frame_jacobian(z))


def log_mass_prior(
    stored: Stored, mass_1: np.ndarray, mass_2: np.ndarray, place: str
) -> np.ndarray | float:
    """Over both detector-frame masses. It is flat unless `stored` says otherwise."""
    families = {
        n: f
        for n, f in _sampled(stored).items()
        if re.search("mass(_|$)", n) and f != "DeltaFunction"
    }
    if families in ({}, {"mass_1": "Uniform", "mass_2": "Uniform"}):
        return 0.0
    log_chirp = np.log(chirp_mass(mass_1, mass_2))
    chirp = {"UniformInComponentsChirpMass": 0.0, "Uniform": -log_chirp}
    ratio = {"UniformInComponentsMassRatio": 0.0, "Uniform": 2 * (log_chirp - np.log(mass_1))}
    if (
        families.get("chirp_mass") not in chirp
        or families.get("mass_ratio") not in ratio
        or len(families) > 2
    ):
        described = ", ".join(f"{family} in {name}" for name, family in families.items())
        raise InputError(
            f"{place}: its mass prior ({described}) is not one that bhpop can divide out; save "
            "the samples as a table with a prior column"
        )
    return chirp[families["chirp_mass"]] + ratio[families["mass_ratio"]]


def usable_spins(stored: Stored) -> tuple[str, float]:
    """Which spins have the prior of uniform isotropic ones ("all", "chi_eff" or "none"), and
    their largest magnitude."""
    families = _sampled(stored)
    if not stored:
        return "all", RELEASED_MAX_SPIN
    for usable, wanted in (
        ("all", {"a_1": "Uniform", "a_2": "Uniform", "tilt_1": "Sine", "tilt_2": "Sine"}),
        ("chi_eff", {"chi_1": "AlignedSpin", "chi_2": "AlignedSpin"}),
    ):
        limits = {_argument(stored.get(name, ""), "maximum") for name in list(wanted)[:2]}
        if wanted.items() <= families.items() and len(limits) == 1:
            return usable, limits.pop() or RELEASED_MAX_SPIN
    return "none", RELEASED_MAX_SPIN
