"""The neural route learns from the simulator, and the demonstration joins it to the exact one."""

import json
from dataclasses import replace

import numpy as np
import pytest

import bhpop
from bhpop.catalogs.events import Catalog
from bhpop.simulators.measurement import Observations

pytest.importorskip("sbi")

from bhpop.sbi_runs.summaries import summarise_data, summarise_events
from bhpop.sbi_runs.training import train_estimator

O3 = bhpop.detector("o3")


def test_samples_and_simulated_data_give_the_same_summary_under_any_sampling_prior():
    mock, rng = (
        bhpop.simulate("truncated", n_events=30, n_samples=20_000, n_injections=1000),
        np.random.default_rng(0),
    )
    data = Observations(*(mock.sources[f"observed_{name}"] for name in Observations._fields))
    expected = summarise_events(mock.events, O3)
    assert np.sqrt(np.mean((summarise_data(data, O3) - expected) ** 2, axis=0)).max() < 0.15

    def tilted(event):
        odds = event.samples.mass_ratio**0.5
        samples = replace(event.samples, log_prior=event.samples.log_prior + np.log(odds))
        return replace(event, samples=samples[rng.random(len(odds)) < odds])

    other = summarise_events(Catalog([tilted(event) for event in mock.events]), O3)
    assert np.sqrt(np.mean((other - expected) ** 2, axis=0)).max() < 0.05


def test_a_small_network_finds_the_exact_posterior(mock):
    fixed = {name: mock.truth[name] for name in ("m_min", "m_break", "beta")}
    model = bhpop.model("truncated", priors=fixed)
    estimator = train_estimator(model, O3, 30, 8000)
    neural, exact = (
        estimator.posterior(mock.events),
        bhpop.fit(model, mock.events, mock.injections).posterior,
    )
    for name in model.free_parameters:
        assert abs(neural[name].mean() - exact[name].mean()) < 0.5 * exact[name].std()
        assert 0.8 < neural[name].std() / exact[name].std() < 1.3
        table = model.prior_map.quantiles[name]
        assert table[0] <= neural[name].min() and neural[name].max() <= table[-1]
    reordered = estimator.posterior(Catalog(mock.events.events[::-1]))
    assert reordered["kappa"] == pytest.approx(neural["kappa"], abs=1e-3)
    with pytest.raises(bhpop.BhpopError, match="trained on 30 events"):
        estimator.posterior(mock.events.without("mock-00001"))


def test_the_demonstration_reports_both_routes(tmp_path):
    folder = bhpop.demo(catalogs=640).save(tmp_path / "demo")
    summary = json.loads((folder / "summary.json").read_text())
    exact = summary["exact"]["m_bh_max"]
    assert abs(exact["median"] - summary["truth"]["m_bh_max"]) < exact["q95"] - exact["q05"]
    assert set(summary["agreement"]) == {"m_tr", "dm_max", "sigma", "m_bh_max"}
    assert {"corner.png", "mass_spectrum.png", "neural_posterior.nc"} <= set(summary["files"])
