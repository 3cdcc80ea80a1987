"""Future catalogs under each hypothesis, and the statistics that would tell them apart."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.likelihood.engine import PosteriorDraws, sample_posterior
from bhpop.likelihood.proposals.warped import Blend, Proposal
from bhpop.likelihood.target import Target
from bhpop.runtime.errors import FitError, ModelError
from bhpop.runtime.runner import task_generator
from bhpop.simulators.detector.plans import Run
from bhpop.simulators.mock.future import Future, draw_future
from bhpop.simulators.mock.injections import InjectionCampaign
from bhpop.studies.forecast.hypotheses import Hypothesis, Values
from bhpop.studies.forecast.information import credibility
from bhpop.studies.forecast.new_events import samples_needed
from bhpop.studies.forecast.targets import Observed, Targets
from bhpop.studies.posterior.curves import PosteriorCurves
from bhpop.studies.validation.mock_fits import one_of

# Effective draws: for a first look, a close contest, a posterior's widths, and a full fit.
ROUGH_DRAWS, CONTEST_DRAWS, WIDTH_DRAWS, FULL_DRAWS = 24, 100, 200, 500
# With a rival, only this many catalogs give widths.
WIDTH_CATALOGS = 25
# Beyond this, an ln Bayes factor is far from any threshold, and a rough value will do.
DECISIVE = 6.0
# Samples of each new event: at first, the effective ones among those at the truth, and at most.
FIRST_SAMPLES, FIRST_EFFECTIVE, MAX_SAMPLES = 256, 16, 2**17
# The variance of ln L aimed at: from all new events in a contest and otherwise, and from any one.
CONTEST_VARIANCE, USUAL_VARIANCE, EVENT_VARIANCE = 0.04, 0.5, 0.004
# An event with this variance is cut deeply by an edge, and would narrow the posterior.
EDGE_VARIANCE = 0.1
ATTEMPTS = 4
INJECTIONS_PER_EVENT, MIN_INJECTIONS = 2500, 200_000
# A search from the prior takes the most calls, so it gets few events. Sizes then grow stepwise.
FEWEST_EVENTS, LARGEST_GROWTH = 30, 4
type Fits = list[PosteriorDraws]


def _log_bayes_factor(fits: Fits) -> float:
    first, second = (fit.log_evidence or 0.0 for fit in fits)
    return first - second


def statistics_of(fits: Fits) -> dict[str, float]:
    """What one catalog's fits say: the ln Bayes factor, and the first credibility of growth."""
    statistics = {"log_bayes_factor": _log_bayes_factor(fits)} if len(fits) == 2 else {}
    growths = (PosteriorCurves(fit.model, fit.posterior).growth() for fit in fits)
    if (growth := next((g for g in growths if g is not None), None)) is not None:
        score = growth.mean() / growth.std()
        statistics["growth_credibility"] = float(credibility(np.mean(growth > 0), score))
    return statistics


def verified_rows(records: Sequence[dict[str, Any]], sizes: Sequence[int]) -> list[dict[str, Any]]:
    """The statistics of quick fits beside those of full ones."""
    return [
        {
            "catalog": record["catalog"],
            "n_events": size,
            "quick": row["statistics"],
            "full": row["full_statistics"],
        }
        for record in records
        if "sizes" in record
        for size, row in zip(sizes, record["sizes"], strict=True)
        if "full_statistics" in row
    ]


def _widths(fit: PosteriorDraws) -> dict[str, float]:
    return {name: q["q95"] - q["q05"] for name, q in fit.posterior.quantiles().items()}


def _enlarged(counts: np.ndarray, variance: np.ndarray, aim: float) -> np.ndarray:
    """Powers of two, in proportion to each event's standard error (Neyman), to add up to `aim`."""
    errors = np.sqrt(variance * counts)
    wanted = errors * min(errors.sum() / aim, 6 * counts.mean() / errors.mean())
    # An event that an edge cuts through has a heavier tail than its few samples show.
    wanted = np.maximum(wanted, counts * variance / EVENT_VARIANCE)
    return 2 ** np.log2(wanted.clip(counts, MAX_SAMPLES)).round().astype(int)


