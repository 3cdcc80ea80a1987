"""Whether a catalog looks like the simulations that a network was trained on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.runtime.errors import InputError

# The share of the model's own catalogs that the test of their moments refuses.
FALSE_ALARM = 1e-3
SIZES = 6
# The first features are the means of this many quantities, and then their widths.
MEASURED = 3
EVENT_MARGIN = 0.1


def _moments(features: np.ndarray) -> np.ndarray:
    """Each catalog's mean features, and the second and third moments of its events' means."""
    features = np.moveaxis(features.astype(np.float32), -1, 0)
    means = features[:MEASURED]
    products = [a * b for a, b in combinations_with_replacement(means, 2)]
    terms = [
        *features[: 2 * MEASURED],
        *products,
        *(column * column * column for column in means),
        *features[2 * MEASURED :],
    ]
    return np.stack([term.mean(axis=-1) for term in terms], axis=-1).astype(float)


@dataclass(frozen=True)
class OutOfDistributionCheck:
    """The range of single events, and at a few catalog sizes an ellipsoid of their moments.

    The higher moments have long tails, which leave the means much room. So the means and widths,
    which come first, have `inner_radii` of their own.
    """

    lowest: np.ndarray
    highest: np.ndarray
    sizes: np.ndarray
    centres: np.ndarray
    whitenings: np.ndarray
    radii: np.ndarray
    inner_radii: np.ndarray | None = None

    @classmethod
    def of(
        cls, simulated: Callable[[int], np.ndarray], span: tuple[int, int]
    ) -> OutOfDistributionCheck:
        """`simulated(n)` gives summarised catalogs of n events."""
        sizes, ellipsoids = np.unique(np.geomspace(*span, SIZES).round().astype(int)), []
        for size in sizes:
            features = simulated(size)
            moments = _moments(features)
            centre = moments.mean(axis=0)
            whitening = np.linalg.inv(np.linalg.cholesky(np.cov(moments.T)))
            offsets = (moments - centre) @ whitening.T
            distances = [np.linalg.norm(x, axis=1) for x in (offsets, offsets[:, : 2 * MEASURED])]
            ellipsoids.append((centre, whitening, *np.quantile(distances, 1 - FALSE_ALARM / 2, 1)))
        events = features.reshape(-1, features.shape[-1]).astype(np.float32)
        ends = events.min(axis=0) - EVENT_MARGIN, events.max(axis=0) + EVENT_MARGIN
        return cls(*ends, sizes, *map(np.array, zip(*ellipsoids, strict=True)))

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> OutOfDistributionCheck:
        """From an estimator's settings."""
        return cls(**{name: np.array(values, float) for name, values in stored.items() if values})

    def require(
        self, events: Catalog, features: np.ndarray, names: Sequence[str], cure: str
    ) -> None:
        """Refuse a size, an event or a whole catalog outside the simulations."""
        if not self.sizes[0] <= len(events) <= self.sizes[-1]:
            raise InputError(
                f"the network was trained on {self.sizes[0]:.0f} to {self.sizes[-1]:.0f} events, "
                f"not {len(events)}; train one for this size, or {cure}"
            )
        for row, column in np.argwhere((features < self.lowest) | (features > self.highest)):
            raise InputError(
                f"{events.events[int(row)].place}: its {names[int(column)]} is unlike that of any "
                f"simulated event; leave it out with --exclude, or {cure}"
            )
        size = np.searchsorted(self.sizes, len(events), side="right") - 1
        # Networks of format 1 know fewer of the moments, and have no inner radii.
        centre, inner = (
            self.centres[size],
            self.radii if self.inner_radii is None else self.inner_radii,
        )
        offset = self.whitenings[size] @ (_moments(features)[: len(centre)] - centre)
        if (
            np.linalg.norm(offset) > self.radii[size]
            or np.linalg.norm(offset[: 2 * MEASURED]) > inner[size]
        ):
            raise InputError(
                "these events, taken together, are unlike the catalogs that the network was "
                f"trained on; check the model and the detector, or {cure}"
            )
