"""Components, mixtures and priors of any kind, against scipy and plain NumPy."""

import re
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from astropy.cosmology import FlatLambdaCDM
from helpers import assert_plots
from matplotlib.mathtext import MathTextParser
from real_tables import read_real_data
from scipy import stats
from test_sampling import largest_gap

import bhpop
from bhpop import blocks
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.core.formula import select_draws
from bhpop.populations.core.priors import as_prior, describe_prior
from bhpop.populations.mass.pairing import power_law_pairing
from bhpop.populations.mass.simple import gaussian_mass, power_law_mass, power_law_primary
from bhpop.populations.redshift.rates import power_law_rate
from bhpop.populations.registry import BUILT_IN
from bhpop.populations.spin.effective_spins import gaussian_chi_eff
from bhpop.studies.posterior.curves import PosteriorCurves

ROOT = Path(__file__).resolve().parents[1]
TWO = bhpop.model(ROOT / "examples/two_channels.py")


@pytest.mark.parametrize(
    ("block", "arguments"),
    [
        *((blocks.log_power_law, (slope, np.log(3), np.log(60))) for slope in (-20.0, -1.0, 8.0)),
        (blocks.log_broken_power_law, (3.0, 20.0, 60.0, -1.0, -6.0)),
        (blocks.log_truncated_normal, (-20.0, 4.0, 3.0, 60.0)),
    ],
)
def test_a_block_is_normalised_with_finite_gradients(block, arguments):
    x = np.geomspace(2, 70, 200_001)
    at = (x if block is blocks.log_truncated_normal else np.log(x)).astype(np.float32)
    assert np.trapezoid(np.exp(block(at, *arguments)), x) == pytest.approx(1, abs=1e-3)
    assert np.isfinite(jax.grad(lambda a: jnp.exp(block(at, *a)).sum())(arguments)).all()


def normal(x, mean, width, low, high):
    return stats.truncnorm.pdf(x, (low - mean) / width, (high - mean) / width, mean, width)


def two_channels(v, m1, m2, z, chi):
    """The example's two terms, as mergers per volume, source time, both masses and chi_eff."""
    slope, beta, low = 1 - v["alpha"], v["beta"] + 1, v["m_min"]
    field = slope * m1 ** (slope - 1) / (100**slope - low**slope)
    field = np.where(m2 > low, field * beta * m2 ** (beta - 1) / (m1**beta - low**beta), 0)
    field *= normal(chi, v["mu_chi_eff"], v["sigma_chi_eff"], -1, 1) * ((1 + z) / 1.2) ** v["kappa"]
    cluster = 2 * np.prod(
        normal(np.array([m1, m2]), v["cluster_mu_m"], v["cluster_sigma_m"], 2, 100), axis=0
    )
    cluster *= (
        normal(chi, 0, v["cluster_sigma_chi_eff"], -1, 1) * ((1 + z) / 1.2) ** v["cluster_kappa"]
    )
    return v["fractions"][:, None] * [field, cluster] * (m1 <= 100) * (m2 >= 2) * (z <= 1.9)


def plain_sums(values, tables):
    """Each channel's sum of weights, for each of gwpopulation's tables."""
    grid = np.linspace(0, 12, 12_001)
    volume = FlatLambdaCDM(67.9, 0.3065).differential_comoving_volume(grid).value / (1 + grid)
    sums = []
    for table in tables:
        m1, z = table["mass_1"], table["redshift"]
        terms = two_channels(values, m1, m1 * table["mass_ratio"], z, table["chi_eff"])
        sums.append(terms @ (m1 * np.interp(z, grid, volume) / table["prior"]))
    return np.array(sums)


