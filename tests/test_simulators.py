"""Models with draws and no density, against the same physics given as a density."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import ks_2samp, kstest, multivariate_normal, norm
from twins import DENSITY, EXAMPLES, OPTIONS, SIMULATOR, TWINS, plain

import bhpop
from bhpop.cli import main
from bhpop.populations import registry
from bhpop.populations.core.marginals import marginals
from bhpop.sbi_runs import evidence
from bhpop.sbi_runs.simulations import Design
from bhpop.simulators.detector.sensitivity import find_detector
from bhpop.simulators.sources.spins import draw_detected
from bhpop.studies.posterior.likeness import likeness
from bhpop.studies.posterior.simulator_checks import _Simulations


def weighted(rng, redshift, m_peak, width):
    """Drawn too widely, and with (1 + z)^0.7 of the rate in the weights."""
    drawn = plain(rng, redshift, m_peak, 1.3 * width)
    scores = sum(np.log(mass / m_peak) ** 2 for mass in drawn.values()) / (2 * width**2)
    return drawn | {"weight": 1.69 * np.exp(scores / 1.69 - scores) * (1 + redshift) ** 0.7}


def spinning(rng, redshift, m_peak, width):
    return plain(rng, redshift, m_peak, width) | {"chi_eff": rng.normal(0.4, 0.1, len(redshift))}


def with_spin_law(model):
    spin = {"mu_chi_eff": 0.4, "sigma_chi_eff": 0.1}
    return bhpop.model(model, spin="gaussian-chi-eff", priors=spin)


@pytest.mark.parametrize("case", ["plain", "weighted", "own spins", "spin law"])
def test_detections_are_those_of_the_density(case):
    draw = {"weighted": weighted, "own spins": spinning}.get(case, plain)
    simulator = bhpop.Simulator("same", draw, **OPTIONS)
    simulator = with_spin_law(simulator) if case == "spin law" else simulator
    density = with_spin_law(DENSITY) if "spin" in case else DENSITY
    values, rng = {"m_peak": [12, 30], "width": [0.6, 0.3]}, np.random.default_rng(0)
    ours, exact = (
        draw_detected(m, m.complete(values | {"kappa": kappa}), 4000, find_detector("o3"), rng)
        for m, kappa in ((simulator, 2.0 if case == "weighted" else 2.7), (density, 2.7))
    )
    assert ours.log_yearly == pytest.approx(exact.log_yearly, abs=0.04)
    for row in range(2):
        assert len(np.unique(ours.mass_1[row])) > 0.985 * 4000
        for name, column in exact.columns(row).items():
            assert ks_2samp(ours.columns(row)[name], column).pvalue > 1e-3, name


@pytest.mark.validate
@pytest.mark.parametrize("name", TWINS)
def test_the_twins_of_the_campaigns_have_the_same_physics(name):
    draws, rng = TWINS[name][1].draw_prior(3), np.random.default_rng(0)
    ours, exact = (draw_detected(m, draws, 20_000, find_detector("o3"), rng) for m in TWINS[name])
    for row in range(3):
        for key, column in exact.columns(row).items():
            assert ks_2samp(ours.columns(row)[key], column).pvalue > 1e-3, key


def test_the_total_rate_and_the_spectrum_are_those_of_the_density():
    draws = DENSITY.complete({"m_peak": [8, 30], "width": [0.7, 0.3]})
    ours, exact = (marginals(m.population, draws, 0.5) for m in (SIMULATOR, DENSITY))
    assert ours.log_total == pytest.approx(exact.log_total, abs=0.01)
    assert ours.ratio_density == pytest.approx(exact.ratio_density, abs=0.12)
    for share in (0.1, 0.5, 0.99):
        assert ours.mass_quantile(share) == pytest.approx(exact.mass_quantile(share), rel=0.02)


def test_the_heavier_hole_keeps_its_own_spin():
    def draw(rng, redshift, m_peak, width):
        drawn = plain(rng, redshift, m_peak, width)
        for n in "12":
            drawn[f"a_{n}"] = drawn[f"cos_tilt_{n}"] = np.tanh(drawn[f"mass_{n}"] / 50)
        return drawn

    model = bhpop.Simulator("tied", draw, **OPTIONS)
    found = draw_detected(
        model, model.complete(), 50, find_detector("o3"), np.random.default_rng(0)
    )
    assert (found.mass_1 > found.mass_2).all() and "chi_p" in found.spins
    assert found.spins["a_1"] == pytest.approx(np.tanh(found.mass_1 / 50))
    assert found.spins["cos_tilt_2"] == pytest.approx(np.tanh(found.mass_2 / 50))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda m: {"mass_2": m * np.nan}, "returns mass_2 = NaN"),
        (lambda m: {"mass_1": -m}, "returns mass_1 = -"),
        (lambda m: {"mass_1": m[1:]}, "wrong shape: mass_1"),
        (lambda m: {"weights": m}, "unknown column 'weights'"),
        (lambda m: {"weight": m * np.inf}, "returns weight = inf"),
        (lambda m: {"weight": 0 * m}, "almost no detectable binaries"),
        (lambda m: {"chi_eff": 0 * m + 2}, "returns chi_eff = 2"),
        (lambda m: {"chi_eff": 0 * m}, "in some calls only"),
        (lambda m: {"a_1": 0 * m}, "a_1, which is none of"),
        (lambda m: {"mass_1": m.astype(str)}, "not real numbers"),
        (lambda m: {"mass_1": 10 * m}, "outside 2 to 100 M☉"),
        (lambda m: 1 / 0, r"test_simulators.py, line \d+\) failed with ZeroDivisionError"),
    ],
)
def test_a_fault_is_reported_with_the_parameters_that_caused_it(fault, cause):
    def draw(rng, redshift, m_peak):
        mass = np.full(len(redshift), m_peak)
        return {"mass_1": mass, "mass_2": mass} | (fault(mass) if m_peak > 30 else {})

    model = bhpop.Simulator("faulty", draw, parameters={"m_peak": "Uniform(8, 40)"})
    rng = np.random.default_rng(0)
    with pytest.raises(bhpop.BhpopError, match=f"{cause}.*m_peak = 33"):
        draw_detected(model, model.complete({"m_peak": 33}), 1, find_detector("o3"), rng)


def test_a_simulator_must_follow_its_generator_and_name_its_arguments():
    for draw, cause in (
        (lambda rng, redshift: plain(np.random.default_rng(), redshift, 9, 1), "the same seed"),
        (lambda rng, z: None, "must be rng and redshift"),
        (lambda rng, redshift, slope: None, "'slope', which is not among parameters"),
        (lambda rng, redshift: (redshift, redshift), "must return a dict"),
    ):
        with pytest.raises(bhpop.BhpopError, match=cause):
            bhpop.Simulator("wrong", draw, parameters={}, rate=SIMULATOR.rate)


def test_a_fingerprint_follows_the_draws():
    def shifted(rng, redshift, m_peak, width):
        return plain(rng, redshift, 1.002 * m_peak, width)

    own, same, other = (
        registry.fingerprint(replace(model, name="one"))
        for model in (SIMULATOR, *(bhpop.Simulator("x", f, **OPTIONS) for f in (plain, shifted)))
    )
    assert not registry.difference(own, same) and "other physics" in registry.difference(own, other)


def test_a_mock_is_fitted_by_the_density_and_what_needs_one_names_the_way_on(tmp_path, capsys):
    model, out = f"--model {EXAMPLES / 'simulator.py'}", f"--no-report --out {tmp_path}"
    assert main(f"simulate {model} --set m_peak=20 --rate 20 {out}/mock".split()) == 0
    events = bhpop.read_events(tmp_path / "mock")
    injections = bhpop.read_injections(tmp_path / "mock/injections.h5")
    fit = bhpop.fit(DENSITY, events, injections, effective_draws=100)
    for name, truth in {"m_peak": 20, "width": 0.4, "rate": 20}.items():
        assert abs(fit.posterior[name].mean() - truth) < 3 * fit.posterior[name].std()
    data = f"--events {tmp_path}/mock --injections {tmp_path}/mock/injections.h5"
    for command in (f"fit {data}", "recover"):
        assert main(f"{command} {model} {out}/none".split()) == 1
        assert "has none. Use `bhpop train`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("q", "spin", "expected"),
    [
        (1, 0, (0.95173, 0.68646, 0)),
        (0.5, 0, (0.96045, 0.62341, 156.7)),
        (0.5, 0.7, (0.96045, 0.69190, 1365.1)),
    ],
)
def test_the_remnants_of_the_example_are_those_of_precession(q, spin, expected):
    example = runpy.run_path(EXAMPLES / "hierarchical.py")
    spins = np.zeros((2, 3, 1))
    spins[0, 0] = spin
    binary = example["Binaries"](np.array([[1], [q]]) / (1 + q), spins)
    found = example["remnant_mass"](binary), example["remnant_spin"](binary)
    assert np.hstack([*found, example["kick"](binary, 0)]) == pytest.approx(expected, rel=3e-4)


def test_the_likeness_test_finds_a_peak_and_holds_its_false_alarms():
    rng = np.random.default_rng(0)
    pool = {name: rng.normal(size=5000) for name in "ab"}

    def judged(events):
        """The mean and the width of `a` are fitted."""
        picks = rng.integers(5000, size=(300, len(own := events["a"])))
        fitted = pool | {"a": own.mean() + own.std() * pool["a"]}
        catalogs = np.vstack([own, fitted["a"][picks]])
        return likeness(events, fitted, picks, np.c_[catalogs.mean(1), catalogs.std(1)])

    own = [judged({"a": rng.normal(size=40), "b": rng.normal(size=40)}) for _ in range(40)]
    assert kstest([found["p_value"] for found in own], "uniform").pvalue > 0.01
    peaked = np.append(rng.normal(size=80), rng.normal(1.5, 0.05, 20))
    found = judged({"a": rng.normal(size=100), "b": peaked})
    assert not found["passes"] and found["quantity"] == "b"
    assert 1.2 < found["range"][0] < 1.5 < found["range"][1] < 1.8 and found["observed"] >= 18


@pytest.mark.parametrize("bias", [0, 0.2])
def test_calibration_near_a_posterior_passes_the_exact_one_and_finds_a_bias(bias, monkeypatch):
    """Events are unit normals about a mean that has a unit normal prior."""
    rng = np.random.default_rng(0)

    def given(events):
        centre, width = events.sum() / (len(events) + 1) + bias, (len(events) + 1) ** -0.5
        return SimpleNamespace(draw_allowed=lambda n, rng: rng.normal(centre, width, (n, 1)))

    def at(_, truths, count):
        return [truths[:, None] + rng.normal(size=(len(truths), count, 1))]

    monkeypatch.setattr(_Simulations, "at", at)
    model = SimpleNamespace(latent_names=lambda: ["mean"])
    network = SimpleNamespace(given=given, event_range=(20, 500), model=model)
    found = _Simulations(network, rng, None).calibration(rng.normal(1.5, 1, (100, 1)))
    assert found["passes"] == (not bias)
    # The biased truths take up half of the bias.
    assert found["parameters"]["mean"]["offset"] == pytest.approx(bias * 10 / 2, abs=0.2)


def test_later_rounds_fill_the_prior_where_the_posterior_lies_and_reuse_what_is_there():
    design, rng = Design(SIMULATOR, 0), np.random.default_rng(0)
    first, draws = design.numbers(300, [], None), rng.normal([1, 0, 0], 0.2, (4000, 3))
    second = design.numbers(300, first, draws)
    assert first == list(range(300)) and len(set(second) - set(first)) == 300 < len(second)
    # The prior at one standard deviation falls outward, and so must the simulations.
    offsets = design.latent[second] - [1, 0, 0]
    near = offsets[np.linalg.norm(offsets, axis=1) < 0.7]
    assert near[:, 0].mean() == pytest.approx(-(0.7**2) / 5, abs=0.025)
    design.require_covered(second, draws)
    with pytest.raises(bhpop.BhpopError, match="moved out of the region"):
        design.require_covered(second, draws - [0.8, 0, 0])


def test_a_slow_simulator_is_called_once_a_simulation_and_resumes(tmp_path, monkeypatch):
    calls = []

    def counted(rng, redshift, m_peak, width):
        calls.append((float(m_peak), len(redshift)))
        assert len(calls) != 150
        return plain(rng, redshift, m_peak, width)

    monkeypatch.setattr("bhpop.sbi_runs.training.CATALOGS", 800)
    monkeypatch.setattr("bhpop.simulators.sources.simulator_source.SLOW_CALL", 1)
    monkeypatch.setattr("bhpop.sbi_runs.optimisation.CHECKS", 2)
    model = bhpop.Simulator("counted", counted, **OPTIONS)
    events, other = (
        bhpop.simulate(DENSITY, n_events=n, n_samples=200, n_injections=1000).events
        for n in (10, 9)
    )
    options = {"simulations": 200, "rounds": 2, "minutes": 0.02, "events": events}
    with pytest.raises(bhpop.BhpopError, match="AssertionError"):
        bhpop.train(model, work_folder=tmp_path / "work", **options)
    training = bhpop.train(model, work_folder=tmp_path / "work", **options)
    runs = [value for value, size in calls if size == 64 * 128]
    assert len(set(runs)) == 200 and len(runs) < 215
    with pytest.raises(bhpop.BhpopError, match=r"was trained for only \d+ steps"):
        bhpop.evidence(training, training, events=events)
    with pytest.raises(bhpop.BhpopError, match="for one catalog"):
        bhpop.infer(
            bhpop.estimator(training.save(tmp_path / "out", report=False), model=model), other
        )


def test_neural_evidences_are_those_of_a_closed_form(monkeypatch):
    """Events are normal about a mean with a unit normal prior; the models differ in their width."""
    monkeypatch.setattr(evidence, "COMPONENTS", 2)
    rng, exact, simulated = np.random.default_rng(0), [], []
    observed = rng.normal(0.5, 1.3, (30, 1))
    for width, mean in ((1.0, 0.3), (1.5, 0.8), (1.2, 0.5)):
        exact.append(multivariate_normal(cov=width**2 * np.eye(30) + 1).logpdf(observed[:, 0]))
        posterior = norm(observed.sum() / (30 + width**2), width / np.sqrt(30 + width**2))
        log_occam = norm.logpdf(mean) - posterior.logpdf(mean)
        simulated.append(evidence.Simulated(log_occam, rng.normal(mean, width, (40_000, 1))))
    found = evidence.log_evidences(simulated, observed, lambda x: np.hstack([x, x**2]))
    assert np.diff(found) == pytest.approx(np.diff(exact), abs=0.15)


@pytest.mark.validate
def test_a_simulator_is_trained_inferred_and_recovered(tmp_path):
    model, out = f"--model {EXAMPLES / 'simulator.py'}", f"--out {tmp_path}"
    sizes, network = "--min-events 50 --max-events 100", f"--estimator {tmp_path}/network"
    assert main(f"train {model} {sizes} --minutes 4 {out}/network".split()) == 0
    assert main(f"simulate {model} --n-events 100 --no-report {out}/mock".split()) == 0
    assert main(f"infer {model} {network} --events {tmp_path}/mock {out}/neural".split()) == 0
    neural = bhpop.load_fit(tmp_path / "neural", EXAMPLES / "simulator.py")
    events = bhpop.read_events(tmp_path / "mock")
    exact = bhpop.fit(DENSITY, events, bhpop.read_injections(tmp_path / "mock/injections.h5"))
    print(neural, exact, sep="\n")
    assert "rate" in neural.posterior.draws and (tmp_path / "neural/predictions.png").exists()
    assert neural.info["checks"]["likeness"]["passes"]
    for name, draws in neural.posterior.draws.items():
        assert draws.mean() == pytest.approx(exact.posterior[name].mean(), abs=0.5 * draws.std())
        assert draws.std() == pytest.approx(exact.posterior[name].std(), rel=0.25)
    assert main(f"recover {model} {network} --catalogs 40 {out}/recovery".split()) == 0
    recovery = bhpop.load_recovery(tmp_path / "recovery")
    assert recovery.info["calibrated"] and recovery.info["failed"] < 3
