"""Found injections in gwpopulation's convention: source-frame columns, and `prior` over them."""

from collections.abc import Mapping

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.readers.events.columns import gwpopulation_samples
from bhpop.catalogs.readers.injections.layouts import Thresholds
from bhpop.catalogs.readers.injections.tables import FAR_LIKE, SPIN_LIKE, InjectionTable, map_advice
from bhpop.catalogs.samples import require_rows
from bhpop.populations.core.binaries import SPIN_RANGES
from bhpop.runtime.errors import InputError


def read_gwpopulation_injections(table: InjectionTable, origin: Mapping[str, str]) -> Injections:
    """Every row is found, unless a column `found` says otherwise."""
    density = "ln_prior" if "ln_prior" in table and not table.used_map.get("prior") else "prior"
    for name in ("mass_1", "redshift", density):
        if name not in table:
            raise table.lacks(f"the column {name}", name)
    if "mass_2" not in table and "mass_ratio" not in table:
        raise table.lacks("the column mass_ratio or mass_2", "mass_ratio")
    generated, years = table.generated(), table.years(lvk=False)
    names = ["mass_1", "mass_2", "mass_ratio", "redshift", density, *SPIN_RANGES]
    count = table.count([*names, "weights", "found"])
    _require_known_spins(table)
    found = _found(table, count)
    columns = {name: np.asarray(rows, float)[found] for name, rows in table.rows(names).items()}
    weights = _weights(table, found)
    columns[density] = (
        columns[density] / weights if density == "prior" else columns[density] - np.log(weights)
    )
    samples = gwpopulation_samples(columns, table.place, None)
    return Injections(samples, generated, years, origin=origin)


def _require_known_spins(table: InjectionTable) -> None:
    """A density over spins, read as one without them, gives a wrong rate or a wrong shape."""
    if "a_1" in table or table.used_map.keys() & SPIN_RANGES.keys():
        return
    known = table.own_name("chi_eff")
    for own in filter(SPIN_LIKE.fullmatch, table.own_names):
        if own not in (known, table.own_name("chi_p")) and table.length(own) > 1:
            raise InputError(
                f"{table.place}: cannot tell whether its density is over {own}. It may be over "
                "a_1, a_2, cos_tilt_1 and cos_tilt_2, over chi_eff, or over no spin; say which in "
                f"a column map, as in {map_advice('chi_eff', known)}"
            )


def _found(table: InjectionTable, count: int) -> np.ndarray:
    if "found" in table:
        flags = table.rows(["found"])["found"].astype(float)
        require_rows(np.isin(flags, (0, 1)), table.place, "found is neither true nor false")
        return np.asarray(flags == 1)
    rates = [own for own in table.own_names if FAR_LIKE.fullmatch(own) and table.length(own) > 1]
    if rates and "found" not in table.used_map:
        limit = Thresholds.max_far
        passing = [
            column > 1 / limit if "ifar" in own.lower() else column < limit
            for own, column in table.read(rates, slice(None)).items()
        ]
        if missed := np.sum(~np.any(passing, axis=0)):
            raise InputError(
                f"{table.place}: by {rates[0]}, {missed:,} of its {count:,} rows were not found "
                f"below {limit:g} false alarm a year; delete them, or add a true-or-false column "
                f"`found`; or, if every row counts, give {map_advice('found', None)}"
            )
    return np.full(count, True)


def _weights(table: InjectionTable, found: np.ndarray) -> np.ndarray | float:
    """Some programs have divided the density by the mixture weights already, and some have not."""
    if not (own := table.own_name("weights")):
        return 1.0
    weights = table.rows(["weights"])["weights"].astype(float)[found]
    if "weights" in table.used_map:
        require_rows(weights > 0, table.place, f"{own} is not a positive number")
        return weights
    if not np.allclose(weights, 1, atol=1e-4):
        raise InputError(
            f"{table.place}: cannot tell whether its density already allows for {own}; to divide "
            f"it by them, give {map_advice('weights', own)}, and otherwise weights=none"
        )
    return 1.0
