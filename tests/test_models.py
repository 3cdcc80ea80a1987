"""One row buys a model every check; and every way to write a bad model is named."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import bhpop
from bhpop.populations.registry import BUILT_IN, difference, fingerprint
from bhpop.populations.slots import SPINS
from bhpop.studies.validation.model_checks import CHECKS, trial_of

EXAMPLES = sorted((Path(__file__).resolve().parents[1] / "examples").glob("*.py"))
EXAMPLES = [path for path in EXAMPLES if "bhpop.Simulator" not in path.read_text()]
ROWS = [(name, None) for name in (*BUILT_IN, *EXAMPLES)]
ROWS += [("truncated", spin) for spin in SPINS if spin != "none"]


@cache
def trial(name, spin):
    return trial_of(bhpop.model(name, spin=spin))


def case(name, spin, check):
    """Compiling a simulator or a gradient takes seconds, so models that are like another wait."""
    title = Path(name).name
    waits = title not in ("progenitor", "two_channels.py")
    slow = check in ("forward_draws", "finite_gradients") or spin or "spline" in title
    marks = [pytest.mark.validate] * bool(waits and slow)
    return pytest.param(name, spin, check, marks=marks, id=f"{title}-{spin}-{check}")


@pytest.mark.parametrize(("name", "spin", "check"), [case(*r, c) for r in ROWS for c in CHECKS])
def test_model_passes(name, spin, check):
    finding = CHECKS[check](trial(name, spin))
    assert (finding == "not claimed") == (
        check == "normalisation" and not trial(name, spin).model.normalised
    )


def own(function, **options):
    options = {"parameters": {"alpha": dist.Uniform(1, 3)}, "mass_range": (5, 100)} | options
    return bhpop.Model("mine", bhpop.density(function), **options)


def plain(mass_1, alpha):
    return mass_1**-alpha


FAULTS = {
    "returns NaN": lambda: own(lambda mass_1, alpha: jnp.sqrt(mass_1 - 10 * alpha)),
    "returns a negative density": lambda: own(lambda mass_1, alpha: 20 * alpha - mass_1),
    "returns infinity": lambda: own(lambda mass_1, alpha: alpha / (mass_1 > 20)),
    "wrong shape": lambda: own(lambda mass_1, alpha: (mass_1**-alpha).sum()),
    "zero everywhere": lambda: own(lambda mass_1, alpha: 0 * mass_1 * alpha),
    r"line \d+\) .* jnp.where": lambda: own(lambda mass_1, alpha: alpha if mass_1 > 9 else 1),
    "jax.numpy": lambda: own(lambda mass_1, alpha: np.exp(-mass_1 / alpha)),
    "beyond the injections: it has mergers outside 2 to 100": lambda: own(plain, mass_range=None),
    "beyond the injections: it has mergers outside their": lambda: own(plain, mass_range=(5, 200)),
    "beyond the injections: it extends to z = 3": lambda: own(plain, max_redshift=3),
    "beyond the injections": lambda: bhpop.model("power-law-peak", priors={"mmax": 150}),
    "'beta' is neither a parameter": lambda: own(lambda mass_1, alpha, beta: mass_1),
    "no part takes the parameter 'alpha'": lambda: own(lambda mass_1, alpha=2: mass_1**-alpha),
    "decorate the mass function": lambda: bhpop.Model("mine", plain),
    "must integrate to 1": lambda: own(plain, spin=bhpop.density(lambda chi_eff: 1 + 0 * chi_eff)),
    "negative density at": lambda: bhpop.progenitor_model(
        "mine", progenitors=bhpop.density(lambda progenitor_mass: 40 - progenitor_mass)
    ),
    "returns NaN at": lambda: bhpop.progenitor_model(
        "mine", remnant=lambda progenitor_mass: jnp.sqrt(50 - progenitor_mass)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_model_gets_an_error_that_says_so(message, mock):
    with pytest.raises(bhpop.BhpopError, match=message):
        bhpop.Likelihood(FAULTS[message](), mock.events, mock.injections)


def test_nan_in_a_corner_that_the_first_check_misses_still_stops_the_likelihood(mock):
    model = own(lambda mass_1, alpha: jnp.where(alpha == 2.5, jnp.nan, mass_1**-alpha))
    likelihood = bhpop.Likelihood(model, mock.events, mock.injections)
    with pytest.raises(bhpop.BhpopError, match=r"returns NaN at .* alpha = 2.5"):
        likelihood({"alpha": [2.0, 2.5]})


@pytest.mark.validate
def test_the_checks_can_fail():
    with pytest.raises(bhpop.BhpopError, match="claims to be normalised"):
        bhpop.verify_model(own(plain, normalised=True))
    singular = own(
        lambda mass_1, alpha: mass_1**alpha * (alpha + 1) / (100 ** (alpha + 1) - 5 ** (alpha + 1)),
        parameters={"alpha": dist.Uniform(-3, 0)},
    )
    with pytest.raises(bhpop.BhpopError, match="alpha = -1"):
        bhpop.verify_model(singular)


def test_verify_runs_every_check_and_names_the_component_that_fails():
    def rising(redshift, kappa):
        return jnp.where(redshift > 1, 1 + jnp.sqrt(kappa * (redshift - 1)), 1)

    parameters = {"alpha": "Uniform(1, 3)", "kappa": "Uniform(1, 2)"}
    with pytest.raises(bhpop.BhpopError) as failure:
        bhpop.verify_model(
            own(plain, rate=bhpop.density(rising), parameters=parameters, normalised=True)
        )
    title, *lines = str(failure.value).splitlines()
    assert title == "2 of 4 checks failed." and ["FAILS" in line for line in lines] == [0, 1, 1, 0]
    assert "the gradient of rising in kappa" in lines[2]


@pytest.mark.validate
def test_a_table_of_the_built_in_map_gives_the_built_in_model(tmp_path):
    x = np.linspace(1, 70, 1400)
    rows = np.column_stack([x, np.maximum(x - np.maximum(x - 34, 0) ** 2 / 14, 0)])
    np.savetxt(tmp_path / "track.txt", rows[::-1])
    model = bhpop.progenitor_model("table", remnant=bhpop.RemnantTable(tmp_path / "track.txt"))
    masses = np.geomspace(6, 95, 30)
    expected = bhpop.model("progenitor").log_rate({"m_tr": 34, "dm_max": 3.5}, masses, 6.0, 0.3)
    assert model.log_rate({}, masses, 6.0, 0.3) == pytest.approx(expected, abs=0.01)


@pytest.mark.validate
def test_a_map_that_calls_a_table_leaves_no_remnant_beyond_it(tmp_path):
    (tmp_path / "track.txt").write_text("8 7\n30 29\n50 40\n60 28")
    table, masses = bhpop.RemnantTable(tmp_path / "track.txt"), np.geomspace(7, 95, 30)
    assert table(np.array([7.9, 8, 60, 60.1])).tolist() == [0, 7, 28, 0]
    whole, called = (
        bhpop.progenitor_model("table", remnant=remnant).log_rate({}, masses, 7.0, 0.3)
        for remnant in (table, lambda progenitor_mass: table(progenitor_mass))
    )
    assert called == pytest.approx(whole, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"remnant": lambda progenitor_mass, beta: beta, "parameters": {"beta": 1}},
            "beta is already a parameter .pairing",
        ),
        (
            {"remnant": lambda progenitor_mass, sigma: sigma, "parameters": {"sigma": 1}},
            "sigma is already a parameter",
        ),
        (
            {"rate": bhpop.density(lambda redshift, a: redshift), "parameters": {"a": 1}},
            "a is already a parameter",
        ),
        ({"remnant": lambda progenitor_mass, z: z}, "'z' of <lambda> is not progenitor_mass"),
        ({"remnant": lambda progenitor_mass, mass_1: mass_1}, "'mass_1' of <lambda> is not"),
        ({"remnant": "grid.csv"}, "RemnantTable"),
        ({"remnant": 3}, "3 must be a function"),
        ({"growth": "m_tr"}, "'m_tr' must be a function"),
        ({"priors": {}}, "unknown option 'priors'"),
    ],
)
def test_a_mistake_in_a_chain_is_named(options, message):
    with pytest.raises(bhpop.BhpopError, match=message):
        bhpop.progenitor_model("mine", **options)


def test_a_chain_may_share_a_parameter_on_purpose_and_names_its_measure_of_growth():
    model = bhpop.progenitor_model(
        "mine",
        remnant=lambda progenitor_mass, redshift, z_peak, m_tr: progenitor_mass.clip(
            max=m_tr + redshift / z_peak
        ),
        parameters={"m_tr": "Uniform(30, 40)", "beta": 0},
    )
    assert "z_peak" in model.free_parameters
    assert model.settings()["growth_measure"] == "the 99th percentile of m₁"
    assert bhpop.model("evolving-progenitor").settings()["growth_measure"] == "m_tr_dot"


def test_settings_come_from_a_file_and_arguments_take_precedence(tmp_path):
    path = tmp_path / "settings.toml"
    text = 'spin = "gaussian-chi-eff"\r\nMax-Redshift = 1.5\r\ncosmology = "Planck18"\r\n'
    text += '[priors]\r\nbeta = 2\r\nkappa = "Normal(3, 1)"\r\nmu_chi_eff = 0\r\n'
    path.write_text(text, encoding="utf-8-sig")
    model = bhpop.model("truncated", settings=path, priors={"beta": dist.Uniform(0, 1)})
    settings = model.settings()
    assert settings["priors"]["beta"] == "Uniform(0, 1)"
    assert settings["priors"]["kappa"] == "Normal(3, 1)"
    assert "mu_chi_eff" not in model.free_parameters
    assert (settings["limits"]["max_redshift"], settings["cosmology"]) == (1.5, "Planck18")
    for text, message in [
        ("spn = 1", "unknown setting"),
        ("[priors]\nbta = 1", "did you mean beta"),
    ]:
        path.write_text(text)
        with pytest.raises(bhpop.BhpopError, match=f"settings.toml: .*{message}"):
            bhpop.model("truncated", settings=path)


def test_limits_are_applied():
    model = replace(bhpop.model("progenitor"), mass_range=(8, 60), max_redshift=1.0)
    log_rate = model.log_rate(
        {}, [30, 61, 30, 30, 9], [20, 20, 7.9, 20, 10], [0.5, 0.5, 0.5, 1.1, 0]
    )
    assert np.isfinite(log_rate[0]).tolist() == [True, False, False, False, False]


def test_a_fingerprint_follows_the_physics_and_the_constraint():
    def changed(factor=lambda q: 1, **options):
        def masses(mass_1, mass_ratio, alpha):
            return mass_1**-alpha * factor(mass_ratio)

        return difference(fingerprint(own(plain)), fingerprint(own(masses, **options)))

    assert changed() is None
    assert "other physics" in changed(lambda q: jnp.where(q > 0.995, 2, 1))
    assert "other physics" in changed(constraint=lambda alpha: alpha > 1.05)
