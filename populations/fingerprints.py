"""Numbers that follow a model's physics, and not its file's layout."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bhpop.populations.core.binaries import BINARY_COLUMNS, binary_columns
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.core.population import Population, Values
from bhpop.populations.model import Model
from bhpop.populations.validation import probe_columns

DRAWS, BLOCKS = 4, 64


def physics(model: Model) -> dict[str, Any]:
    """A few densities, sums over very many more, and which values the constraint allows.

    A simulator's seeded draws take the place of densities.
    """
    limits, draws, rng = model.limits, model.draw_prior(DRAWS), np.random.default_rng(0)

    def log_density(columns: Mapping[str, np.ndarray]) -> np.ndarray:
        population = model.population
        table = _drawn if population.black_box else Population.tabulate
        return np.nan_to_num(table(population, columns, draws).astype(float)).clip(-99, 99)

    span = limits.min_mass, limits.max_mass, limits.max_redshift
    many = probe_columns(*span)
    # Many mergers have nearly equal masses, and few even probes do.
    mass_2 = many["mass_2"].copy()
    mass_2[::8] = many["mass_1"][::8] * (1 - 10 ** rng.uniform(-5, -1, len(mass_2[::8])))
    many |= binary_columns(
        BINARY_COLUMNS, many["mass_1"], mass_2.clip(limits.min_mass), many["redshift"]
    )
    terms = log_density(many).reshape(-1, BLOCKS)
    # Random signs cancel rounding errors that all share.
    sums = (terms * rng.choice([-1, 1], terms.shape)).sum(axis=0)
    values = model.prior_map.values(rng.standard_normal((4096, model.prior_map.dimensions)))
    return {
        "densities": log_density(probe_columns(*span, 64)).round(2).ravel().tolist(),
        "density_sums": sums.round().tolist(),
        "allowed": hashlib.sha256(model.allowed(values).tobytes()).hexdigest()[:16],
    }


def _drawn(population: Population, columns: Values, draws: Draws) -> np.ndarray:
    """One number for each binary that a simulator draws, which changes with any of its columns."""
    box, redshift = population.black_box, columns["redshift"]
    assert box is not None
    table = population.log_rate_law(redshift, draws)
    for row, numbers in enumerate(table):
        drawn = box.draw(np.random.default_rng(0), redshift, select_draws(draws, [row]))
        numbers += sum(np.sin(k * np.arcsinh(drawn[n])) for k, n in enumerate(sorted(drawn), 20))
    return table


def same_physics(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two results of `physics` agree, in the entries that both have."""

    def gaps(key: str) -> np.ndarray:
        return np.abs(np.subtract(first[key], second[key]) if key in shared else [])

    shared = first.keys() & second.keys()
    # On another processor, rounding can take one probe across an edge.
    return bool(
        ("densities" in first) == ("densities" in second)
        and (gaps("densities") <= 0.015).all()
        and (gaps("density_sums") > 1).sum() <= 1
        and ("allowed" not in shared or first["allowed"] == second["allowed"])
    )
