"""Posterior predictive checks: predicted detections beside the observed ones (F §3.1 and §4).

Each posterior draw gives one predicted catalog, and one sample of each event under that population.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ks_2samp, rankdata

from bhpop.catalogs.posterior import Posterior, quantiles
from bhpop.likelihood.exact import Likelihood
from bhpop.runtime.errors import InputError
from bhpop.studies.posterior.redshift_bins import HEAVY, split_masses
from bhpop.studies.posterior.reweighting import picked_sources

BINS = ("low", "high")
REFERENCE_EVENTS, MIN_EVENTS = 2000, 4
EXTREME = 0.01


class Catalogs(NamedTuple):
    """Source-frame columns, as (draws, events)."""

    mass_1: np.ndarray
    redshift: np.ndarray

    def by_bin(self) -> dict[str, np.ndarray]:
        """Sorted masses, with each catalog split at its own median redshift."""
        return dict(zip(BINS, split_masses(*self), strict=True))


@dataclass(frozen=True)
class Predictions:
    """`reference` is a large predicted catalog, which stands for each draw's distribution."""

    observed: Catalogs
    predicted: Catalogs
    reference: Catalogs

    @classmethod
    def of(
        cls, likelihood: Likelihood, posterior: Posterior, count: int, rng: np.random.Generator
    ) -> Predictions:
        """For `count` draws of the posterior."""
        events = len(likelihood.events)
        if events < MIN_EVENTS:
            raise InputError(f"predictive checks take at least {MIN_EVENTS} events, not {events}")
        values = likelihood.model.values_of(posterior.spread(count).draws)
        # The sum that each pick comes from: the events in turn, then the injections.
        owners = np.minimum(np.arange(2 * events + max(REFERENCE_EVENTS, 4 * events)), events)
        columns = picked_sources(likelihood, values, owners, rng)
        parts = (np.split(columns[name], [events, 2 * events], axis=1) for name in Catalogs._fields)
        return cls(*map(Catalogs, *parts, strict=True))

    def statistics(self, catalogs: Catalogs) -> dict[str, np.ndarray]:
        """One value of each for every draw."""
        masses, expected = catalogs.by_bin(), self.reference.by_bin()
        heavy = {side: (masses[side] > HEAVY).sum(axis=1) for side in BINS}
        ranks = [rankdata(column, axis=1) - (column.shape[1] + 1) / 2 for column in catalogs]
        statistics = {
            "rank correlation of m₁ and z": (ranks[0] * ranks[1]).mean(axis=1)
            * 12
            / (ranks[0].shape[1] ** 2 - 1),
            "largest gap in the distribution of z": _gap(
                catalogs.redshift, self.reference.redshift
            ),
            "heavy events, high z over low z": (heavy["high"] + 0.5) / (heavy["low"] + 0.5),
        }
        for side in BINS:
            statistics |= {
                f"largest m₁ at {side} z": masses[side][:, -1],
                f"heavy events at {side} z": heavy[side],
                f"mean m₁ at {side} z": masses[side].mean(axis=1),
                f"largest gap in the distribution of m₁ at {side} z": _gap(
                    masses[side], expected[side]
                ),
            }
        return statistics

    def p_values(self) -> dict[str, dict[str, Any]]:
        """The chance that the predicted value is the larger, with ties counted as half."""
        observed, predicted = self.statistics(self.observed), self.statistics(self.predicted)
        rows = {}
        for name in observed:
            chance = float(np.mean(1 + np.sign(predicted[name] - observed[name])) / 2)
            # A gap that is smaller than predicted is no misfit.
            tail = chance if "gap" in name else min(chance, 1 - chance)
            rows[name] = {
                "observed": quantiles(observed[name]),
                "predicted": quantiles(predicted[name]),
                "p_value": chance,
                "extreme": tail < EXTREME,
            }
        return rows


def _gap(sample: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return np.asarray(ks_2samp(sample, reference, axis=1, method="asymp").statistic)
