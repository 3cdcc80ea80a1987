"""Where the truth falls in a posterior, and whether many such ranks are as they should be."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import kstest

LOG_LIKELIHOOD = "ln L"
LEVELS = (0.5, 0.9)


def rank(truth: float, draws: np.ndarray, rng: np.random.Generator) -> float:
    """Uniform on (0, 1) if the truth is one more draw, whatever the ties."""
    return float(
        (np.sum(draws < truth) + rng.random() * (np.sum(draws == truth) + 1)) / (len(draws) + 1)
    )


def tarp_rank(truth: np.ndarray, scores: np.ndarray, rng: np.random.Generator) -> float:
    """The rank in distance from a random point (Lemos et al. 2023), on the priors' scores."""
    reference = rng.standard_normal(len(truth))
    distances = np.linalg.norm(np.vstack([truth, scores]) - reference, axis=1)
    return rank(distances[0], distances[1:], rng)


def by_name(rows: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Rows as columns."""
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


def normal_scores(ranks: np.ndarray) -> np.ndarray:
    """Unit normals, if the ranks are uniform."""
    return np.asarray(ndtri(np.clip(ranks, 1e-9, 1 - 1e-9)))


def calibration(ranks: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """A Kolmogorov-Smirnov test of each quantity's ranks, and central intervals' coverage."""
    return {
        name: {
            "p_value": float(kstest(column, "uniform").pvalue),
            **{
                f"coverage_{100 * level:.0f}": float(np.mean(np.abs(column - 0.5) < level / 2))
                for level in LEVELS
            },
        }
        for name, column in ranks.items()
    }
