"""Spins of mock sources and their posteriors. Only chi_eff is measured; detection ignores it."""

from dataclasses import replace

import numpy as np

from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    COMPONENT_SPINS,
    SPIN_RANGES,
    binary_columns,
    effective_spin,
)
from bhpop.populations.core.formula import Draws
from bhpop.populations.model import Model
from bhpop.runtime.errors import ModelError
from bhpop.simulators.detector.sensitivity import Detector
from bhpop.simulators.measurement.observations import (
    Observations,
    posterior_mass_ratios,
    posterior_samples,
    truncated_normal,
)

CANDIDATES = 32768
MAX_ROUNDS = 2000


def uniform_spins(
    names: tuple[str, ...], count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Independent, flat draws over each spin's range."""
    return {name: rng.uniform(*SPIN_RANGES[name], count) for name in names}


def draw_spins(
    model: Model, values: Draws, binaries: tuple[np.ndarray, ...], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Spins for (m1, m2, z) at one set of values, by rejection. They always include chi_eff."""
    names, count = model.population.spin_columns, len(binaries[0])
    if not names:
        return {}
    spins = {name: np.empty(count) for name in names}
    waiting, log_bound = np.arange(count), -np.inf
    for _ in range(MAX_ROUNDS + count // 100):
        rows = np.resize(waiting, max(len(waiting), CANDIDATES))
        candidates = uniform_spins(names, len(rows), rng)
        columns = binary_columns(BINARY_COLUMNS, *(column[rows] for column in binaries))
        log_density = model.population.log_spin_density(columns | candidates, values)[0]
        if log_density.max() > log_bound:
            waiting, log_bound = np.arange(count), log_density.max() + 0.3
            continue
        accepted = np.log(rng.random(len(rows))) < log_density - log_bound
        for name in names:
            spins[name][rows[accepted]] = candidates[name][accepted]
        waiting = np.setdiff1d(waiting, rows[accepted])
        if not len(waiting):
            if "chi_eff" not in spins:
                spins["chi_eff"] = effective_spin(binaries[1] / binaries[0], spins)
            return spins
    raise ModelError(f"{model.name}: the spin distribution is too narrow to draw from")


def posterior_with_spins(
    detector: Detector,
    data: Observations,
    observed_chi_eff: float,
    names: tuple[str, ...],
    count: int,
    rng: np.random.Generator,
) -> Samples:
    """One event's posterior over the spin coordinates `names` too."""
    width = detector.widths["chi_eff"](data.log_chirp, data.snr)
    scores = rng.normal(size=(5, count))
    if "chi_eff" in names:
        samples = posterior_samples(detector, data, scores)
        chi_eff = truncated_normal(observed_chi_eff, width, -1.0, 1.0, scores[4])
        spins = {"chi_eff": chi_eff} | uniform_spins(names[1:], count, rng)
        # A flat prior in these, stated relative to isotropic spins as `Samples` requires.
        log_prior = samples.log_prior - samples.log_isotropic_spins(spins)
        return replace(samples, log_prior=log_prior, spins=spins)
    # Under isotropic spins chi_eff ties the mass ratio to them, so both are rejected together.
    kept = np.empty((1 + len(COMPONENT_SPINS), 0))
    for _ in range(MAX_ROUNDS):
        ratio_scores, spins = rng.normal(size=4 * count), uniform_spins(names, 4 * count, rng)
        chi_eff = effective_spin(posterior_mass_ratios(detector, data, ratio_scores), spins)
        accepted = (
            rng.exponential(size=4 * count) > 0.5 * ((chi_eff - observed_chi_eff) / width) ** 2
        )
        kept = np.hstack([kept, np.array([ratio_scores, *spins.values()])[:, accepted]])
        if kept.shape[1] >= count:
            scores[1] = kept[0, :count]
            spins = dict(zip(names, kept[1:, :count], strict=True))
            return replace(posterior_samples(detector, data, scores), spins=spins)
    raise ModelError("a source's spins are too extreme to sample; model chi_eff instead")
