"""`bhpop.models`."""

from pathlib import Path

import numpy as np

from bhpop.populations import registry
from bhpop.populations.core.formula import Formula
from bhpop.populations.core.priors import describe_prior
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import LVK_NAME
from bhpop.populations.slots import RATE_LAWS, SPINS
from bhpop.reports.tables.text import TextTable


def models(*names: str | Path | Model) -> list[TextTable]:
    """A table of parameters, units, priors and typical values for each model; by default, all."""
    tables = [_table(registry.model(name)) for name in names or registry.BUILT_IN]
    if not names:
        priors = {name: spin.parameters.items() if spin else () for name, spin in SPINS.items()}
        rows = [
            [name, ", ".join(f"{n}: {describe_prior(p.prior)}" for n, p in own)]
            for name, own in priors.items()
        ]
        note = f"--rate-law is {' or '.join(RATE_LAWS)}. Name a model and a law for more."
        tables.append(TextTable(("--spin", "parameters"), rows, note))
    return tables


def _table(model: Model) -> TextTable:
    rows = [
        [
            name,
            p.unit,
            describe_prior(p.prior),
            describe_prior(np.round(model.typical(name), 4)),
            p.description,
        ]
        for name, p in model.parameters.items()
    ]
    rows += [
        [name, "", "derived", "", "from " + ", ".join(Formula(f).inputs)]
        for name, f in model.derived.items()
    ]
    note = f"The cosmology is {model.cosmology.name}." * (model.cosmology.name != LVK_NAME)
    return TextTable((model.name, "unit", "prior", "typical", model.description), rows, note)
