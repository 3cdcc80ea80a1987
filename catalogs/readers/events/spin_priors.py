"""The spin priors that posterior samples were drawn under, named or stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bhpop.catalogs.readers.events.sampling_priors import Stored, argument, family, sampled
from bhpop.catalogs.samples import require_rows
from bhpop.populations.spin.isotropic import log_isotropic_chi_eff

SPIN_PRIORS = ISOTROPIC, ALIGNED_UNIFORM = ("isotropic", "aligned-uniform")
# Stored priors that leave the spins unread: fixed spins, and a prior that cannot be divided out.
FIXED, OTHER = "fixed", "other"
RELEASED_MAX_SPIN = 0.99
_SPIN = r"(a|tilt|cos_tilt|chi)_[12]|spin_[12][xyz]|chi_eff"
# Samples rounded for a table may pass the prior's edge by this much.
_ROUNDING = 0.005


@dataclass(frozen=True)
class SpinPrior:
    """Isotropic spins have uniform magnitudes; aligned-uniform ones are flat on ±`max_spin`."""

    kind: str
    max_spin: float = RELEASED_MAX_SPIN
    aligned: bool = False  # only the components along the orbit were sampled

    @classmethod
    def stored(cls, stored: Stored) -> SpinPrior | None:
        """None if `stored` says nothing of spins."""
        if not any(re.fullmatch(_SPIN, name) for name in stored):
            return None
        families = {n: f for n, f in sampled(stored).items() if re.fullmatch(_SPIN, n)}
        if not families:
            return cls(FIXED)
        for kind, wanted in (
            (ISOTROPIC, {"a": "Uniform", "tilt": "Sine"}),
            (ISOTROPIC, {"a": "Uniform", "cos_tilt": "Uniform"}),
            (ISOTROPIC, {"chi": "AlignedSpin"}),
            (ALIGNED_UNIFORM, {"chi": "Uniform"}),
        ):
            if families != {f"{n}_{body}": f for n, f in wanted.items() for body in (1, 2)}:
                continue
            texts = [stored[f"{next(iter(wanted))}_{body}"] for body in (1, 2)]
            limits = {argument(text, "maximum") or RELEASED_MAX_SPIN for text in texts}
            lowest = -max(limits) if kind == ALIGNED_UNIFORM else 0
            parts = re.findall(r"[az]_prior=([\w.]+)", " ".join(texts))
            if (
                len(limits) == 1
                and {argument(text, "minimum") for text in texts} <= {None, lowest}
                and set(map(family, parts)) <= {"Uniform"}
            ):
                return cls(kind, limits.pop(), "chi" in wanted)
        return cls(OTHER)

    def log_over_isotropic(
        self, spins: Mapping[str, np.ndarray], ratio: np.ndarray, place: str
    ) -> np.ndarray | float:
        """ln of this prior over the isotropic one that `Samples` stands on (Callister 2021).

        It is over both aligned components if `spins` has them, and else over chi_eff.
        """
        if self.kind != ALIGNED_UNIFORM:
            return 0.0
        names = ("chi_1", "chi_2") if spins.keys() >= {"chi_1", "chi_2"} else ("chi_eff",)
        top = self.max_spin
        for name in names:
            inside = np.abs(spins[name]) < top + _ROUNDING
            require_rows(inside, place, f"{name} is beyond the prior's --max-spin {top:g}")
        # Both densities vanish or diverge at the ends, where rounded samples may lie.
        sizes = np.clip([np.abs(spins[name]) / top for name in names], 1e-5, 1 - 1e-3)
        if len(names) == 2:
            return np.asarray(-np.log(-np.log(sizes)).sum(axis=0))
        slope = (1 + ratio) * (1 - sizes[0]) / (2 * ratio)
        log_trapezoid = np.log((1 + ratio) / (2 * top) * np.minimum(slope, 1))
        return np.asarray(log_trapezoid - log_isotropic_chi_eff(top * sizes[0], ratio, top))
