"""The draws of a fit that Monte Carlo error defeated, kept for its rerun to start from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bhpop.likelihood.proposals.warped import Blend, Distribution, Proposal
from bhpop.populations.model import Model
from bhpop.runtime.errors import MonteCarloError
from bhpop.runtime.progress import announce
from bhpop.runtime.storage.checkpoint import open_checkpoint

JOB, DRAWS, KEPT_DRAWS = {"command": "fit"}, "draws.json", 2000


@contextmanager
def keeping_work(folder: str | Path | None, model: Model) -> Iterator[Distribution | None]:
    """Yield a start from an earlier fit under the same priors, if `folder` holds one."""
    priors = [model.name, *map(list, model.settings()["priors"].items())]
    start, rng = None, np.random.default_rng(0)
    if folder is not None and Path(folder).exists():
        with open_checkpoint(folder, JOB) as checkpoint:
            kept = checkpoint.read(DRAWS) if checkpoint.has(DRAWS) else {}
        if kept.get("priors") == priors:
            announce(f"Starting from the draws in {folder}")
            latent = np.array(kept["latent"], float)
            near = Proposal.fit(latent, np.ones(len(latent)), rng)
            # Noise may have drawn that fit away from where better data will lead.
            start = Blend([Proposal.standard(latent.shape[1]), near])
    try:
        yield start
    except MonteCarloError as error:
        if folder is None or error.latent is None:
            raise
        with open_checkpoint(folder, JOB) as checkpoint:
            latent = rng.permutation(error.latent)[:KEPT_DRAWS].round(5)
            checkpoint.write(DRAWS, {"priors": priors, "latent": latent.tolist()})
        raise MonteCarloError(f"{error}. A rerun will start from the draws in {folder}") from error