def stepping_stones(n_new: Sequence[int], n_observed: int) -> list[int]:
    """Further counts of new events, whose rough fits only lead up to those of `n_new`."""
    stones = []
    for before, count in pairwise([0, *n_new]):
        size, known = count + n_observed, max(before + n_observed, FEWEST_EVENTS)
        while size > LARGEST_GROWTH * known:
            size = -(-size // LARGEST_GROWTH)
            stones.append(size - n_observed)
    return sorted(set(stones) - {0, *n_new})


def _is_contest(fits: Fits) -> bool:
    """Whether two rivals' Bayes factor may be near a threshold, given its Monte Carlo error."""
    error = np.sqrt(sum(np.median(fit.evaluation.variance[fit.rows]) for fit in fits))
    return len(fits) == 2 and bool(abs(_log_bayes_factor(fits)) < max(DECISIVE, 4 * error))


def _sampled(
    targets: Sequence[Target],
    draws: int | np.ndarray,
    history: Sequence[Fits],
    rng: np.random.Generator,
    noise_allowed: bool = True,
) -> Fits:
    """Each hypothesis's fit, with so many effective `draws`, started from its earlier ones."""
    fits = []
    for place, (target, count) in enumerate(
        zip(targets, np.resize(draws, len(targets)), strict=True)
    ):
        earlier = filter(None, (past[place].proposal for past in history))
        # One light event can move a lowest mass far below any earlier posterior: add the prior.
        prior = Proposal.standard(target.model.prior_map.dimensions)
        start = Blend([prior, *earlier]) if history else None
        fits.append(sample_posterior(target, count, rng, start=start, noise_allowed=noise_allowed))
    return fits


class ForecastJob:
    """Catalog `number` belongs to each hypothesis in turn; its smaller sizes are its first events.

    The first `verified` catalogs are also fitted in full where the Bayes factor is not decisive.
    """

    def __init__(
        self,
        hypotheses: Sequence[Hypothesis],
        observed: Sequence[Observed | None],
        plan: Sequence[Run],
        campaigns: Sequence[InjectionCampaign],
        n_new: Sequence[int],
        verified: int,
        seed: int,
    ) -> None:
        self.hypotheses, self.plan, self.verified, self.seed = hypotheses, plan, verified, seed
        self.campaigns, self.n_new, rng = campaigns, n_new, task_generator(seed, 7)
        injections, pairs = self._injections(rng), zip(hypotheses, observed, strict=True)
        today = [own.today for own in observed if own]
        n_observed = today[0].evaluation.effective_samples.shape[1] if today else 0
        counts = sorted([*stepping_stones(n_new, n_observed), *n_new])
        # With no data there is one truth, so a pilot catalog's first events lead up to them all.
        first = 0 if today else counts.index(n_new[0])
        pilot = [] if today else counts[:first] or [-(-counts[0] // LARGEST_GROWTH)]
        self.counts = counts[first:]
        self.targets = [Targets(*pair, injections, {*pilot, *counts}, rng) for pair in pairs]
        self.openings = [[today] if today else self._pilot(h, pilot, rng) for h in hypotheses]

    def _pilot(self, truth: Hypothesis, sizes: list[int], rng: np.random.Generator) -> list[Fits]:
        history: list[Fits] = []
        with suppress(FitError, ModelError):
            future, samples = self._future(truth, truth.typical, sizes[-1], rng)
            for size in sizes:
                self._lead_up(history, future, samples[:size], rng)
        return history

    def _future(
        self, hypothesis: Hypothesis, truth: Values, count: int, rng: np.random.Generator
    ) -> tuple[Future, np.ndarray]:
        """A catalog, and each event's first count of samples: more if the truth's edge cuts it."""
        future = draw_future(hypothesis.model, truth, self.plan, count, rng)
        samples = samples_needed(future, hypothesis.model, FIRST_SAMPLES, FIRST_EFFECTIVE)
        return future.reshifted(rng), samples

    def _injections(self, rng: np.random.Generator) -> list[Injections]:
        count = max(INJECTIONS_PER_EVENT * self.n_new[-1], MIN_INJECTIONS)
        return [campaign.draw(count, rng) for campaign in self.campaigns]

    def __call__(self, number: int) -> dict[str, Any]:
        repeat, side = divmod(number, len(self.hypotheses))
        rng, hypothesis = task_generator(self.seed, side, repeat), self.hypotheses[side]
        truth = one_of(hypothesis.truths, rng)
        record = {"catalog": number, "hypothesis": side, "truth": truth}
        try:
            future, samples = self._future(hypothesis, truth, self.n_new[-1], rng)
            measure = repeat < WIDTH_CATALOGS or len(self.hypotheses) == 1
            rows = self._follow(future, samples, side, measure, number < self.verified, rng)
            return record | {"sizes": rows}
        except (FitError, ModelError) as error:
            return record | {"failure": str(error)}

    def _follow(
        self,
        future: Future,
        samples: np.ndarray,
        side: int,
        measure: bool,
        verify: bool,
        rng: np.random.Generator,
    ) -> list[dict[str, Any]]:
        """Each size's fits start from those of the sizes before."""
        history, rows = list(self.openings[side]), []
        wanted = np.full(len(self.targets), ROUGH_DRAWS)
        wanted[side] = WIDTH_DRAWS if measure else ROUGH_DRAWS
        for count in self.counts:
            if count not in self.n_new:
                self._lead_up(history, future, samples[:count], rng)
                continue
            fits, counts = self._fits(future, samples[:count], history, wanted, rng)
            history.append(fits)
            row = {
                "years": future.years[count - 1],
                "statistics": statistics_of(fits),
            }
            if measure:
                row["width_90"] = _widths(fits[side])
            if verify and (len(fits) == 1 or _is_contest(fits)):
                events = future.reshifted(rng).even_samples(4 * counts.clip(4 * FIRST_SAMPLES))
                injections = self._injections(rng)
                targets = [shared.of(events, True, injections) for shared in self.targets]
                full = _sampled(targets, FULL_DRAWS, [fits], rng, noise_allowed=False)
                row["full_statistics"] = statistics_of(full)
                row["full_width_90"] = _widths(full[side])
            rows.append(row)
        return rows

    def _lead_up(
        self, history: list[Fits], future: Future, counts: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Add rough fits of the first events, for later ones to start from."""
        events = future.even_samples(counts)
        with suppress(FitError):
            targets = [shared.of(events, False) for shared in self.targets]
            history.append(_sampled(targets, ROUGH_DRAWS, history, rng))

    def _fits(
        self,
        future: Future,
        counts: np.ndarray,
        history: Sequence[Fits],
        wanted: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Fits, np.ndarray]:
        """A first look, then closer ones while the answer needs them; and each event's samples."""
        close = False
        for attempt in range(1, ATTEMPTS + 1):
            events, last = future.even_samples(counts), attempt == ATTEMPTS
            targets = [shared.of(events, close) for shared in self.targets]
            try:
                fits = _sampled(targets, wanted.clip(CONTEST_DRAWS * close), history, rng, not last)
                history, contest = [fits], _is_contest(fits)
                noisy = any(
                    f.too_noisy
                    for f, n in zip(fits, wanted, strict=True)
                    if contest or n > ROUGH_DRAWS
                )
                samples = [fit.evaluation.effective_samples[fit.rows] for fit in fits]
            except FitError:
                if last:
                    raise
                pairs, noisy, contest = zip(targets, self.targets, strict=True), True, False
                samples = [target.full(shared.near).effective_samples for target, shared in pairs]
            variance = np.max([np.mean(1 / s, axis=0) for s in samples], axis=0)[
                future.places(counts)
            ]
            at_edge = (
                wanted.max() == WIDTH_DRAWS and attempt == 1 and variance.max() > EDGE_VARIANCE
            )
            if last or not (noisy or at_edge or (contest and not close)):
                break
            close |= contest or attempt > 1
            counts = _enlarged(counts, variance, CONTEST_VARIANCE if close else USUAL_VARIANCE)
        return fits, counts
