"""Published remnant maps, for stars that a companion has stripped of their hydrogen.

Each takes the mass of the carbon-oxygen core as `progenitor_mass`. The `star_mass` at collapse is
by default that of the helium core. Masses are in M☉, and 0 means that nothing is left.
"""

from collections.abc import Callable

import jax.numpy as jnp
from numpy.polynomial import Polynomial

from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import SOLAR_MASS, Parameter, uniform

MAX_NEUTRON_STAR, NEUTRINO_LOSS = 2.5, 0.1
# No core above this leaves a black hole below the pair-instability gap.
HEAVIEST_CORE = 100.0
METALLICITY = Parameter(0.001, description="metal fraction", domain=(1e-7, 0.05), label="Z")
# COMPAS's fit of remnant over helium core. Its terms nearly cancel, so it is centred on its range.
_MARCHANT = Polynomial(
    [
        *(7.39643451e3, -1.13694590e3, 7.45060098e1, -2.69801221, 5.83107626e-2),
        *(-7.52206933e-4, 5.36316755e-6, -1.63057326e-8),
    ]
).convert(domain=(35, 60))


def _recipe[Map: Callable[..., Array]](
    gap: bool = False, **parameters: Parameter
) -> Callable[[Map], Map]:
    """Gives a map the attributes that `progenitor_model` reads from a `RemnantTable`."""

    def attach(function: Map) -> Map:
        vars(function)["parameters"] = parameters
        if gap:
            vars(function)["progenitor_range"] = (1.0, HEAVIEST_CORE)
        return function

    return attach


def helium_core_mass(core_mass: Array) -> Array:
    """Around a carbon-oxygen core of that mass (Hurley et al. 2000)."""
    return (core_mass + 0.35) / 0.773


def gravitational_mass(baryonic_mass: Array) -> Array:
    """Less a neutron star's binding energy, or the 0.1 M☉ of a black hole's neutrinos."""
    neutron_star = (jnp.sqrt(1 + 0.3 * baryonic_mass) - 1) / 0.15
    light = neutron_star <= MAX_NEUTRON_STAR
    return jnp.where(light, neutron_star, baryonic_mass - NEUTRINO_LOSS)


def _star(core_mass: Array, star_mass: Array) -> Array:
    return helium_core_mass(core_mass) if star_mass is None else star_mass


def _after_fallback(proto_mass: Array, fallback: Array, star_mass: Array) -> Array:
    return gravitational_mass(proto_mass + jnp.clip(fallback, 0, star_mass - proto_mass))


def fryer_2012_rapid(progenitor_mass: Array, star_mass: Array = None) -> Array:
    """Core collapse with a rapid explosion, which leaves a gap above the neutron stars."""
    core, star = progenitor_mass, _star(progenitor_mass, star_mass)
    rest = star - 1.0
    fallback = jnp.select(
        [core < 2.5, core < 6, (core >= 7) & (core < 11)],
        [0.2, 0.286 * core - 0.514, rest - (0.25 * rest - 1.275) * (11 - core)],
        rest,
    )
    return _after_fallback(1.0, fallback, star)


def fryer_2012_delayed(progenitor_mass: Array, star_mass: Array = None) -> Array:
    """Core collapse with a delayed explosion, which fills that gap."""
    core, star = progenitor_mass, _star(progenitor_mass, star_mass)
    proto = jnp.select([core < 3.5, core < 6, core < 11], [1.2, 1.3, 1.4], 1.6)
    rest = star - proto
    fallback = jnp.select(
        [core < 2.5, core < 3.5, core < 11],
        [0.2, 0.5 * core - 1.05, rest - (0.133 * rest - 0.093) * (11 - core)],
        rest,
    )
    return _after_fallback(proto, fallback, star)


@_recipe(
    f_mix=uniform(
        0.5, 4, 1.0, r"f_\mathrm{mix}", "growth of convection; 0.5 is slow", domain=(0.1, 10.0)
    )
)
def fryer_2022(progenitor_mass: Array, f_mix: Array, star_mass: Array = None) -> Array:
    """Core collapse, from delayed at f_mix = 0.5 to rapid at about 4 (their eq. 5)."""
    core = progenitor_mass
    runaway = jnp.exp(jnp.minimum(f_mix * (core - 5.75), 20))
    baryonic = 1.2 + 0.05 * f_mix + 0.01 * (core / f_mix) ** 2 + runaway
    return gravitational_mass(jnp.minimum(_star(core, star_mass), baryonic))


@_recipe(gap=True, metallicity=METALLICITY)
def farmer_2019(progenitor_mass: Array, metallicity: Array, star_mass: Array = None) -> Array:
    """Pulsational pair instability. It was fitted for Z from 10⁻⁵ to 0.003."""
    core = progenitor_mass
    pulsed = -0.096 * core**2 + 8.564 * core - 2.07 * jnp.log10(metallicity) - 152.97
    mass = jnp.select([core < 38, core <= 60, core <= 140], [core + 4, pulsed, 0.0], core)
    return jnp.minimum(mass, _star(core, star_mass))


@_recipe(
    gap=True,
    metallicity=METALLICITY,
    core_shift=uniform(
        -20, 10, 0.0, r"\Delta M_\mathrm{shift}", "shift of the pulsing cores", unit=SOLAR_MASS
    ),
    extra_loss=Parameter(0.0, None, SOLAR_MASS, "further loss in pulses", label=r"\Delta M"),
)
def renzo_2022(
    progenitor_mass: Array,
    metallicity: Array,
    core_shift: Array,
    extra_loss: Array,
    star_mass: Array = None,
) -> Array:
    """Pulsational pair instability, with the two changes of Hendriks et al. 2023 (their eq. 6)."""
    excess = progenitor_mass - core_shift - 34.8
    loss = (0.0006 * jnp.log10(metallicity) + 0.0054) * excess**3 - 0.0013 * excess**2
    loss = jnp.where(excess > 0, jnp.maximum(loss, 0) + extra_loss, 0)
    left = _star(progenitor_mass, star_mass) - jnp.maximum(loss, 0)
    return jnp.where((left < 10) & (loss > 0), 0, left)


@_recipe(gap=True)
def marchant_2019(progenitor_mass: Array, star_mass: Array = None) -> Array:
    """Pulsational pair instability, in COMPAS's fit to the helium core."""
    star, (offset, scale) = _star(progenitor_mass, star_mass), _MARCHANT.mapparms()
    place = offset + scale * jnp.clip(star, 35, 60)
    share = jnp.polyval(jnp.asarray(_MARCHANT.coef[::-1]), place).clip(0, 1)
    return star * jnp.select([star < 35, star <= 60, star <= 135], [1.0, share, 0.0], 1.0)
