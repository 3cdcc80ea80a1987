"""A whole forecast: choose the method for each size, simulate its catalogs, and summarise them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bhpop.catalogs.posterior import Posterior, quantiles
from bhpop.populations import registry
from bhpop.runtime.errors import FitError, InputError, require_count
from bhpop.runtime.progress import announce
from bhpop.runtime.runner import Scheduler, run_catalogs, task_generator
from bhpop.runtime.storage.checkpoint import Checkpoint, open_checkpoint
from bhpop.simulators.mock.catalog import draw_catalog
from bhpop.studies.forecast.catalogs import ForecastJob, statistics_of, verified_rows
from bhpop.studies.forecast.hypotheses import Hypothesis
from bhpop.studies.forecast.information import POOLS, Knowledge, NormalCatalogs, PoolJob
from bhpop.studies.forecast.power import Aims, Point, fitted_points, outlook, summarise_forecast
from bhpop.studies.forecast.questions import Question
from bhpop.studies.forecast.targets import Data, Observed
from bhpop.studies.posterior.redshift_bins import detection_expectations, percentile_estimate

METHODS = ("auto", "fits", "information")
MAX_FITTED_EVENTS, MAX_FORECAST_EVENTS = 5000, 1_000_000
USUAL_SIZES = (100, 200, 400)
LADDER = tuple(step * 10**power for power in range(1, 7) for step in (1, 3))[1:-1]
# The information is tried against this many fits, at each size asked for and at these.
CHECKED_CATALOGS, CHECKED_SIZES, WIDTH_TOLERANCE, CHECK_FAILURES = 8, (1000, 3000), 0.15, 1
# Sizes of the information are filled in, at this ratio.
SIZE_STEP = 1.4
# A posterior this wide, as a share of its prior, owes much of its width to that.
PRIOR_SHARE = 0.5
# The parts of a checkpoint are numbered in blocks: this long, and this many for each question.
BLOCK, BLOCKS = 10**6, 100
type Records = list[dict[str, Any]]


class Settings(NamedTuple):
    """Those that decide which catalogs are simulated."""

    sizes: Sequence[int] | None
    catalogs: int
    method: str
    verify: int
    seed: int


def run_forecasts(
    questions: Sequence[Question],
    settings: Settings,
    aims: Aims,
    folder: str | Path | None,
    scheduler: Scheduler,
) -> list[tuple[dict[str, Any], Records]]:
    """For each question: the summary, and the record of each fitted catalog and each pool."""
    if settings.method == "fits" and settings.sizes:
        require_count("the number of events to fit", settings.sizes[-1], 2, MAX_FITTED_EVENTS)
    each = [question.identity() for question in questions]
    identity = {key: [one[key] for one in each] for key in each[0]} | settings._asdict()
    # Without sizes, the aims decide them.
    identity |= {"match": questions[0].match} | ({} if settings.sizes else aims._asdict())
    with open_checkpoint(folder, identity) as checkpoint:
        return [
            _Forecast(question, settings, aims, checkpoint, scheduler, place).run()
            for place, question in enumerate(questions)
        ]


class _Forecast:
    def __init__(
        self,
        question: Question,
        settings: Settings,
        aims: Aims,
        checkpoint: Checkpoint,
        scheduler: Scheduler,
        place: int,
    ) -> None:
        self.question, self.settings, self.aims = question, settings, aims
        self.checkpoint, self.scheduler, self.first = checkpoint, scheduler, place * BLOCKS
        self.n_observed, sizes = len(question.data[0]) if question.data else 0, settings.sizes
        if sizes and (sizes[0] < self.n_observed or sizes[-1] == self.n_observed):
            raise InputError(
                f"sizes count the {self.n_observed} events already observed; go above that"
            )
        rng, first = task_generator(settings.seed), question.hypotheses[0]
        typical = {name: value for name, value in first.typical.items() if name != "rate"}
        self.campaigns = [
            draw_catalog(first.model, typical, [r], rng, 1).campaign for r in question.plan
        ]
        self.pools = PoolJob.of(question.hypotheses, question.plan, self.campaigns, settings.seed)
        self.pools = self.pools.with_matched_rival() if question.match else self.pools
        self.hypotheses, data = self.pools.hypotheses, question.data
        self.observed = [Observed(h, data, rng) if data else None for h in self.hypotheses]
        self.checks: list[dict[str, Any]] = []
        # With an effect, its own width decides when the information will do.
        self.judged = question.evolution.names if question.evolution else ()

    def _records(self, job: Callable[[int], dict[str, Any]], count: int, block: int) -> Records:
        first = (self.first + block) * BLOCK
        return run_catalogs(job, count, self.checkpoint, self.scheduler, first)

    def _fits(self, sizes: Sequence[int], sides: int, catalogs: int, block: int) -> Records:
        verified, seed = 0 if block else self.settings.verify, self.settings.seed
        own = self.hypotheses[:sides], self.observed[:sides], self.question.plan, self.campaigns
        job = ForecastJob(*own, [size - self.n_observed for size in sizes], verified, seed)
        return self._records(job, catalogs * sides, block)

    def run(self) -> tuple[dict[str, Any], Records]:
        method, sides, normal = self.settings.method, len(self.hypotheses), None
        obstacle = None if method == "fits" else self.pools.obstacle()
        sizes = [n for n in self.settings.sizes or USUAL_SIZES if n > self.n_observed]
        sizes = sizes or [2 * self.n_observed, 4 * self.n_observed]
        if obstacle and (method == "information" or sizes[-1] > MAX_FITTED_EVENTS):
            raise InputError(
                f"the information per event does not apply, since {obstacle}; use fits, which "
                f"reach {MAX_FITTED_EVENTS:,} events, or --fix that parameter if not the effect"
            )
        if not obstacle and method != "fits":
            pairs = zip(self.hypotheses, self.observed, strict=True)
            known = [Knowledge.of(h.model, own.today if own else None) for h, own in pairs]
            announce("Measuring the information per event, on large mock catalogs")
            pools = self._records(self.pools, POOLS * sides, 1)
            normal = NormalCatalogs(pools, known, self.question.plan, self.settings.seed)
            sizes = sizes if self.settings.sizes else self._bracket(normal) or sizes
        large = self._normal_points(normal, sizes) if normal else []
        small = [size for size in sizes if not large or size < large[0].size]
        records = self._fits(small, sides, self.settings.catalogs, 0) if small else []
        points = [*fitted_points(records, small), *large]
        failures = [record for record in records if "failure" in record]
        summary = summarise_forecast(points, [h.label for h in self.hypotheses], self.aims)
        summary |= {"checks": self.checks, "obstacle": obstacle, "effect": self._effect(summary)}
        summary |= {"catalogs": len(records), "failed": len(failures), "failures": failures}
        summary |= {"verified": verified_rows(records, small), **self._description()}
        return summary, [*records, *(normal.pools if normal else ())]

    def _point(self, normal: NormalCatalogs, size: int, shown: bool) -> Point:
        return Point(size, "information", normal.outcomes(size - self.n_observed, shown), shown)

    def _bracket(self, normal: NormalCatalogs) -> list[int]:
        """Round sizes from before the first answer to beyond the last; none if there is no test."""
        ladder = [size for size in LADDER if size > self.n_observed]
        found = outlook([self._point(normal, size, False) for size in ladder], 0, self.aims)
        tests = [found["tests"].get("log_bayes_factor"), found["decisive"]]
        tests = list(filter(None, tests if found["tests"] else [found["zero_growth_excluded"]]))
        reached = [g["n_events"] if g else ladder[-1] for t in tests for g in t["reach"].values()]
        if not reached:
            return []
        first, last = np.searchsorted(ladder, [min(reached), 1.3 * max(reached)])
        return ladder[max(first - 1, 0) : last + 1]

    def _normal_points(self, normal: NormalCatalogs, sizes: Sequence[int]) -> list[Point]:
        """The sizes and the widths for which fits bear the information out."""
        start, doubtful = (
            (sizes[0], set[str]()) if self.settings.method != "auto" else self._check(normal, sizes)
        )
        if not (shown := [size for size in sizes if size >= start]):
            return []
        # Where the check passed between two sizes, the information is known from there.
        lowest = max(start, sizes[0])
        steps = int(np.log(shown[-1] / lowest) / np.log(SIZE_STEP)) + 2
        filled = {*shown, *np.geomspace(lowest, shown[-1], steps).round().astype(int).tolist()}
        points = [self._point(normal, size, size in shown) for size in sorted(filled)]
        for outcomes in (outcomes for point in points for outcomes in point.sides):
            for name in doubtful & outcomes.widths.keys():
                del outcomes.widths[name]
        return points

    def _check(self, normal: NormalCatalogs, sizes: Sequence[int]) -> tuple[int, set[str]]:
        """The first size at which fits agree in width, and the parameters for which they do not."""
        extra = [size for size in CHECKED_SIZES if self.n_observed < size < sizes[-1]]
        tried = sorted(size for size in {*sizes, *extra} if size <= MAX_FITTED_EVENTS)
        doubtful, trusted = set[str](), False
        for block, size in enumerate(tried, 2):
            announce(f"Checking the information per event against fits of {size:,} events")
            records = self._fits([size], 1, CHECKED_CATALOGS, block)
            (fitted,) = fitted_points(records, [size])
            own, widths = self._point(normal, size, True).sides[0].widths, fitted.sides[0].widths
            ratios = {
                n: float(np.median(own[n]) / np.median(widths[n])) for n in own if n in widths
            }
            doubtful = {name for name, ratio in ratios.items() if abs(ratio - 1) > WIDTH_TOLERANCE}
            # Fits fail on the least normal catalogs, so the rest would flatter the information.
            failed = sum("failure" in record for record in records)
            agrees = failed <= CHECK_FAILURES and not doubtful.intersection(self.judged or ratios)
            self.checks.append(
                {"n_events": size, "width_ratios": ratios, "failed": failed, "agrees": agrees}
            )
            if agrees:
                return size, doubtful
            # With no effect, the widths that agree still serve at larger sizes.
            trusted = not self.judged and failed <= CHECK_FAILURES and len(doubtful) < len(ratios)
        if sizes[-1] > MAX_FITTED_EVENTS and not trusted:
            raise FitError(
                f"the posterior of {' and '.join(self.judged) or 'this model'} is not yet normal "
                f"at the largest size that fits can check; give sizes up to {MAX_FITTED_EVENTS:,}, "
                "or fix the parameters that are poorly measured"
            )
        return min((n for n in sizes if n > MAX_FITTED_EVENTS), default=sizes[-1] + 1), doubtful

    def _effect(self, summary: dict[str, Any]) -> dict[str, Any] | None:
        """Its size in M☉, its priors, and the sizes at which they set much of its width."""
        if not (evolution := self.question.evolution):
            return None
        first = self.hypotheses[0]
        prior, widths = first.model.draw_prior(4000), summary["hypotheses"][0]["width_90"]
        limited = {
            int(size)
            for name in evolution.names
            for size, width in widths.get(name, {}).items()
            if width["median"] > PRIOR_SHARE * np.ptp(np.quantile(prior[name], [0.05, 0.95]))
        }
        return {
            "feature": "own" if evolution.has_feature else "percentile",
            "stretched": evolution.base is not evolution.model,
            "mass": quantiles(evolution.feature_mass(truths := first.some_values(256), 0.0)),
            "shift": quantiles(evolution.shift(truths)),
            "priors": {name: first.model.settings()["priors"][name] for name in evolution.names},
            "prior_limited_sizes": sorted(limited),
        }

    def _description(self) -> dict[str, Any]:
        hypotheses, question = self.hypotheses, self.question
        today = [own.today for own in self.observed if own]
        settings = self.settings._asdict() | question.identity()
        del settings["hypothesis"]
        return {
            "n_observed": self.n_observed,
            "observed": statistics_of(today) if today else None,
            "truths": {h.label: Posterior(h.truths).quantiles() for h in hypotheses},
            "rival_matched": question.match,
            "plan": [[run.detector.name, run.years] for run in question.plan],
            "models": {h.label: registry.describe(h.model) for h in hypotheses},
            "settings": settings,
        } | _percentiles(hypotheses, question.data)


def _percentiles(hypotheses: Sequence[Hypothesis], data: Data | None) -> dict[str, Any]:
    """Fishbach et al.'s estimate rests on the width of two posteriors, so it takes two fits."""
    if data is None or len(hypotheses) == 1:
        return {"percentile_estimate": None}
    gaps = {
        h.label: detection_expectations(h.fitted or h.model, h.some_values(256), data[1])[0]
        for h in hypotheses
    }
    return {
        "percentile_estimate": percentile_estimate(*gaps.values()),
        "percentile_gaps": {label: band.table() for label, band in gaps.items()},
    }
