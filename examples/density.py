import jax.numpy as jnp
import numpyro.distributions as dist

import bhpop


@bhpop.density
def falling_masses(mass_1, mass_2, mass_ratio, redshift, alpha, beta, m_fall, drift):
    turn_on = jnp.clip(mass_2 - 5, 0, 2) / 2
    fall = jnp.exp(-((mass_1 / (m_fall * (1 + redshift) ** drift)) ** 2))
    return mass_1 ** (-alpha - 1) * mass_ratio**beta * turn_on * fall


@bhpop.density
def rising_rate(redshift, kappa):
    return (1 + redshift) ** kappa


parameters = {
    "alpha": dist.Uniform(-1, 4),
    "beta": dist.Uniform(-2, 6),
    "m_fall": bhpop.Parameter(dist.Uniform(20, 90), typical=50, unit="M☉"),
    "drift": dist.Normal(0, 0.5),
    "kappa": dist.Uniform(-4, 8),
}
model = bhpop.Model(
    "falling", falling_masses, rate=rising_rate, parameters=parameters, mass_range=(5, 100)
)