def test_two_channels_match_plain_numpy_on_the_real_events(real, data):
    events, injections = read_real_data(
        [data / "gwtc3/o3"], data / "gwtc3/injections_o3.h5", spins=True
    )
    tables = [*({name: frame[name].to_numpy() for name in frame} for frame in events), injections]
    draws = TWO.draw_prior(8)
    sums = np.array([plain_sums(select_draws(draws, row), tables).sum(axis=1) for row in range(8)])
    expected = np.log(sums[:, :-1] / sums[:, -1:]).sum(axis=1)
    errors = bhpop.Likelihood(TWO, *real("progenitor"))(draws) - expected
    print("largest error in ln L differences:", np.ptp(errors))
    assert np.ptp(errors) < 0.02


@pytest.fixture(scope="module")
def mixed():
    mock = bhpop.simulate(
        TWO, {"fractions[cluster]": 0.05, "cluster_sigma_chi_eff": 0.4}, n_events=40, n_samples=2000
    )
    return mock, bhpop.fit(TWO, mock.events, mock.injections, effective_draws=300)


def test_two_channels_are_simulated_and_recovered(mixed):
    mock, fit = mixed
    assert mock.truth["fractions[field]"] == pytest.approx(0.95)
    for name in TWO.column_names():
        assert abs(fit.posterior[name].mean() - mock.truth[name]) < 4 * fit.posterior[name].std()
    chance, true = (
        np.array([*fit.membership["cluster"].values()]),
        mock.sources["channel"] == "cluster",
    )
    # Calibrated chances add up to the true count, and beat a guess that ignores the data.
    assert abs(chance.sum() - true.sum()) < 8 and np.mean((chance - true) ** 2) < 0.8 * true.var()


def test_a_fit_gives_each_channels_curves_and_each_events_membership(mixed, tmp_path):
    mock, fit = mixed
    folder = fit.save(tmp_path / "fit", report=False)
    fit = bhpop.load_fit(folder, TWO)
    cluster, some = fit.channels["cluster"], fit.posterior.spread(512)
    share = some["fractions"][:, 1]
    assert cluster.branching_fraction([0.2]).draws[:, 0] == pytest.approx(share, rel=0.01)
    expected = some["rate"] * share * (2 / 1.2) ** some["cluster_kappa"]
    assert cluster.rate_history([1.0]).draws[:, 0] == pytest.approx(expected, rel=0.01)
    spins = cluster.spin_distribution()
    assert spins.draws[0] == pytest.approx(
        normal(spins.x, 0, some["cluster_sigma_chi_eff"][0], -1, 1), abs=1e-3
    )
    tables = bhpop.to_gwpopulation(mock.events, mock.injections, spins=["chi_eff"])[0][:4]
    values = TWO.values_of(some.draws)
    sums = np.array([plain_sums(select_draws(values, row), tables) for row in range(0, 512, 16)])
    expected = (sums[..., 1] / sums.sum(axis=2)).mean(axis=0)
    assert [*fit.membership["cluster"].values()][:4] == pytest.approx(expected, abs=0.05)
    assert "in cluster" in (folder / "events.csv").read_text()
    assert_plots(
        fit, "plot_remnant_map", "plot_progenitor_function", "plot_corner", "plot_mass_percentile"
    )


def curves(population, values):
    model = bhpop.Model("mine", population, mass_range=(5, 100))
    return PosteriorCurves(
        model, Posterior(model.flattened(model.complete(values)) | {"rate": np.ones(1)})
    )


@pytest.mark.validate
def test_weights_are_branching_fractions_whatever_the_scale_and_whatever_multiplies_them():
    bump = bhpop.density(
        lambda mass_1, redshift: 1e5 * (1 + redshift) * jnp.exp(-((mass_1 - 30) ** 2) / 20)
    )
    inner = bhpop.mixture(low=power_law_primary, high=bump).renamed(fractions="split")
    steep = bhpop.density(lambda mass_1, mass_2: (mass_2 / mass_1) ** 2 / mass_1**3)
    whole = bhpop.mixture(old=inner * steep, young=gaussian_mass * power_law_rate)
    found = curves(whole, {"split": [0.9, 0.1], "fractions[young]": 0.3}).channels
    shares = {name: channel.branching_fraction([0.2]).median[0] for name, channel in found.items()}
    assert shares == pytest.approx({"old.low": 0.63, "old.high": 0.07, "young": 0.3}, rel=2e-3)


