"""Spin laws against scipy, and the density of isotropic spins against draws of them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import bhpop
from bhpop import components
from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import SPIN_RANGES, Limits
from bhpop.populations.spin.isotropic import log_isotropic_chi_eff, log_isotropic_chi_eff_chi_p
from bhpop.populations.validation import check_model

RNG = np.random.default_rng(0)
AT = {name: RNG.uniform(*span, 200) for name, span in SPIN_RANGES.items()}
AT["mass_ratio"] = RNG.uniform(0.05, 1, 200)


def cut_normal(x, mean, width, low=-1):
    return stats.truncnorm.pdf(x, (low - mean) / width, (1 - mean) / width, mean, width)


def tilts(share, mean, width):
    normal = cut_normal(AT["cos_tilt_1"], mean, width) * cut_normal(AT["cos_tilt_2"], mean, width)
    return share * normal + (1 - share) / 4


def gaussian_components(mu_chi, sigma_chi, xi_spin, mu_spin, sigma_spin):
    first, second = (cut_normal(AT[a], mu_chi, sigma_chi, 0) for a in ("a_1", "a_2"))
    return first * second * tilts(xi_spin, mu_spin, sigma_spin)


def beta_components(mu_chi, sigma_chi, xi_spin, sigma_spin):
    alpha = (mu_chi**2 * (1 - mu_chi) - mu_chi * sigma_chi) / sigma_chi
    law = stats.beta(alpha, alpha * (1 / mu_chi - 1))
    assert law.stats() == pytest.approx((mu_chi, sigma_chi))
    return law.pdf(AT["a_1"]) * law.pdf(AT["a_2"]) * tilts(xi_spin, 1, sigma_spin)


def gaussian_chi_eff_chi_p(mu_chi_eff, sigma_chi_eff, mu_chi_p, sigma_chi_p, spin_covariance):
    widths, rho = np.array([sigma_chi_eff, sigma_chi_p]), spin_covariance
    law = stats.multivariate_normal(
        [mu_chi_eff, mu_chi_p], np.outer(widths, widths) * [[1, rho], [rho, 1]]
    )
    inside = law.cdf([1, 1], lower_limit=[-1, 0])
    return law.pdf(np.column_stack([AT["chi_eff"], AT["chi_p"]])) / inside


def skew_chi_eff(mu_chi_eff, sigma_chi_eff, eps_chi_eff):
    def shape(x):
        width = sigma_chi_eff * (1 - eps_chi_eff * np.sign(x - mu_chi_eff))
        return np.exp(-0.5 * ((x - mu_chi_eff) / width) ** 2)

    halves = (integrate.quad(shape, *ends)[0] for ends in ((-1, mu_chi_eff), (mu_chi_eff, 1)))
    return shape(AT["chi_eff"]) / sum(halves)


def q_chi_eff(mu_chi_eff, log10_sigma_chi_eff, mu_chi_eff_slope, log10_sigma_chi_eff_slope):
    q = AT["mass_ratio"] - 0.5
    width = 10 ** (log10_sigma_chi_eff + log10_sigma_chi_eff_slope * q)
    return cut_normal(AT["chi_eff"], mu_chi_eff + mu_chi_eff_slope * q, width)


@pytest.mark.parametrize(
    "expected",
    [gaussian_components, beta_components, gaussian_chi_eff_chi_p, skew_chi_eff, q_chi_eff],
)
def test_a_law_matches_scipy_over_its_prior(expected):
    law = getattr(components, expected.__name__)
    draws = bhpop.model("truncated", spin=law.name).draw_prior(8)
    for row in range(8):
        values = {name: draws[name][row] for name in law.parameters}
        found = np.exp(law.log_density({**AT, **values, "limits": Limits()}))
        assert found == pytest.approx(expected(**values), rel=0.01, abs=1e-5)


@pytest.mark.parametrize(("ratio", "max_spin"), [(1.0, 1.0), (0.7, 0.99), (0.15, 0.8)])
def test_the_joint_prior_is_that_of_isotropic_draws(ratio, max_spin):
    rng, count = np.random.default_rng(1), 400_000
    directions = rng.normal(size=(2, 3, count))
    spins = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    spins *= rng.uniform(0, max_spin, (2, 1, count))
    chi_eff = (spins[0, 2] + ratio * spins[1, 2]) / (1 + ratio)
    across = np.hypot(spins[:, 0], spins[:, 1])
    chi_p = np.maximum(across[0], across[1] * ratio**2 * (2 + 1.5 / ratio) / (2 + 1.5 * ratio))
    sizes = np.linalg.norm(spins, axis=1)
    given = {f"a_{n + 1}": sizes[n] for n in (0, 1)}
    given |= {f"cos_tilt_{n + 1}": spins[n, 2] / sizes[n] for n in (0, 1)}
    ones = np.ones(count)
    derived = Samples(ones, ratio * ones, ones, ones, given).spin_columns(["chi_eff", "chi_p"], "")
    assert np.allclose(derived["chi_p"], chi_p) and np.allclose(derived["chi_eff"], chi_eff)

    edges = np.linspace(-1, 1, 17) * max_spin, np.linspace(0, 1, 9) * max_spin
    fine = [(np.arange(20 * (len(e) - 1)) + 0.5) * (e[1] - e[0]) / 20 + e[0] for e in edges]
    grid = np.meshgrid(*fine, indexing="ij")
    density = np.exp(log_isotropic_chi_eff_chi_p(*grid, ratio, max_spin))
    expected = count * density.reshape(16, 20, 8, 20).mean(axis=(1, 3)) * max_spin**2 / 64
    found = np.histogram2d(chi_eff, chi_p, edges)[0]
    assert (np.abs(found - expected) < 4 * expected**0.5 + 0.004 * expected + 2).all()
    alone = np.exp(log_isotropic_chi_eff(fine[0], np.full(320, ratio), max_spin))
    assert density.mean(axis=1) * max_spin == pytest.approx(alone, rel=0.01, abs=0.002)


def test_real_injections_have_the_joint_prior(real):
    """One over their density adds up to the area of any box that isotropic spins can fill."""
    injections = real("progenitor")[1].samples
    spins = injections.spin_columns(["chi_eff", "chi_p"], "")
    box = (np.abs(spins["chi_eff"]) < 0.3) & (spins["chi_p"] > 0.1) & (spins["chi_p"] < 0.7)
    area = np.mean(box * np.exp(-injections.log_isotropic_spins(spins)))
    assert area == pytest.approx(0.6 * 0.6, rel=0.03)


@pytest.mark.validate
@pytest.mark.parametrize(
    "spin",
    [
        "gaussian-components",
        "beta-components",
        "gaussian-chi-eff-chi-p",
        "skew-chi-eff",
        "q-chi-eff",
    ],
)
def test_a_spin_law_is_simulated_and_recovered(spin, tmp_path):
    model = bhpop.model("truncated", spin=spin)
    mock = bhpop.simulate(model, n_events=60)
    mock.save(tmp_path / "mock", report=False)
    fixed = {name: mock.truth[name] for name in bhpop.model("truncated").parameters}
    data = (
        bhpop.read_events(tmp_path / "mock"),
        bhpop.read_injections(tmp_path / "mock/injections.h5"),
    )
    fit = bhpop.fit(model.with_priors(**fixed), *data, effective_draws=500, max_variance=1)
    for name in fit.model.free_parameters:
        assert 0.002 < np.mean(fit.posterior[name] < mock.truth[name]) < 0.998, name
    assert len(list(fit.save(tmp_path / "fit").glob("*.png"))) > 4


def test_a_normalised_law_that_piles_up_at_an_edge_is_not_refused():
    model = bhpop.model("truncated", spin="q-chi-eff", max_redshift=1.9)
    steep = {"mu_chi_eff": -0.85, "mu_chi_eff_slope": -2.44, "log10_sigma_chi_eff": -1.35}
    check_model(model, model.complete(steep | {"log10_sigma_chi_eff_slope": -1.34}))
    check_model(model, model.draw_prior(1000))


def test_a_spin_law_of_too_small_an_area_is_refused():
    law = bhpop.density(lambda chi_eff: 0.4 + 0 * chi_eff)
    model = replace(bhpop.model("truncated", max_redshift=1.9), spin=law)
    with pytest.raises(bhpop.BhpopError, match=r"must integrate to 1 over chi_eff, not 0\.8"):
        check_model(model, model.draw_prior(4))
