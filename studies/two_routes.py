"""One mock catalog, inferred by the exact likelihood and by a neural posterior."""

from typing import NamedTuple

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.populations.model import Model
from bhpop.populations.registry import BUILT_IN

BUMP = ("m_tr", "dm_max", "sigma")


class Agreement(NamedTuple):
    shift: float  # of the neural mean, in exact standard deviations
    width_ratio: float  # neural over exact


def bump_model() -> Model:
    """`progenitor` with all but the bump's parameters fixed at their typical values."""
    model = BUILT_IN["progenitor"]
    return model.with_priors(**{n: model.typical(n) for n in model.parameters if n not in BUMP})


def agreement(exact: Posterior, neural: Posterior) -> dict[str, Agreement]:
    return {
        name: Agreement(
            float((np.mean(draws) - np.mean(exact[name])) / np.std(exact[name])),
            float(np.std(draws) / np.std(exact[name])),
        )
        for name, draws in neural.draws.items()
    }
