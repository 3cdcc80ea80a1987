"""Two users' models of 14 parameters, which nothing in bhpop was tuned on."""

import jax.numpy as jnp

import bhpop
from bhpop import blocks
from bhpop.components import madau_dickinson_rate, power_law_rate, tapered_power_law_pairing


@bhpop.density(
    slope="Uniform(1, 6)",
    end="Uniform(50, 95)",
    sharpness="Uniform(2, 12)",
    gap="Uniform(12, 28)",
    gap_width="Uniform(0.1, 0.5)",
    gap_depth="Uniform(0, 0.95)",
    bump="Uniform(28, 45)",
    bump_height="LogUniform(0.3, 30)",
)
def notch_and_bump(
    mass_1, mmin, delta_m, slope, end, sharpness, gap, gap_width, gap_depth, bump, bump_height
):
    notch = 1 - gap_depth * jnp.exp(-0.5 * (jnp.log(mass_1 / gap) / gap_width) ** 2)
    excess = 1 + bump_height / (1 + ((mass_1 - bump) / 4) ** 2)
    window = jnp.exp(blocks.log_planck_taper(mass_1, mmin, delta_m))
    return (mass_1 / 10) ** -slope * notch * excess * window / (1 + (mass_1 / end) ** sharpness)


notched = bhpop.Model(
    "notched", notch_and_bump, tapered_power_law_pairing, madau_dickinson_rate, mass_range=(2, 100)
)


@bhpop.log_density(
    low="Uniform(2, 2.6)",
    low_width="Uniform(0.12, 0.5)",
    high="Uniform(3, 3.8)",
    high_width="Uniform(0.12, 0.6)",
    drift="Normal(0, 0.4)",
    odds="Normal(-2.5, 1)",
    odds_drift="Normal(0, 1.5)",
    tail="Uniform(1.5, 6)",
    tail_odds="Normal(-1, 1)",
    tail_drift="Normal(0, 1)",
)
def drifting_peaks(
    log_mass_1,
    redshift,
    mmin,
    low,
    low_width,
    high,
    high_width,
    drift,
    odds,
    odds_drift,
    tail,
    tail_odds,
    tail_drift,
):
    first = blocks.log_normal(log_mass_1, low, low_width)
    second = blocks.log_normal(log_mass_1, high + drift * redshift, high_width)
    rest = tail_odds - (tail - 1 + tail_drift * redshift) * (log_mass_1 - 2.3)
    total = jnp.logaddexp(jnp.logaddexp(first, second + odds + odds_drift * redshift), rest)
    return jnp.where(log_mass_1 > jnp.log(mmin + 1), total - log_mass_1, -jnp.inf)


drifting = bhpop.Model(
    "drifting", drifting_peaks, tapered_power_law_pairing, power_law_rate, mass_range=(2, 100)
)