@pytest.mark.validate
def test_masses_may_depend_on_spin():
    """A cut at a mass that grows with chi_eff removes, at each mass, the spins below a bound."""
    cut = bhpop.density(
        lambda mass_1, chi_eff: jax.scipy.special.ndtr((chi_eff - (mass_1 - 30) / 50) / 0.1)
    )
    plain, both = (
        bhpop.Model("a", power_law_mass * gaussian_chi_eff * factor)
        for factor in (power_law_rate, power_law_rate * cut)
    )
    masses = np.array([10, 30, 40.0])
    gap = both.log_rate({}, masses, 8, 0.1) - plain.log_rate({}, masses, 8, 0.1)
    assert np.exp(gap[0]) == pytest.approx(
        stats.norm.sf((masses - 30) / 50, 0.06, np.hypot(0.12, 0.1)), rel=1e-3
    )
    sources = bhpop.simulate(
        both, {"alpha": 1}, n_events=200, n_samples=20, n_injections=1000
    ).sources
    assert np.min(sources["chi_eff"] - (sources["mass_1"] - 30) / 50) > -0.45
    assert np.corrcoef(sources["mass_1"], sources["chi_eff"])[0, 1] > 0.2


def test_numpyros_truncated_normal_works_inside_a_model(mock):
    @bhpop.log_density(mu_m="Uniform(10, 40)", sigma_m="Uniform(10, 20)")
    def theirs(mass_1, mass_2, mu_m, sigma_m):
        masses = dist.TruncatedNormal(mu_m, sigma_m, low=2, high=100)
        return masses.log_prob(mass_1) + masses.log_prob(mass_2)

    values = {"mu_m": [10, 25], "sigma_m": [12, 15]}
    found, expected = (
        bhpop.Likelihood(bhpop.Model("a", law, mass_range=(2, 100)), mock.events, mock.injections)(
            values
        )
        for law in (theirs, gaussian_mass)
    )
    assert found == pytest.approx(expected, abs=1e-3)
    assert len(bhpop.verify_model(bhpop.Model("a", theirs))) == 4


def prior_of(**parameters):
    law = bhpop.log_density(lambda log_mass_1, x: -2 * log_mass_1 + jnp.sum(x))
    return bhpop.Model("a", law, parameters=parameters, mass_range=(5, 100))


