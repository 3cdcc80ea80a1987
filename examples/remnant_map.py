import jax.numpy as jnp
import numpyro.distributions as dist

import bhpop


def plateau(progenitor_mass, redshift, m_plateau, growth):
    """Remnants level off, and above 70 solar masses none is left."""
    level = m_plateau * (1 + redshift) ** growth
    remnant = progenitor_mass / (1 + (progenitor_mass / level) ** 8) ** (1 / 8)
    return jnp.where(progenitor_mass < 70, remnant, 0.0)


model = bhpop.progenitor_model(
    "plateau",
    remnant=plateau,
    parameters={
        "m_plateau": bhpop.Parameter(dist.Uniform(25, 55), typical=36, unit="M☉"),
        "growth": dist.Uniform(-0.2, 0.4),
    },
    growth=lambda growth: growth,
)
