"""The mock catalogs of a study: where their truths come from, and fits that are precise enough."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bhpop.catalogs.events import MAX_EVENTS
from bhpop.populations import registry
from bhpop.populations.core.formula import Draws, draw_count
from bhpop.populations.model import Model
from bhpop.runtime.errors import FitError, InputError, ModelError, MonteCarloError, require_count
from bhpop.runtime.runner import MAX_CATALOGS, task_generator
from bhpop.simulators.detector.plans import Run, plan_identity
from bhpop.simulators.mock.catalog import MockCatalog, draw_catalog
from bhpop.studies.validation.sizing import MockData, sized_data

# A study reads ranks and widths, for which this many effective draws add little noise.
EFFECTIVE_DRAWS = 500
ENLARGEMENTS = (1, 3, 9, 27)
MAX_SIZES = 20
# Given a catalog, and its truth's latent numbers if that is a draw of the prior.
type MockStudy = Callable[[MockCatalog, np.ndarray, np.random.Generator], dict[str, Any]]


def checked_sizes(sizes: int | Sequence[int], catalogs: int, most: int = MAX_EVENTS) -> list[int]:
    """Distinct catalog sizes, in order."""
    listed = sorted(set(np.ravel(sizes).tolist()))
    require_count("the number of catalog sizes", len(listed), 1, MAX_SIZES)
    for size in listed:
        require_count("the number of events", size, 1, most)
    require_count("the number of catalogs", catalogs, 1, MAX_CATALOGS)
    return [int(size) for size in listed]


def draws_digest(draws: Draws | None) -> str | None:
    """A hash of the values, at single precision."""
    if draws is None:
        return None
    return hashlib.sha256(
        np.column_stack(list(draws.values())).T.astype("<f4").tobytes()
    ).hexdigest()


def one_of(draws: Draws, rng: np.random.Generator) -> dict[str, float]:
    """A random row."""
    row = rng.integers(draw_count(draws))
    return {name: float(column[row]) for name, column in draws.items()}


@dataclass(frozen=True)
class MockSeries:
    """Catalogs of each size in turn. Each takes a row of `truths`, or else a draw of the prior."""

    model: Model
    truths: Draws | None
    plan: Sequence[Run]
    sizes: Sequence[int]
    seed: int

    def identity(self) -> dict[str, Any]:
        """All that must be the same for a study to resume."""
        return {
            "simulated model": registry.fingerprint(self.model),
            "truth": draws_digest(self.truths),
            "detector": plan_identity(self.plan),
            "sizes": self.sizes,
            "seed": self.seed,
        }

    def record(self, number: int, study: MockStudy) -> dict[str, Any]:
        """What `study` finds in catalog `number`, or the reason that it failed."""
        repeat, place = divmod(number, len(self.sizes))
        rng, model = task_generator(self.seed, self.sizes[place], repeat), self.model
        latent = model.draw_latent(1, rng)
        truth = one_of(model.flattened(self.truths or model.prior_map.values(latent)), rng)
        record = {"catalog": number, "n_events": self.sizes[place], "truth": truth}
        try:
            mock = draw_catalog(model, truth, self.plan, rng, self.sizes[place])
            return record | {"truth": mock.truth} | study(mock, latent[0], rng)
        except (FitError, ModelError, InputError) as error:
            return record | {"failure": str(error)}


def with_enough_data[Fitted](
    mock: MockCatalog, rng: np.random.Generator, fit: Callable[[MockData], Fitted]
) -> Fitted:
    """Monte Carlo failures depend on the truth, so dropping them would bias a study."""
    for enlargement in ENLARGEMENTS[:-1]:
        try:
            return fit(sized_data(mock, rng, enlargement=enlargement))
        except MonteCarloError:
            continue
    return fit(sized_data(mock, rng, enlargement=ENLARGEMENTS[-1]))


def split_failures(records: Sequence[dict[str, Any]]) -> tuple[list[Any], list[Any]]:
    """The finished catalogs and the failed ones."""
    failed = [record for record in records if "failure" in record]
    if len(failed) == len(records):
        raise FitError(f"every catalog failed; the first because {failed[0]['failure']}")
    return [record for record in records if "failure" not in record], failed
