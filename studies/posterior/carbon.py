"""The carbon reaction rate that would put the mass gap's edge at the largest remnant (G §5.3)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.tables import read_table

# The S-factor at 300 keV from nuclear experiments, in keV barn (deBoer et al. 2017).
MEASURED_S_300, MEASURED_S_300_ERROR = 140.0, 21.0


@dataclass(frozen=True)
class GapEdge:
    """The edge in M☉ against σ_C12, linear in ln(edge) between the rows and beyond them."""

    sigmas: np.ndarray
    masses: np.ndarray
    source: str

    @classmethod
    def read(cls, path: str | Path | None = None) -> GapEdge:
        """From a table, or else the approximation."""
        if path is None:
            source = "an approximation: ln(edge) linear through 47 M☉ at 0 and 40 M☉ at +3"
            return cls(np.array([-3.0, 3.0]), np.array([47**2 / 40, 40.0]), source)
        table = read_table(Path(path), ("sigma_c12", "edge_mass"), header_optional=True)
        sigmas, masses = (table.numbers(name) for name in table.columns)
        order = np.argsort(sigmas)
        rising = np.all(np.diff(sigmas[order]) > 0)
        if len(order) < 2 or masses.min() <= 0 or not rising or np.any(np.diff(masses[order]) >= 0):
            raise InputError(
                f"{path}: needs two or more rows, with edge_mass falling as sigma_c12 rises"
            )
        return cls(sigmas[order], masses[order], f"the table {path}")

    def sigma(self, edge: np.ndarray) -> np.ndarray:
        """σ_C12 at an edge in M☉."""
        return np.asarray(make_interp_spline(-np.log(self.masses), self.sigmas, k=1)(-np.log(edge)))

    def reaction_rate(self, edge: np.ndarray) -> dict[str, np.ndarray]:
        """σ_C12, S_300 in keV barn, and whether each lies beyond the table."""
        sigma = self.sigma(edge)
        beyond = (sigma < self.sigmas[0]) | (sigma > self.sigmas[-1])
        return {"sigma_c12": sigma, "s_300": 165 * np.exp(sigma / 3), "extrapolated": beyond}
