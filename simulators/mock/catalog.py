"""One mock catalog: its true sources and noisy data, from which samples are drawn on demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from bhpop.catalogs.events import MAX_EVENTS, MAX_SAMPLES, Catalog, Event
from bhpop.populations.core.binaries import BINARY_COLUMNS, binary_columns
from bhpop.populations.core.formula import Draws
from bhpop.populations.core.marginals import log_total_rate
from bhpop.populations.model import Model
from bhpop.populations.validation import check_for_drawing
from bhpop.runtime.compute import threaded, warming_up
from bhpop.runtime.errors import InputError, require_count, require_positive
from bhpop.simulators.detector.plans import Run, plan_origin
from bhpop.simulators.detector.sensitivity import THRESHOLD
from bhpop.simulators.measurement.observations import Observations, posterior_samples, score_count
from bhpop.simulators.mock.injections import InjectionCampaign
from bhpop.simulators.mock.observing import inside_horizon, observe
from bhpop.simulators.sources.spins import draw_detected
from bhpop.simulators.stages import STAGES, Stages

SURVEY_SIZE = 32768
MIN_SNR_FLOOR = 4.0
MAX_SOURCES = 2_000_000


@dataclass(frozen=True)
class MockCatalog:
    """`sources` has one row for each detection, run by run, then any below the threshold."""

    model: Model
    truth: dict[str, float]
    plan: Sequence[Run]
    sources: dict[str, np.ndarray]
    rate: float
    campaign: InjectionCampaign = field(repr=False)
    runs: list[dict[str, Any]]

    def __len__(self) -> int:
        return int(self.sources["detected"].sum())

    @property
    def values(self) -> dict[str, np.ndarray]:
        """`truth` as one row of every parameter's values."""
        return self.model.complete(
            {n: self.truth[n] for n in self.model.column_names(self.model.parameters)}
        )

    @property
    def data(self) -> Observations:
        """The noisy data of every source."""
        names = (name for name in self.sources if name.startswith("observed_"))
        return Observations(**{n.removeprefix("observed_"): self.sources[n] for n in names})

    def events(self, samples: int | np.ndarray, rng: np.random.Generator) -> Catalog:
        """Fresh posterior samples of the same data: one number for all events, or one each."""
        counts = np.broadcast_to(samples, len(self))
        require_count("the number of posterior samples in all", int(counts.sum()), 1, MAX_SAMPLES)
        data, spins, origin = self.data, self.model.population.spin_columns, plan_origin(self.plan)

        def event(task: tuple[int, np.random.Generator]) -> Event:
            row, own_rng = task
            detector, count = self.plan[self.sources["run"][row]].detector, int(counts[row])
            scores = own_rng.normal(size=(score_count(spins), count))
            drawn = posterior_samples(detector, data.rows(row), scores, spins).single()
            return Event(str(self.sources["name"][row]), drawn, origin)

        return Catalog(
            threaded(event, enumerate(rng.spawn(len(self))), progress="Posterior samples")
        )


