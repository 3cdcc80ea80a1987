"""The answers and tables of training, recovery, cross-checks and forecasts."""

from collections.abc import Mapping
from typing import Any

from bhpop.populations.model import RATE_NAMES
from bhpop.reports.tables.text import DERIVED_UNITS, TextTable, growth_basis, span

type Summary = Mapping[str, Any]
STATISTICS = {
    "log_bayes_factor": "ln Bayes factor",
    "growth_credibility": "credibility of growth",
    "percentile_gap": "gap in mass percentile",
    "heavy_low_redshift": "heavy, near events",
}
ZERO_EXCLUDED = "90% interval of growth excludes 0"


def _cell(row: Summary, key: str, form: str) -> str:
    return "" if row.get(key) is None else format(row[key], form)


def _failures(summary: Summary) -> str:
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
    rows = [
        ["Model; detector", f"{summary['model']['name']}; {summary['detector']}"],
        ["Events", "{} to {}".format(*training["settings"]["event_range"])],
        ["Simulated catalogs", f"{training['catalogs']:,}"],
        ["Minutes, simulation included", f"{training['minutes']:.1f}"],
        ["Stopped by", training["stopped_by"]],
        ["Validation loss", f"{training['validation_losses'][-1]:.2f}"],
    ]
    return TextTable(("quantity", "value"), rows, "Judge the network with `bhpop crosscheck`.")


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
    return f"{finding} {_failures(summary)}"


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
    return f"{summary['verdict']['text']} {_failures(summary)}"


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


def curves(outlook: Summary) -> dict[str, Summary]:
    """Every test of one hypothesis, by its label."""
    labelled = {STATISTICS[name]: test for name, test in outlook["tests"].items()}
    excluded = outlook["zero_growth_excluded"]
    return labelled | ({ZERO_EXCLUDED: excluded} if excluded else {})


def _reach(goal: Summary | None, largest: int) -> str:
    if goal is None:
        return f"not by {largest:,} events"
    when = "already at" if goal["or_fewer"] else "at"
    return f"{when} {goal['n_events']:,} events ({goal['years']:.2g} yr)"


def _plan(summary: Summary) -> str:
    *earlier, (last, _) = summary["plan"]
    return ", then ".join([*(f"{name} for {years:g} yr" for name, years in earlier), last])


def truth_table(summary: Summary) -> TextTable:
    """Each hypothesis's true values."""
    rows = [
        [label, name, span(q) if q["q95"] > q["q05"] else f"{q['median']:g}"]
        for label, truths in summary["truths"].items()
        for name, q in truths.items()
    ]
    note = f"The rate is in {DERIVED_UNITS['rate']}. New events come from {_plan(summary)}."
    return TextTable(("if true", "parameter", "true value, or its posterior"), rows, note)


def forecast_answer(summary: Summary) -> str:
    """When the hypotheses part, in a sentence."""
    first, *rival = summary["hypotheses"]
    test = first["tests"].get("log_bayes_factor") or first["zero_growth_excluded"]
    if test is None:
        return f"The expected precision of {first['label']}. {_failures(summary)}"
    aim = (
        f"the Bayes factor rejects {rival[0]['label']} at a false-alarm rate of "
        f"{summary['false_alarm_rate']:.2g}"
        if rival
        else "the 90% interval of its growth excludes zero"
    )
    largest, error = summary["sizes"][-1], max(row["error"] for row in test["by_size"].values())
    half, most = (
        f"reaches {level}% {_reach(goal, largest)}"
        if goal
        else f"does not reach {level}% by {largest:,} events"
        for level, goal in test["reach"].items()
    )
    outcome = f"{half}, and {most}" if test["reach"]["50"] else half
    return (
        f"If {first['label']} is true, and new events come from {_plan(summary)}, the chance that "
        f"{aim} {outcome}. These chances are uncertain by up to ±{error:.2f}, which more "
        f"catalogs would reduce. {_failures(summary)}"
    )


def _growth_note(summary: Summary) -> str:
    for label, settings in summary["models"].items():
        if summary["hypotheses"][0]["zero_growth_excluded"] and settings["growth_measure"]:
            return (
                f" Growth is that of {label}{growth_basis(settings)}. Its 90% interval is held to "
                "no false-alarm rate, and may exclude 0 when nothing grows."
            )
    return ""


def power_table(summary: Summary) -> TextTable:
    """Each test's power at each size; without a test, the precision."""
    rows = [
        [
            outlook["label"],
            label,
            *(f"{row['power']:.2f} ± {row['error']:.2f}" for row in test["by_size"].values()),
            *(_reach(goal, summary["sizes"][-1]) for goal in test["reach"].values()),
        ]
        for outlook in summary["hypotheses"]
        for label, test in curves(outlook).items()
    ]
    if not rows:
        return precision_table(summary)
    header = (
        "if true",
        "test",
        *(f"power at {n}" for n in summary["sizes"]),
        "50% power",
        "90% power",
    )
    note = forecast_answer(summary) + _growth_note(summary)
    if estimate := summary["percentile_estimate"]:
        size = f"about {estimate['n_events']:.0f}" if estimate["n_events"] else "over 1,000"
        note += f" By mass percentiles alone (Fishbach et al. 2021), it would take {size} events."
    return TextTable(header, rows, note)


def _statistic(value: float) -> str:
    """A credibility may lie so near 1 that three digits would make it unreachable."""
    return f"1 − {1 - value:.2g}" if 0.9995 <= value < 1 else f"{value:.3g}"


def threshold_table(summary: Summary) -> TextTable:
    """Each test's threshold at each size."""
    observed = summary["observed"] or {}
    rows = [
        [
            outlook["label"],
            STATISTICS[name],
            *([_statistic(observed[name])] if observed else []),
            *(f"{test['side']} {_statistic(row['threshold'])}" for row in test["by_size"].values()),
        ]
        for outlook in summary["hypotheses"]
        for name, test in outlook["tests"].items()
    ]
    header = (
        "if true",
        "test",
        *[f"observed ({summary['n_observed']})"][: bool(observed)],
        *map(str, summary["sizes"]),
    )
    note = "Bayes factors are of the first hypothesis over the second."
    gaps = [
        abs(v["quick"]["log_bayes_factor"] - v["full"]["log_bayes_factor"])
        for v in summary["verified"]
        if "log_bayes_factor" in v["quick"]
    ]
    if gaps:
        note += f" In {len(gaps)} full fits, their logarithms differ by at most {max(gaps):.2f}."
    return TextTable(header, rows, note)


def precision_table(summary: Summary) -> TextTable:
    """The time to reach each size, and the 90% widths there."""
    rows = [
        [outlook["label"], name, *(span(q) for q in by_size.values())]
        for outlook in summary["hypotheses"]
        for name, by_size in [
            ("years from now", outlook["years"]),
            *((f"90% width of {name}", widths) for name, widths in outlook["width_90"].items()),
        ]
    ]
    note = f"The median over catalogs, and the range that holds 90% of them. {_failures(summary)}"
    return TextTable(
        ("if true", "quantity", *(f"{n} events" for n in summary["sizes"])), rows, note
    )
