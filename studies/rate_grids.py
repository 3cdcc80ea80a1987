"""A posterior's rates on grids, as the LVK's popsummary files hold them."""

import numpy as np
from scipy.interpolate import CubicSpline

from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.summary_file import Grid
from bhpop.populations.binaries import BINARY_COLUMNS, REDSHIFT_COLUMNS, binary_columns
from bhpop.populations.marginals import RATIO_NODES, Marginals, marginals, rate_redshift
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws, draw_count
from bhpop.populations.population import Population

RATE_UNITS = {"rate": "Gpc⁻³ yr⁻¹ at z = 0", "rate_at_z0-2": "Gpc⁻³ yr⁻¹ at z = 0.2"}
MAX_ROWS = 10_000
MASSES, RATIOS, REDSHIFTS = 300, 100, 50
# Where evolving masses are integrated, at most. The rate law itself is exact between them.
REDSHIFT_NODES = 5


def rates_on_grids(model: Model, posterior: Posterior) -> tuple[Posterior, dict[str, Grid]]:
    """The draws with `rate` at z = 0, and grids whose row i belongs to draw i."""
    if "rate" not in posterior.draws:
        return posterior, {}
    posterior, limits = posterior.spread(MAX_ROWS), model.limits
    # Resampled draws repeat.
    table = np.column_stack([posterior[name] for name in model.free_parameters])
    _, distinct, repeats = np.unique(table, axis=0, return_index=True, return_inverse=True)
    values = model.values_of({name: column[distinct] for name, column in posterior.draws.items()})
    local = marginals(model.population, values, 0.0)
    redshifts = np.linspace(0, limits.max_redshift, REDSHIFTS)
    growth = _growth(model, values, local, np.append(redshifts, rate_redshift(limits)))
    rate = posterior["rate"] / growth[repeats, -1]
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


def _cell_edges(positions: np.ndarray) -> np.ndarray:
    """Means over these cells integrate exactly by the trapezoid rule, sharp edges and all."""
    return np.concatenate([positions[:1], (positions[1:] + positions[:-1]) / 2, positions[-1:]])


def _mass_density(local: Marginals, masses: np.ndarray) -> np.ndarray:
    edges = _cell_edges(masses)
    return np.asarray(np.diff(local.share_below(edges)) / np.diff(edges))


def _ratio_density(local: Marginals, ratios: np.ndarray) -> np.ndarray:
    below = np.cumulative_sum(local.ratio_density, axis=1, dtype=float, include_initial=True)
    smooth = CubicSpline(np.linspace(0, 1, RATIO_NODES + 1), below, axis=1)
    edges = _cell_edges(ratios)
    shares = np.diff(smooth(edges)).clip(0)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True) / np.diff(edges))


def _growth(model: Model, values: Draws, local: Marginals, redshifts: np.ndarray) -> np.ndarray:
    """R(z)/R(0), as (draws, redshifts)."""
    population, law = model.population, model.rate
    if law is not None and not set(law.inputs) & set(BINARY_COLUMNS) <= REDSHIFT_COLUMNS:
        law = None

    def log_law(z: np.ndarray) -> np.ndarray:
        if law is None:
            return np.zeros((draw_count(values), len(z)))
        alone = Population(law, None, None, None, model.limits)
        return np.asarray(alone.tabulate(binary_columns(REDSHIFT_COLUMNS, None, None, z), values))

    log_growth = log_law(redshifts).astype(float)
    if law is not model.rate or (population.masses_evolve and not model.normalised):
        steps = np.linspace(0, np.log1p(model.limits.max_redshift), REDSHIFT_NODES)
        nodes = np.expm1(steps).clip(max=model.limits.max_redshift)
        totals = [local, *(marginals(population, values, z) for z in nodes[1:])]
        rest = np.column_stack([total.log_total for total in totals]) - log_law(nodes)
        log_growth += CubicSpline(steps, rest, axis=1)(np.log1p(redshifts))
    growth: np.ndarray = np.exp(log_growth - log_growth[:, :1])
    return growth
