"""The answers and tables of forecasts."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from bhpop.reports.tables.study import failure_count
from bhpop.reports.tables.text import DERIVED_UNITS, TextTable, growth_basis, span

type Summary = Mapping[str, Any]
# The last two are in forecasts of format 1.
STATISTICS = {
    "log_bayes_factor": "ln Bayes factor",
    "growth_credibility": "credibility of growth",
    "percentile_gap": "gap in mass percentile",
    "heavy_low_redshift": "heavy, near events",
}
ZERO_EXCLUDED = "90% interval of growth excludes 0"
INTERVALS = "Brackets are 90% intervals."


def curves(summary: Summary, outlook: Summary) -> dict[str, Summary]:
    """Every test of one hypothesis, by its label."""
    level = f"{summary['false_alarm_rate']:g} false alarms"
    labelled = {f"{STATISTICS[name]}, {level}": test for name, test in outlook["tests"].items()}
    labelled[f"ln Bayes factor beyond {summary['decisive']:g}"] = outlook["decisive"]
    labelled[ZERO_EXCLUDED] = outlook["zero_growth_excluded"]
    return {label: test for label, test in labelled.items() if test}


def answers(summary: Summary) -> dict[str, Summary | None]:
    """Where each main test of the truth reaches the power sought, by a short label."""
    first, goal = summary["hypotheses"][0], f"{100 * summary['power']:g}"
    tests = {ZERO_EXCLUDED: first["zero_growth_excluded"]}
    if first["decisive"]:
        tests = {
            f"{summary['false_alarm_rate']:g} false alarms": first["tests"]["log_bayes_factor"],
            f"ln B > {summary['decisive']:g}": first["decisive"],
        }
    return {label: test["reach"][goal] for label, test in tests.items() if test}


def _number(value: float, digits: int) -> str:
    kept = float(f"{value:.{digits}g}")
    return f"{kept:,.0f}" if kept >= 10 ** (digits - 1) else f"{kept:.{digits}g}"


def _amount(goal: Summary | None, key: str, summary: Summary) -> str:
    """A size or a time, with its interval."""
    sizes, digits = summary["sizes"], 3 if key == "n_events" else 2
    years = summary["hypotheses"][0]["years"]
    limits = [n if key == "n_events" else years[str(n)]["median"] for n in (sizes[0], sizes[-1])]
    if goal is None:
        return f"over {_number(limits[1], digits)}"
    if goal["or_fewer"]:
        return f"under {_number(goal[key], digits)}"
    low, high = (
        f"{word} {_number(limit, digits)}" if end is None else _number(end, digits)
        for end, word, limit in zip(goal[f"{key}_90"], ("under", "over"), limits, strict=True)
    )
    return f"{_number(goal[key], digits)} [{low}, {high}]"


def _reach(goal: Summary | None, summary: Summary) -> str:
    return f"{_amount(goal, 'n_events', summary)} events, {_amount(goal, 'years', summary)} yr"


def _plan(summary: Summary) -> str:
    *earlier, (last, _) = summary["plan"]
    return ", then ".join([*(f"{name} for {years:g} yr" for name, years in earlier), last])


def _listed(sizes: Sequence[int]) -> str:
    return f"{sizes[0]:,}" + f" to {sizes[-1]:,}" * (len(sizes) > 1)


def _feature(effect: Summary) -> str:
    name = "the feature" if effect["feature"] == "own" else "the 99th percentile of m₁"
    others = ", with all other masses in proportion," * effect["stretched"]
    return f"{name} at {effect['mass']['median']:.3g} M☉{others}"


def _value(quantiles: Mapping[str, float]) -> str:
    return span(quantiles) if quantiles["q95"] > quantiles["q05"] else f"{quantiles['median']:.4g}"


def truth_table(summary: Summary) -> TextTable:
    """Each hypothesis's true values."""
    rows = [
        [label, name, _value(q)]
        for label, truths in summary["truths"].items()
        for name, q in truths.items()
    ]
    farthest = next(iter(summary["models"].values()))["limits"]["max_redshift"]
    note = (
        f"The rate is in {DERIVED_UNITS['rate']}, and follows the model's law out to z = "
        f"{farthest:g}. New events come from {_plan(summary)}."
    )
    note += " The rival's values are those that fit the truth best." * summary["rival_matched"]
    return TextTable(("if true", "parameter", "true value, or its posterior"), rows, note)


