"""Formation laws and remnant recipes against their check values, and stars that share a birth."""

import jax.numpy as jnp
import numpy as np
import pytest
from astropy import units
from astropy.cosmology import FlatLambdaCDM
from scipy import integrate, stats

import bhpop
from bhpop import components, remnants
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.stellar.recipes import gravitational_mass, helium_core_mass
from bhpop.studies.forecast.effects import Evolution
from bhpop.studies.posterior.curves import PosteriorCurves
from bhpop.studies.validation import goodness_of_fit
from bhpop.studies.validation.goodness_of_fit import draws_against_density

MODEL = bhpop.model("metallicity-progenitor", max_mass=100)
Z = np.array([0.0, 2.0, 6.0])
LOG_Z = np.linspace(-25, 6, 20_001)


def baryonic(mass):
    return np.where(mass <= 2.5, mass + 0.075 * mass**2, mass + 0.1)


@pytest.mark.parametrize(
    ("recipe", "options", "expected"),
    [
        (remnants.fryer_2012_rapid, {}, [1.344, 1.916, 9, 7.325, 15]),
        (remnants.fryer_2012_delayed, {}, [1.650, 3.009, 4.870, 7.449, 15]),
        (remnants.fryer_2022, {"f_mix": 0.5}, [1.838, 2.912, 4.370, 6.865, 15]),
        (remnants.fryer_2022, {"f_mix": 4}, [1.406, 1.465, 9, 11, 15]),
    ],
)
def test_core_collapse(recipe, options, expected):
    core, star = np.array([[3, 5, 6.5, 8, 12], [5, 7, 9, 11, 15]])
    assert baryonic(recipe(core, star_mass=star, **options)) == pytest.approx(expected, abs=6e-4)


def test_core_and_gravitational_masses():
    assert gravitational_mass(1.344) == pytest.approx(1.230, abs=6e-4)
    cores = np.array([5.207, 12.882, 27.458])
    assert helium_core_mass(cores) == pytest.approx([7.189, 17.118, 35.974], abs=1e-3)


def test_pulsational_pair_instability():
    star, core = np.array([[50.39, 55.70, 60.83], [45.40, 51.00, 56.51]])
    farmer = remnants.farmer_2019
    assert farmer(core, 0.001, star) == pytest.approx([44.17, 40.31, 30.63], abs=0.006)
    edges = farmer(np.array([37.9999, 38, 44.6, 60, 60.01, 139.9, 141]), 0.001)
    assert edges == pytest.approx([42, 40.05, 44.24, 21.48, 0, 0, 141], abs=0.006)
    assert farmer(np.linspace(38, 60, 2201), 0.001).argmax() == 660
    loss = star - remnants.renzo_2022(core, 0.001, 0, 0, star)
    assert loss == pytest.approx([4.14, 14.96, 36.22], abs=0.006)
    shifted = star[0] - remnants.renzo_2022(core[0], 0.001, np.array([5, -5, 20]), 0, star[0])
    assert shifted == pytest.approx([0.59, 13.35, 0], abs=0.006)
    assert remnants.renzo_2022(core, 0.001, 0, 15, star) == pytest.approx(
        [31.25, 25.74, 0], abs=0.01
    )
    helium = np.array([30, 40, 50, 60, 61, 134, 136.0])
    expected = [30, 39.92, 43.84, 22.81, 0, 0, 136]
    assert remnants.marchant_2019(0, helium) == pytest.approx(expected, abs=0.006)
    assert remnants.marchant_2019(0, np.linspace(35, 60, 999)).max() == pytest.approx(
        43.94, abs=0.006
    )


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (components.madau_dickinson_star_formation, [0.01496, 0.13186, 0.02049]),
        (components.madau_fragos_star_formation, [0.00999, 0.10417, 0.01220]),
        (components.van_son_star_formation, [0.02000, 0.09251, 0.02273]),
    ],
)
def test_star_formation(law, expected):
    found = np.exp(law.log_density({"log1p_redshift": np.log1p(Z)}))
    assert found == pytest.approx(expected, abs=6e-6)


