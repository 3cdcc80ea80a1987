"""Hierarchical mergers: a remnant can merge again, if its kick leaves it in the cluster."""

from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

import bhpop

LIGHTEST = 5.0
# k_ij of Hofmann, Barausse & Rezzolla 2016. k_00 gives equal masses without spins their 0.68646.
K = np.array(
    [
        [0.0, 3.39221, 4.48865, -5.77101, -13.0459],
        [35.1278, -72.9336, -86.0036, 93.7371, 200.975],
        [-146.822, 387.184, 447.009, -467.383, -884.339],
        [223.911, -648.502, -697.177, 753.738, 1166.89],
    ]
)
K[0, 0] = 16 * (0.68646 - 3**0.5 / 2 - K[1:, 0] @ 0.25 ** np.arange(3, 6))


class Binaries(NamedTuple):
    """Masses are (2, n), heavier first. Spins are vectors, (2, 3, n), with z along the orbit's."""

    masses: np.ndarray
    spins: np.ndarray

    @property
    def q(self):
        return self.masses[1] / self.masses[0]

    @property
    def eta(self):
        return self.q / (1 + self.q) ** 2

    @property
    def total_spin(self):
        return (self.spins[0] + self.q**2 * self.spins[1]) / (1 + self.q) ** 2


def last_stable_orbit(a):
    """Its energy and angular momentum, around a hole of spin `a`."""
    z1 = 1 + np.cbrt(1 - a**2) * (np.cbrt(1 + a) + np.cbrt(1 - a))
    z2 = np.sqrt(3 * a**2 + z1**2)
    radius = 3 + z2 - np.sign(a) * np.sqrt((3 - z1).clip(0) * (3 + z1 + 2 * z2))
    return np.sqrt(1 - 2 / (3 * radius)), 2 * (1 + 2 * np.sqrt(3 * radius - 2)) / 27**0.5


def remnant_mass(binaries):
    """Barausse, Morozova & Rezzolla 2012."""
    eta, along = binaries.eta, binaries.total_spin[2]
    lost = 1 - last_stable_orbit(along)[0]
    radiated = eta * lost + 4 * eta**2 * (4 * 0.04827 + 16 * 0.01707 * along * (along + 1) - lost)
    return binaries.masses.sum(axis=0) * (1 - radiated)


def remnant_spin(binaries):
    """Hofmann, Barausse & Rezzolla 2016."""
    q, eta, sizes = binaries.q, binaries.eta, np.linalg.norm(binaries.spins, axis=1)
    tilts = np.arctan2(np.linalg.norm(binaries.spins[:, :2], axis=1), binaries.spins[:, 2])
    first, second = sizes * np.cos(tilts + 0.024 * np.sin(tilts))
    along = (first + q**2 * second) / (1 + q) ** 2
    a = (along + 0.474046 * eta * (first + second)).clip(-1, 1)
    energy, momentum = last_stable_orbit(a)
    fitted = eta * np.polynomial.polynomial.polyval2d(eta, a, K)
    orbit = eta * np.abs(momentum - 2 * along * (energy - 1) + fitted)
    squared = (binaries.total_spin**2).sum(axis=0) + 2 * along * orbit + orbit**2
    return np.sqrt(squared.clip(0, 1))


def kick(binaries, phase):
    """In km/s, from the fits that Gerosa & Kesden 2016 collect."""
    q, eta, total = binaries.q, binaries.eta, binaries.total_spin
    delta, s = (binaries.spins[0] - q * binaries.spins[1]) / (1 + q), 2 * total[2]
    from_masses = 12000 * (1 - 0.93 * eta) * (1 - q) / (1 + q)
    in_plane = np.abs(from_masses + 6900 * delta[2] * np.exp(1j * np.radians(145)))
    upward = np.hypot(*delta[:2]) * np.polyval([1506.52, 1792.45, 2481.21, 3677.76], s)
    upward += 2 * np.hypot(*total[:2]) * delta[2] * (1140 + 2481 * s)
    return eta**2 * np.hypot(in_plane, 16 * upward * np.cos(phase))


def paired(rng, masses, spins):
    """Binaries of holes with these masses and spin magnitudes, (2, n), pointing anywhere."""
    order = np.argsort(-masses, axis=0)
    directions = rng.normal(size=(2, 3, masses.shape[1]))
    sizes = np.take_along_axis(spins, order, 0) / np.linalg.norm(directions, axis=1)
    return Binaries(np.take_along_axis(masses, order, 0), sizes[:, None] * directions)


def draw(rng, redshift, alpha, m_max, beta, birth_spin, escape_speed, remnant_share):
    """Each hole is born of a star or, with the chance `remnant_share`, of two such holes.

    Every pair merges with the chance q^beta, and a remnant stays if its kick is slow enough.
    """

    def first_generation(count):
        # Even in ln(mass), so that heavy holes, which are seen farthest, are well sampled.
        masses = LIGHTEST * (m_max / LIGHTEST) ** rng.random((2, count))
        steepness = (1 - alpha + 1e-9) * np.log(m_max / LIGHTEST)
        weights = (masses / LIGHTEST) ** (1 - alpha) * steepness / np.expm1(steepness)
        return masses, np.full((2, count), birth_spin), weights

    masses, spins, weights = first_generation(len(redshift))
    merged = rng.random(masses.shape) < remnant_share
    *holes, born = first_generation(merged.sum())
    parents = paired(rng, *holes)
    masses[merged], spins[merged] = remnant_mass(parents), remnant_spin(parents)
    retained = kick(parents, rng.uniform(0, np.pi, merged.sum())) < escape_speed
    weights[merged] = retained * born.prod(axis=0) * parents.q**beta

    binaries = paired(rng, masses, spins)
    return {
        "mass_1": binaries.masses[0],
        "mass_2": binaries.masses[1],
        "chi_eff": (binaries.masses * binaries.spins[:, 2]).sum(axis=0) / masses.sum(axis=0),
        "weight": weights.prod(axis=0) * binaries.q**beta,
    }


model = bhpop.Simulator(
    "hierarchical",
    draw,
    parameters={
        "alpha": dist.Uniform(0.5, 3.5),
        "m_max": bhpop.Parameter(dist.Uniform(30, 60), unit="M☉"),
        "beta": dist.Uniform(0, 6),
        "birth_spin": dist.Uniform(0, 0.5),
        "escape_speed": bhpop.Parameter(dist.LogUniform(30, 1000), unit="km/s"),
        "remnant_share": dist.Uniform(0.01, 0.3),
    },
    rate=bhpop.model("truncated").rate,
    mass_range=(LIGHTEST, 120),
)