def forecast_answer(summary: Summary) -> str:
    """When the hypotheses part, in a few sentences."""
    (first, *rival), goals, effect = summary["hypotheses"], answers(summary), summary["effect"]
    if not goals:
        return f"The expected precision of {first['label']}."
    moves = (
        effect
        and f" In it, {_feature(effect)} moves by {_value(effect['shift'])} M☉ from z = 0 to 1."
    )
    aims = ["the 90% interval of growth excludes zero"]
    if rival:
        aims = [
            f"the Bayes factor rejects {rival[0]['label']}, at a false-alarm rate of "
            f"{summary['false_alarm_rate']:g},",
            f"the evidence is decisive, with ln B above {summary['decisive']:g},",
        ]
    findings = " ".join(
        f"There is a {summary['power']:.0%} chance that {aim} after {_reach(goal, summary)}."
        for aim, goal in zip(aims, goals.values(), strict=True)
    )
    return (
        f"Suppose that {first['label']} is true, and new events come from {_plan(summary)}."
        f"{moves or ''} {findings} {INTERVALS}"
    )


def _prior_note(summary: Summary) -> str:
    if not (effect := summary["effect"]):
        return ""
    priors = " and ".join(f"{name} is {prior}" for name, prior in effect["priors"].items())
    limited = effect["prior_limited_sizes"]
    setting = limited and f" At {_listed(limited)} events, it sets much of the posterior's width."
    return f"The prior of {priors}.{setting or ''}"


def method_note(summary: Summary) -> str:
    """Which sizes came from fits, and how the information per event compares with those."""
    pairs = list(zip(summary["sizes"], summary["methods"], strict=True))
    fitted, normal = ([n for n, own in pairs if own == m] for m in ("fits", "information"))
    notes = [f"Fits gave {_listed(fitted)} events. {failure_count(summary)}"] if fitted else []
    if summary["obstacle"]:
        notes.append(f"The information per event does not apply, since {summary['obstacle']}.")
    if normal:
        notes.append(f"The information per event gave {_listed(normal)} events.")
    if normal and summary["checks"]:
        check = summary["checks"][-1]
        shown = summary["hypotheses"][0]["width_90"]
        kept = [r for n, r in check["width_ratios"].items() if str(normal[0]) in shown.get(n, ())]
        if kept:
            notes.append(
                f"At {check['n_events']:,} events its widths are {min(kept):.2f} to "
                f"{max(kept):.2f} of those of fits."
            )
        if len(kept) < len(check["width_ratios"]):
            notes.append("Widths that differ by over 15% are left out.")
    elif normal:
        notes.append("It was not checked against fits.")
    return " ".join(notes)


def _growth_note(summary: Summary) -> str:
    for label, settings in summary["models"].items():
        if summary["hypotheses"][0]["zero_growth_excluded"] and settings["growth_measure"]:
            return (
                f"Growth is that of {label}{growth_basis(settings)}. Its 90% interval is held to "
                "no false-alarm rate, and may exclude 0 when nothing grows."
            )
    return ""


def _percentile_note(summary: Summary) -> str:
    if not (estimate := summary["percentile_estimate"]):
        return ""
    size = f"about {estimate['n_events']:.0f}" if estimate["n_events"] else "over 1,000"
    return f"For comparison, the mass percentiles of Fishbach et al. 2021 give {size} events."


