"""Cosmological parameters: against astropy, plain sums and gwpopulation, and in every command."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from astropy.cosmology import FlatwCDM, LambdaCDM

import bhpop
from bhpop.cli import main
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.studies.validation.goodness_of_fit import draws_against_density

WIDE = {"H0": "Uniform(20, 140)", "Om0": "Uniform(0.1, 0.9)", "w0": "Uniform(-2, -0.5)"}
POINTS = [(20, 0.3, -1), (67.9, 0.3065, -1), (95, 0.1, -2), (140, 0.9, -0.5)]


def astropy_of(point):
    return FlatwCDM(*point[:2], w0=point[2])


@bhpop.density
def bump(mass_1, mass_2, log_mass_1, log_mass_2, redshift, centre):
    """Smooth and narrow, so that few events measure H0."""
    offsets = (log_mass_1 - jax.numpy.log(centre)) ** 2 + (log_mass_2 - jax.numpy.log(centre)) ** 2
    return jax.numpy.exp(-offsets / 0.02) / (mass_1 * mass_2) * (1 + redshift) ** 2


SIRENS = bhpop.Model("sirens", bump, parameters={"centre": 30.0}, mass_range=(10, 70))


@pytest.fixture(scope="module")
def sirens():
    return bhpop.simulate(SIRENS, {"H0": 110}, n_events=60, n_samples=600, n_injections=60_000)


@pytest.fixture(scope="module")
def fit(sirens):
    model = bhpop.model(SIRENS, priors={"H0": WIDE["H0"]})
    return bhpop.fit(model, sirens.events, sirens.injections, effective_draws=300, max_variance=4)


@pytest.mark.parametrize("point", [*POINTS, (300, 0.01, -4), (10, 1, 0)])
def test_distances_volumes_and_times_are_astropys(point):
    own, expected = choose_cosmology().at(dict(zip(WIDE, point, strict=True))), astropy_of(point)
    z = np.geomspace(1e-3, 90, 12)
    distance = expected.luminosity_distance(z).value
    assert np.exp(own.log_distance(z)) == pytest.approx(
        distance, rel=2e-3 if point[0] > 140 else 1e-5
    )
    assert own.redshift(np.exp(own.log_distance(z))) == pytest.approx(z, rel=1e-5)
    if point in POINTS:
        volume = 4e-9 * np.pi * expected.differential_comoving_volume(z).value / (1 + z)
        assert np.exp(own.log_spacetime_volume(z)) == pytest.approx(volume, rel=1e-5)
        assert own.lookback_time(z) == pytest.approx(
            expected.lookback_time(z).to_value("Myr"), 1e-5
        )


def plain_total(samples, cosmology, centre, end):
    """With astropy and no bhpop code."""
    grid = np.expm1(np.linspace(1e-5, 4, 20_001))
    distances = cosmology.luminosity_distance(grid).value
    z = np.interp(samples.luminosity_distance, distances, grid)
    m1, m2 = samples.mass_1_detector / (1 + z), samples.mass_2_detector / (1 + z)
    rate = np.exp(-(np.log(m1 / centre) ** 2 + np.log(m2 / centre) ** 2) / 0.02) / (m1 * m2)
    volume = 4e-9 * np.pi * np.interp(z, grid, cosmology.differential_comoving_volume(grid).value)
    jacobian = (1 + z) ** 2 * np.interp(z, grid, np.gradient(distances, grid))
    inside = (m2 >= 10) & (m1 <= 70) & (z <= end)
    return np.sum(inside * rate * (1 + z) * volume / jacobian / np.exp(samples.log_prior))


def test_the_likelihood_matches_plain_sums_in_each_cosmology(sirens):
    model = bhpop.model(SIRENS, priors=WIDE, max_redshift=1.5)
    likelihood = bhpop.Likelihood(model, sirens.events, found := sirens.injections)
    result = likelihood.evaluate(dict(zip(WIDE, np.transpose(POINTS), strict=True)))
    for row, point in enumerate(POINTS):
        cosmology = astropy_of(point)
        detections = plain_total(found.samples, cosmology, 30, 1.5) * np.exp(found.log_exposure)
        terms = [plain_total(e.samples, cosmology, 30, 1.5) / 600 for e in sirens.events.events[:5]]
        assert result.log_detections[row] == pytest.approx(np.log(detections), abs=1e-3)
        expected = np.log(terms) - np.log(detections)
        assert result.event_log_likelihood[row, :5] == pytest.approx(expected, abs=5e-3)


@pytest.mark.validate
def test_the_gradient_follows_the_cosmology(sirens):
    likelihood = bhpop.Likelihood(
        bhpop.model(SIRENS, priors=WIDE), sirens.events, sirens.injections
    )
    slope = np.diff(likelihood({"H0": [99, 101]}))[0] / 2
    assert likelihood.value_and_gradient({"H0": 100})[1]["H0"] == pytest.approx(slope, rel=0.03)


def test_a_mock_has_its_true_cosmology_and_a_fit_finds_it(sirens, fit):
    sources = sirens.sources
    expected = FlatwCDM(110, 0.3065).luminosity_distance(sources["redshift"]).value
    assert sources["luminosity_distance"] == pytest.approx(expected, rel=1e-5)
    assert fit.model.limits == sirens.model.limits and fit.model.limits.max_redshift > 3.4
    hubble, rate = fit.posterior["H0"], np.log(fit.posterior["rate"])
    assert abs(hubble.mean() - 110) < 3 * hubble.std() < 110 - 67.9
    assert abs(rate.mean() - np.log(sirens.info["rate"])) < 3 * rate.std()


def test_reweighted_events_are_in_the_fitted_frame(sirens, fit):
    found = fit.reweighted_events(sirens.events, sirens.injections, 300).values()
    for name in ("mass_1", "redshift"):
        ratio = np.mean([event[name] for event in found]) / sirens.sources[name].mean()
        assert ratio == pytest.approx(1, abs=0.15 if name == "redshift" else 0.03)
    drawn = bhpop.resample_injections(SIRENS, {"H0": [30, 140]}, sirens.injections, 100)
    assert np.sqrt(drawn["mass_1"] * drawn["mass_2"]).mean(axis=1) == pytest.approx([30] * 2, 0.04)


def test_a_saved_fit_keeps_its_cosmological_prior(fit, tmp_path):
    fit.save(tmp_path / "fit", report=False)
    assert bhpop.load_fit(tmp_path / "fit", SIRENS).model.free_parameters == ["H0"]
    assert bhpop.model(fit.model, spin="gaussian-chi-eff").population.cosmological == ("H0",)


def test_samples_count_only_where_injections_reach(mock):
    """At a high H0 the population has heavier apparent masses than any injection."""
    model = bhpop.model("truncated", priors={"H0": WIDE["H0"]})
    first, *rest = mock.events
    stretch = np.where(
        np.arange(len(first.samples)) % 4,
        1,
        1.03 * 100 / first.samples.source_frame(model.cosmology).mass_1,
    )
    heavier = replace(first.samples, mass_1_detector=first.samples.mass_1_detector * stretch)
    events = replace(mock.events, events=[replace(first, samples=heavier), *rest])
    points = bhpop.Likelihood(model, events, mock.injections).full.samples
    assert points.sizes[0] <= 0.75 * len(heavier) and points.columns["mass_1"].max() <= 100


def test_fixed_values_are_a_cosmology_and_cost_nothing():
    model = bhpop.model("truncated", priors={"H0": 95, "w0": -0.8})
    assert model.cosmology.name == "H0=95,Om0=0.3065,w0=-0.8"
    assert model.population.apparent is model.population and "H0" not in model.parameters
    expected = astropy_of((95, 0.3065, -0.8)).luminosity_distance(1.0).value
    assert np.exp(model.cosmology.log_distance(np.array(1.0))) == pytest.approx(expected, rel=1e-6)


def test_a_components_own_parameter_is_not_the_cosmologys():
    own = bhpop.density(lambda mass_1, w0: mass_1**-w0)
    model = bhpop.model(bhpop.Model("mine", own, parameters={"w0": 2.0}, mass_range=(5, 100)))
    assert model.cosmology.name == "Planck15_LAL" and not model.population.cosmological


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bhpop.simulate(SIRENS, {"H0": 0.7}, n_events=5), "H0 = 0.7 has no meaning"),
        (lambda: bhpop.model(SIRENS, priors={"H0": "Uniform(0, 99)"}), "leaves the range"),
        (lambda: bhpop.model(SIRENS, priors=WIDE).complete({"H0": 150}), "outside its prior"),
        (lambda: bhpop.model(SIRENS, priors={"h0": 70}), "choose from H0"),
        (lambda: bhpop.model(SIRENS, priors={"H0": (20, 140)}), "H0 is one number"),
        (lambda: bhpop.model(SIRENS, priors={"centre": "[20, 40]"}), "centre is one number"),
        (
            lambda: replace(SIRENS, parameters={"centre": 30, "H0": [20, 140]}).complete(),
            "one number",
        ),
        (lambda: bhpop.model(SIRENS, cosmology=FlatwCDM(0.7, 0.3)), "H0 must be from"),
        (lambda: bhpop.model(SIRENS, cosmology="H0=70,Om0=3"), "Om0 must be from"),
        (
            lambda: bhpop.model(SIRENS, cosmology=LambdaCDM(70, 0.3, 0.5), priors={"H0": 70}),
            "needs a flat cosmology",
        ),
        (
            lambda: bhpop.forecast("truncated", bhpop.model("truncated", priors=WIDE)),
            "so the truth needs one too",
        ),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(bhpop.BhpopError, match=message):
        make()


def test_a_simulators_detections_follow_its_cosmology():
    def draw(rng, redshift, centre):
        masses = np.sort(centre * rng.lognormal(0, 0.1, (2, len(redshift))), axis=0)
        return {"mass_1": masses[1], "mass_2": masses[0]}

    rate = bhpop.density(lambda redshift: (1 + redshift) ** 2)
    options = {"parameters": {"centre": 30.0}, "rate": rate, "mass_range": (10, 70)}
    drawn, exact = (
        bhpop.simulate(model, {"H0": 110}, n_events=400, n_samples=20, n_injections=1000)
        for model in (bhpop.Simulator("drawn", draw, **options), SIRENS)
    )
    assert drawn.info["rate"] == pytest.approx(exact.info["rate"], rel=0.04)
    assert drawn.sources["redshift"].mean() == pytest.approx(exact.sources["redshift"].mean(), 0.1)


@pytest.mark.validate
@pytest.mark.parametrize("name", ["power-law-peak", "metallicity-progenitor"])
def test_forward_draws_follow_the_density_in_another_cosmology(name):
    model, values = bhpop.model(name, priors=WIDE), {"H0": 120, "Om0": 0.8, "w0": -1.5}
    assert draws_against_density(model, values, 200_000, np.random.default_rng(0)) > 1e-3


@pytest.mark.validate
def test_the_information_gives_the_width_of_h0_that_fits_give():
    model = bhpop.model(SIRENS, priors={"H0": WIDE["H0"], "centre": "Uniform(20, 40)"})
    options = {"values": {"H0": 90}, "detector": "o4b", "sizes": [200], "precision_only": True}
    (check,) = bhpop.forecast(model, catalogs=4, **options).info["checks"]
    print(check)
    assert check["width_ratios"]["H0"] == pytest.approx(1, abs=0.15)


@pytest.mark.validate
def test_ln_l_differences_match_gwpopulations_cosmological_model(real, reference, data, peer):
    model = bhpop.model("power-law-peak", priors=WIDE)
    likelihood = bhpop.Likelihood(model, *real("power-law-peak"))
    typical = {name: float(column[0]) for name, column in model.complete().items()}
    points = [typical | {"H0": float(hubble)} for hubble in (140, 35, 67.9, 50, 85, 100, 120)]
    points += [typical | {"H0": 80.0, "Om0": 0.6, "mpp": 31.0}, typical | {"w0": -1.6, "lamb": 2.0}]
    points += [typical | {"H0": 130.0, "mmax": 72.0, "mpp": 27.0, "mmin": 4.6, "lamb": 2.0}]
    ours = likelihood({name: [point[name] for point in points] for name in typical})
    entry = reference["power-law-peak"]
    request = {
        "events": [data / f for f in entry["events"]],
        "injections": data / entry["injections"],
    }
    request |= {"cosmology": True, "max_redshift": likelihood.model.limits.max_redshift}
    # At H0 = 140 gwpopulation counts samples that no injection reaches, unless they are cut.
    for heaviest, first in ((None, 1), (100, 0)):
        theirs = peer(**request, points=points, grid=(4000, 2000), heaviest_sample=heaviest)
        gaps = ours - theirs["log_likelihood"]
        print("with samples up to", heaviest, (gaps - gaps[2]).round(3))
        assert np.ptp(gaps[first:]) < 0.05


@pytest.mark.validate
def test_800_o5_events_recover_h0_on_the_command_line(tmp_path):
    mock, out = tmp_path / "mock", tmp_path / "fit"
    simulate = "simulate --model power-law-peak --set H0=95 --detector o5 --n-events 800"
    assert main([*simulate.split(), "--out", str(mock)]) == 0
    files = ["--events", str(mock / "events.h5"), "--injections", str(mock / "injections.h5")]
    prior = ["--prior", "H0=Uniform(20, 140)"]
    assert main(["fit", "--model", "power-law-peak", *prior, *files, "--out", str(out)]) == 0
    found = json.loads((out / "summary.json").read_text())["parameters"]["H0"]
    print(found)
    assert abs(found["median"] - 95) < found["q95"] - found["q05"] < 50
