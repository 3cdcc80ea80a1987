"""Each piece of the physics against a closed form, scipy or astropy."""

import astropy.cosmology
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import bhpop
from bhpop.populations.core.blocks import log_normal, log_power_integral, log_truncated_normal
from bhpop.populations.core.marginals import (
    MASS_RATIOS,
    log_reference_rate,
    log_total_rate,
    marginals,
)
from bhpop.populations.core.prior_map import PriorMap
from bhpop.populations.core.priors import as_prior, describe_prior
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.populations.spin.isotropic import log_isotropic_chi_eff
from bhpop.runtime.staging import Staged


def test_the_default_cosmology_meets_the_published_values():
    lvk, z = choose_cosmology(), np.array([0.2, 1.0])
    assert np.exp(lvk.log_distance(z)) == pytest.approx([1009.411, 6785.945], rel=2e-6)
    slope = np.exp(lvk.log_frame_jacobian(z)) / (1 + z) ** 2
    assert slope == pytest.approx([5631.838, 8371.903], rel=1e-5)
    volume = np.exp(lvk.log_spacetime_volume(z)) * (1 + z)
    assert volume == pytest.approx([35.4975, 360.144], rel=1e-5)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("planck18", astropy.cosmology.Planck18),
        ("H0=73, Om0=0.25", astropy.cosmology.FlatLambdaCDM(73, 0.25)),
        (astropy.cosmology.LambdaCDM(70, 0.3, 0.6),) * 2,
        (astropy.cosmology.wCDM(70, 0.3, 0.8, w0=-0.9),) * 2,
    ],
)
def test_other_cosmologies_invert_astropy(choice, expected):
    z = np.geomspace(1e-3, 15, 20)
    distance = expected.luminosity_distance(z).value
    ours, volume = choose_cosmology(choice), expected.differential_comoving_volume(z).value
    assert ours.redshift(distance) == pytest.approx(z, rel=1e-5)
    assert np.exp(ours.log_spacetime_volume(z)) == pytest.approx(
        4e-9 * np.pi * volume / (1 + z), rel=1e-5
    )
    rise = expected.luminosity_distance(z * 1.0001) - expected.luminosity_distance(z * 0.9999)
    assert np.exp(ours.log_frame_jacobian(z)) == pytest.approx(
        (1 + z) ** 2 * rise.value / (2e-4 * z), rel=1e-5
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Uniform(-2, 8)", stats.uniform(-2, 10)),
        ("dist.normal(3, 0.001)", stats.norm(3, 0.001)),
        ("TruncatedNormal(35, 5, low=20, high=50)", stats.truncnorm(-3, 3, 35, 5)),
        ("TruncatedNormal(0.1, 0.1, low=0.05)", stats.truncnorm(-0.5, np.inf, 0.1, 0.1)),
        ("LogUniform(0.01, 50)", stats.loguniform(0.01, 50)),
        ("LogNormal(1, 0.5)", stats.lognorm(0.5, scale=np.e)),
        ("Beta(2, 5)", stats.beta(2, 5)),
        ("Gamma(3, 0.5)", stats.gamma(3, scale=2)),
        ("StudentT(4, 1, 2)", stats.t(4, 1, 2)),
    ],
)
def test_priors_map_from_unit_normals_and_survive_being_saved(text, expected):
    saved = describe_prior(as_prior("x", text))
    priors = PriorMap({"x": bhpop.Parameter(as_prior("x", saved))})
    scores = np.linspace(-4, 4, 33)[:, None]
    values = priors.values(scores)
    assert expected.cdf(values["x"]) == pytest.approx(special.ndtr(scores[:, 0]), rel=1e-3)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("__import__('os').system('true')", "unknown distribution"),
        ("Uniform(0, 1+x)", "cannot read"),
        ("Unifrom(0, 1)", "did you mean Uniform"),
        ("Uniform(0.5, 0.1)", "not a distribution"),
        ("Normal(0.1, 0.1)", "truncate it"),
        ("-1", "no meaning"),
        (dist.Poisson(3.0), "continuous"),
    ],
)
def test_bad_priors_are_refused(prior, message):
    with pytest.raises(bhpop.BhpopError, match=message):
        bhpop.model("progenitor", priors={"sigma": prior}).draw_prior(1)