@pytest.mark.parametrize(
    "prior",
    [
        dist.Dirichlet(np.array([0.5, 2, 4])),
        dist.Gamma(np.array([1.0, 3]), 2.0),
        dist.Normal(1, 2).expand([3]).to_event(),
        dist.GaussianRandomWalk(0.5, 4),
        dist.MultivariateNormal(np.array([0.0, 1]), np.array([[1, 0.8], [0.8, 2]])),
        dist.TransformedDistribution(dist.Normal(np.zeros(3)), dist.transforms.OrderedTransform()),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_a_vector_prior_gives_numpyros_own_draws(prior):
    ours, theirs = prior_of(x=prior).draw_prior(4000)["x"], prior.sample(jax.random.key(0), (4000,))
    for direction in np.random.default_rng(0).normal(size=(4, ours.shape[1])):
        assert stats.ks_2samp(ours @ direction, theirs @ direction).pvalue > 1e-4


@pytest.mark.parametrize("prior", ["Uniform(3, top)", lambda top: dist.Uniform(3, top)])
def test_a_prior_may_depend_on_other_parameters(prior):
    draws = prior_of(x=prior, top="Uniform(4, 10)").draw_prior(4000)
    assert stats.kstest((draws["x"] - 3) / (draws["top"] - 3), "uniform").pvalue > 1e-3
    assert describe_prior(as_prior("x", "uniform(3, high=top)")) == "Uniform(3, high=top)"


def test_a_vector_under_a_hierarchical_prior_is_fitted_and_saved(mock, tmp_path):
    @bhpop.log_density(
        heights=lambda step: dist.GaussianRandomWalk(step, 3), step="LogUniform(0.1, 1)"
    )
    def wiggles(log_mass_1, heights):
        return jnp.interp(log_mass_1, np.log([8, 20, 50]), heights)

    fixed = {"m_min": 5, "m_max": 70, "beta": 1}
    model = bhpop.Model("a", power_law_mass * wiggles.prefixed("w_"), parameters=fixed)
    fit = bhpop.fit(model, mock.events, mock.injections, effective_draws=500)
    fit = bhpop.load_fit(fit.save(tmp_path / "fit", report=False), model)
    # A common offset is a normalisation, so the first height keeps its prior.
    assert np.std(fit.posterior["w_heights"][:, 0] / fit.posterior["w_step"]) == pytest.approx(
        1, abs=0.12
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: prior_of(x="Normal(y, 1)", y="Normal(x, 1)").prior_map, "form a loop"),
        (lambda: prior_of(x="Normal(y, 1)"), "unknown parameter 'y'"),
        (lambda: prior_of(x="Uniform(5, y)", y="Uniform(0, 9)").prior_map, "not a distribution"),
        (lambda: prior_of(x="Beta(y, 1)", y="Uniform(1, 2)").prior_map, "needs an icdf"),
        (lambda: TWO.complete({"fractions": [0.5, 0.6]}), "add up to 1"),
        (lambda: TWO.complete({"fractions": 0.5}), "takes 2 values"),
        (lambda: TWO.complete({"fractions[clustr]": 0.5}), r"did you mean fractions.cluster"),
        (
            lambda: TWO.with_priors(fractions="Dirichlet([1, 1, 1])").complete(),
            "one value for each",
        ),
        (lambda: bhpop.mixture(a=gaussian_mass, b=gaussian_mass * gaussian_chi_eff), "same spins"),
        (lambda: power_law_pairing.renamed(bta="b"), "did you mean beta"),
        (lambda: gaussian_mass * (lambda redshift: redshift), "decorate"),
        (lambda: bhpop.model(TWO, spin="fiducial"), "spins among its own"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(bhpop.BhpopError, match=message):
        make()


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_parameters_have_labels_that_latex_can_set(name):
    model = bhpop.model(name, spin="gaussian-chi-eff")
    assert all(p.label and p.description for p in model.parameters.values())
    for label in model.labels().values():
        MathTextParser("path").parse(f"${label}$")


@pytest.mark.validate
def test_the_documented_numpyro_model_reproduces_the_reference(real, reference, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/jax.md").read_text(), re.S)[1]
    events, injections = real("progenitor")
    monkeypatch.setattr(bhpop, "read_events", lambda _: events)
    monkeypatch.setattr(bhpop, "read_injections", lambda _: injections)
    exec(code, names := {})
    found = SimpleNamespace(info={"parameters": Posterior(names["draws"]).quantiles()})
    expected = {
        n: q for n, q in reference["progenitor"]["parameters"].items() if n in names["draws"]
    }
    print(gap := largest_gap(found, expected))
    assert len(expected) >= 11 and gap[0] < 0.08


def test_numpyro_draws_fixed_dependent_and_vector_priors():
    priors = {"m_min": 5, "mu_m": "Uniform(20, m_max)"}
    model = bhpop.Model("mine", bhpop.mixture(a=power_law_mass, b=gaussian_mass), parameters=priors)
    draws = numpyro.handlers.seed(model.sample_priors, 0)()
    assert draws["m_min"] == 5 and 20 < draws["mu_m"] < draws["m_max"]
    assert draws["fractions"].sum() == pytest.approx(1) and model.typical("fractions") == [0.5, 0.5]
    with pytest.raises(bhpop.BhpopError, match="one value for each of a, b"):
        model.with_priors(fractions="Dirichlet([1, 1, 1])").draw_prior(1)
    with pytest.raises(bhpop.BhpopError, match=r"prior of mu_m .* did you mean m_max"):
        model.with_priors(mu_m="Uniform(20, mmax)")