def metallicity_moments(law, limit):
    density = np.exp(law.log_density({"metallicity": np.exp(LOG_Z), "redshift": Z[:, None]}))
    terms = (1, LOG_Z, np.exp(LOG_Z), np.log(limit) > LOG_Z)
    return [integrate.trapezoid(density * term, LOG_Z) for term in terms]


def test_metallicities():
    area, log_mean, _, poor = metallicity_moments(components.madau_fragos_metallicities, 0.0017)
    assert area == pytest.approx(1, abs=1e-5) and poor == pytest.approx(
        [0.0106, 0.0267, 0.2505], abs=3e-4
    )
    centres = log_mean / np.log(10) - np.log10(0.017)
    assert centres == pytest.approx([0.1530, -0.0343, -0.6635], abs=6e-5)
    area, log_mean, mean, poor = metallicity_moments(components.van_son_metallicities, 0.002)
    assert area == pytest.approx(1, abs=1e-5) and poor == pytest.approx(
        [0.0073, 0.0446, 0.29], abs=3e-4
    )
    assert mean == pytest.approx([0.025, 0.01995, 0.0127], abs=6e-6)
    expected = stats.skewnorm(-1.778, [-3.2039, -3.3906, -3.8901], [1.122, 1.406, 2.208]).mean()
    assert log_mean == pytest.approx(expected, abs=2e-4)


def test_delayed_rates():
    history = bhpop.merger_history(merger_yield=bhpop.density(lambda: 1.0))
    model = bhpop.Model("delayed", components.power_law_mass, rate=history, max_redshift=3)
    values = model.complete({"delay_slope": 1, "delay_min": [10, 1000]})
    logs = model.population.log_rate_law(np.array([0, 0.2, 1, 2]), values)
    expected = np.array([[1.368, 3.208, 3.968], [1.225, 1.630, 0.533]])
    print(np.exp(logs[:, 1:] - logs[:, :1]))
    assert np.exp(logs[:, 1:] - logs[:, :1]) == pytest.approx(expected, rel=0.003)


def test_the_typical_metallicity_and_the_pile_up_match_a_plain_double_integral():
    born = np.expm1(np.linspace(0, np.log(21), 3000))
    times = FlatLambdaCDM(67.9, 0.3065).lookback_time(born).to_value("Myr")
    log10_z, expected = np.linspace(-7, 0, 300), []
    for start in np.interp([0, 1], born, times):
        delays = np.geomspace(50, times[-1] - start, 3000)
        z = np.interp(start + delays, times, born)[:, None]
        centres = np.log10(0.017) + 0.153 - 0.074 * z**1.34
        stars = (
            (1 + z) ** 2.6 / (1 + ((1 + z) / 3.2) ** 6.2) * stats.norm.pdf(log10_z, centres, 0.5)
        )
        expected.append(np.average(log10_z, weights=stars.sum(0) / (1 + 100 ** (log10_z + 2.3))))
    curves = PosteriorCurves(MODEL, Posterior(MODEL.complete()))
    assert np.log10(curves.metallicity([0, 1]).median) == pytest.approx(expected, abs=0.003)
    pile_up = 37.5 - 2.07 * (np.array(expected) + 3)
    assert curves.largest_remnant([0, 1]).median == pytest.approx(pile_up, abs=0.01)
    evolution = Evolution.of(MODEL)
    assert evolution.names == ("m_tr_per_dex",)
    assert evolution.shift(MODEL.complete()) == pytest.approx(np.diff(pile_up), abs=0.01)


def test_with_no_dependence_on_metallicity_the_masses_are_those_of_progenitor():
    masses = np.geomspace(6, 95, 30)
    own, plain = (
        model.log_rate(values, masses, 6.0, 0.7)[0]
        for model, values in ((MODEL, {"m_tr_per_dex": 0}), (bhpop.model("progenitor"), {}))
    )
    assert np.ptp(own - plain) < 1e-3


