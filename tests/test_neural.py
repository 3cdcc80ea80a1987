"""The neural route: its summaries, training, files, refusals and correction."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import planted_faults
import pytest
import torch
from helpers import assert_plots, prior_at

import bhpop
from bhpop.catalogs.events import Catalog
from bhpop.cli import main
from bhpop.runtime.storage.checkpoint import Checkpoint
from bhpop.sbi_runs import training
from bhpop.sbi_runs.estimator import SHIPPED_FOLDER
from bhpop.sbi_runs.summaries import SCALES, Summaries
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.measurement.observations import Observations
from bhpop.studies.validation.two_routes import agreement

O3 = bhpop.detector("o3")
SHIPPED = "evolving-progenitor"
SMALL = {"min_events": 20, "max_events": 40, "catalogs": 1280}


@pytest.fixture(scope="module")
def small_model(mock):
    return bhpop.model("truncated", priors={n: mock.truth[n] for n in ("m_min", "m_break", "beta")})


@pytest.fixture(scope="module")
def trained(small_model, tmp_path_factory):
    return bhpop.train(small_model, **SMALL | {"catalogs": 2560}).save(
        tmp_path_factory.mktemp("trained") / "network"
    )


@pytest.fixture(scope="module")
def bump():
    return bhpop.simulate(SHIPPED, n_events=40, n_samples=1000, n_injections=50_000)


@pytest.mark.parametrize(
    ("spin", "detector"),
    [
        ("none", "o3"),
        ("gaussian-chi-eff", "o1o2"),
        pytest.param("fiducial", "o3", marks=pytest.mark.validate),
    ],
)
def test_samples_and_simulated_data_give_the_same_summary_under_any_sampling_prior(spin, detector):
    model, rng = bhpop.model("truncated", spin=spin), np.random.default_rng(0)
    mock = bhpop.simulate(model, detector=detector, n_events=30, n_samples=8000, n_injections=1000)
    observed = {n[9:]: c for n, c in mock.sources.items() if n.startswith("observed_")}
    summaries = Summaries(O3, model.population.spin_columns)
    expected = summaries.of_events(mock.events)

    def tilted(event):
        odds = event.samples.mass_ratio**0.5
        samples = replace(event.samples, log_prior=event.samples.log_prior + np.log(odds))
        return replace(event, samples=samples[rng.random(len(odds)) < odds])

    direct = summaries.of_data(Observations(**observed), bhpop.detector(detector))
    other = summaries.of_events(Catalog([tilted(event) for event in mock.events]))
    # The limit is 0.05 in each ln(width) and correlation, and 0.015 in each mean spin.
    units = {f"width in {name}": width[1] for name, (_, width) in SCALES.items()}
    units |= {name: SCALES[name][0][1] / 0.3 for name in ("chi_eff", "chi_p")}
    scales = [0.5 if "correlation" in name else units.get(name, 1) for name in summaries.names]
    for found in (direct, other):
        errors = scales * np.sqrt(np.mean((found - expected) ** 2, axis=0))
        print(errors.round(3))
        assert errors.max() < 0.05


def test_a_small_network_finds_the_exact_posterior(trained, small_model, mock):
    neural, exact = (
        bhpop.infer(trained, mock.events),
        bhpop.fit(small_model, mock.events, mock.injections),
    )
    for name, row in agreement(exact.posterior, neural.posterior).items():
        assert abs(row["shift"]) < 0.5 and 0.8 < row["width_ratio"] < 1.3
        table = prior_at(small_model, [-6, 6])[name]
        assert (
            table[0] <= neural.posterior[name].min() and neural.posterior[name].max() <= table[-1]
        )
    reordered = bhpop.infer(trained, Catalog(mock.events.events[::-1]))
    assert reordered.posterior["kappa"] == pytest.approx(neural.posterior["kappa"], abs=1e-3)
    corrected = bhpop.infer(trained, mock.events, mock.injections)
    assert corrected.info["log_evidence"] == pytest.approx(exact.info["log_evidence"], abs=0.06)
    assert all(
        abs(row["shift"]) < 0.1 for row in agreement(exact.posterior, corrected.posterior).values()
    )
    assert corrected.info["network"]["efficiency"] > 0.5


def test_the_density_is_that_of_the_draws(trained, mock):
    neural = bhpop.estimator(trained).given(Summaries(O3).of_events(mock.events))
    axis = np.linspace(-5, 5, 301)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    shares = np.exp(neural.log_density(grid)) * (axis[1] - axis[0]) ** 2
    draws = neural.draw(20_000, np.random.default_rng(0))
    assert shares.sum() == pytest.approx(1, abs=2e-3)
    assert shares @ grid == pytest.approx(draws.mean(axis=0), abs=0.02)
    assert shares @ grid**2 == pytest.approx((draws**2).mean(axis=0), rel=0.05)


def test_uncorrected_draws_say_so_and_have_no_evidence(trained, mock, tmp_path, capsys):
    mock.save(tmp_path / "mock", report=False)
    assert (
        main(f"infer --estimator {trained} --events {tmp_path}/mock --out {tmp_path}/out".split())
        == 0
    )
    assert "UNCORRECTED" in capsys.readouterr().out
    fit = bhpop.load_fit(tmp_path / "out")
    assert "log_evidence" not in fit.info and not fit.posterior.stats
    for use in (fit.mass_spectrum, lambda: bhpop.check(fit)):
        with pytest.raises(bhpop.BhpopError, match="--injections"):
            use()


def test_another_model_prior_or_detector_is_refused(trained, small_model):
    other_physics = replace(
        small_model, rate=bhpop.density(lambda redshift, kappa: 2.0 ** (kappa * redshift))
    )
    for options, message in (
        ({"model": "broken-power-law"}, "was made with truncated"),
        (
            {"model": small_model.with_priors(kappa="Uniform(0, 6)")},
            r"kappa = Uniform\(-6, 6\), not",
        ),
        ({"model": bhpop.model(small_model, cosmology="Planck18")}, "cosmology"),
        ({"model": other_physics}, "other physics"),
        ({"detector": "o4"}, "detector o3"),
    ):
        with pytest.raises(bhpop.BhpopError, match=message):
            bhpop.estimator(trained, **options)
    with pytest.raises(bhpop.BhpopError, match="no network is shipped"):
        bhpop.estimator("truncated")


def test_a_network_of_format_1_gives_the_posterior_that_it_gave(real):
    folder = Path(__file__).parent / "stored/1/network"
    found = bhpop.infer(folder, real(SHIPPED)[0]).info["parameters"]["m_tr_dot"]
    assert list(found.values()) == pytest.approx([-1.56, 2.91, 7.45], abs=0.15)


def test_a_network_for_a_plan_refuses_other_runs(trained, real, tmp_path):
    replace(bhpop.estimator(trained), plan=make_plan("gwtc4")).write(tmp_path)
    network = bhpop.estimator(tmp_path, detector="gwtc4")
    for detector in ("o4a", ["o1o2", "o3", "o4a:3"]):
        with pytest.raises(bhpop.BhpopError, match=r"detector o1o2:1.09 o3:0.911 o4a:0.649, not"):
            bhpop.estimator(network, detector=detector)
    with pytest.raises(bhpop.BhpopError, match="is not that of the events' runs"):
        network.posterior(real("power-law-peak")[0])


def test_the_shipped_gwtc4_network_covers_the_stand_ins_reference(data):
    name = "broken-power-law-two-peaks"
    entry = json.loads((data / "gwtc4/reference.json").read_text())[name]
    events = bhpop.read_events([data / folder for folder in entry["events"]])
    found = bhpop.infer(bhpop.estimator(name, detector="gwtc4"), events).info["parameters"]
    for parameter, row in found.items():
        assert row["q05"] < entry["parameters"][parameter]["median"] < row["q95"]


def test_damaged_or_pickled_weights_are_refused(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    whole, weights = (folder / "weights.npz").read_bytes(), dict(np.load(folder / "weights.npz"))
    np.savez(folder / "weights.npz", **weights | {"entry.bias": np.array([print], object)})
    for _ in range(2):
        with pytest.raises(bhpop.BhpopError, match=r"weights.npz: cannot be read"):
            bhpop.estimator(folder)
        (folder / "weights.npz").write_bytes(whole[:5000])


def test_the_shipped_network_refuses_what_is_unlike_its_simulations(bump):
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.rglob("*")) < 5e6
    network = bhpop.estimator(SHIPPED, detector="o3")
    assert len(network.posterior(bump.events)) == 10_000

    def scaled(event, mass=1.0, distance=1.0):
        s = event.samples
        masses = {name: mass * getattr(s, name) for name in ("mass_1_detector", "mass_2_detector")}
        return replace(
            event,
            samples=replace(s, **masses, luminosity_distance=distance * s.luminosity_distance),
        )

    first, *others = bump.events
    for events, message in (
        (others[:19], "trained on 20 to 500 events, not 19"),
        ([scaled(first, mass=40), *others], "mock-00001: its primary mass is unlike"),
        ([scaled(event, distance=0.4) for event in others], "taken together"),
        (bump.events.marked({"observing_plan": "o4 (123456) for 1 yr"}).events, "trained for o3"),
    ):
        with pytest.raises(bhpop.BhpopError, match=message):
            network.posterior(Catalog(events))


def test_poor_weights_hand_over_to_the_exact_sampler(trained, small_model, mock, monkeypatch):
    nearer, honest = np.float32(-1.5) * np.eye(9, dtype=np.float32)[2], Summaries.of_events
    monkeypatch.setattr(Summaries, "of_events", lambda *given: honest(*given) + nearer)
    fit, exact = (
        run(x, mock.events, mock.injections)
        for run, x in ((bhpop.infer, trained), (bhpop.fit, small_model))
    )
    assert fit.info["network"]["continued_with_exact_sampler"]
    assert all(
        abs(row["shift"]) < 0.1 for row in agreement(exact.posterior, fit.posterior).values()
    )


@pytest.mark.validate
def test_the_corrected_real_posterior_meets_the_reference(real, reference):
    fit = bhpop.infer(SHIPPED, *real(SHIPPED))
    print(fit.info["network"]["efficiency"], fit.info["network"]["agreement"])
    gaps = [
        abs(fit.info["parameters"][name][key] - q[key]) / (q["q95"] - q["q05"])
        for name, q in reference[SHIPPED]["parameters"].items()
        for key in ("q05", "median", "q95")
    ]
    print(max(gaps))
    assert max(gaps) < 0.08


def test_real_events_in_the_wrong_mass_frame_are_refused(real):
    def unredshifted(event):
        source = event.samples.source_frame(bhpop.model(SHIPPED).cosmology)
        return replace(
            event,
            samples=replace(
                event.samples, mass_1_detector=source.mass_1, mass_2_detector=source.mass_2
            ),
        )

    events = real(SHIPPED)[0]
    assert bhpop.infer(SHIPPED, events).info["corrected"] is False
    with pytest.raises(bhpop.BhpopError, match="--injections"):
        bhpop.infer(SHIPPED, Catalog(list(map(unredshifted, events))))


@pytest.mark.validate
def test_training_resumes_and_refuses_changed_settings(small_model, tmp_path, monkeypatch):
    options, honest = (
        SMALL | {"catalogs": 512, "work_folder": tmp_path / "work"},
        Checkpoint.writing,
    )

    def interrupted(checkpoint, name):
        if name == training.CHECKPOINT and checkpoint.has(name):
            raise KeyboardInterrupt
        return honest(checkpoint, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "writing", interrupted)
        bhpop.train(small_model, **options)
    first = np.load(tmp_path / "work" / training.CHECKPOINT)["losses"][0]
    with pytest.raises(bhpop.BhpopError, match="whose seed differs"):
        bhpop.train(small_model, seed=1, **options)
    monkeypatch.setattr(training, "run_tasks", None)
    losses = bhpop.train(small_model, **options).info["training"]["validation_losses"]
    assert losses[0] == first > losses[-1]


@pytest.mark.validate
def test_the_weights_with_the_lowest_validation_loss_are_kept(small_model, monkeypatch):
    seen, honest = [], training._loss

    def loss(network, batches):
        if torch.is_grad_enabled():
            return honest(network, batches)
        seen.append(network.entry.bias.cpu().clone())
        return abs(len(seen) - 3)

    monkeypatch.setattr(training, "_loss", loss)
    kept = bhpop.train(small_model, **SMALL | {"catalogs": 512}).estimator.network.entry.bias
    assert torch.equal(kept, seen[2]) and not torch.equal(kept, seen[-1])


@pytest.mark.validate
def test_a_short_training_leaves_a_log_empty(small_model, capsys):
    bhpop.show_progress()
    bhpop.train(small_model, **SMALL, minutes=1e-3)
    assert not capsys.readouterr().err


@pytest.mark.validate
def test_training_stops_on_time_or_on_a_plateau(small_model, monkeypatch):
    assert bhpop.train(small_model, **SMALL, minutes=1e-3).info["training"]["stopped_by"] == "time"
    monkeypatch.setattr(training, "LEARNING_RATE", 0.0)
    record = bhpop.train(small_model, **SMALL | {"catalogs": 512}).info["training"]
    assert (
        record["stopped_by"] == "plateau"
        and len(record["validation_losses"]) < 3 * training.PATIENCE
    )


@pytest.mark.validate
def test_a_crosscheck_passes_a_right_likelihood_and_fails_a_wrong_one(trained, tmp_path):
    options = {"catalogs": 6, "n_events": 30}
    right = bhpop.crosscheck(
        trained, likelihood=planted_faults.right, coverage_catalogs=200, **options
    )
    assert (
        right.info["verdict"]["passes"]
        and right.info["by_size"]["30"]["classifier_accuracy"] < 0.62
    )
    assert 0.8 < right.info["network_coverage"]["30"]["parameters"]["kappa"]["coverage_90"] < 0.98
    assert_plots(right)
    assert "ranks.png" in {path.name for path in right.save(tmp_path / "out").iterdir()}
    wrong = bhpop.crosscheck(
        trained, likelihood=planted_faults.no_selection, coverage_catalogs=0, **options
    )
    assert (
        not wrong.info["verdict"]["likelihood"]["passes"]
        and wrong.info["verdict"]["network"]["passes"]
    )


@pytest.mark.validate
def test_the_demonstration_reports_both_routes(tmp_path):
    folder = bhpop.demo(catalogs=512).save(tmp_path / "demo")
    summary = json.loads((folder / "summary.json").read_text())
    exact = summary["exact"]["m_bh_max"]
    assert abs(exact["median"] - summary["truth"]["m_bh_max"]) < exact["q95"] - exact["q05"]
    assert set(summary["agreement"]) == {"m_tr", "dm_max", "sigma", "m_bh_max"}
    assert {"corner.png", "mass_spectrum.png", "neural_posterior.nc"} <= set(summary["files"])


@pytest.mark.validate
def test_torchs_libraries_print_nothing_as_the_process_ends(tmp_path):
    command = "-m bhpop train --model truncated --catalogs 512 --minutes 0.02 --out net --quiet"
    ended = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, capture_output=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"", b"")
