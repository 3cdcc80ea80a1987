"""A posterior's rates on grids, as the LVK's popsummary files hold them."""

import numpy as np
from scipy.interpolate import CubicSpline

from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.writers.popsummary import Grid
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.core.marginals import RATIO_NODES, Marginals, marginals, needed_fineness
from bhpop.populations.core.population import Population
from bhpop.populations.core.quadrature import rate_redshift
from bhpop.populations.model import Model

RATE_UNITS = {"rate": "Gpc⁻³ yr⁻¹ at z = 0", "rate_at_z0-2": "Gpc⁻³ yr⁻¹ at z = 0.2"}
MAX_ROWS = 10_000
MASSES, RATIOS, REDSHIFTS = 300, 100, 50
# Where evolving masses are integrated, at most. The rate law itself is exact between them.
REDSHIFT_NODES = 5


def rates_on_grids(model: Model, posterior: Posterior) -> tuple[Posterior, dict[str, Grid]]:
    """The draws with `rate` at z = 0, and grids whose row i belongs to draw i."""
    if "rate" not in posterior.draws:
        return posterior, {}
    if model.population.black_box:
        # Grids would take a run of the simulator at every draw and redshift.
        others = {name: column for name, column in posterior.draws.items() if name != "rate"}
        return Posterior(others | {"rate_at_z0-2": posterior["rate"]}), {}
    posterior, limits = posterior.spread(MAX_ROWS), model.limits
    # Resampled draws repeat.
    table = np.column_stack([posterior[name] for name in model.column_names()])
    _, distinct, repeats = np.unique(table, axis=0, return_index=True, return_inverse=True)
    values = model.values_of(select_draws(posterior.draws, distinct))
    local = _local(model.population, values)
    redshifts = np.linspace(0, limits.max_redshift, REDSHIFTS)
    logs = _log_rates(model.population, values, np.append(redshifts, rate_redshift(limits)), local)
    logs -= logs[:, :1]
    growth = np.exp(logs)
    quoted = growth[repeats, -1]
    rate = posterior["rate"] / quoted
    masses = np.geomspace(limits.min_mass, limits.max_mass, MASSES)
    ratios = np.linspace(0, 1, RATIOS)
    shapes = {
        "mass_1": (masses, _mass_density(local, masses), "dR/dm1 at z = 0, in 1/(Gpc3 yr solMass)"),
        "mass_ratio": (ratios, _ratio_density(local, ratios), "dR/dq at z = 0, in 1/(Gpc3 yr)"),
        "redshift": (redshifts, growth[:, :-1], "R(z), in 1/(Gpc3 yr)"),
    }
    grids = {
        name: Grid(positions, (rate[:, None] * shape[repeats]).astype(np.float32), text)
        for name, (positions, shape, text) in shapes.items()
    }
    rates = {"rate": rate, "log_10_rate": np.log10(rate), "rate_at_z0-2": posterior["rate"]}
    return Posterior({**posterior.draws, **rates}), grids


def _local(population: Population, values: Draws) -> Marginals:
    return marginals(population, values, 0.0, needed_fineness(population, values))


def _cell_edges(positions: np.ndarray) -> np.ndarray:
    """Means over these cells integrate exactly by the trapezoid rule, sharp edges and all."""
    padded = np.pad(positions, 1, "edge")
    return np.convolve(padded, [0.5, 0.5], "valid")


def _mass_density(local: Marginals, masses: np.ndarray) -> np.ndarray:
    edges = _cell_edges(masses)
    return np.asarray(np.diff(local.share_below(edges)) / np.diff(edges))


def _ratio_density(local: Marginals, ratios: np.ndarray) -> np.ndarray:
    below = np.cumulative_sum(local.ratio_density, axis=1, dtype=float, include_initial=True)
    smooth = CubicSpline(np.linspace(0, 1, RATIO_NODES + 1), below, axis=1)
    edges = _cell_edges(ratios)
    shares = np.diff(smooth(edges)).clip(0)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True) / np.diff(edges))


def _log_rates(
    population: Population, values: Draws, redshifts: np.ndarray, local: Marginals
) -> np.ndarray:
    """ln R(z) in the model's own normalisation, as (draws, redshifts). They begin at 0."""
    if channels := population.channels.values():
        each = [_log_rates(c, values, redshifts, _local(c, values)) for c in channels]
        return np.logaddexp.reduce(each)

    law = population.log_rate_law(redshifts, values)
    rest = local.log_total[:, None] - law[:, :1]
    if population.masses_evolve and not all(f.normalised for f in population.masses.factors):
        farthest = population.limits.max_redshift
        steps = np.linspace(0, np.log1p(farthest), REDSHIFT_NODES)
        nodes = np.expm1(steps[1:]).clip(max=farthest)
        fine = needed_fineness(population, values)
        totals = np.column_stack([marginals(population, values, z, fine).log_total for z in nodes])
        laws = population.log_rate_law(nodes, values)
        spline = CubicSpline(steps, np.hstack([rest, totals - laws]), axis=1)
        rest = spline(np.log1p(redshifts))
    return law + rest
