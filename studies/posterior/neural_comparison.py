"""Bayes factors between models that are known by their networks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.runtime.errors import InputError
from bhpop.runtime.progress import progress_bar
from bhpop.runtime.runner import Scheduler
from bhpop.sbi_runs.estimator import Estimator
from bhpop.sbi_runs.evidence import ESTIMATES, log_evidences, simulate_near

CHECKED_DRAWS = 1000


def neural_bayes_factors(
    networks: Mapping[str, Estimator], events: Catalog, rng: np.random.Generator, cluster: Scheduler
) -> list[dict[str, Any]]:
    """The rows that `bayes_factors` gives for fits."""
    if len(networks) < 2:
        raise InputError("a comparison needs two or more different networks")
    (first_label, first), *_ = networks.items()
    for label, network in networks.items():
        network.require_match(None, first.plan, label)
        network.require_trained(label)
        if network.summaries.names != first.summaries.names:
            raise InputError(f"{label}: was trained for other spins than {first_label}")
    observed, chosen = first.summaries.of_events(events), networks.values()
    for network in chosen:
        network.checked_draws(events, observed, CHECKED_DRAWS, rng)

    def basis(features: np.ndarray) -> np.ndarray:
        return np.hstack([network.activations(features) for network in chosen])

    estimates = np.array(
        [
            log_evidences(
                [simulate_near(n, observed, rng, cluster) for n in chosen], observed, basis
            )
            for _ in progress_bar("Estimates", ESTIMATES, "estimates", range(ESTIMATES))
        ]
    )
    estimates -= estimates[:, [estimates.mean(axis=0).argmax()]]
    rows = [
        {
            "fit": label,
            "model": network.model.name,
            "log_bayes_factor": column.mean(),
            "error": column.std(ddof=1) / len(column) ** 0.5,
        }
        for (label, network), column in zip(networks.items(), estimates.T, strict=True)
    ]
    return sorted(rows, key=lambda row: -row["log_bayes_factor"])
