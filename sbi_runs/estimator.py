"""A trained neural posterior, and its files: plain settings and arrays of weights."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bhpop.catalogs.events import Catalog, require_read
from bhpop.catalogs.injections import PLAN
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.runs import mismatch_with_time
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import FitError, InputError, require_count
from bhpop.runtime.storage.formats import read_json, reading, write_json
from bhpop.sbi_runs.network import CACHED_EVENTS, Architecture, Network
from bhpop.sbi_runs.out_of_distribution import OutOfDistributionCheck
from bhpop.sbi_runs.simulations import with_few_calls
from bhpop.sbi_runs.summaries import FormatOneSummaries, Summaries
from bhpop.simulators.detector.plans import Run, plan_label, plan_origin, stated_runs
from bhpop.simulators.detector.sensitivity import FILE_NAME, Detector

SETTINGS, WEIGHTS = "estimator.json", "weights.npz"
SHIPPED_FOLDER = Path(__file__).parent / "estimators"
MAX_DRAWS = 1_000_000
ROWS_AT_ONCE = 4096
# One truth in 1,000 lies this far out in a prior, in standard deviations, and fewer means.
MAX_MEAN_SCORE = 3.3
MIN_SAMPLES, MIN_STEPS = 200, 200
# What the files of earlier networks leave unsaid.
FIRST_ARCHITECTURE = {"waves": 0, "rectified": False}


@dataclass(frozen=True)
class NeuralPosterior:
    """One catalog's posterior over the priors' latent unit normals."""

    model: Model
    network: Network
    hidden: torch.Tensor

    @torch.no_grad()
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` independent rows."""
        sizes = np.diff([*range(0, count, ROWS_AT_ONCE), count])
        return np.vstack([self.network.draw(n, self.hidden, rng)[:, 0] for n in sizes]).astype(
            float
        )

    @torch.no_grad()
    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row, normalised."""
        parts = torch.as_tensor(points, dtype=torch.float32)[:, None].split(ROWS_AT_ONCE)
        return np.vstack([self.network.log_density(p, self.hidden) for p in parts])[:, 0].astype(
            float
        )

    def draw_allowed(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws that meet the model's constraint."""
        latent = np.empty((0, self.model.prior_map.dimensions))
        for _ in range(20):
            fresh = self.draw(count, rng)
            latent = np.vstack(
                [latent, fresh[self.model.allowed(self.model.prior_map.values(fresh))]]
            )
            if len(latent) >= count:
                return latent[:count]
        raise FitError(f"nearly all of the network's draws break {self.model.name}'s constraint")


