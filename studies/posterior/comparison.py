"""Bayes factors between fits of the same data."""

import math
from collections.abc import Mapping
from typing import Any

from bhpop.likelihood.engine import variance_limit
from bhpop.runtime.errors import InputError
from bhpop.studies.cures import cures_of

type Summary = Mapping[str, Any]


def bayes_factors(fits: Mapping[str, Summary]) -> list[dict[str, Any]]:
    """For each labelled fit, best first: ln(Bayes factor) against the best, with its error."""
    if len(fits) < 2:
        raise InputError("a comparison needs two or more different fits")
    (first_label, first), *_ = fits.items()
    for label, fit in fits.items():
        if fit.get("log_evidence") is None:
            raise InputError(f"{label}: has no evidence; fit it again with the default sampler")
        for data in ("events", "injections"):
            if fit["data"][f"{data}_digest"] != first["data"][f"{data}_digest"]:
                raise InputError(
                    f"{label}: was fitted to other {data} than {first_label}; "
                    "evidences of different data cannot be compared"
                )
        # A fit without a cut has at most 5% of its evidence beyond the usual limit.
        usual = variance_limit(len(fit["data"]["events"]))
        if len({one["settings"]["max_variance"] or usual for one in (fit, first)}) > 1:
            raise InputError(f"{label}: has another variance cut than {first_label}")
        if cures_of(fit["settings"]) != cures_of(first["settings"]):
            raise InputError(
                f"{label}: differs from {first_label} in --extra-injections or --event-densities; "
                "fit both with the same"
            )
    ranked = sorted(fits.items(), key=lambda entry: -entry[1]["log_evidence"])
    best = ranked[0][1]
    return [
        {
            "fit": label,
            "model": fit["model"]["name"],
            "log_bayes_factor": fit["log_evidence"] - best["log_evidence"],
            "error": math.hypot(fit["log_evidence_error"], best["log_evidence_error"]) * (rank > 0),
            "log_evidence": fit["log_evidence"],
        }
        for rank, (label, fit) in enumerate(ranked)
    ]