def draw_catalog(
    model: Model,
    values: Mapping[str, Any] | None,
    plan: Sequence[Run],
    rng: np.random.Generator,
    n_events: int | None = None,
    rate: float | None = None,
    snr_floor: float | None = None,
    stages: Stages = STAGES,
) -> MockCatalog:
    """Exactly `n_events` detections, or a Poisson number at `rate` per Gpc³ and year at z = 0.2."""
    _check_request(n_events, rate, snr_floor)
    model = inside_horizon(model.taking(values), [run.detector for run in plan])
    draws = model.complete(values)
    if any(len(column) != 1 for column in draws.values()):
        raise InputError("one catalog takes one value for each parameter")
    check_for_drawing(model, draws)

    @cache
    def total() -> float:
        return log_total_rate(model.population.resolved(draws), draws)[0]

    population = model.population
    size = SURVEY_SIZE // (4 if population.spin_columns or population.black_box else 1)
    with warming_up(total):
        surveys = [draw_detected(model, draws, size, r.detector, rng, stages) for r in plan]
    log_total = total()
    volumes = np.exp([survey.log_yearly[0] - log_total for survey in surveys])
    volumes *= [run.years for run in plan]
    if rate is None:
        assert n_events is not None
        rate, counts = n_events / volumes.sum(), rng.multinomial(n_events, volumes / volumes.sum())
    else:
        counts = _poisson_counts(rate * volumes, rng)
    parts = [
        _sources(model, draws, plan, run, count, THRESHOLD, rng, stages)
        for run, count in enumerate(counts)
        if count
    ]
    # A stream of its own leaves the detections as they would be without the fainter sources.
    faint_rng = rng.spawn(1)[0]
    for index, run in enumerate(plan if snr_floor is not None else []):
        assert snr_floor is not None
        above = draw_detected(model, draws, SURVEY_SIZE, run.detector, faint_rng, stages, snr_floor)
        expected = rate * run.years * np.exp(above.log_yearly[0] - log_total)
        if expected > MAX_SOURCES:
            raise InputError(f"over {MAX_SOURCES:,} sources lie above that SNR floor; raise it")
        if count := faint_rng.poisson(expected):
            part = _sources(model, draws, plan, index, count, snr_floor, faint_rng, stages)
            parts.append({name: column[~part["detected"]] for name, column in part.items()})
    sources = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    names = np.array([f"mock-{row + 1:05d}" for row in range(len(sources["run"]))])
    kept = np.ceil(size * volumes / volumes.sum()).astype(int)
    columns = [model.frames.apparent_columns(survey.columns(0), draws) for survey in surveys]
    typical = {
        name: np.hstack([own[name][:count] for own, count in zip(columns, kept, strict=True)])
        for name in columns[0]
    }
    runs = [
        {
            "detector": run.detector.name,
            "basis": run.detector.basis,
            "years": run.years,
            "events": int(count),
            "sensitive_volume_time": float(volume),
            "share_outside_calibration": float(
                1 - run.detector.is_calibrated_at(*(m * (1 + s.redshift) for m in s[:2])).mean()
            ),
        }
        for run, count, volume, s in zip(plan, counts, volumes, surveys, strict=True)
    ]
    campaign = InjectionCampaign(model, plan, typical)
    truth = {
        name: float(column[0])
        for name, column in (model.flattened(draws) | model.derive(draws)).items()
    }
    return MockCatalog(model, truth, plan, {"name": names, **sources}, float(rate), campaign, runs)


def _check_request(n_events: int | None, rate: float | None, snr_floor: float | None) -> None:
    if (n_events is None) == (rate is None):
        raise InputError("give either the number of events (--n-events) or a merger rate (--rate)")
    if n_events is not None:
        require_count("the number of events", n_events, 1, MAX_EVENTS)
    if rate is not None:
        require_positive("the rate", rate)
    if snr_floor is not None and not MIN_SNR_FLOOR <= snr_floor < THRESHOLD:
        raise InputError(f"the SNR floor must be from {MIN_SNR_FLOOR:g} to below {THRESHOLD:g}")


def _poisson_counts(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    outlook = f"this rate and time give {expected.sum():,.2f} expected detections"
    if expected.sum() > MAX_EVENTS:
        raise InputError(f"{outlook}; the limit is {MAX_EVENTS:,}")
    counts = rng.poisson(expected)
    if not counts.any():
        raise InputError(f"{outlook}, and this draw has none")
    return np.asarray(counts)


def _sources(
    model: Model,
    draws: Draws,
    plan: Sequence[Run],
    run: int,
    count: int,
    threshold: float,
    rng: np.random.Generator,
    stages: Stages,
) -> dict[str, np.ndarray]:
    detector = plan[run].detector
    batch = observe(model, draws, count, detector, rng, stages, threshold)
    binaries, data = tuple(column[0] for column in batch.mergers[:3]), batch.data.rows(0)
    spins = {name: column[0] for name, column in batch.mergers.spins.items()}
    columns = {"run": np.full(count, run), "detected": data.snr > THRESHOLD}
    columns |= dict(zip(("mass_1", "mass_2", "redshift"), binaries, strict=True))
    log_distance = model.population.cosmology_at(draws).log_distance(binaries[2])
    columns |= {"luminosity_distance": np.exp(log_distance), **spins}
    if channels := model.population.channels:
        at = binary_columns(BINARY_COLUMNS, *binaries) | spins
        odds = np.vstack([channel.tabulate(at, draws) for channel in channels.values()])
        columns["channel"] = np.array(list(channels))[
            (odds + rng.gumbel(size=odds.shape)).argmax(0)
        ]
    return columns | {f"observed_{name}": column for name, column in data.columns.items()}
