"""Future catalogs under each hypothesis, and the statistics that would tell them apart."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.injections import Injections
from bhpop.likelihood.adaptation import Search
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.importance import importance_sample, quick_sample
from bhpop.likelihood.sparse import Rows, event_rows
from bhpop.likelihood.target import CatalogTarget, ProductTarget
from bhpop.runtime.errors import FitError, ModelError
from bhpop.runtime.runner import task_generator
from bhpop.sbi_runs.summaries import point_estimates, summarise_data, summarise_events
from bhpop.simulators.future import Arrivals, draw_arrivals
from bhpop.simulators.mock_catalog import draw_catalog
from bhpop.simulators.plans import Run
from bhpop.studies.contenders import (
    PILOT_DRAWS,
    Analysis,
    Contender,
    Data,
    Hypothesis,
    refocused,
    sample_factors,
)
from bhpop.studies.mock_fits import one_of
from bhpop.studies.redshift_bins import catalog_statistics

# Full calls and the error in ln(evidence): for a first look at two rivals, and for one model alone.
ROUGH, ALONE = (64, 0.5), (256, 0.1)
# Rough fits are too narrow, so this many catalogs are fitted again for their widths.
WIDTH_CATALOGS = 25
FULL_DRAWS = 500
# Beyond this, an ln Bayes factor is far from any threshold, and a rough value will do.
DECISIVE = 6.0
EVEN_SAMPLES = 1024
# An event that wants this many times its samples would narrow the posterior of a hard edge.
EDGE_FACTOR = 32
INJECTIONS_PER_EVENT, MIN_INJECTIONS = 2500, 200_000
FULL_SAMPLES, MAX_FULL_SAMPLES = 4096, 4_000_000
PILOT_EVENTS = 10
# By contender, then by run.
type Terms = Mapping[Contender, Mapping[int, Rows]]


class QuickFits(NamedTuple):
    """`factors` has `sample_factors` by run, or is None where a full fit would add nothing."""

    analyses: list[Analysis]
    factors: dict[int, np.ndarray] | None


def _statistics(analyses: Sequence[Analysis], features: np.ndarray) -> dict[str, float]:
    statistics = {}
    if len(analyses) == 2:
        statistics["log_bayes_factor"] = analyses[0].log_evidence - analyses[1].log_evidence
    for growth in [analysis.growth for analysis in analyses if analysis.growth is not None][:1]:
        # The small second term orders the catalogs in which every draw has the same sign.
        order = 0.5 + np.arctan(growth.mean() / growth.std()) / np.pi
        statistics["growth_credibility"] = float((1 - 1e-6) * np.mean(growth > 0) + 1e-6 * order)
    return statistics | catalog_statistics(*point_estimates(features))


def _event_terms(contenders: Sequence[Contender], runs: Sequence[Arrivals]) -> Terms:
    samples = {
        i: run.even_samples(np.full(len(run.years), EVEN_SAMPLES))[0]
        for i, run in enumerate(runs)
        if len(run.years)
    }
    return {c: {i: event_rows(c.model, s) for i, s in samples.items()} for c in contenders}


def _finished(
    contenders: Sequence[Contender], searches: Sequence[Search], runs: Mapping[int, Arrivals]
) -> QuickFits:
    """Further samples go to a close contest, and to a lone fit that an edge cuts deeply."""
    rivals = len(searches) == 2
    effort = ROUGH if rivals else ALONE
    analyses = [Analysis.of(s.target.model, quick_sample(s, *effort)) for s in searches]
    if rivals and abs(analyses[0].log_evidence - analyses[1].log_evidence) >= DECISIVE:
        return QuickFits(analyses, None)
    factors = dict(zip(runs, sample_factors(searches, analyses), strict=True))
    if rivals or any(f.max() >= EDGE_FACTOR for f in factors.values()):
        further = [runs[i].even_samples(EVEN_SAMPLES * f) for i, f in factors.items()]
        analyses = [c.refined(s, further) for c, s in zip(contenders, searches, strict=True)]
    return QuickFits(analyses, factors)


class ForecastJob:
    """Catalog `number` belongs to each hypothesis in turn; its smaller sizes are its first events.

    The first `verified` catalogs are also fitted in full where the Bayes factor is not decisive.
    """

    def __init__(
        self,
        hypotheses: Sequence[Hypothesis],
        data: Data | None,
        plan: Sequence[Run],
        sizes: Sequence[int],
        verified: int,
        seed: int,
    ) -> None:
        self.data, self.plan, self.verified, self.seed = data, plan, verified, seed
        self.n_observed = len(data[0]) if data else 0
        self.sizes = [size for size in sizes if size > self.n_observed]
        self.n_new = max(sizes) - self.n_observed
        rng, first = task_generator(seed), hypotheses[0]
        typical = {name: float(np.median(c)) for name, c in first.some_values(PILOT_DRAWS).items()}
        self.pilots = [draw_catalog(first.model, typical, [run], rng, PILOT_EVENTS) for run in plan]
        sets = [
            (pilot.events(64, rng), self._injections(run, rng))
            for run, pilot in enumerate(self.pilots)
        ]
        new = [size - self.n_observed for size in self.sizes]
        self.contenders = [Contender(hypothesis, data, sets, new, rng) for hypothesis in hypotheses]
        self.features = [summarise_events(data[0], plan[0].detector)] if data else []

    def _injections(self, run: int, rng: np.random.Generator) -> Injections:
        return self.pilots[run].campaign.draw(
            max(INJECTIONS_PER_EVENT * self.n_new, MIN_INJECTIONS), rng
        )

    def observed_statistics(self) -> dict[str, float] | None:
        analyses = [contender.today for contender in self.contenders if contender.today]
        return _statistics(analyses, self.features[0]) if analyses else None

    def __call__(self, number: int) -> dict[str, Any]:
        repeat, side = divmod(number, len(self.contenders))
        rng, hypothesis = task_generator(self.seed, side, repeat), self.contenders[side].hypothesis
        truth = one_of(hypothesis.truths, rng)
        record = {"catalog": number, "hypothesis": side, "truth": dict(truth)}
        try:
            rate = truth.pop("rate")
            runs = draw_arrivals(hypothesis.model, truth, rate, self.plan, self.n_new, rng)
            measure, verify = repeat < WIDTH_CATALOGS, number < self.verified
            return record | {"sizes": self._follow(runs, side, measure, verify, rng)}
        except (FitError, ModelError) as error:
            return record | {"failure": str(error)}

    def _counts(self, runs: Sequence[Arrivals], size: int) -> np.ndarray:
        """How many events each run has given when the catalog reaches `size`."""
        reached = np.cumsum([0, *(len(run.years) for run in runs)])
        return np.diff(reached.clip(max=size - self.n_observed))

    def _follow(
        self,
        runs: Sequence[Arrivals],
        side: int,
        measure: bool,
        verify: bool,
        rng: np.random.Generator,
    ) -> list[dict[str, Any]]:
        features = np.vstack(
            [*self.features, *(summarise_data(run.data, run.detector) for run in runs)]
        )
        years = np.concatenate([run.years for run in runs])
        terms, own = _event_terms(self.contenders, runs), self.contenders[side]
        alone = quick = self._quick_fits(terms, runs, rng)
        if len(terms) > 1:
            alone = self._quick_fits({own: terms[own]}, runs, rng) if measure else []
        rows = []
        for step, (size, (analyses, factors)) in enumerate(zip(self.sizes, quick, strict=True)):
            row = {"years": years[size - self.n_observed - 1]}
            row["statistics"] = _statistics(analyses, features[:size])
            if alone:
                row["width_90"] = alone[step].analyses[0].widths()
            if verify and factors is not None:
                full = self._full_fits(self.contenders, runs, size, rng, analyses, factors)
                row["full_statistics"] = _statistics(full, features[:size])
                row["full_width_90"] = full[side].widths()
            rows.append(row)
        return rows

    def _quick_fits(
        self, terms: Terms, runs: Sequence[Arrivals], rng: np.random.Generator
    ) -> list[QuickFits]:
        """Each size's fits, which start from the last ones."""
        contenders, alone, fits = list(terms), len(terms) == 1, []
        proposals = {contender: list(contender.proposals) for contender in contenders}
        for step, size in enumerate(self.sizes):
            counts = {i: count for i, count in enumerate(self._counts(runs, size)) if count}
            try:
                searches = []
                for contender, rows in terms.items():
                    first = {
                        i: {name: c[:n] for name, c in rows[i].items()} for i, n in counts.items()
                    }
                    search = contender.search(first, step, proposals[contender], rng)
                    searches.append(refocused(search) if alone else search)
                    proposals[contender].append(searches[-1].proposal)
                fits.append(_finished(contenders, searches, {i: runs[i] for i in counts}))
            except FitError:
                fits.append(QuickFits(self._full_fits(contenders, runs, size, rng), None))
        return fits

    def _full_fits(
        self,
        contenders: Sequence[Contender],
        runs: Sequence[Arrivals],
        size: int,
        rng: np.random.Generator,
        quick: Sequence[Analysis] = (),
        factors: Mapping[int, np.ndarray] | None = None,
    ) -> list[Analysis]:
        """With samples and injections of their own. `quick` fits say where to look first."""
        sets = [self.data] if self.data else []
        count = 2 ** int(np.log2(np.clip(MAX_FULL_SAMPLES / size, EVEN_SAMPLES, FULL_SAMPLES)))
        for place, (run, n_events) in enumerate(zip(runs, self._counts(runs, size), strict=True)):
            if n_events:
                counts = count * (factors or {}).get(place, np.ones(n_events, int))
                groups = run.reshifted(rng).even_samples(counts)
                samples = [group[row] for group in groups for row in range(len(group))]
                events = Catalog([Event(str(row), own) for row, own in enumerate(samples)])
                sets.append((events, self._injections(place, rng)))
        analyses = []
        for place, model in enumerate(contender.model for contender in contenders):
            target = ProductTarget([CatalogTarget(Likelihood(model, *data)) for data in sets])
            search = Search(
                target, np.inf, rng, quick[place].surroundings(model, rng) if quick else None
            )
            analyses.append(Analysis.of(model, importance_sample(search.temper(), FULL_DRAWS)))
        return analyses
