"""gwpopulation's cheapest model, `power_law_primary_mass_ratio`, as a user's model."""

import jax.numpy as jnp

import bhpop
from bhpop.populations.numerics import log_power_integral
from bhpop.populations.pairing import log_power_law_pairing
from bhpop.populations.power_law_peak import MODEL, power_law_rate


@bhpop.log_density
def power_laws(mass_1, log_mass_1, log_mass_2, alpha, beta, mmin, mmax):
    log_area = jnp.log(mmin) + log_power_integral(-alpha, jnp.log(mmax / mmin))
    log_p = log_power_law_pairing(log_mass_1, log_mass_2, mmin, beta)
    log_p += -alpha * (log_mass_1 - jnp.log(mmin)) - log_area
    return jnp.where(mass_1 <= mmax, log_p, -jnp.inf)


parameters = {name: MODEL.parameters[name] for name in ("alpha", "beta", "mmin", "mmax", "lamb")}
model = bhpop.Model("power-law", power_laws, rate=power_law_rate, parameters=parameters)
