"""Events whose samples are drawn anew, and in greater number, from a density fitted to them."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.mixture import GaussianMixture

from bhpop.catalogs.events import EXACT, Catalog, Event
from bhpop.catalogs.samples import Samples
from bhpop.catalogs.weights import effective_size, systematic_counts
from bhpop.populations.core.binaries import SPIN_RANGES, chirp_mass, log_primary_over_chirp
from bhpop.runtime.compute import serial_blas, threaded

# For an event with no spins; each spin adds as many.
NEW_SAMPLES = 16_384
# Fitted to more rows than this, a mixture takes longer and is no better.
MOST_FITTED, MAX_COMPONENTS, ROWS_PER_NUMBER = 4000, 10, 6


def with_fitted_densities(
    events: Catalog, spins: tuple[str, ...], rng: np.random.Generator
) -> Catalog:
    """Each event with samples of a Gaussian mixture, over its masses, distance and `spins`."""

    def redrawn(task: tuple[Event, np.random.Generator]) -> Event:
        event = task[0]
        if event.origin.get(EXACT) == "yes":
            return event
        samples = replace(event.samples, spins=event.samples.spin_columns(spins, event.place))
        return replace(event, samples=_redrawn(samples, task[1]))

    with serial_blas():
        tasks = zip(events, rng.spawn(len(events)), strict=True)
        return Catalog(threaded(redrawn, tasks, progress="Fitting densities"))


def _unbounded(samples: Samples) -> np.ndarray:
    """ln(chirp mass), ln(distance), then q and the spins as unit normals if they were uniform."""
    places = [samples.mass_ratio]
    places += [(c - SPIN_RANGES[n][0]) / np.ptp(SPIN_RANGES[n]) for n, c in samples.spins.items()]
    chirp = chirp_mass(samples.mass_1_detector, samples.mass_2_detector)
    scores = ndtri(np.clip(np.array(places, float), 1e-5, 1 - 1e-5))
    return np.column_stack([np.log(chirp), np.log(samples.luminosity_distance), *scores])


def _binaries(rows: np.ndarray, like: Samples) -> Samples:
    """The inverse of `_unbounded`, with no prior."""
    ratio, *places = ndtr(rows[:, 2:].T).clip(1e-7, 1 - 1e-7)
    spins = {
        n: np.interp(u, (0, 1), SPIN_RANGES[n]) for n, u in zip(like.spins, places, strict=True)
    }
    mass_1 = np.exp(rows[:, 0] + log_primary_over_chirp(ratio))
    return Samples(mass_1, ratio * mass_1, np.exp(rows[:, 1]), 0 * ratio, spins, like.max_spin)


def _prior_terms(samples: Samples) -> np.ndarray:
    """What the usual sampling priors are sums of, in their logarithm."""
    columns = samples.mass_1_detector, samples.mass_ratio, samples.luminosity_distance
    terms = [np.log(column, dtype=float) for column in columns]
    isotropic = samples.log_isotropic_spins(samples.spins) + 0 * terms[0]
    return np.column_stack([*terms, isotropic, np.ones(len(samples))])


def _redrawn(samples: Samples, rng: np.random.Generator) -> Samples:
    # The prior is known only at the samples. So they are weighted to a formula that is near it.
    own = np.ones(len(samples)) if samples.weights is None else samples.weights
    terms = _prior_terms(samples)
    formula = np.linalg.lstsq(terms, samples.log_prior + np.log(own), rcond=1e-9)[0]
    weights = np.exp(terms @ formula - samples.log_prior)
    rows = _unbounded(samples)
    size, effective = rows.shape[1], min(effective_size(weights), MOST_FITTED)
    if effective < 0.95 * len(samples):
        count = min(2 * len(samples), MOST_FITTED)
        rows = rows.repeat(systematic_counts(count * weights / weights.sum(), rng), axis=0)
    centre, root = rows.mean(axis=0), np.linalg.cholesky(np.cov(rows.T) + 1e-12 * np.eye(size))
    components = int(
        np.clip(effective / (ROWS_PER_NUMBER * (size + 1) * (size + 2) / 2), 1, MAX_COMPONENTS)
    )
    mixture = GaussianMixture(
        components,
        reg_covar=1e-4,
        max_iter=500,
        init_params="k-means++",
        random_state=rng.integers(2**31),
    ).fit(np.linalg.solve(root, (rows - centre).T).T)
    fresh = rng.permutation(mixture.sample(NEW_SAMPLES * (1 + len(samples.spins)))[0])
    drawn = _binaries(centre + fresh @ root.T, samples)
    return replace(drawn, log_prior=_prior_terms(drawn) @ formula - np.log(weights.mean())).single()
