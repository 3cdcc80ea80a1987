"""Finding parameters that make the density jump, whether or not the model says so."""

import numpy as np

from bhpop.likelihood.evaluator import Evaluator
from bhpop.populations.core.formula import select_draws

ZOOMS, STEPS = 4, 8
UNDETECTED_SHARE = 1e-4


def find_hard_edge(full: Evaluator, typical: np.ndarray) -> str | None:
    """The first parameter for which some point's weight changes by a finite step.

    Each parameter crosses its posterior range, and the search zooms in on the largest change:
    a smooth one shrinks with the interval, and a jump does not.
    """
    model, points, population = full.model, full.samples, full.population.apparent
    for axis, name in enumerate(model.latent_names()):
        latent = np.tile(typical[0], (STEPS, 1))
        latent[:, axis] = np.quantile(typical[:, axis], np.linspace(0.02, 0.98, STEPS))
        shares = next(full.normalised_weights(model.prior_map.values(latent)))
        # Samples that never matter cannot bias anything.
        matter = shares.max(axis=0) * np.repeat(points.sizes, points.sizes) > 0.01
        # Nor can injections that leave the population where next to nothing is detected.
        leaving = (shares.min(axis=0) == 0) & (np.arange(len(matter)) >= points.starts[-1])
        if shares[:, leaving].sum(axis=1).max() < UNDETECTED_SHARE:
            matter &= ~leaving
        rows = np.flatnonzero(matter)
        columns = select_draws(points.columns, rows)
        log_scale = None
        for _ in range(ZOOMS + 1):
            log_density = population.tabulate(columns, model.prior_map.values(latent))
            log_scale = log_density.max(axis=0).clip(min=-1e30) if log_scale is None else log_scale
            changes = np.abs(np.diff(np.exp((log_density - log_scale).clip(max=3)), axis=0))
            step = int(changes.max(axis=1).argmax())
            latent[:, axis] = np.linspace(latent[step, axis], latent[step + 1, axis], STEPS)
        if changes.max() > 0.05:
            return name
    return None
