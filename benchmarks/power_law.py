"""gwpopulation's cheapest model, written as a user would: a power law with hard edges."""

import jax.numpy as jnp

import bhpop
from bhpop.populations.numerics import log_power_integral

truncated, peak = bhpop.model("truncated"), bhpop.model("power-law-peak")


@bhpop.log_density
def power_law(log_mass_1, alpha, m_min, m_max):
    height, span = log_mass_1 - jnp.log(m_min), jnp.log(m_max / m_min)
    log_p = -alpha * height - jnp.log(m_min) - log_power_integral(-alpha, span)
    return jnp.where((height >= 0) & (height <= span), log_p, -jnp.inf)


parameters = {name: peak.parameters[name] for name in ("alpha", "beta", "lamb")}
parameters |= {"m_min": peak.parameters["mmin"], "m_max": peak.parameters["mmax"]}
model = bhpop.Model("power-law", power_law, truncated.pairing, peak.rate, parameters=parameters)
