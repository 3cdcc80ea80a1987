"""Checks that a model is a density at all, and stays where it is allowed to be."""

from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import BINARY_COLUMNS, SPIN_RANGES, Limits, binary_columns
from bhpop.populations.core.formula import Draws, describe_draw, select_draws
from bhpop.populations.core.numerics import even_points
from bhpop.populations.core.population import CHUNK_POINTS, Population, Values
from bhpop.populations.model import Model
from bhpop.runtime.compute import using
from bhpop.runtime.errors import ModelError

# Found injections stop a little short of the range that they were drawn from.
MASS_SLACK, REDSHIFT_SLACK = 1.1, 1.03
NEGLIGIBLE_SHARE, PEAK_SHARE = 1e-3, 3e-3
# Beyond this, single precision rounds a density by over 1%.
LARGEST_LOG_DENSITY = 1e5


def probe_columns(
    low: float, high: float, max_redshift: float, count: int = CHUNK_POINTS
) -> dict[str, np.ndarray]:
    """Binaries spread evenly in ln(mass), redshift and spin."""
    points = even_points(count, 3)
    mass_2, mass_1 = (low * (high / low) ** np.sort(points[:, :2], axis=1)).T
    columns = binary_columns(BINARY_COLUMNS, mass_1, mass_2, points[:, 2] * max_redshift)
    rng = np.random.default_rng(0)
    return columns | {name: rng.uniform(*span, count) for name, span in SPIN_RANGES.items()}


def check_model(model: Model, draws: Draws, coverage: Limits | None = None) -> None:
    """Refuse a model that is invalid at `draws`, or has mergers beyond `coverage` or its limits."""
    limits, population = model.limits, model.population.coarse()
    farthest = model.frames.farthest(coverage.max_redshift) if coverage else np.inf
    if limits.max_redshift > farthest * REDSHIFT_SLACK:
        raise ModelError(
            f"{model.name} reaches beyond the injections: it extends to z = "
            f"{limits.max_redshift:g}, and they end at {farthest:.2f}; lower --max-redshift"
        )
    margin = 1 if model.mass_range else 10
    columns = probe_columns(limits.min_mass / margin, limits.max_mass * margin, limits.max_redshift)
    mass_1, mass_2 = columns["mass_1"], columns["mass_2"]
    log_density = population.tabulate(columns, draws)
    inside = limits.contain(mass_1, mass_2, columns["redshift"])
    if not np.all(log_density[:, inside] < np.inf):
        explain_invalid(model.name, population, {n: c[inside] for n, c in columns.items()}, draws)
    if np.all(log_density == -np.inf):
        raise ModelError(f"{model.name} has no mergers: its density is zero everywhere")
    peaks = log_density[:, inside].max(axis=1)
    for row in np.flatnonzero(np.isfinite(peaks) & (np.abs(peaks) > LARGEST_LOG_DENSITY)):
        at = describe_draw(draws, row)
        raise ModelError(
            f"{model.name} is too steep to compute: its ln density peaks at {peaks[row]:.3g}, "
            f"at {at}"
        )
    # Mergers per ln(mass), weighted roughly by how far away they can be seen.
    log_seen = np.nan_to_num(log_density, nan=-1e30, neginf=-1e30) + 2 * np.log(mass_1 * mass_2)
    seen = np.exp(log_seen - log_seen.max(axis=1, keepdims=True)) * (log_density > -np.inf)

    def has_mergers(where: np.ndarray) -> bool:
        return bool(np.any(seen[:, where].sum(axis=1) > NEGLIGIBLE_SHARE * seen.sum(axis=1)))

    if has_mergers(~inside):
        reach = "the injections" if coverage else "its limits"
        raise ModelError(
            f"{model.name} reaches beyond {reach}: it has mergers outside {limits.min_mass:g} to "
            f"{limits.max_mass:g} M☉; narrow it, or state where it is cut off with mass_range "
            "(--min-mass, --max-mass)"
        )
    if coverage and has_mergers(
        (mass_1 > coverage.max_mass * MASS_SLACK**0.5) | (mass_2 < coverage.min_mass / MASS_SLACK)
    ):
        raise ModelError(
            f"{model.name} reaches beyond the injections: it has mergers outside their "
            f"{coverage.min_mass:.3g} to {coverage.max_mass:.3g} M☉; narrow it, or cut it off "
            "with --min-mass and --max-mass"
        )
    if population.spin_columns:
        _check_spin_normalisation(model, {n: c[inside] for n, c in columns.items()}, draws)


def check_for_drawing(model: Model, draws: Draws) -> None:
    """`check_model`, where no density is needed. A simulator is checked at each of its calls."""
    if not model.population.black_box:
        check_model(model, draws)


def _check_spin_normalisation(model: Model, columns: Values, draws: Draws) -> None:
    """Otherwise the rate and the evidence would be off by its area."""
    volume = np.prod([np.ptp(SPIN_RANGES[name]) for name in model.population.spin_columns])
    table = volume * np.exp(model.population.coarse().log_spin_density(columns, draws))
    for density in (row[np.isfinite(row)] for row in table if np.isfinite(row).sum() > 100):
        area, error = density.mean(), density.std() / np.sqrt(len(density))
        # Where one point holds much of the sum, narrower peaks have fallen between the points.
        resolved = error < 0.1 * area and (area > 1 or density.max() < PEAK_SHARE * density.sum())
        if abs(area - 1) > 0.02 + 6 * error and resolved:
            raise ModelError(
                f"{model.name}: the spin density of {model.settings()['spin']} must integrate to "
                f"1 over {', '.join(model.population.spin_columns)}, not {area:.3g}"
            )


def explain_invalid(name: str, population: Population, columns: Values, draws: Draws) -> NoReturn:
    """Raise an error that says which function goes wrong, how and where."""
    draw, point = np.nonzero(~(population.tabulate(columns, draws) < np.inf))
    if not len(draw):
        raise ModelError(f"{name} returns NaN or infinity for some parameter values")
    values, binary = select_draws(draws, draw[:1]), select_draws(columns, point[:1])
    at = describe_draw({key: binary[key] for key in ("mass_1", "mass_2", "redshift")} | values, 0)
    with using("single"):
        scope = population.scope(*jax.tree.map(jnp.asarray, (binary, select_draws(values, 0))))
        for part in population.component.leaves():
            log_density = np.asarray(part.log_density(scope))
            if np.all(log_density < np.inf):
                continue
            fault = "NaN" if np.isnan(log_density).any() else "infinity"
            if part.is_negative(scope):
                fault = "a negative density"
            raise ModelError(f"{name}: {part.name} returns {fault} at {at}")
    raise ModelError(f"{name} returns NaN or infinity at {at}")
