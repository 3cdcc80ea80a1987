"""Enough posterior samples and injections for a mock catalog's likelihood to be precise."""

from typing import NamedTuple

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import MAX_INJECTIONS, Injections
from bhpop.likelihood.exact import Likelihood
from bhpop.runtime.errors import InputError, require_count
from bhpop.simulators.mock_catalog import MockCatalog

# The variance of ln L aimed at, at the truth, from the events and from the injections alike.
TARGET_VARIANCE = 0.15
PILOT_SAMPLES, PILOT_INJECTIONS = 1000, 100_000
MIN_SAMPLES, MAX_SAMPLES_PER_EVENT, MIN_INJECTIONS = 1000, 200_000, 50_000


class MockData(NamedTuple):
    events: Catalog
    injections: Injections
    variance: float  # of ln L at the truth, as the pilot predicts it


def _pilot_events(mock: MockCatalog, rng: np.random.Generator) -> tuple[Catalog, np.ndarray]:
    """Noise can put nearly all of a posterior beyond the limits; it then gets more samples."""
    counts, model = np.full(len(mock), PILOT_SAMPLES), mock.model
    while True:
        events = mock.events(counts, rng)
        sources = (event.samples.source_frame(model.cosmology) for event in events)
        outside = np.array([not model.limits.contain(*source[:3]).any() for source in sources])
        if not outside.any() or counts.max() >= MAX_SAMPLES_PER_EVENT:
            return events, counts
        counts = np.where(outside, 16 * counts, counts)


def sized_data(
    mock: MockCatalog,
    rng: np.random.Generator,
    samples: int | None = None,
    injections: int | None = None,
    enlargement: int = 1,
) -> MockData:
    """Sizes that are not given come from a pilot, whose own draws are then dropped."""
    if samples is not None:
        require_count("the number of samples", samples, 10, MAX_SAMPLES_PER_EVENT)
    truth = {name: mock.truth[name] for name in mock.model.parameters}
    pilot_events, pilot_counts = _pilot_events(mock, rng)
    # Values outside the priors are allowed here, so the pilot's model is fixed at the truth.
    pilot = Likelihood(
        mock.model.with_priors(**truth),
        pilot_events,
        mock.campaign.draw(PILOT_INJECTIONS, rng),
    ).evaluate({})
    event_noise = np.maximum(pilot_counts / pilot.effective_samples[0] - 1, 0)
    injection_noise = len(mock) ** 2 * PILOT_INJECTIONS / pilot.effective_injections[0]
    # Samples in proportion to each event's standard error give the least total (Neyman).
    best = np.sqrt(event_noise) * np.sqrt(event_noise).sum() / TARGET_VARIANCE
    best = np.maximum(best, 10 * event_noise)
    counts = (
        np.full(len(mock), samples)
        if samples
        else np.minimum(enlargement * best.clip(MIN_SAMPLES), MAX_SAMPLES_PER_EVENT)
    )
    if injections is None:
        injections = enlargement * max(int(injection_noise / TARGET_VARIANCE), MIN_INJECTIONS)
        if injections > MAX_INJECTIONS:
            raise InputError(
                f"{len(mock):,} events need {injections:,} injections for a precise likelihood, "
                f"and the limit is {MAX_INJECTIONS:,}; simulate fewer events, or set "
                "--n-injections and --n-samples"
            )
    found = mock.campaign.draw(injections, rng)
    variance = (event_noise / counts).sum() + injection_noise / injections
    return MockData(mock.events(counts.astype(int), rng), found, float(variance))