@pytest.mark.parametrize("slope", [-21, -3, -1.0001, -1, -0.99, 0, 12])
def test_power_law_area_and_its_gradient_through_slope_minus_one(slope):
    area = integrate.quad(lambda x: x**slope, 1, 20)[0]
    moment = integrate.quad(lambda x: np.log(x) * x**slope, 1, 20)[0]
    value, gradient = jax.value_and_grad(log_power_integral)(float(slope), np.log(20))
    assert value == pytest.approx(np.log(area), abs=2e-5)
    assert gradient == pytest.approx(moment / area, rel=1e-3)


@pytest.mark.parametrize(("mean", "width"), [(0.1, 0.3), (-3, 0.1), (3, 0.1), (0.5, 0.02)])
def test_truncated_normal_stays_finite_in_far_tails(mean, width):
    x = np.linspace(-1, 1, 5)
    expected = stats.truncnorm.logpdf(x, (-1 - mean) / width, (1 - mean) / width, mean, width)
    assert np.array(log_truncated_normal(x, mean, width, -1, 1)) == pytest.approx(
        expected, abs=2e-3
    )


def mass_function_by_quadrature(m, z, v):
    """G eqs. 2 to 6 and 10, as printed and corrected, with none of bhpop's code."""
    m_tr = v["m_tr"] + v["m_tr_dot"] * (1 - 1 / (1 + z))
    top = m_tr + v["dm_max"]
    end = 2 * top - m_tr + np.sqrt(4 * top * (top - m_tr))
    x = np.linspace(1, end, 400_001)[:-1]
    mean = np.where(x < m_tr, x, top + (x - 2 * top + m_tr) ** 2 / (4 * (m_tr - top)))
    count = (x / 20) ** -np.where(x < 20, v["a"], v["b"])

    def first(mass):
        return np.trapezoid(count * stats.norm.pdf(np.log(mass / mean), 0, v["sigma"]) / mass, x)

    turn_on = 2 * special.expit((m - top) / (0.05 * top))
    total = first(m) + turn_on * np.exp(v["log_f_pl"]) * first(top) * (m / top) ** -v["c"]
    y = (m - 5) / 2.5
    return total * (special.expit(1 / (1 - y) - 1 / y) if y < 1 else 1)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sigma": 0.05, "dm_max": 0.5, "b": -2.1, "m_tr": 20, "m_tr_dot": 8},
        *(
            pytest.param(changes, marks=pytest.mark.validate)
            for changes in (
                {"sigma": 0.4, "dm_max": 7, "a": 6.35, "m_tr": 50, "c": 0},
                {"m_tr_dot": 40, "sigma": 0.05},
                {"m_tr_dot": -35},
                {"sigma": 0.05, "dm_max": 0.5, "b": -2.1, "m_tr": 50, "m_tr_dot": 8},
                {"sigma": 0.015},
            )
        ),
    ],
)
def test_progenitor_density_matches_direct_integration(changes):
    model = bhpop.model("evolving-progenitor")
    v = {name: column[0] for name, column in model.complete(changes).items()}
    rng = np.random.default_rng(1)
    m2, m1 = np.sort(np.exp(rng.uniform(np.log(6), np.log(70), (2, 16))), axis=0)
    z = rng.uniform(0, 1.9, 16)
    singles = [
        [mass_function_by_quadrature(m, at, v) for m in ms]
        for *ms, at in zip(m1, m2, z, strict=True)
    ]
    kappa = v["lambda_z"] + v["dkappa"]
    rate = (1 + z) ** v["lambda_z"] / (1 + ((1 + z) / (1 + v["z_peak"])) ** kappa)
    expected = np.log(np.prod(singles, axis=1) * (m1 + m2) ** v["beta"] * rate)
    errors = model.log_rate(changes, m1, m2, z)[0] - expected
    assert np.sqrt(np.mean(errors**2)) < 0.01


def test_the_wide_prior_is_zero_where_the_transition_mass_vanishes():
    model = bhpop.model("evolving-progenitor", priors={"m_tr_dot": "Uniform(-50, 60)"})
    draws = model.draw_prior(50_000)
    assert (draws["m_tr"] + draws["m_tr_dot"] * 1.9 / 2.9).min() > 0
    assert draws["m_tr_dot"].min() < -49
    with pytest.raises(bhpop.BhpopError, match="transition_mass_stays_positive"):
        model.complete({"m_tr": 25, "m_tr_dot": -45})


