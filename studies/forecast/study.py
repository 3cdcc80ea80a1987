"""A whole forecast: simulate and fit its catalogs, then summarise them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bhpop.catalogs.posterior import Posterior
from bhpop.populations import registry
from bhpop.runtime.errors import InputError
from bhpop.runtime.runner import Scheduler, run_catalogs
from bhpop.runtime.storage.checkpoint import open_checkpoint
from bhpop.simulators.detector.plans import Run, plan_identity
from bhpop.studies.forecast.catalogs import ForecastJob
from bhpop.studies.forecast.hypotheses import Hypothesis
from bhpop.studies.forecast.power import summarise_forecast
from bhpop.studies.forecast.targets import Data
from bhpop.studies.posterior.redshift_bins import detection_expectations, percentile_estimate
from bhpop.studies.validation.mock_fits import draws_digest


def run_forecast(
    hypotheses: Sequence[Hypothesis],
    data: Data | None,
    plan: Sequence[Run],
    settings: dict[str, Any],
    false_alarm: float,
    folder: str | Path | None,
    scheduler: Scheduler,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary, and each catalog's record. `settings` has sizes, catalogs, verify and seed."""
    truths = [[registry.fingerprint(h.model), draws_digest(h.truths)] for h in hypotheses]
    if truths[1:] == truths[:1]:
        raise InputError("the two hypotheses are the same")
    if len({h.model.population.spin_columns for h in hypotheses}) > 1:
        raise InputError("the two hypotheses must have laws for the same spins")
    sizes, observed = settings["sizes"], len(data[0]) if data else 0
    if not observed <= sizes[0] or observed == sizes[-1]:
        raise InputError(f"sizes count the {observed} events already observed; go above that")
    digests = data and [part.digest() for part in data]
    settings = settings | {"detector": plan_identity(plan), "data": digests}
    with open_checkpoint(folder, settings | {"hypothesis": truths}) as checkpoint:
        job = ForecastJob(hypotheses, data, plan, sizes, settings["verify"], settings["seed"])
        records = run_catalogs(job, settings["catalogs"] * len(hypotheses), checkpoint, scheduler)
    summary = summarise_forecast(records, [h.label for h in hypotheses], job.sizes, false_alarm)
    summary |= {
        "n_observed": observed,
        "observed": job.observed_statistics(),
        "truths": {h.label: Posterior(h.truths).quantiles() for h in hypotheses},
        "plan": [[run.detector.name, run.years] for run in plan],
        "models": {h.label: registry.describe(h.model) for h in hypotheses},
        "settings": settings,
    }
    return summary | _percentiles(hypotheses, data), records


def _percentiles(hypotheses: Sequence[Hypothesis], data: Data | None) -> dict[str, Any]:
    """Fishbach et al.'s estimate rests on the width of two posteriors, so it takes two fits."""
    if data is None or len(hypotheses) == 1:
        return {"percentile_estimate": None}
    gaps = {
        h.label: detection_expectations(h.model, h.some_values(256), data[1])[0] for h in hypotheses
    }
    return {
        "percentile_estimate": percentile_estimate(*gaps.values()),
        "percentile_gaps": {label: band.table() for label, band in gaps.items()},
    }
