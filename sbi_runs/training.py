"""Training a neural posterior on a stream of simulated catalogs."""

import numpy as np
import torch

from bhpop.populations.model import Model
from bhpop.runtime.compute import random_generator, threaded
from bhpop.runtime.errors import FitError, ModelError, require_count
from bhpop.runtime.progress import progress_bar
from bhpop.sbi_runs.estimator import Estimator, Network
from bhpop.sbi_runs.summaries import FEATURES, summarise_data
from bhpop.simulators.detector import Detector
from bhpop.simulators.observing import simulate_batches

BATCH = 128
# A simulation costs more than a training step on it, so each is used this often, from a buffer.
REUSE = 8
BUFFERED_EVENTS = 2_000_000
LEARNING_RATE = 4e-3


def train_estimator(
    model: Model,
    detector: Detector,
    n_events: int,
    catalogs: int,
    seed: int | np.random.Generator = 0,
) -> Estimator:
    require_count("the number of training catalogs", catalogs, BATCH, 10**9)
    if model.spin is not None:
        raise ModelError(f"{model.name}: the network does not see spins; use a model without them")
    rng, size = random_generator(seed), min(catalogs, BUFFERED_EVENTS // n_events)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(rng.integers(2**31))
        network = Network(model.prior_map.dimensions).train()
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.01)
    steps = catalogs * REUSE // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    features = np.empty((size, n_events, FEATURES), np.float32)
    scores = np.empty((size, model.prior_map.dimensions), np.float32)
    seen = 0
    with progress_bar("Training", catalogs, "catalogs") as bar:
        for batch in simulate_batches(model, detector, catalogs, n_events, rng):
            count = len(batch.data.snr)
            pieces = [batch.data.rows(np.s_[start : start + 16]) for start in range(0, count, 16)]
            slots = np.arange(seen, seen + count) % size
            features[slots] = np.concatenate(
                threaded(lambda d: summarise_data(d, detector), pieces)
            )
            scores[slots] = model.prior_map.scores(batch.values)
            seen += count
            while schedule.last_epoch < seen * REUSE // BATCH:
                rows = rng.integers(min(seen, size), size=BATCH)
                loss = network.loss(
                    torch.from_numpy(scores[rows]), torch.from_numpy(features[rows])
                )
                if not loss.isfinite():
                    raise FitError(f"training on {model.name} diverged; narrow the priors")
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
                optimiser.step()
                schedule.step()
            bar.update(count)
    return Estimator(model, detector, n_events, network.eval())