def with_new_partners(draw):
    """Each star gets the partner of the next merger in redshift, and so another metallicity."""

    def swapped(*arguments):
        drawn = draw(*arguments)
        order = drawn.redshift[0].argsort()
        pairs = np.random.default_rng(0).permuted([m[0, order] for m in drawn[:2]], axis=0)
        light, heavy = np.sort([pairs[0], np.roll(pairs[1], 1)], axis=0)[:, None]
        return drawn._replace(mass_1=heavy, mass_2=light, redshift=drawn.redshift[:, order])

    return swapped


@pytest.mark.parametrize("count", [100_000, pytest.param(1_000_000, marks=pytest.mark.validate)])
def test_draws_match_the_density_unless_the_stars_have_metallicities_of_their_own(
    count, monkeypatch
):
    def chance(slope):
        # With no pairing function, the shared metallicity is all that ties the two masses.
        values = {"m_tr_per_dex": slope, "beta": 0, "a": 0.0, "b": -1.5, "log10_metal_cut": -2}
        return draws_against_density(MODEL, values, count, np.random.default_rng(0))

    shared = chance(-8)
    monkeypatch.setattr(
        goodness_of_fit, "draw_mergers", with_new_partners(goodness_of_fit.draw_mergers)
    )
    independent, harmless = chance(-8), chance(0)
    print(shared, independent, harmless)
    assert min(shared, harmless) > 1e-3 and independent < 1e-6


def own_stages():
    @bhpop.density(tau="Uniform(500, 5000)")
    def delays(delay_time, tau):
        return jnp.exp(-delay_time / tau) * (delay_time > 200)

    history = bhpop.merger_history(
        star_formation=components.madau_dickinson_rate,
        metallicities=components.van_son_metallicities,
        merger_yield=bhpop.density(lambda metallicity: 1.0 * (metallicity < 0.003)),
        delays=delays,
    )
    return bhpop.progenitor_model("own", remnant=remnants.renzo_2022, rate=history)


@pytest.mark.validate
@pytest.mark.parametrize(
    "make",
    [
        own_stages,
        lambda: bhpop.model(MODEL, max_redshift=20),
        lambda: bhpop.model(MODEL, rate_law="power-law"),
        lambda: bhpop.progenitor_model("farmer", remnant=remnants.farmer_2019, rate=MODEL.rate),
        lambda: bhpop.progenitor_model("fryer", remnant=remnants.fryer_2022, rate=MODEL.rate),
    ],
)
def test_other_stages_draw_as_their_density_says(make):
    print(chance := draws_against_density(make(), {}, 200_000, np.random.default_rng(0)))
    assert chance > 1e-3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bhpop.merger_history(delays=lambda delay_time: 1), "decorate the delays"),
        (
            lambda: bhpop.merger_history(delays=bhpop.density(lambda redshift: redshift)),
            "delays may take no column other than delay_time",
        ),
        (lambda: bhpop.merger_history(delays=bhpop.density(lambda tau: tau)), "delay_time"),
        (
            lambda: bhpop.progenitor_model("mine", remnant=lambda progenitor_mass, metallicity: 1),
            "merger_history",
        ),
        (
            lambda: bhpop.progenitor_model(
                "mine", remnant=remnants.farmer_2019, parameters={"metallicity": 0}
            ),
            "metallicity = 0 has no meaning",
        ),
        (lambda: MODEL.complete({"log10_metal_cut": 0.002}), "has no meaning"),
        (lambda: MODEL.complete({"delay_min": 0.05}), "10000 Myr"),
        (lambda: MODEL.complete({"delay_min": 5 * units.Gyr}), "bare number"),
        (lambda: MODEL.with_priors(delay_min=5 * units.Gyr), "bare number"),
        (
            lambda: bhpop.progenitor_model(
                "mine", remnant=lambda progenitor_mass, metallicity, redshift: 1, rate=MODEL.rate
            ),
            "'redshift' of <lambda> is not progenitor_mass, metallicity",
        ),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(bhpop.BhpopError, match=message):
        make()