@dataclass(frozen=True)
class Estimator:
    """Valid for one model, its priors and one plan of runs. `training` says how it was made."""

    model: Model
    plan: Sequence[Run]
    summaries: Summaries
    network: Network
    familiarity: OutOfDistributionCheck
    training: Mapping[str, Any]

    @property
    def detector(self) -> Detector:
        """That of the last run."""
        return self.plan[-1].detector

    @property
    def runs(self) -> str:
        """The plan, as text."""
        return plan_label(self.plan)

    @property
    def event_range(self) -> tuple[int, int]:
        """The fewest and the most events that it serves."""
        return int(self.familiarity.sizes[0]), int(self.familiarity.sizes[-1])

    @torch.no_grad()
    def given(self, features: np.ndarray) -> NeuralPosterior:
        """For one summarised catalog, unchecked."""
        hidden = self.network.embed([torch.from_numpy(features)[None]])
        return NeuralPosterior(self.model, self.network, hidden)

    @torch.no_grad()
    def centres(self, catalogs: np.ndarray) -> np.ndarray:
        """A latent row near the middle of each summarised catalog's posterior."""
        return self.network.whitening(self.network.embed([torch.from_numpy(catalogs)]))[0].numpy()

    @torch.no_grad()
    def activations(self, features: np.ndarray) -> np.ndarray:
        """The numbers by which the network knows each event, before it averages over them."""
        parts = torch.from_numpy(features).split(CACHED_EVENTS)
        return torch.cat([self.network.of_events(part) for part in parts]).numpy()

    def require_trained(self, place: str) -> None:
        """Refuse one that is still near the prior, where no exact likelihood would show that."""
        if (steps := self.training["steps"]) < MIN_STEPS:
            raise InputError(
                f"{place}: was trained for only {steps} steps, and needs {MIN_STEPS} or many more; "
                "train it again with more --minutes"
            )

    def require_familiar(self, events: Catalog, features: np.ndarray) -> None:
        """Refuse events unlike those that it was trained on."""
        events.require_samples()
        if (own := self.training["settings"].get("events")) and own != events.digest():
            raise InputError(
                "this network was trained in rounds for one catalog, and these are other events; "
                "give the same --events with the same options, or train without them"
            )
        for event in events:
            if len(event.samples) < MIN_SAMPLES:
                raise InputError(f"{event.place}: the network needs {MIN_SAMPLES} samples or more")
        # The first event of each plan: there are far fewer plans than events.
        for runs, event in {e.origin.get(PLAN): e for e in reversed(events.events)}.items():
            if runs and not self._same_runs(stated_runs(runs)):
                raise InputError(
                    f"{event.place}: was simulated with {runs}, but the network was trained for "
                    f"{plan_origin(self.plan)[PLAN]}"
                )
        # Only a detector that was fitted to injections has the time of real runs.
        measured = all("found_injections" in run.detector.notes for run in self.plan)
        years = sum(run.years for run in self.plan) if len(self.plan) > 1 else self.detector.years
        if measured and (fault := mismatch_with_time(years, events)):
            raise InputError(
                f"the network was trained for the detector {self.runs}, whose observing "
                f"time of {fault}; pass the events' own --injections, or train a network for "
                "their runs"
            )
        self.familiarity.require(events, features, self.summaries.names, self._way_on)

    def _same_runs(self, runs: Sequence[tuple[str, Any]], key: Any = attrgetter("tag")) -> bool:
        """Whether (`key` of a detector, years) give each detector its own share of the time."""
        own, theirs = _shares([(key(d), years) for d, years in self.plan]), _shares(runs)
        return own.keys() == theirs.keys() and all(abs(own[k] - theirs[k]) < 1e-4 for k in own)

    def posterior(
        self, events: Catalog, count: int = 10_000, seed: int | np.random.Generator = 0
    ) -> Posterior:
        """Uncorrected draws: nothing here consults the likelihood."""
        latent = self.latent_draws(events, count, random_generator(seed))[0]
        return Posterior(self.model.reported(self.model.prior_map.values(latent)))

    def latent_draws(
        self, events: Catalog, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, as rows of the priors' unit normals; and the events' features."""
        require_count("the number of draws", count, 1, MAX_DRAWS)
        require_read(events, Catalog, "read_events")
        features = self.summaries.of_events(events)
        return self.checked_draws(events, features, count, rng), features

    def checked_draws(
        self, events: Catalog, features: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Latent rows for events of those features, unless it has seen no catalog like them."""
        self.require_familiar(events, features)
        latent = self.given(features).draw_allowed(count, rng)
        means = np.abs(latent[:ROWS_AT_ONCE].mean(axis=0))
        if count > 100 and means.max() > MAX_MEAN_SCORE:
            raise InputError(
                f"these events push {self.model.latent_names()[means.argmax()]} far into its "
                "prior's tail, where the network has seen almost no catalogs; check the data, or "
                + self._way_on
            )
        return latent

    @property
    def _way_on(self) -> str:
        if self.model.population.black_box:
            return "train again, with priors and physics that cover them"
        return "pass --injections to correct the draws with the exact likelihood"

    def require_match(self, model: Model | None, plan: Sequence[Run] | None, place: str) -> None:
        """Refuse a model or runs other than its own."""
        if plan and not self._same_runs([(d.digest(), t) for d, t in plan], Detector.digest):
            raise InputError(
                f"{place}: was trained for the detector {self.runs}, not for this "
                f"{plan_label(plan)}; make one with `bhpop train`"
            )
        if model is not None:
            model = model.with_default_redshift(self.model.limits.max_redshift)
            _require_same_model(registry.fingerprint(self.model), model, place)

    def digest(self) -> str:
        """A hash of the weights."""
        return hashlib.sha256(
            b"".join(w.tobytes() for w in self.network.weights().values())
        ).hexdigest()

    def write(self, folder: Path) -> None:
        """Its settings, weights and detector."""
        np.savez(folder / WEIGHTS, allow_pickle=False, **self.network.weights())
        for name, run in zip(_file_names(len(self.plan)), self.plan, strict=True):
            run.detector.write(folder / name)
        content = {
            "model": registry.fingerprint(self.model),
            "plan": [[run.detector.digest(), run.years] for run in self.plan],
            "architecture": asdict(self.network.shape),
            "training": dict(self.training),
            "familiarity": asdict(self.familiarity),
        }
        write_json(folder / SETTINGS, "network", content)

    @classmethod
    def read(cls, folder: Path, model: str | Path | Model | None = None) -> Estimator:
        """A user's own model must be given again: no saved file ever runs code."""
        stored = read_json(folder / SETTINGS, "network")
        with reading(folder / SETTINGS, "an estimator's settings"):
            restored = registry.restore(stored, model, str(folder))
            _require_same_model(stored["model"], restored, str(folder))
            runs, plan = stored.get("plan") or [[stored["detector"], None]], []
            for name, (digest, years) in zip(_file_names(len(runs)), runs, strict=True):
                if (detector := Detector.read(folder / name)).digest() != digest:
                    raise InputError(
                        f"{folder / name}: is not the detector that it was trained for"
                    )
                plan.append(Run(detector, float(years or detector.years)))
            network = Network(Architecture(**FIRST_ARCHITECTURE | stored["architecture"]))
            kind = FormatOneSummaries if network.shape.features == 8 else Summaries
            summaries = kind(detector, restored.population.spin_columns)
            if network.shape.features > len(summaries.names):
                summaries = replace(summaries, all_correlations=True)
            if stored["training"]["settings"].get("simulations"):
                restored = with_few_calls(restored)
            familiarity = OutOfDistributionCheck.read(stored["familiarity"])
        with reading(folder / WEIGHTS, "a network's weights"), np.load(folder / WEIGHTS) as weights:
            network.with_weights(weights)
        return cls(restored, plan, summaries, network, familiarity, stored["training"])


def _file_names(runs: int) -> list[str]:
    return [*(f"detector-{run}.json" for run in range(1, runs)), FILE_NAME]


def _shares(runs: Sequence[tuple[str, Any]]) -> dict[str, float]:
    total = sum(float(years) for _, years in runs)
    return {key: sum(float(t) for k, t in runs if k == key) / total for key, _ in runs}


def _require_same_model(trained: Mapping[str, Any], model: Model, place: str) -> None:
    if difference := registry.difference(trained, registry.fingerprint(model)):
        raise InputError(
            f"{place}: was trained with {difference}; make one for this model with `bhpop train`"
        )
