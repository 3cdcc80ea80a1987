"""Enough posterior samples and injections for a mock catalog's likelihood to be precise."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bhpop.catalogs.events import MAX_SAMPLES, MIN_EVENT_SAMPLES, Catalog
from bhpop.catalogs.injections import MAX_INJECTIONS, Injections
from bhpop.likelihood.engine import variance_limit
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.runtime.errors import InputError, require_count
from bhpop.simulators.mock.catalog import MockCatalog

# The share of the limit on the variance of ln L that is aimed at: at the truth,
# from the events and from the injections alike.
TARGET_VARIANCE = 0.15
PILOT_SAMPLES, PILOT_INJECTIONS = 1000, 100_000
PREVIEW_EVENTS = 200
# Without a density there is no pilot, and each sample and injection is given this much.
USUAL_NOISE = 6.0
MIN_SAMPLES, MAX_SAMPLES_PER_EVENT, MIN_INJECTIONS = 1000, 200_000, 50_000


class MockData(NamedTuple):
    """What a fit of a mock catalog takes."""

    events: Catalog
    injections: Injections
    variance: float | None  # of ln L at the truth, as the pilot predicts it; a simulator has none


def _pilot_events(mock: MockCatalog, rng: np.random.Generator) -> tuple[Catalog, np.ndarray]:
    """Noise can put nearly all of a posterior beyond the limits; it then gets more samples."""
    counts, model = np.full(len(mock), PILOT_SAMPLES), mock.model
    cosmology = model.population.cosmology_at(mock.values)
    while True:
        events = mock.events(counts, rng)
        sources = (event.samples.source_frame(cosmology) for event in events)
        outside = np.array([not model.limits.contain(*source[:3]).any() for source in sources])
        if not outside.any() or counts.max() >= MAX_SAMPLES_PER_EVENT:
            return events, counts
        counts = np.where(outside, 16 * counts, counts)


def _pilot(mock: MockCatalog, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The relative variance of one sample of each event, and of one injection."""
    model, (events, counts) = mock.model, _pilot_events(mock, rng)
    if model.population.black_box:
        return np.where(counts > PILOT_SAMPLES, counts, USUAL_NOISE), USUAL_NOISE
    truth, found = mock.values, mock.campaign.draw(PILOT_INJECTIONS, rng)
    samples = WeightedSamples.of_catalog(model, events, found, "single")
    pilot = Evaluator(model, model.population.resolved(truth), samples)(truth)
    return (
        np.maximum(counts / pilot.effective_samples[0] - 1, 0),
        PILOT_INJECTIONS / pilot.effective_injections[0],
    )


def _sizes(
    event_noise: np.ndarray,
    injection_noise: float,
    samples: int | None,
    injections: int | None,
    enlargement: float,
) -> tuple[np.ndarray, int]:
    """The samples of each event, and the injections: as given, or as many as are needed."""
    size = len(event_noise)
    aim = TARGET_VARIANCE * variance_limit(size)
    # Samples in proportion to each event's standard error give the least total (Neyman).
    best = np.sqrt(event_noise) * np.sqrt(event_noise).sum() / aim
    best = np.maximum(best, 10 * event_noise).clip(MIN_SAMPLES)
    counts = np.minimum(enlargement * best, MAX_SAMPLES_PER_EVENT)
    counts = np.full(size, samples) if samples else counts.astype(int)
    needed = size**2 * injection_noise / aim
    # The largest catalogs use up more of the limit, to stay within that on injections.
    needed = max(min(needed, MAX_INJECTIONS), needed / 4)
    if injections is None:
        injections = int(enlargement * max(needed, MIN_INJECTIONS))
    for kind, count, limit in (
        ("injections", injections, MAX_INJECTIONS),
        ("posterior samples", counts.sum(), MAX_SAMPLES),
    ):
        if count > limit:
            raise InputError(
                f"{size:,} events would take {count:,} {kind}, and the limit is {limit:,}; "
                "simulate fewer events, or set a smaller --n-injections and --n-samples"
            )
    return counts, injections


def sized_data(
    mock: MockCatalog,
    rng: np.random.Generator,
    samples: int | None = None,
    injections: int | None = None,
    enlargement: int = 1,
) -> MockData:
    """Sizes that are not given come from a pilot, whose own draws are then dropped."""
    if samples is not None:
        require_count("the number of samples", samples, MIN_EVENT_SAMPLES, MAX_SAMPLES_PER_EVENT)
    if injections is not None:
        require_count("the number of injections", injections, 1000, MAX_INJECTIONS)
    if len(mock) > 5 * PREVIEW_EVENTS:
        # A few events tell quickly whether the whole is far past the limits.
        few = replace(mock, sources={n: c[:PREVIEW_EVENTS] for n, c in mock.sources.items()})
        event_noise, injection_noise = _pilot(few, np.random.default_rng(0))
        _sizes(np.resize(event_noise, len(mock)), injection_noise, samples, injections, 0.8)
    event_noise, injection_noise = _pilot(mock, rng)
    counts, injections = _sizes(event_noise, injection_noise, samples, injections, enlargement)
    found = mock.campaign.draw(injections, rng)
    variance = float((event_noise / counts).sum() + len(mock) ** 2 * injection_noise / injections)
    known = not mock.model.population.black_box
    return MockData(mock.events(counts, rng), found, variance if known else None)
