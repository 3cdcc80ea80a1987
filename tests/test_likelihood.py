"""The likelihood against plain sums, reference values and gwpopulation."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from helpers import REFERENCED, prior_at

import bhpop
from bhpop.catalogs.events import Catalog
from bhpop.likelihood.compression.picks import compressed, importance_at

VALUES = {"m_min": 5.0, "alpha_1": -2.0, "beta": 1.5, "m_break": 60.0, "kappa": 2.0}


def plain_weights(samples, cosmology):
    """`truncated` at VALUES over the sampling prior, with astropy and no bhpop code."""
    grid = np.linspace(1e-5, 8, 40_001)
    distances = cosmology.luminosity_distance(grid).value
    z = np.interp(samples.luminosity_distance, distances, grid)
    m1, m2 = samples.mass_1_detector / (1 + z), samples.mass_2_detector / (1 + z)
    area = 60 * (60 / 5 - 1) + 60 * (1 - (100 / 60) ** -19) / 19
    primary = (m1 / 60) ** np.where(m1 < 60, -2, -20) / area
    secondary = 2.5 * m2**1.5 / (m1**2.5 - 5**2.5)
    volume = 4 * np.pi * cosmology.differential_comoving_volume(z).value / 1e9
    rate = primary * secondary * (1 + z) ** 2 * volume / (1 + z)
    jacobian = (1 + z) ** 2 * np.interp(z, grid, np.gradient(distances, grid))
    return rate * ((m2 >= 5) & (m1 <= 100) & (z <= 1.5)) / (np.exp(samples.log_prior) * jacobian)


@pytest.mark.parametrize("hubble", [67.9, 73.0])
def test_every_term_matches_plain_sums_with_unequal_sample_counts(mock, hubble):
    events = Catalog(
        [replace(e, samples=e.samples[: 100 + 13 * i]) for i, e in enumerate(mock.events)]
    )
    cosmology = FlatLambdaCDM(hubble, 0.3065)
    model = bhpop.model("truncated", cosmology=cosmology, max_redshift=1.5)
    result = bhpop.Likelihood(model, events, mock.injections).evaluate(VALUES)
    weights = [plain_weights(event.samples, cosmology) for event in events]
    found, total = (
        plain_weights(mock.injections.samples, cosmology),
        mock.injections.total_generated,
    )
    detections = found.sum() / total * mock.injections.analysis_time
    expected = sum(np.log(w.mean() / detections) for w in weights)
    selection = (found**2).sum() / found.sum() ** 2 - 1 / total
    variance = sum(w.var() / len(w) / w.mean() ** 2 for w in weights) + len(events) ** 2 * selection
    assert result.log_likelihood[0] == pytest.approx(expected, abs=5e-3)
    assert result.variance[0] == pytest.approx(variance, rel=1e-3)
    assert np.exp(result.log_detections[0]) == pytest.approx(detections, rel=1e-4)
    assert result.effective_injections[0] == pytest.approx(1 / selection, rel=1e-3)
    effective = [w.sum() ** 2 / (w**2).sum() for w in weights]
    assert result.effective_samples[0] == pytest.approx(effective, rel=1e-3)


def test_too_few_effective_injections_give_zero_likelihood(mock):
    few = replace(mock.injections, samples=mock.injections.samples[:3000])
    model = bhpop.model("truncated", min_mass=5)
    result = bhpop.Likelihood(model, mock.events, few).evaluate(model.draw_prior(200))
    supported = np.isfinite(result.event_log_likelihood).all(axis=1)
    enough = result.effective_injections[supported] > 4 * len(mock.events)
    assert enough.any() and not enough.all()
    assert np.array_equal(np.isfinite(result.log_likelihood[supported]), enough)


def test_single_precision_holds_where_densities_underflow(mock):
    model = bhpop.Model(
        "faint",
        bhpop.log_density(lambda log_mass_1, alpha: -300 - alpha * log_mass_1),
        parameters={"alpha": "Uniform(1, 4)"},
        mass_range=(5, 100),
    )
    single, double = (
        bhpop.Likelihood(model, mock.events, mock.injections, precision)({"alpha": [2, 3, 4]})
        for precision in ("single", "double")
    )
    assert np.isfinite(double).all()
    assert single == pytest.approx(double, abs=0.01)


def test_gradient_matches_finite_differences(mock):
    likelihood = bhpop.Likelihood(bhpop.model("evolving-progenitor"), mock.events, mock.injections)
    point = {name: column[0] for name, column in likelihood.model.complete().items()}
    assert likelihood(point)[0] == pytest.approx(likelihood.value_and_gradient(point)[0], abs=2e-3)
    gradient = likelihood.value_and_gradient(point)[1]
    for name, span in prior_at(likelihood.model, [0, 1]).items():
        step = 0.1 * np.ptp(span)
        values = likelihood(point | {name: point[name] + step * np.array([-2, -1, 1, 2])})
        change = values @ np.array([1, -8, 8, -1]) / 6
        assert 2 * step * gradient[name] == pytest.approx(change, rel=0.02, abs=2e-3), name


def test_the_code_for_a_gpu_gives_the_same_likelihood(mock, monkeypatch):
    def results(max_redshift):
        model = bhpop.model("evolving-truncated", max_redshift=max_redshift)
        likelihood = bhpop.Likelihood(model, mock.events, mock.injections)
        values = likelihood({"b_1": np.linspace(0, 3, 70)})
        return [*values, *likelihood.value_and_gradient({})[1].values()]

    on_cpu = results(1.5)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # Another limit makes another population, which is compiled anew.
    assert results(1.5 + 1e-9) == pytest.approx(on_cpu, abs=2e-3)


def test_compressed_sums_are_unbiased(mock):
    full, rng = (
        bhpop.Likelihood(mock.model, mock.events, mock.injections).full,
        np.random.default_rng(0),
    )
    draws, importance = full.model.complete(VALUES), importance_at(full, full.model.draw_prior(8))
    quotas = np.append(np.full(len(mock.events), 64), 4096)
    few = [compressed(full.samples, importance, quotas, rng) for _ in range(100)]
    assert all((part.sizes <= quotas).all() for part in few)

    def sums(result):
        events = result.event_log_likelihood[0] + result.log_detections
        return np.exp(np.append(events, result.log_detections))

    ratios = np.array([sums(replace(full, samples=part)(draws)) for part in few]) / sums(
        full(draws)
    )
    assert 0 < ratios[:, -1].std() < 0.05
    assert (abs(ratios.mean(axis=0) - 1) < 4 * ratios.std(axis=0) / 10).all()


def test_the_traced_likelihood_works_under_jit_grad_and_vmap(mock):
    model = mock.model.with_priors(m_min=5.0)
    likelihood = bhpop.Likelihood(model, mock.events, mock.injections)
    point, kappas = {n: x for n, x in VALUES.items() if n != "m_min"}, np.array([1.0, 2, 3])
    function, expected = likelihood.as_jax(), likelihood.evaluate(point | {"kappa": kappas})
    mapped = jax.jit(jax.vmap(lambda kappa: function(point | {"kappa": kappa})))
    assert np.array(mapped(kappas)) == pytest.approx(expected.log_likelihood, abs=1e-3)
    slope = np.diff(likelihood(point | {"kappa": [1.9, 2.1]}))[0] / 0.2
    assert jax.grad(function)(point)["kappa"] == pytest.approx(slope, abs=0.01)
    details = likelihood.as_jax(details=True)(point | {"rate": 30})
    assert details.variance == pytest.approx(expected.variance[1], rel=1e-3)
    assert details.expected_count == pytest.approx(
        30 * np.exp(expected.log_detections[1]) / 1.2**2, rel=1e-4
    )
    with pytest.raises(bhpop.BhpopError, match="give a value for alpha_1"):
        function({"kappa": 2.0})


@pytest.mark.parametrize("name", [name for name in REFERENCED if name != "power-law-peak"])
def test_differences_match_the_reference(name, real, reference):
    points = reference[name]["fixed_points"]
    values = {key: [point["values"][key] for point in points] for key in points[0]["values"]}
    result = bhpop.Likelihood(bhpop.model(name), *real(name))(values)
    errors = result - result[0] - [point["log_likelihood_minus_first"] for point in points]
    print(name, "largest error in ln L:", np.abs(errors).max())
    assert np.abs(errors).max() < 0.05


def peak_points(spins):
    rng = np.random.default_rng(0)
    spans = {"alpha": (3, 4.2), "beta": (0, 4), "mmin": (3.7, 6), "mmax": (72, 98)}
    spans |= {"lam": (0.01, 0.09), "mpp": (30, 36), "sigpp": (1.5, 8), "delta_m": (1.5, 8)}
    spans |= {"lamb": (1, 5)} | (
        {"mu_chi_eff": (0, 0.1), "sigma_chi_eff": (0.08, 0.2)} if spins else {}
    )
    return {name: rng.uniform(*span, 12) for name, span in spans.items()}


# gwpopulation's default normalisation grid, 1000 × 500, is itself off by up to 0.09 in ln L.
GRID = (4000, 2000)


def assert_agreement(likelihood, values, peer, **request):
    ours = likelihood.evaluate(values)
    points = [{name: column[row] for name, column in values.items()} for row in range(12)]
    theirs = peer(points=points, grid=GRID, **request)
    errors = ours.log_likelihood - theirs["log_likelihood"]
    volume = np.exp(ours.log_detections) / theirs["sensitive_volume"]
    variance = ours.variance / theirs["variance"]
    print("ln L, variance, volume:", np.ptp(errors), abs(variance - 1).max(), abs(volume - 1).max())
    assert np.ptp(errors) < 0.05
    assert variance == pytest.approx(1, rel=0.02)
    assert volume == pytest.approx(1, rel=0.02)


@pytest.mark.validate
@pytest.mark.parametrize("spins", [False, True])
def test_power_law_peak_matches_gwpopulation_on_the_real_events(spins, real, data, peer):
    model = bhpop.model("power-law-peak", spin="gaussian-chi-eff" if spins else None)
    folder = data / "gwtc3"
    files = {
        "events": [folder / "o1o2", folder / "o3"],
        "injections": folder / "injections_o1o2o3.h5",
    }
    likelihood = bhpop.Likelihood(model, *real("power-law-peak"))
    assert_agreement(likelihood, peak_points(spins), peer, spins=spins, **files)


@pytest.mark.validate
def test_component_spins_match_gwpopulation(data, peer):
    events, injections = data / "gwtc3/o3_with_spins", data / "gwtc3/injections_o3.h5"
    model = bhpop.model("power-law-peak", spin="gaussian-components")
    likelihood = bhpop.Likelihood(
        model, bhpop.read_events(events), bhpop.read_injections(injections)
    )
    spans = {"mu_chi": (0, 0.3), "sigma_chi": (0.25, 0.5), "xi_spin": (0, 1)}
    spans |= {"mu_spin": (-0.3, 1), "sigma_spin": (0.8, 3)}
    rng = np.random.default_rng(1)
    values = peak_points(False) | {name: rng.uniform(*span, 12) for name, span in spans.items()}
    files = {"events": [events], "injections": injections}
    assert_agreement(likelihood, values, peer, spins="components", **files)


@pytest.mark.validate
def test_gwpopulation_agrees_on_an_exported_mock_catalog(peer, tmp_path):
    mock = bhpop.simulate("power-law-peak", n_events=60, seed=1)
    frames, injections = bhpop.to_gwpopulation(mock.events, mock.injections)
    columns = {f"events/{name}": np.concatenate([f[name] for f in frames]) for name in frames[0]}
    columns["events/event"] = np.repeat(np.arange(len(frames)), [len(f["prior"]) for f in frames])
    np.savez(
        tmp_path / "mock.npz", **columns, **{f"injections/{n}": c for n, c in injections.items()}
    )
    likelihood = bhpop.Likelihood(mock.model, mock.events, mock.injections)
    assert_agreement(likelihood, peak_points(False), peer, exported=tmp_path / "mock.npz")
