"""Fitting a detector's selection function to found injections."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples, SourceFrame
from bhpop.catalogs.weights import effective_size, weighted_quantiles
from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.numerics import Array, bracket, even_points, look_up
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.runtime.compute import threaded, using
from bhpop.runtime.errors import FitError, InputError
from bhpop.runtime.progress import progress_bar
from bhpop.simulators.detector.noise import whole_table
from bhpop.simulators.detector.projection import (
    LOG_SNR_RANGE,
    detection_probabilities,
    factor_shares,
)
from bhpop.simulators.detector.sensitivity import (
    THRESHOLD,
    Detector,
    log_chirp_range,
    log_detection_probability,
    log_optimal_snr,
    table_coordinates,
    table_nodes,
)
from bhpop.simulators.detector.spin_gain import NODES, SpinGain

MIN_INJECTIONS, MAX_MASS = 1000, 300.0
STATES = 3
MIN_SCATTER = 0.05
# In optimal SNR, on a scale where the median found injection has 20.
FAINTEST = 1.5
# The second differences by which the SNR table may leave a waveform's, along each axis and across;
# and those of the spin slopes.
BEND, SPIN_BEND = (0.03, 0.02, 0.03), 0.03
# Real efficiency curves broaden with mass, and ours has one shape. The likelihood alone would
# trade the counts for that shape, so the counts by chirp mass get extra weight.
COUNT_NODES, COUNT_WEIGHT = 18, 3.0
# A fit reproduces the count of its own injections far better than this, or it has gone astray.
COUNT_TOLERANCE = 0.03


def calibration_limits(injections: Injections) -> Limits:
    """Where the injections are trusted to cover everything: binary black holes, as populations."""
    lvk, usual = choose_cosmology(), Limits()
    coverage = injections.coverage(lvk)
    return Limits(
        max(coverage.min_mass, usual.min_mass),
        min(coverage.max_mass, MAX_MASS),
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


def all_under_reference(limits: Limits, count: int = 2**17) -> tuple[Samples, np.ndarray]:
    """Quadrature points over every source within `limits`, and the mergers per year of each.

    They have the χeff of uniform, isotropic spins, in pairs of opposite sign.
    """
    for_redshift, for_mass, for_ratio, *for_spins = even_points(count // 2, 5).T.repeat(2, axis=1)
    sizes = np.linspace(0, 1, 1025) ** 2 + 1e-12
    aligned = [
        np.interp(abs(2 * u - 1), sizes * (1 - np.log(sizes)), sizes) * np.sign(u - 0.5)
        for u in for_spins
    ]
    mass_span, near = np.log(limits.max_mass / limits.min_mass), 0.03
    redshift_span = np.log1p(limits.max_redshift / near)
    mass_1 = limits.min_mass * np.exp(mass_span * for_mass)
    mass_2 = limits.min_mass + (mass_1 - limits.min_mass) * for_ratio
    z = near * np.expm1(redshift_span * for_redshift)
    volume = mass_span * mass_1 * (mass_1 - limits.min_mass) * redshift_span * (z + near)
    source = SourceFrame(mass_1, mass_2, z, -np.log(volume))
    weights = np.exp(log_reference_rate(source)) * volume / count
    chi_eff = (aligned[0] * mass_1 + aligned[1] * mass_2) / (mass_1 + mass_2)
    spins = {"chi_eff": chi_eff * np.resize([1, -1], count)}
    return Samples.from_source_frame(source, choose_cosmology(), spins), weights


def _coordinates(samples: Samples, spinning: bool) -> tuple[Array, ...]:
    place = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)
    spins = samples.spin_columns(["chi_eff"] * spinning, "")
    return (*place, np.log(samples.luminosity_distance), *spins.values())


def _spin_gain(free: Mapping[str, Array]) -> SpinGain:
    """It rises with χeff everywhere, so that fully aligned spins bound it."""
    return SpinGain(jax.nn.softplus(10 * free["slopes"]) / 10, jnp.tanh(free["curvature"]) / 2)


def _physical(free: Mapping[str, Array]) -> dict[str, Array]:
    """The first state is the most sensitive, and sets the scale of the table."""
    return {
        "scatter": MIN_SCATTER + jax.nn.softplus(free["scatter"]),
        "offsets": jnp.append(0.0, -jnp.cumsum(2 * jax.nn.sigmoid(free["offsets"]))),
        "time_shares": jax.nn.softmax(jnp.append(free["time_shares"], 0.0))[:-1],
    }


def _by_chirp_mass(log_chirp: Array, weights: Array) -> Array:
    node, fraction = bracket(log_chirp, *log_chirp_range(), COUNT_NODES)
    counts = jnp.zeros(COUNT_NODES).at[node].add(weights * (1 - fraction))
    return counts.at[node + 1].add(weights * fraction)


def _loss(free: Mapping[str, Array], found: Any, everything: Any, shape: Array) -> Array:
    """−ln L of the found rows as a Poisson process, plus a penalty on bends in the table.

    The table is an excess over `shape`. Where no injection was found, it continues straight.
    """
    table = free["log_snr"]
    probabilities = detection_probabilities(factor_shares(**_physical(free)), THRESHOLD)

    def log_probability(coordinates: tuple[Array, ...]) -> Array:
        log_snr = log_optimal_snr(table + shape, *coordinates[:3])
        log_snr += sum(_spin_gain(free)(coordinates[0], coordinates[1], x) for x in coordinates[3:])
        return look_up(jnp.log(probabilities), log_snr, *LOG_SNR_RANGE)

    bends = (jnp.diff(table, 2, 0), jnp.diff(table, 2, 1), jnp.diff(jnp.diff(table, 1, 0), 1, 1))
    penalty = sum(((b / scale) ** 2).sum() for b, scale in zip(bends, BEND, strict=True)) / 2
    penalty += sum((free[name] ** 2).sum() for name in ("offsets", "time_shares", "curvature")) / 2
    penalty += ((jnp.diff(free["slopes"], 2) / SPIN_BEND) ** 2).sum() / 2 + (
        free["slopes"] ** 2
    ).sum() / 2
    expected = everything[1] * jnp.exp(log_probability(everything[0]))
    counts = _by_chirp_mass(found[0][0], found[1])
    mismatch = (_by_chirp_mass(everything[0][0], expected) - counts) ** 2 / (counts + 100)
    penalty += COUNT_WEIGHT * mismatch.sum() / 2
    return expected.sum() - found[1] @ log_probability(found[0]) + penalty


def _minimise(start: Mapping[str, Any], data: Any, place: str, tolerance: float) -> Any:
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
                options={"maxiter": steps, "maxcor": 30, "ftol": tolerance},
            )
            origin, basis = origin + basis @ result.x, np.eye(len(origin))
            if result.success:
                return unravel(origin)
            slope = whitened(0 * origin)[1]
            curvature = np.array([whitened(1e-3 * axis)[1] - slope for axis in basis]) / 1e-3
            sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
            basis = axes / np.sqrt(np.abs(sizes) + 1)
    raise FitError(f"{place}: the calibration did not converge: {result.message}")


def fit_detector(
    name: str, injections: Injections, like: Detector, waveform: np.ndarray | None = None
) -> Detector:
    """`fit_selection`, for sources with spins and without."""
    fit = partial(fit_selection, name, injections, like, waveform)
    if injections.samples.has_spin("chi_eff"):
        plain, spinning = threaded(fit, (False, True))
    else:
        plain, own = fit(False), like.for_spins()
        spinning = replace(plain, widths=own.widths, spin_gain=own.spin_gain)
    return replace(plain, spinning=spinning)


def fit_selection(
    name: str,
    injections: Injections,
    like: Detector,
    waveform: np.ndarray | None,
    spinning: bool,
    tolerance: float = 1e-12,
) -> Detector:
    """The detector that finds what these injections found, by their χeff too if `spinning`.

    Args:
        like: It supplies the measurement widths.
        waveform: ln(optimal SNR) under the injections' own noise. By default, `like`'s gives the
            table its shape wherever the injections do not.
        tolerance: The relative change of the loss at which the fit stops.
    """
    limits = calibration_limits(injections)
    found, weights = found_under_reference(injections, limits)
    if (effective := effective_size(weights)) < MIN_INJECTIONS:
        raise InputError(
            f"{injections.place}: {effective:.0f} effective injections are too few to calibrate "
            f"a detector; it takes {MIN_INJECTIONS:,}"
        )
    shape = whole_table(
        next(t for t in (waveform, like.waveform_log_snr, like.log_snr) if t is not None)
    )
    everything, volumes = all_under_reference(limits)
    if not spinning:
        everything, volumes = everything[::2], 2 * volumes[::2]
    # In these units each effective injection counts as one observation.
    unit = effective / weights.sum()
    seen, grid = (_coordinates(samples, spinning) for samples in (found, everything))
    levels = np.log(20) - log_optimal_snr(shape, *seen[:3])
    # Injections that crowd nearby are louder than the detections that they stand for.
    level = max(np.median(levels), weighted_quantiles(levels, weights, np.array(0.5)))
    # Most of the points are far too faint to matter.
    near = log_optimal_snr(shape, *grid[:3]) + level > np.log(FAINTEST)
    data = (seen, weights * unit), ([c[near] for c in grid], volumes[near] * unit), shape
    start = {"log_snr": np.full_like(shape, level), "scatter": -2.0}
    start |= {"offsets": np.full(STATES - 1, -1.5), "time_shares": np.zeros(STATES)}
    start |= {"slopes": np.full(NODES, 0.3), "curvature": 0.0}
    with using("double"):
        free = _minimise(start, jax.device_put(data), injections.place, tolerance)
        fitted, gain = jax.tree.map(
            partial(np.round, decimals=4), jax.device_get((_physical(free), _spin_gain(free)))
        )
    lightest, heaviest = np.exp(np.quantile(seen[0], [0.0005, 0.9995]))
    span = {"min_chirp_mass": float(lightest), "max_chirp_mass": float(heaviest)}
    span["min_mass_ratio"] = float(np.quantile(found.mass_ratio, 0.0005))
    # Beyond the injections, the table keeps its last excess over the waveform.
    first, last = np.searchsorted(table_nodes()[0][:, 0], np.log([lightest, heaviest])) - [1, 0]
    excess = np.array(free["log_snr"])[np.arange(len(shape)).clip(max(first, 0), last)]
    notes = {"found_injections": len(found), "injections_sha256": injections.origin.get("sha256")}
    detector = Detector(
        name,
        (shape + excess).round(4),
        float(fitted["scatter"]),
        fitted["offsets"],
        fitted["time_shares"],
        like.for_spins(spinning).widths,
        span,
        injections.analysis_time,
        waveform,
        notes,
        spin_gain=gain if spinning else SpinGain(),
    )
    log_snr = detector.log_optimal_snr(*grid)
    expected = volumes @ np.exp(log_detection_probability(detector.log_probabilities(), log_snr))
    if abs(ratio := expected / weights.sum() - 1) > COUNT_TOLERANCE:
        raise FitError(
            f"{injections.place}: the calibration misses the number of found injections by "
            f"{ratio:+.0%}; check their draw densities and their total"
        )
    return detector
