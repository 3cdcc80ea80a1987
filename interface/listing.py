"""`bhpop.models`."""

from pathlib import Path

from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.parts import Formula
from bhpop.populations.priors import describe_prior
from bhpop.populations.spins import SPINS
from bhpop.reports.text import TextTable


def models(*names: str | Path | Model) -> list[TextTable]:
    """A table of parameters, units, priors and typical values for each model; by default, all."""
    tables = [_table(registry.model(name)) for name in names or registry.BUILT_IN]
    if not names:
        rows = [
            [choice, ", ".join(f"{n}: {describe_prior(p.prior)}" for n, p in parameters.items())]
            for choice, (_, parameters) in SPINS.items()
        ]
        tables.append(TextTable(("--spin", "parameters"), rows))
    return tables


def _table(model: Model) -> TextTable:
    rows = [
        [name, p.unit, describe_prior(p.prior), f"{model.typical(name):g}", p.description]
        for name, p in model.parameters.items()
    ]
    rows += [
        [name, "", "derived", "", "from " + ", ".join(Formula(f).inputs)]
        for name, f in model.derived.items()
    ]
    return TextTable((model.name, "unit", "prior", "typical", model.description), rows)
