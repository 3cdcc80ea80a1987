"""Posterior draws of a population's parameters, and their netCDF file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import h5netcdf
import numpy as np

from bhpop.populations.core.formula import select_draws
from bhpop.runtime.errors import unknown
from bhpop.runtime.storage.formats import buffered, check_stamp, reading, stamp

QUANTILES = {"q05": 0.05, "median": 0.5, "q95": 0.95}
type Columns = Mapping[str, np.ndarray]


def quantiles(draws: np.ndarray) -> dict[str, float]:
    """The median and the ends of the 90% interval."""
    return {name: float(np.quantile(draws, share)) for name, share in QUANTILES.items()}


@dataclass(frozen=True)
class Posterior:
    """Equally weighted draws, chain after chain, with a statistic such as ln L for each."""

    draws: Columns
    stats: Columns = field(default_factory=dict)
    chains: int = 1

    def __len__(self) -> int:
        return len(next(iter(self.draws.values())))

    def __getitem__(self, name: str) -> np.ndarray:
        """A column; or for a vector parameter, its columns side by side."""
        if elements := [c for key, c in self.draws.items() if key.startswith(f"{name}[")]:
            return np.column_stack(elements)
        if name not in self.draws:
            raise unknown("parameter", name, self.draws)
        return self.draws[name]

    def spread_rows(self, count: int) -> np.ndarray:
        """At most `count` rows, evenly spaced."""
        return np.linspace(0, len(self) - 1, min(count, len(self))).astype(int)

    def spread(self, count: int) -> Posterior:
        """At most `count` draws, evenly spaced."""
        rows = self.spread_rows(count)
        return Posterior(select_draws(self.draws, rows))

    def quantiles(self) -> dict[str, dict[str, float]]:
        """Each column's median and 90% interval."""
        return {name: quantiles(column) for name, column in self.draws.items()}

    def write(self, path: Path) -> None:
        """netCDF4 in the layout that ArviZ opens."""
        shape = {"chain": self.chains, "draw": len(self) // self.chains}
        with buffered(path) as buffer, h5netcdf.File(buffer, "w") as file:
            file.attrs.update(stamp("posterior"))
            for title, columns in (("posterior", self.draws), ("sample_stats", self.stats)):
                if not columns:
                    continue
                group = file.create_group(title)
                group.dimensions = shape
                for axis, size in shape.items():
                    group.create_variable(axis, (axis,), data=np.arange(size))
                for name, column in columns.items():
                    data = np.asarray(column, float).reshape(*shape.values())
                    group.create_variable(name, tuple(shape), data=data)

    @classmethod
    def read(cls, path: Path) -> Posterior:
        """A file that `write` made."""
        with reading(path, "a bhpop posterior"), h5netcdf.File(path, "r") as file:
            check_stamp(file.attrs, "posterior", path)
            groups = {
                title: {n: v[...].ravel() for n, v in group.variables.items() if v.ndim == 2}
                for title, group in file.groups.items()
            }
            chains = file["posterior"].dimensions["chain"].size
        return cls(groups["posterior"], groups.get("sample_stats", {}), chains)
