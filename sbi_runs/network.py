"""A network over the set of events, feeding sbi's spline flow."""

import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from sbi.neural_nets import posterior_nn
from torch import Tensor, nn

from bhpop.sbi_runs.summaries import SCALES

# Raised inside sbi's flow library, where users can do nothing about it.
warnings.filterwarnings("ignore", "torch.triangular_solve is deprecated", module="nflows")
_GENERATOR = threading.Lock()
# In radians for each unit of ln(mass).
LOWEST_FREQUENCY = 3.0
# So many events' activations stay in a CPU's cache.
CACHED_EVENTS = 4096


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Borrow torch's generator, which all threads share, and seed it from `rng`."""
    with _GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        yield


@dataclass(frozen=True)
class Architecture:
    """The numbers of latent axes and of an event's features, and the sizes of the layers."""

    parameters: int
    features: int = 8
    event_width: int = 48
    pooled: int = 80
    counted: int = 24
    width: int = 160
    blocks: int = 2
    context: int = 64
    flow_width: int = 64
    transforms: int = 5
    bins: int = 8
    waves: int = 6
    rectified: bool = True


def _with_waves(features: Tensor, count: int) -> Tensor:
    """Add sines and cosines of ln m1, ln m2 and ln(chirp mass), to resolve narrow peaks."""
    (primary, _), (secondary, _), *_ = SCALES.values()
    first, second = (c + s * features[..., i] for i, (c, s) in enumerate((primary, secondary)))
    chirp = 0.6 * (first + second) - 0.2 * torch.logaddexp(first, second)
    frequencies = LOWEST_FREQUENCY * torch.arange(1, count + 1, device=features.device)
    # The chirp mass is measured best, so its waves are shorter.
    phases = (torch.stack([first, second, 2 * chirp], -1)[..., None] * frequencies).flatten(-2)
    return torch.cat([features, phases.sin() / 2, phases.cos() / 2], -1)


class Network(nn.Module):
    """Averaging over events makes it blind to their order.

    It works on the priors' latent normals, so no draw can leave the prior. A predicted mean
    and covariance take up the narrowing with catalog size, and leave only the shape to the flow.
    """

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape, size = shape, shape.parameters
        inputs = shape.features + 6 * shape.waves
        widths = (inputs, shape.event_width, shape.event_width, shape.pooled)
        activation = nn.ReLU(inplace=True) if shape.rectified else nn.SiLU()
        self.per_event = nn.Sequential(
            *(m for a, b in pairwise(widths) for m in (nn.Linear(a, b), activation))
        )
        self.entry = nn.Linear(shape.pooled + shape.counted + 1, shape.width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(shape.width, shape.width), nn.SiLU(), nn.Linear(shape.width, shape.width)
            )
            for _ in range(shape.blocks)
        )
        self.context = nn.Linear(shape.width, shape.context)
        self.affine = nn.Linear(shape.width, size * (size + 3) // 2)
        nn.init.zeros_(self.affine.weight)
        nn.init.zeros_(self.affine.bias)
        build = posterior_nn(
            "nsf",
            "none",
            "none",
            hidden_features=shape.flow_width,
            num_transforms=shape.transforms,
            num_bins=shape.bins,
            num_blocks=1,
            tail_bound=4.0,
        )
        self.flow = build(torch.randn(8, size), torch.randn(8, shape.context))

    def of_events(self, features: Tensor) -> Tensor:
        """Each event's activations, on the last axis."""
        return torch.as_tensor(self.per_event(_with_waves(features, self.shape.waves)))

    def embed(self, batches: Sequence[Tensor]) -> Tensor:
        """One row for each catalog of each batch. Batches may differ in their number of events."""
        rows = []
        for catalogs in batches:
            count = catalogs.shape[1]
            parts = [catalogs] if catalogs.is_cuda else catalogs.split(CACHED_EVENTS // count + 1)
            means = torch.cat([self.of_events(part).mean(dim=1) for part in parts])
            # Sums let one rare event, such as the heaviest, matter in a catalog of any size.
            sums = torch.asinh(means[:, : self.shape.counted] * (count / 4)) / 2
            rows.append(
                torch.cat([means, sums, means.new_full((len(means), 1), math.log(count / 100))], 1)
            )
        hidden: Tensor = self.entry(torch.cat(rows))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return hidden

    def whitening(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, a triangular matrix that whitens about it, and ln of its determinant."""
        size, raw = self.shape.parameters, self.affine(hidden)
        mean, log_diagonal = raw[:, :size], 6 * torch.tanh(raw[:, size : 2 * size] / 6)
        lower = torch.eye(size, device=raw.device).repeat(len(raw), 1, 1)
        rows, columns = torch.tril_indices(size, size, -1)
        lower[:, rows, columns] = raw[:, 2 * size :]
        return mean, lower * log_diagonal.exp()[:, None, :], log_diagonal.sum(dim=1)

    def log_density(self, latent: Tensor, hidden: Tensor) -> Tensor:
        """For `latent` of shape (draws, catalogs, parameters)."""
        mean, matrix, log_determinant = self.whitening(hidden)
        whitened = torch.einsum("cij,dcj->dci", matrix, latent - mean)
        result: Tensor = self.flow.log_prob(whitened, self.context(hidden)) + log_determinant
        return result

    def draw(self, count: int, hidden: Tensor, rng: np.random.Generator) -> Tensor:
        """(draws, catalogs, parameters)."""
        mean, matrix, _ = self.whitening(hidden)
        with seeded(rng):
            whitened = self.flow.sample((count,), self.context(hidden))
        return mean + torch.einsum("cij,dcj->dci", torch.linalg.inv(matrix), whitened)

    def weights(self) -> dict[str, np.ndarray]:
        """Every tensor as an array, by name."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> Network:
        """This network, after loading what `weights` gave."""
        self.load_state_dict({name: torch.from_numpy(weights[name]) for name in self.state_dict()})
        return self
