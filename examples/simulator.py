import numpy as np
import numpyro.distributions as dist

import bhpop


def draw(rng, redshift, m_peak, width):
    masses = rng.lognormal(np.log(m_peak), width, (2, len(redshift)))
    return {"mass_1": masses[0], "mass_2": masses[1]}


model = bhpop.Simulator(
    "log-normal",
    draw,
    parameters={"m_peak": dist.Uniform(8, 40), "width": dist.Uniform(0.1, 0.7)},
    rate=bhpop.model("truncated").rate,
    mass_range=(3, 100),
)