@pytest.mark.parametrize(
    ("q", "max_spin", "chi", "expected"),
    [
        (1, 1, 0, 2.0),
        (1, 1, 0.2, 1.099248),
        (0.5, 1, 0.1, 1.498618),
        (0.5, 1, 0.5, 0.240322),
        (0.8, 0.99, -0.3, 0.714288),
        (0.2, 0.998, 0.7, 0.105618),
    ],
)
def test_induced_chi_eff_prior_meets_published_values_and_moments(q, max_spin, chi, expected):
    def density(x):
        return np.exp(log_isotropic_chi_eff(np.array(x), np.array(float(q)), max_spin))

    assert density(chi) == pytest.approx(expected, rel=5e-4)
    x = np.linspace(-1, 1, 20_001)
    assert np.trapezoid(density(x), x) == pytest.approx(1, abs=5e-4)
    variance = max_spin**2 * (1 + q**2) / (9 * (1 + q) ** 2)
    assert np.trapezoid(x**2 * density(x), x) == pytest.approx(variance, rel=1e-3)


def test_marginals_of_a_single_power_law_match_closed_forms():
    model = bhpop.model("broken-power-law")
    values = {"m_min": 6, "m_max": 80, "alpha_1": -2.5, "alpha_2": -2.5, "beta": 1, "kappa": 2}
    result = marginals(model.population, model.complete(values), 0.5)
    primary = stats.truncpareto(1.5, 80 / 6, scale=6)
    assert np.exp(result.log_total[0]) == pytest.approx(1.5**2, rel=3e-3)
    masses = np.array([5, 7, 20, 70, 85.0])
    assert result.mass_density(masses)[0] == pytest.approx(primary.pdf(masses), rel=5e-3)
    assert result.mass_quantile(0.99)[0] == pytest.approx(primary.ppf(0.99), rel=3e-3)
    assert result.share_below(45)[0] == pytest.approx(primary.cdf(45), abs=1e-3)
    at_reference = 30 * primary.pdf(30) * 2 / (1 - (6 / 30) ** 2)
    log_reference = log_reference_rate(model.population, model.complete(values))
    assert np.exp(log_reference[0]) == pytest.approx(at_reference, rel=1e-4)
    q = MASS_RATIOS[15]
    expected = integrate.quad(lambda m: primary.pdf(m) * 2 * q / (1 - (6 / m) ** 2), 6 / q, 80)[0]
    assert result.ratio_density[0, 15] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_staging_works_out_tables_first_even_under_jit_and_changes_nothing(wrap):
    def function(columns, v):
        x, table = columns["x"], jax.numpy.cumsum(jax.numpy.exp(v["a"] * np.arange(4.0)))
        return jax.numpy.where(x > v["b"], table[1] * x, jax.numpy.full(x.shape, table[3]))

    columns, values = {"x": np.linspace(0, 1, 320, dtype=np.float32)}, {"a": 0.3, "b": 0.5}
    staged = Staged(wrap(function), columns, dict.fromkeys(values, ()), "single")
    prepared = staged.prepare(values)
    assert max(np.size(part) for part in prepared) < 100
    assert any(np.allclose(part, 1 + np.exp(0.3)) for part in prepared)
    expected = np.array(function(columns, values))
    assert np.array(staged.finish(columns, prepared)) == pytest.approx(expected)


@pytest.mark.parametrize(("width", "paired"), [(0.001, False), (0.01, True)])
def test_a_users_narrow_peaks_count_in_the_rate(width, paired):
    def spectrum(mass, centre):
        peaks = (log_normal(mass, c, width * c) for c in (centre, 2.3 * centre))
        return 0.6 * 2 * mass**-3 / (5**-2 - 100**-2) + 0.2 * sum(map(jnp.exp, peaks))

    @bhpop.density
    def masses(mass_1, mass_2, centre):
        second = spectrum(mass_2, centre) if paired else (mass_2 - 5) / (mass_1 - 5 + 1e-6) ** 2
        return 2 * spectrum(mass_1, centre) * second

    model = bhpop.Model(
        "peaks", masses, parameters={"centre": "Uniform(9, 30)"}, mass_range=(5, 100)
    )
    draws = model.draw_prior(12)
    assert np.abs(marginals(model.population, draws, 0.2).log_total).max() > 0.05
    assert log_total_rate(model.population, draws) == pytest.approx(0, abs=0.015)


def test_a_very_steep_pairing_keeps_its_total():
    model = bhpop.model("truncated")
    found = log_total_rate(model.population, model.complete({"beta": 3000, "kappa": 0}))
    assert found == pytest.approx(0, abs=0.02)