def power_table(summary: Summary, answered: bool = True) -> TextTable:
    """Each test's power at each size; without a test, the precision."""
    rows = [
        [
            outlook["label"],
            label,
            *(f"{row['power']:.2f} ± {row['error']:.2f}" for row in test["by_size"].values()),
            *(_amount(goal, "n_events", summary) for goal in test["reach"].values()),
        ]
        for outlook in summary["hypotheses"]
        for label, test in curves(summary, outlook).items()
    ]
    if not rows:
        return precision_table(summary)
    goals = (f"events for {100 * goal:g}%" for goal in sorted({0.5, summary["power"]}))
    header = ("if true", "test", *(f"power at {n:,}" for n in summary["sizes"]), *goals)
    parts = (
        method_note,
        _prior_note,
        _growth_note,
        _percentile_note,
        *[forecast_answer] * answered,
    )
    return TextTable(header, rows, "\n".join(filter(None, (part(summary) for part in parts))))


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
        [
            outlook["label"],
            name,
            *(span(by_size[n]) if n in by_size else "" for n in map(str, summary["sizes"])),
        ]
        for outlook in summary["hypotheses"]
        for name, by_size in [
            ("years from now", outlook["years"]),
            *((f"90% width of {name}", widths) for name, widths in outlook["width_90"].items()),
        ]
    ]
    note = f"The median over catalogs, and the range that holds 90% of them. {method_note(summary)}"
    return TextTable(
        ("if true", "quantity", *(f"{n:,} events" for n in summary["sizes"])), rows, note
    )


def scan_table(summary: Summary) -> TextTable:
    """The events and years that each combination of a scan needs."""
    forecasts = summary["forecasts"]
    first, rows = forecasts[0], []
    for one in forecasts:
        scanned = [x if isinstance(x, str) else f"{x:g}" for x in one["scanned"].values()]
        amounts = (
            _amount(g, key, one) for g in answers(one).values() for key in ("n_events", "years")
        )
        last = {
            n: widths.get(str(one["sizes"][-1]))
            for n, widths in one["hypotheses"][0]["width_90"].items()
        }
        widths = (f"{q['median']:.3g}" if q else "" for q in last.values())
        rows.append([*scanned, *(amounts if answers(first) else widths), _basis(one)])
    columns = [f"{label}: {unit}" for label in answers(first) for unit in ("events", "years")]
    columns = columns or [f"90% width of {name}" for name in first["hypotheses"][0]["width_90"]]
    names = [f"{name} (M☉)" if name == "shift" else name for name in first["scanned"]]
    return TextTable((*names, *columns, "from"), rows, scan_answer(summary))


def _basis(summary: Summary) -> str:
    """The method of the sizes about the first answer."""
    goal = next(iter(answers(summary).values()), None)
    size = goal["n_events"] if goal else summary["sizes"][-1]
    place = bisect(summary["sizes"], size)
    nearest = summary["methods"][max(place - 1, 0) : place + 1]
    methods = " and ".join(dict.fromkeys(nearest))
    limited = summary["effect"] and summary["effect"]["prior_limited_sizes"]
    unchecked = "information" in methods and not summary["checks"]
    return (
        methods
        + ", unchecked" * unchecked
        + "; set by the prior" * bool(limited and size <= limited[-1])
    )


def scan_answer(summary: Summary) -> str:
    """What the table of a scan shows."""
    first = summary["forecasts"][0]
    truth, *rival = (outlook["label"] for outlook in first["hypotheses"])
    if not answers(first):
        return f"The expected precision of {truth}, at {first['sizes'][-1]:,} events."
    aim = f"rejecting {rival[0]}" if rival else "a 90% interval of growth that excludes zero"
    moves = (
        "shift" in first["scanned"]
        and f" A shift is how far {_feature(first['effect'])} moves from z = 0 to 1."
    )
    return (
        f"If {truth} is true, these events and years give a {first['power']:.0%} chance of {aim}."
        f"{moves or ''} {INTERVALS}"
    )
