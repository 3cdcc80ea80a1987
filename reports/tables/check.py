"""The tables of predictive checks, robustness, and the reproduced papers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bhpop.reports.tables.text import TextTable, data_note, span
from bhpop.studies.posterior.predictive import EXTREME
from bhpop.studies.posterior.redshift_bins import HEAVY

type Summary = Mapping[str, Any]


def check_answer(summary: Summary) -> str:
    """Whether any check finds a misfit, in a sentence."""
    extreme = [name for name, row in summary["predictive"].items() if row["extreme"]]
    name = summary["model"]["name"]
    if extreme:
        return (
            f"{name} does not describe these events: it mispredicts the {'; the '.join(extreme)}."
        )
    return f"No check finds a misfit of {name}. The data are used twice, so that is weak evidence."


def predictive_table(summary: Summary) -> TextTable:
    """Observed and predicted statistics, with p-values."""
    rows = [
        [
            name,
            span(row["observed"]),
            span(row["predicted"]),
            f"{row['p_value']:.3f}" + " !" * row["extreme"],
        ]
        for name, row in summary["predictive"].items()
    ]
    note = (
        f"p is the chance that the predicted value is the larger. Heavy is m₁ above {HEAVY:g} M☉; "
        f"each catalog is split at its median redshift; ! marks a tail below {EXTREME:g}. "
        f"{check_answer(summary)}"
    )
    return TextTable(("statistic", "observed", "predicted", "p"), rows, note)


def _credibility(row: Summary) -> str:
    return "" if row["growth_credibility"] is None else f"{row['growth_credibility']:.1%}"


def variations_table(summary: Summary) -> TextTable:
    """The largest shift under each change."""
    rows = [["none", "", "", "", _credibility(summary)]] if _credibility(summary) else []
    for row in summary["variations"]:
        if "failure" in row:
            rows.append([row["change"], "failed", row["failure"], "", ""])
            continue
        name = max(row["shifts"], key=lambda key: abs(row["shifts"][key]), default=None)
        moved = (
            [f"{name}: {row['shifts'][name]:+.2f} σ", span(row["parameters"][name])]
            if name
            else ["", ""]
        )
        rows.append([row["change"], row["method"], *moved, _credibility(row)])
    header = ("change", "method", "largest shift", "its new value", "credibility of growth")
    width = len(header) - (not any(row[-1] for row in rows))
    return TextTable(header[:width], [row[:width] for row in rows])


def _ours(row: Summary) -> list[str]:
    if "probability" in row:
        return [f"{row['probability']:.1%}", f"{row['error']:.1%}"]
    error = "" if row["error"] is None else f"{float(format(row['error'], '.2g')):g}"
    if "median" in row:
        return [span(row), error]
    return ["never" if row["value"] is None else f"{row['value']:.0f}", error]


def quoted_table(summary: Summary) -> TextTable:
    """A paper's numbers beside ours."""
    rows = [[row["quantity"], row["paper"], *_ours(row)] for row in summary["numbers"]]
    carbon = any("s_300" in row["quantity"] for row in summary["numbers"])
    note = (
        "Medians with 90% intervals; masses in M☉; rates in Gpc⁻³ yr⁻¹"
        + "; s_300 in keV barn" * carbon
        + ". The error is that of our posterior draws, without the noise of the samples and "
        f"injections.\n{data_source(summary)}"
    )
    return TextTable(("quantity", "paper", "here", "Monte Carlo error"), rows, note)


def data_source(summary: Summary) -> str:
    """Whether the data are the paper's own. A stand-in is known by its file's name."""
    paths = [Path(event.get("path", "")) for event in summary["data"]["events"]]
    if count := sum(bool(re.search("stand[-_]?in", path.name, re.I)) for path in paths):
        return f"The data are a stand-in: the files of {count} events are not real posteriors."
    if summary["official_data"]:
        return "The data are the official releases."
    return (
        "The data are the user's files. Unless they are the paper's own, the numbers will differ."
    )


def data_table(summary: Summary) -> TextTable:
    """How the data differ from the paper's."""
    data, injections = summary["data"], summary["data"]["injections"]
    differences = [
        f"{word} {', '.join(summary[key])}"
        for key, word in (("events_missing", "It lacks"), ("events_added", "It adds"))
        if summary[key]
    ]
    counts = [event["samples"] for event in data["events"]]
    samples = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    rows = [
        ["Source", data_source(summary)],
        ["Events", f"{data_note(data)} {samples} samples each."],
        ["Against the paper's list", ". ".join(differences) or "The same events."],
        ["Injections", injections.get("path", "In memory").rpartition("/")[2]],
        *map(list, summary["notes"].items()),
    ]
    return TextTable(("topic", "here"), rows)
