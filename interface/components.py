"""The built-in laws, as components with default priors. `bhpop.model(NAME).mass` gives more."""

from bhpop.populations.mass.pairing import power_law_pairing, total_mass_pairing
from bhpop.populations.mass.simple import gaussian_mass, power_law_mass, power_law_primary
from bhpop.populations.redshift.rates import madau_dickinson_rate, power_law_rate
from bhpop.populations.spin.laws import fiducial, gaussian_chi_eff

__all__ = [
    "fiducial",
    "gaussian_chi_eff",
    "gaussian_mass",
    "madau_dickinson_rate",
    "power_law_mass",
    "power_law_pairing",
    "power_law_primary",
    "power_law_rate",
    "total_mass_pairing",
]
