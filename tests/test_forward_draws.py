"""The physical process and the likelihood's mass table must describe one population."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import prior_at

import bhpop
from bhpop.simulators import stages
from bhpop.studies.validation.goodness_of_fit import draws_against_density

FALSE_ALARM = 1e-3


def corners(model, count):
    """The lowest and highest corners, then random ones. Open-ended priors stop at 3σ."""
    ends = {}
    for name, inner in prior_at(model, [-3, 3]).items():
        support = model.parameters[name].prior.support
        ends[name] = [
            float(getattr(support, f"{e}_bound", x))
            for e, x in zip(("lower", "upper"), inner, strict=True)
        ]
    sides = np.random.default_rng(0).integers(2, size=(count + 1, len(ends)))
    sides[0], sides[1] = 0, 1
    return [{n: ends[n][side] for n, side in zip(ends, row, strict=True)} for row in sides[:count]]


def chance(name, values, count=1_000_000, **changed):
    rng, chosen = np.random.default_rng(0), replace(stages.STAGES, **changed)
    return draws_against_density(bhpop.model(name), values, count, rng, chosen)


@pytest.mark.validate
@pytest.mark.parametrize("name", ["progenitor", "evolving-progenitor"])
def test_a_million_draws_match_the_density_at_the_corners_of_the_prior(name):
    chances = [chance(name, values) for values in corners(bhpop.model(name), 12)]
    print(name, "p-values:", np.round(chances, 4))
    assert min(chances) > FALSE_ALARM / len(chances)


@pytest.mark.validate
def test_a_million_draws_match_the_density_under_strong_evolution():
    p = chance("evolving-progenitor", {"m_tr_dot": 40})
    print("p-value:", p)
    assert p > FALSE_ALARM


def stopped_at_vertex(chain, scope, uniform):
    log_mass, log_weight = stages.progenitors(chain, scope, uniform)
    z = scope["redshift"]
    vertex = scope["m_tr"] + scope["m_tr_dot"] * z / (1 + z) + 2 * scope["dm_max"]
    return log_mass, jnp.where(jnp.exp(log_mass) < vertex, log_weight, -jnp.inf)


def sign_flipped(chain, scope, *arguments):
    return stages.remnants(chain, {**scope, "m_tr_dot": -scope["m_tr_dot"]}, *arguments)


def renormalised(values):
    """What redrawing the masses at a fixed redshift amounts to."""
    model = bhpop.model("evolving-progenitor")
    z, edges = np.linspace(0, 1.9, 12), np.geomspace(5, 100, 151)
    masses, widths = np.sqrt(edges[1:] * edges[:-1]), np.diff(edges)
    flat = values | {"lambda_z": 0, "dkappa": 0}
    rates = np.exp(model.log_rate(flat, masses[:, None], masses, z[:, None, None]))
    log_area = np.log(rates.reshape(12, 150, 150) @ widths @ widths)

    def redshifts(population, scope):
        return stages.redshifts(population, scope) - jnp.interp(scope["redshift"], z, log_area)

    return redshifts


@pytest.mark.parametrize(
    ("fault", "count"),
    [
        ("vertex", 50_000),
        ("sign", 50_000),
        pytest.param("renormalised", 1_000_000, marks=pytest.mark.validate),
    ],
)
def test_a_wrong_simulator_fails(fault, count):
    values = {"m_tr_dot": 40}
    changed = {
        "vertex": {"progenitors": stopped_at_vertex},
        "renormalised": {"redshifts": renormalised(values)},
        "sign": {"remnants": sign_flipped},
    }
    p = chance("evolving-progenitor", values, count, **changed[fault])
    print(fault, "p-value:", p)
    assert p < FALSE_ALARM
