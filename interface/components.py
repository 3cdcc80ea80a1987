"""The built-in laws, as components with default priors. `bhpop.model(NAME).mass` gives more."""

from bhpop.populations.mass.pairing import power_law_pairing, total_mass_pairing
from bhpop.populations.mass.simple import gaussian_mass, power_law_mass, power_law_primary
from bhpop.populations.mass.splines import b_spline_masses, b_spline_rate, power_law_and_spline
from bhpop.populations.mass.tapers import tapered_power_law_pairing
from bhpop.populations.mass.two_peaks import broken_power_law_and_two_peaks
from bhpop.populations.redshift.rates import madau_dickinson_rate, power_law_rate
from bhpop.populations.spin.component_spins import beta_components, fiducial, gaussian_components
from bhpop.populations.spin.effective_spins import (
    gaussian_chi_eff,
    gaussian_chi_eff_chi_p,
    q_chi_eff,
    skew_chi_eff,
)
from bhpop.populations.stellar.formation_laws import (
    madau_dickinson_star_formation,
    madau_fragos_metallicities,
    madau_fragos_star_formation,
    metal_poor_yield,
    power_law_delays,
    van_son_metallicities,
    van_son_star_formation,
)

__all__ = [
    "b_spline_masses",
    "b_spline_rate",
    "beta_components",
    "broken_power_law_and_two_peaks",
    "fiducial",
    "gaussian_chi_eff",
    "gaussian_chi_eff_chi_p",
    "gaussian_components",
    "gaussian_mass",
    "madau_dickinson_rate",
    "madau_dickinson_star_formation",
    "madau_fragos_metallicities",
    "madau_fragos_star_formation",
    "metal_poor_yield",
    "power_law_and_spline",
    "power_law_delays",
    "power_law_mass",
    "power_law_pairing",
    "power_law_primary",
    "power_law_rate",
    "q_chi_eff",
    "skew_chi_eff",
    "tapered_power_law_pairing",
    "total_mass_pairing",
    "van_son_metallicities",
    "van_son_star_formation",
]
