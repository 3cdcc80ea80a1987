"""Many parameters, several modes, noisy likelihoods and large data."""

import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import gaps
from scipy import special, stats

import bhpop
from bhpop import blocks
from bhpop.catalogs.stored import write_events, write_injections
from bhpop.cli import main
from bhpop.components import power_law_pairing, power_law_rate
from bhpop.likelihood.compression import thinning
from bhpop.likelihood.engine import sample_posterior
from bhpop.likelihood.proposals.warped import Proposal
from bhpop.likelihood.target import function_target
from bhpop.populations.core.numerics import log_sum

FIXED = {"m_min": 5.0, "m_break": 60.0, "beta": 1.0}


def unit_normals(count):
    law = bhpop.log_density(lambda mass_1, x: x[0] + 0 * mass_1)
    return bhpop.Model("normals", law, parameters={"x": dist.Normal(0, 1).expand([count])})


def test_a_step_keeps_its_proposal():
    rng = np.random.default_rng(0)
    points = rng.gamma(2, size=(4000, 3)) + 6 * (rng.random((4000, 1)) < 0.3)
    proposal = Proposal.fit(points, np.ones(4000), rng)
    moved = start = proposal.draw(20_000, rng)
    for _ in range(12):
        moved = proposal.step_from(moved, rng.choice([0.3, 0.9], 20_000), rng)
    fresh = proposal.draw(20_000, rng)
    assert stats.ks_2samp(*map(proposal.log_density, (moved, fresh))).pvalue > 0.001
    assert stats.ks_2samp(moved[:, 0], fresh[:, 0]).pvalue > 0.001 and (moved != start).all()


@pytest.mark.parametrize(
    ("count", "sampler"),
    [(20, "importance"), (32, "smc"), pytest.param(100, "smc", marks=pytest.mark.validate)],
)
def test_many_parameters_match_a_closed_form(count, sampler):
    rng = np.random.default_rng(count)
    design = rng.normal(size=(count, count)) * np.geomspace(3, 0.01, count)[:, None]
    data = design @ rng.normal(size=count) + rng.normal(size=count)
    target = function_target(
        unit_normals(count), lambda v: stats.norm.logpdf(v["x"] @ design.T - data).sum(axis=1)
    )
    draws = sample_posterior(target, 2000, rng)
    covariance = np.linalg.inv(np.eye(count) + design.T @ design)
    scores = (draws.values["x"] - covariance @ design.T @ data) / np.sqrt(np.diag(covariance))
    assert draws.diagnostics["sampler"] == sampler
    assert np.abs(scores.mean(axis=0)).max() < 0.09 and np.abs(scores.std(axis=0) - 1).max() < 0.07
    exact = stats.multivariate_normal(cov=np.eye(count) + design @ design.T).logpdf(data)
    assert abs(draws.log_evidence - exact) < 4 * draws.log_evidence_error < 0.3


def peaks(count):
    @bhpop.log_density
    def sum_of_peaks(log_mass_1, centres, widths):
        terms = [blocks.log_normal(log_mass_1, centres[i], widths[i]) for i in range(count)]
        return log_sum(terms) - log_mass_1

    priors = {"centres": dist.Uniform(2, 4.2), "widths": dist.Uniform(0.1, 0.5)}
    parameters = {name: prior.expand([count]) for name, prior in priors.items()}
    return bhpop.Model(
        "peaks",
        sum_of_peaks,
        power_law_pairing,
        power_law_rate,
        parameters=parameters | {"m_min": 4.0},
        mass_range=(4, 100),
    )


@pytest.mark.validate
@pytest.mark.parametrize("sampler", ["auto", "smc"])
@pytest.mark.parametrize("count", [2, 3])
def test_interchangeable_peaks_get_equal_weight_and_the_right_evidence(count, sampler):
    model = peaks(count)
    truth = {"centres": np.linspace(2.3, 3.9, count), "widths": [0.12] * count}
    mock = bhpop.simulate(model, truth, n_events=80, n_samples=1000, n_injections=50_000)
    fit = bhpop.fit(model, mock.events, mock.injections, sampler=sampler)
    orders = np.argsort(fit.posterior["centres"], axis=1)
    shares = [np.mean((orders == order).all(axis=1)) for order in permutations(range(count))]
    # Sorting the peaks leaves one mode, and the same evidence.
    one = replace(model, constraint=lambda centres: (centres[1:] > centres[:-1]).all())
    evidence = bhpop.fit(one, mock.events, mock.injections).log_evidence
    print(count, sampler, fit.info["diagnostics"]["sampler"], shares, fit.log_evidence - evidence)
    assert shares == pytest.approx([1 / special.factorial(count)] * len(shares), abs=0.04)
    assert fit.log_evidence == pytest.approx(evidence, abs=0.1)


@pytest.mark.parametrize(
    "sampler", ["importance", pytest.param("nuts", marks=pytest.mark.validate)]
)
def test_a_failed_fit_keeps_its_draws_for_the_rerun(sampler, mock, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_events(tmp_path / "events.h5", mock.events)
    few = replace(mock.injections, samples=mock.injections.samples[:1400])
    write_injections(tmp_path / "few.h5", few)
    command = "fit --model truncated --fix m_min=5 m_break=60 beta=1 --min-mass 5 --max-mass 80 "
    command += "--events events.h5 --injections few.h5 --no-report --out out"
    assert main(command.split()) == 1
    assert "from the injections" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main([*command.split(), "--max-variance", "1", "--sampler", sampler]) == 0
    assert "Starting from the draws" in capsys.readouterr().err
    assert not (tmp_path / "out.unfinished").exists()
    model = bhpop.model("truncated", priors=FIXED, min_mass=5, max_mass=80)
    afresh = bhpop.fit(model, mock.events, few, max_variance=1)
    resumed = json.loads((tmp_path / "out/summary.json").read_text())
    assert gaps(afresh, resumed["parameters"])[0][0] < 0.08
    assert afresh.log_evidence == pytest.approx(resumed["log_evidence"], abs=0.1)


def test_thinned_data_give_the_same_posterior(monkeypatch):
    mock = bhpop.simulate("truncated", n_events=12, n_samples=60_000, n_injections=250_000)
    model = mock.model.with_priors(beta=1.0, alpha_1=-2.0)
    whole = bhpop.fit(model, mock.events, mock.injections)
    monkeypatch.setattr(thinning, "WHOLE_ROWS", 0)
    monkeypatch.setattr(thinning, "PART_ROWS", 100_000)
    monkeypatch.setattr(thinning, "MANY_EVENTS", 11)
    thin = bhpop.fit(model, mock.events, mock.injections)
    sizes = [fit.info["diagnostics"]["terms_summed"] for fit in (thin, whole)]
    assert sizes[0] < sizes[1] / 2
    assert gaps(thin, {n: whole.info["parameters"][n] for n in model.free_parameters})[0][0] < 0.06
    # With 12 events the rate's upper quantile is mostly the noise of its Gamma draws.
    assert thin.posterior["rate"].mean() == pytest.approx(whole.posterior["rate"].mean(), rel=0.03)
    assert thin.log_evidence == pytest.approx(whole.log_evidence, abs=0.1)
    exact = bhpop.Likelihood(model, mock.events, mock.injections).evaluate(
        model.values_of(thin.posterior.spread(200).draws)
    )
    ours = {n: c[thin.posterior.spread_rows(200)] for n, c in thin.posterior.stats.items()}
    assert np.std(ours["log_likelihood"] - exact.log_likelihood) < 0.05
    assert np.median(ours["log_likelihood_variance"] / exact.variance) == pytest.approx(1, abs=0.1)
