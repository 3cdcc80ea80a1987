"""Reweighting a few injections, so that over one posterior they sum as many more do."""

from dataclasses import replace

import numpy as np

from bhpop.likelihood.exact import Evaluator
from bhpop.likelihood.points import Points
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws

TUNING_DRAWS, MAX_TERMS = 1024, 2**26
# Weaker, and the weights leave the range that they are clipped to.
RIDGE = 0.02


def tuned(model: Model, few: list[Points], many: Points, draws: Draws) -> list[Points]:
    """Ridge regression on `draws` cuts the noise of each selection term in `few` by 2 to 3."""
    target = Evaluator(model, model.population, many.selection(), "single")(draws).log_detections

    def reweighted(points: Points) -> Points:
        own, step = points.selection(), 1 + points.sizes[-1] * len(target) // MAX_TERMS
        shares = model.population.tabulate(own.columns, {n: c[::step] for n, c in draws.items()})
        shares += own.log_weight
        shares += (own.log_scale - target[::step])[:, None]
        np.exp(shares, out=shares)
        overlaps = (shares @ shares.T).astype(float)
        overlaps += np.diag(RIDGE * overlaps.diagonal() + 1e-12)
        amounts = np.linalg.solve(overlaps, 1 - shares.sum(axis=1, dtype=float))
        log_weight = points.log_weight.copy()
        log_weight[points.rows[-1]] += np.log1p((amounts.astype(np.float32) @ shares).clip(-0.9, 9))
        return replace(points, log_weight=log_weight)

    return [reweighted(points) for points in few]
