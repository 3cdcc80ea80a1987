"""The answers and tables of training, recovery and cross-checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bhpop.populations.model import RATE_NAMES
from bhpop.reports.tables.text import TextTable

type Summary = Mapping[str, Any]


def _cell(row: Summary, key: str, form: str) -> str:
    return "" if row.get(key) is None else format(row[key], form)


def failure_count(summary: Summary) -> str:
    """In a sentence."""
    return f"{summary['failed']} of {summary['catalogs']:,} catalogs failed."


def failure_tables(summary: Summary) -> dict[str, TextTable]:
    """The failed catalogs under a title, if there are any."""
    rows = [
        [
            str(r["catalog"]),
            ", ".join(f"{n} = {x:.3g}" for n, x in r["truth"].items()),
            r["failure"],
        ]
        for r in summary["failures"]
    ]
    return {"Failed catalogs": TextTable(("catalog", "truth", "cause"), rows)} if rows else {}


def training_table(summary: Summary) -> TextTable:
    """How a network was trained."""
    training = summary["training"]
    simulations = (settings := training["settings"]).get("simulations")
    rows = [
        ["Model; detector", f"{summary['model']['name']}; {summary['detector']}"],
        ["Events", "{} to {}".format(*settings["event_range"])],
        ["Simulated catalogs", f"{training['catalogs']:,}"],
        *(
            [["Simulations; rounds", f"{simulations:,}; {settings['rounds']}"]]
            if simulations
            else []
        ),
        ["Minutes, simulation included", f"{training['minutes']:.1f}"],
        ["Stopped by", training["stopped_by"]],
        ["Validation loss", f"{min(training['validation_losses']):.2f}"],
    ]
    note = "Judge the network with `bhpop crosscheck` or, for a simulator, `bhpop recover`."
    return TextTable(("quantity", "value"), rows, note)


EMULATED = {"log_yield": "ln(yield)", "mass_1": "Mean m₁ (M☉)", "mass_2": "Mean m₂ (M☉)"}


def emulation_table(summary: Summary) -> TextTable:
    """How well an emulator predicted the simulations that it had not seen."""
    ranges = [f"{name} {low:g} to {high:g}" for name, (low, high) in summary["ranges"].items()]
    note = f"Learned from {summary['mergers']:,} mergers"
    note += (
        f" in {summary['simulations']:,} simulations, over {'; '.join(ranges)}." if ranges else "."
    )
    rows = []
    for name, found in (summary["held_out"] or {}).items():
        errors = np.subtract(found["predicted"], found["simulated"]), np.array(found["noise"])
        sizes = [np.std(found["simulated"]), *(np.sqrt(np.mean(x**2)) for x in errors)]
        rows.append([EMULATED[name], *(f"{size:.2g}" for size in sizes)])
    note += (
        " The spread is between simulations. Errors and noise are root-mean-square."
        if rows
        else " Single mergers were held out, and no whole simulation."
    )
    return TextTable(("held-out simulations", "spread", "error", "their own noise"), rows, note)


def recovery_answer(summary: Summary) -> str:
    """Whether the route is calibrated, in a sentence."""
    if summary["calibrated"] is None:
        finding = (
            "The truths are not draws of the fitted model's prior, so ranks need not be uniform."
        )
    else:
        outcome = "shows no miscalibration" if summary["calibrated"] else "is NOT calibrated"
        pooled = " over all sizes together" * (len(summary["by_size"]) > 1)
        finding = (
            f"In {summary['catalogs']:,} catalogs, the {summary['route']} route {outcome}: the "
            f"smallest rank-test p{pooled} is {summary['smallest_p_value']:.2g}, against a limit "
            f"of {summary['p_value_limit']:.2g}."
        )
    return f"{finding} {failure_count(summary)}"


def recovery_table(summary: Summary) -> TextTable:
    """Bias, width and coverage, by size and parameter."""
    forms = {"bias": "+.3g", "bias_error": ".2g", "median_width_90": ".3g"}
    forms |= {"coverage_50": ".0%", "coverage_90": ".0%", "p_value": ".2g"}
    rows = [
        [size, name, *(_cell(row, key, form) for key, form in forms.items())]
        for size, parameters in summary["by_size"].items()
        for name, row in parameters.items()
        if name not in RATE_NAMES
    ]
    header = (
        "events",
        "parameter",
        "bias",
        "its error",
        "90% width",
        "in 50%",
        "in 90%",
        "rank-test p",
    )
    return TextTable(header, rows, recovery_answer(summary))


def crosscheck_answer(summary: Summary) -> str:
    """The verdict, in a sentence."""
    return f"{summary['verdict']['text']} {failure_count(summary)}"


def agreement_table(summary: Summary) -> TextTable:
    """How far the routes differ, by size and parameter."""
    rows = [
        [size, name, f"{row['shift']:.2f}", f"{row['width_ratio']:.2f}", f"{row['divergence']:.3f}"]
        for size, sized in summary["by_size"].items()
        for name, row in sized["parameters"].items()
    ]
    sizes = "; ".join(
        f"{sized['efficiency']:.0%} and {sized['classifier_accuracy']:.2f} at {size} events"
        for size, sized in summary["by_size"].items()
    )
    note = f"Medians over catalogs. Importance efficiency and classifier accuracy: {sizes}. "
    header = ("events", "parameter", "mean shift (σ)", "width ratio", "Jensen-Shannon (bits)")
    return TextTable(header, rows, note + crosscheck_answer(summary))


def coverage_table(parameters: Summary, tarp: Summary) -> TextTable:
    """How often central intervals hold the truth."""
    rows = [
        [name, f"{row['coverage_50']:.1%}", f"{row['coverage_90']:.1%}", f"{row['p_value']:.2g}"]
        for name, row in parameters.items()
    ]
    note = f"TARP: area to the diagonal {tarp['area_to_curve']:+.3f}, p = {tarp['p_value']:.2g}."
    return TextTable(("quantity", "in 50%", "in 90%", "rank-test p"), rows, note)
