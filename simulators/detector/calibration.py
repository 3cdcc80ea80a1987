"""Fitting a detector's selection function to found injections."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples, SourceFrame
from bhpop.catalogs.weights import effective_size
from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.numerics import Array, bracket, even_points, look_up
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.runtime.compute import using
from bhpop.runtime.errors import FitError, InputError
from bhpop.runtime.progress import progress_bar
from bhpop.simulators.detector.projection import (
    LOG_SNR_RANGE,
    detection_probabilities,
    factor_shares,
)
from bhpop.simulators.detector.sensitivity import (
    LOG_CHIRP_RANGE,
    THRESHOLD,
    Detector,
    Width,
    log_optimal_snr,
    table_coordinates,
    table_nodes,
)

MIN_INJECTIONS = 2000
STATES = 3
MIN_SCATTER = 0.05
# The second differences that the SNR table may have without cost, along each axis and across.
BEND = (0.03, 0.02, 0.03)
# Real efficiency curves broaden with mass, and ours has one shape. The likelihood alone would
# trade 3% in the counts for that shape, so the counts by chirp mass get extra weight.
COUNT_NODES, COUNT_WEIGHT = 14, 30.0


def calibration_limits(injections: Injections) -> Limits:
    """Where the injections are trusted to cover everything: binary black holes, as populations."""
    lvk, usual = choose_cosmology(), Limits()
    coverage = injections.coverage(lvk)
    return Limits(
        max(coverage.min_mass, usual.min_mass),
        min(coverage.max_mass, usual.max_mass),
        injections.default_redshift(lvk),
    )


def log_reference_rate(source: SourceFrame) -> np.ndarray:
    """A broad population, near those that injections are drawn from, per (m1, m2, z) and year."""
    masses = np.log(source.mass_2) - 4 * np.log(source.mass_1)
    volume = choose_cosmology().log_spacetime_volume(source.redshift)
    return np.asarray(masses + volume + np.log1p(source.redshift))


def found_under_reference(injections: Injections, limits: Limits) -> tuple[Samples, np.ndarray]:
    """The found rows within `limits`, and the reference detections per year that each stands for.

    Files give the draw density only at their found rows, so the fit uses a density of its own.
    """
    source = injections.samples.source_frame(choose_cosmology())
    inside = limits.contain(*source[:3])
    weights = np.exp(log_reference_rate(source) - source.log_prior) / injections.total_generated
    return injections.samples[inside], weights[inside]


def all_under_reference(limits: Limits, count: int = 2**16) -> tuple[Samples, np.ndarray]:
    """Quadrature points over every source within `limits`, and the mergers per year of each."""
    for_redshift, for_mass, for_ratio = even_points(count, 3).T
    mass_span, near = np.log(limits.max_mass / limits.min_mass), 0.03
    redshift_span = np.log1p(limits.max_redshift / near)
    mass_1 = limits.min_mass * np.exp(mass_span * for_mass)
    mass_2 = limits.min_mass + (mass_1 - limits.min_mass) * for_ratio
    z = near * np.expm1(redshift_span * for_redshift)
    volume = mass_span * mass_1 * (mass_1 - limits.min_mass) * redshift_span * (z + near)
    source = SourceFrame(mass_1, mass_2, z, -np.log(volume))
    weights = np.exp(log_reference_rate(source)) * volume / count
    return Samples.from_source_frame(source, choose_cosmology()), weights


def _coordinates(samples: Samples) -> tuple[Array, ...]:
    place = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)
    return (*place, np.log(samples.luminosity_distance))


def _physical(free: Mapping[str, Array]) -> dict[str, Array]:
    """The first state is the most sensitive, and sets the scale of the table."""
    return {
        "scatter": MIN_SCATTER + jax.nn.softplus(free["scatter"]),
        "offsets": jnp.append(0.0, -jnp.cumsum(2 * jax.nn.sigmoid(free["offsets"]))),
        "time_shares": jax.nn.softmax(jnp.append(free["time_shares"], 0.0))[:-1],
    }


def _by_chirp_mass(log_chirp: Array, weights: Array) -> Array:
    node, fraction = bracket(log_chirp, *LOG_CHIRP_RANGE, COUNT_NODES)
    counts = jnp.zeros(COUNT_NODES).at[node].add(weights * (1 - fraction))
    return counts.at[node + 1].add(weights * fraction)


def _loss(free: Mapping[str, Array], found: Any, everything: Any) -> Array:
    """−ln L of the found rows as a Poisson process, plus a penalty on bends in the table.

    Where no injection was found the penalty alone rules, so the table continues straight.
    """
    table = free["log_snr"]
    probabilities = detection_probabilities(factor_shares(**_physical(free)), THRESHOLD)

    def log_probability(coordinates: tuple[Array, ...]) -> Array:
        return look_up(jnp.log(probabilities), log_optimal_snr(table, *coordinates), *LOG_SNR_RANGE)

    bends = (jnp.diff(table, 2, 0), jnp.diff(table, 2, 1), jnp.diff(jnp.diff(table, 1, 0), 1, 1))
    penalty = sum(((b / scale) ** 2).sum() for b, scale in zip(bends, BEND, strict=True)) / 2
    penalty += sum((free[name] ** 2).sum() for name in ("offsets", "time_shares")) / 18
    expected = everything[1] * jnp.exp(log_probability(everything[0]))
    counts = _by_chirp_mass(found[0][0], found[1])
    mismatch = (_by_chirp_mass(everything[0][0], expected) - counts) ** 2 / (counts + 100)
    penalty += COUNT_WEIGHT * mismatch.sum() / 2
    return expected.sum() - found[1] @ log_probability(found[0]) + penalty


def _minimise(start: Mapping[str, Any], data: Any, place: str) -> Any:
    """L-BFGS in stages, each in coordinates whitened by the curvature where the last one ended."""
    vector, unravel = ravel_pytree(jax.tree.map(jnp.asarray, start))
    objective = jax.jit(jax.value_and_grad(lambda x, *data: _loss(unravel(x), *data)))
    origin, basis = np.asarray(vector), np.eye(len(vector))

    def whitened(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = jax.device_get(objective(origin + basis @ step, *data))
        return value, basis.T @ gradient

    with progress_bar("Calibrating", None, "steps") as bar:
        for steps in (60, 60, 2000):
            result = minimize(
                whitened,
                np.zeros(len(origin)),
                jac=True,
                method="L-BFGS-B",
                callback=lambda _: bar.update(),
                options={"maxiter": steps, "maxcor": 30, "ftol": 1e-9},
            )
            origin, basis = origin + basis @ result.x, np.eye(len(origin))
            if result.success:
                return unravel(origin)
            slope = whitened(0 * origin)[1]
            curvature = np.array([whitened(1e-3 * axis)[1] - slope for axis in basis]) / 1e-3
            sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
            basis = axes / np.sqrt(np.abs(sizes) + 1)
    raise FitError(f"{place}: the calibration did not converge: {result.message}")


def fit_selection(name: str, injections: Injections, widths: Mapping[str, Width]) -> Detector:
    """The detector that finds what these injections found."""
    limits = calibration_limits(injections)
    found, weights = found_under_reference(injections, limits)
    effective = effective_size(weights)
    if effective < MIN_INJECTIONS:
        raise InputError(
            f"{injections.place}: {effective:.0f} effective injections are too few to calibrate "
            f"a detector; it takes {MIN_INJECTIONS:,}"
        )
    everything, volumes = all_under_reference(limits)
    # In these units each effective injection counts as one observation.
    unit = effective / weights.sum()
    data = (_coordinates(found), weights * unit), (_coordinates(everything), volumes * unit)
    log_chirp, _, log_distance = data[0][0]
    shape = 5 / 6 * np.minimum(table_nodes()[0], np.log(50))
    level = np.median(log_distance - 5 / 6 * np.minimum(log_chirp, np.log(50))) + np.log(20 / 1000)
    start = {"log_snr": shape + level, "scatter": -2.0}
    start |= {"offsets": np.full(STATES - 1, -1.5), "time_shares": np.zeros(STATES)}
    with using("double"):
        free = _minimise(start, jax.device_put(data), injections.place)
        fitted = jax.device_get(_physical(free))
    lightest, heaviest = np.exp(np.quantile(log_chirp, [0.0005, 0.9995]))
    span = {"min_chirp_mass": float(lightest), "max_chirp_mass": float(heaviest)}
    span["min_mass_ratio"] = float(np.quantile(found.mass_ratio, 0.0005))
    # SNRs fall at the highest masses. No injection says how fast, but they must not rise.
    table, beyond = np.array(free["log_snr"]), table_nodes()[0][:, 0] > np.log(heaviest)
    table[beyond] = np.minimum.accumulate(table[beyond])
    notes = {"found_injections": len(found), "injections_sha256": injections.origin.get("sha256")}
    return Detector(
        name,
        table.round(4),
        float(fitted["scatter"]),
        fitted["offsets"],
        fitted["time_shares"],
        widths,
        span,
        injections.analysis_time,
        notes=notes,
    )
