"""The O4 searches, as Lorenzo-Medina & Dent (arXiv:2408.13383) fitted them to their injections."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import Limits, chirp_mass, mass_asymmetry
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.simulators.detector.calibration import all_under_reference


class PublishedSearch(NamedTuple):
    """The chance of a false-alarm rate below 1/yr, over `years`. Symbols are the paper's."""

    reach: tuple[float, ...]  # D0, L, B, C, μ, s
    by_ratio: tuple[float, ...]  # a0, a1, a2
    by_spin: tuple[float, ...]  # c0, c1, c2
    fall: tuple[float, float]  # γ, δ
    ceiling: tuple[float, ...]  # ε0, b, M_b, s_b
    years: float

    def probability(self, samples: Samples) -> np.ndarray:
        """For each binary, which must have chi_eff."""
        masses = samples.mass_1_detector, samples.mass_2_detector
        total, asymmetry = masses[0] + masses[1], mass_asymmetry(samples.mass_ratio)
        scale, power, decay, height, centre, width = self.reach
        bump = height * np.exp(-0.5 * (np.log(total / centre) / width) ** 2)
        reach = (
            scale * chirp_mass(*masses) ** (5 / 6) * (total**-power * np.exp(-decay * total) + bump)
        )
        gain = asymmetry * np.polyval(self.by_ratio[::-1], total)
        gain += samples.spins["chi_eff"] * np.dot(
            self.by_spin, [0 * total + 1, total, np.log(total)]
        )
        x = samples.luminosity_distance / (reach * np.exp(gain))
        most, dip, centre, width = self.ceiling
        most *= 1 - dip * np.exp(-0.5 * (np.log(total / centre) / width) ** 2)
        exponent = self.fall[0] * (x - 1) + self.fall[1] * (x**2 - 1)
        return np.asarray(most / (1 + x**2.05 * np.exp(exponent.clip(max=500))))

    def injections(self, limits: Limits) -> Injections:
        """Even points within `limits`, each weighted by its chance of being found."""
        samples = all_under_reference(limits, 2**18)[0]
        chance = self.probability(samples)
        found = replace(samples, log_prior=samples.log_prior - np.log(chance + 1e-300))
        farthest = np.exp(choose_cosmology().log_distance(np.array(limits.max_redshift)))
        return Injections(found[chance > 1e-6], len(samples), self.years, float(farthest))


SEARCHES = {
    "o4a": PublishedSearch(
        (73.84314, -0.06753785, 3.241667e-3, 0.3155204, 245.4865, 0.7659639),
        (-0.4015286, -2.340524e-3, 1.223523e-6),
        (-0.0715177, 7.293839e-4, 0.07112439),
        (-0.28139, 0.2689227),
        (0.831, 0.9756098, 1832.538, 1.122449),
        0.64898,
    ),
    "o4b": PublishedSearch(
        (71.83564, -0.05525701, 3.07761e-3, 0.31232, 240.9612, 0.7929242),
        (-0.3884263, -2.461651e-3, 1.24435e-6),
        (-0.1264672, 6.708149e-4, 0.08412447),
        (-0.1972324, 0.1914698),
        (0.887, 0.9756098, 1828.734, 1.148609),
        0.80242,
    ),
}
