"""Numbers and tables as text, for the terminal and for pages."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from bhpop.populations.core.binaries import Limits

DERIVED_UNITS = {"m_bh_max": "M☉", "rate": "Gpc⁻³ yr⁻¹ at z = 0.2", "reference_rate": "Gpc⁻³ yr⁻¹"}
READING_CHOICES = {
    "mass_prior": "mass prior",
    "spin_prior": "spin prior",
    "weights": "weights",
    "exact": "exact",
}
_CURES = {
    "extra_injections": "The injections are drawn from a detector calibrated to the given ones.",
    "event_densities": "Each event's samples are drawn from a density fitted to the given ones.",
}
_PRIOR_FINDINGS = {
    "lower edge": "piled against its lower edge",
    "upper edge": "piled against its upper edge",
    "lower tail": "far in its lower tail",
    "upper tail": "far in its upper tail",
    "unconstrained": "hardly narrower than it",
}


@dataclass(frozen=True)
class TextTable:
    """Prints aligned in a terminal, and as a table in a notebook."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __repr__(self) -> str:
        lines = [[_printable(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines]
        return "\n".join([*text, *map(_printable, self.note.splitlines())])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            texts = (escape(cell).replace(" ± ", "&nbsp;±&nbsp;") for cell in cells)
            return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

        body = row("th", self.header) + "".join(row("td", cells) for cells in self.rows)
        return f"<table>{body}</table>" + (f"<p>{escape(self.note)}</p>" if self.note else "")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def rounded(value: float, spread: float) -> str:
    """`value` to the digits that `spread` leaves meaningful."""
    if 0 < abs(value) < 1e-3 * spread:
        return f"{value:.1g}"
    if not 1e-8 < spread < math.inf or abs(value) >= 1e6:
        return f"{value:.4g}"
    return f"{value:.{max(2 - math.floor(math.log10(spread)), 0)}f}"


def interval(quantiles: Mapping[str, float]) -> list[str]:
    """The median and the ends of the 90% interval, rounded alike."""
    spread = quantiles["q95"] - quantiles["q05"]
    return [rounded(quantiles[name], spread) for name in ("median", "q05", "q95")]


def span(quantiles: Mapping[str, float]) -> str:
    """A median, with its 90% interval in brackets."""
    return "{} ({} to {})".format(*interval(quantiles))


def _reading(event: Mapping[str, Any]) -> list[str]:
    """The analysis, and the priors and weights that were taken for its samples."""
    choices = [f"distance prior: {event.get('distance_prior', 'stored with the samples')}"]
    choices += [f"{text}: {event[key]}" for key, text in READING_CHOICES.items() if key in event]
    return [event.get("label", ""), ", ".join(choices)]


def data_note(data: Mapping[str, Any]) -> str:
    """How many events were read in each way."""
    counts = Counter(", ".join(filter(None, _reading(event))) for event in data["events"])
    return "Events: " + "; ".join(f"{count} ({choice})" for choice, count in counts.items()) + "."


def events_table(data: Mapping[str, Any]) -> TextTable:
    """Each event, and how it was read."""
    rows = [[event["name"], f"{event['samples']:,}", *_reading(event)] for event in data["events"]]
    known = {"runs": "runs", "max_far": "false alarms a year below", "searches": "searches"}
    found = [
        f"{text} {data['injections'][key]}"
        for key, text in known.items()
        if key in data["injections"]
    ]
    totals = "{:,} found of {:,.0f} in {:.4g} yr".format(*data["injection_totals"])
    note = f"Injections: {'; '.join([totals, *found])}."
    return TextTable(("event", "samples", "analysis", "read with"), rows, note)


def growth_basis(settings: Mapping[str, Any]) -> str:
    """A clause that names a model's measure of growth."""
    measure = settings.get("growth_measure")
    return f", judged by {measure}" if measure else ""


def growth_finding(summary: Mapping[str, Any]) -> str:
    """A clause with the credibility of growth, beside the prior's."""
    before = summary.get("prior_growth_credibility")
    return (
        f"a probability of {summary['growth_credibility']:.1%} that masses grow with redshift"
        + growth_basis(summary["model"])
        + ("" if before is None else f" (the prior alone gives {before:.0%})")
    )


def limits_note(summary: Mapping[str, Any]) -> str:
    """The limits in force, and the events that have much of their posterior beyond them."""
    shares = summary["diagnostics"].get("shares_beyond_limits", {})
    events = ", ".join(f"{share:.0%} of {name}" for name, share in list(shares.items())[:10])
    events += f", and over a fifth of {len(shares) - 10} more events" * (len(shares) > 10)
    limits = f"Limits: {Limits(**summary['model']['limits'])}."
    return f"{limits} Beyond them lie these shares of samples: {events}." if shares else limits


def prior_note(summary: Mapping[str, Any]) -> str:
    """The parameters for which the prior, and not the data, gives the answer."""
    names = defaultdict(list)
    for name, finding in summary.get("prior_limited", {}).items():
        names[finding].append(name)
    clauses = [
        f"{', '.join(group)} {'is' if len(group) == 1 else 'are'} {_PRIOR_FINDINGS[finding]}"
        for finding, group in names.items()
    ]
    return f"Set by the prior: {'; '.join(clauses)}." if clauses else ""


def noise_note(summary: Mapping[str, Any]) -> str:
    """What was done against Monte Carlo error, if anything."""
    notes = [note for name, note in _CURES.items() if summary["settings"].get(name)]
    if needed := summary["diagnostics"].get("extra_injections"):
        notes[0] += (
            " These data needed them, and they moved a quantile by at most "
            f"{needed['largest_shift']:.2f} of its 90% width."
        )
    return " ".join(filter(None, [*notes, _cut_note(summary)]))


def _cut_note(summary: Mapping[str, Any]) -> str:
    if not (cut := summary["diagnostics"].get("variance_cut")):
        return ""
    note = f"The likelihood is cut where the variance of ln L is above {cut['limit']:g}"
    note += ", as these data needed" * cut.get("automatic", False)
    if "removed_share" in cut:
        note += f"; that removed {cut['removed_share']:.0%} of the posterior"
    if "largest_shift" in cut:
        note += f", and moved a quantile by at most {cut['largest_shift']:.2f} of its 90% width"
    return f"{note}."


def checks_note(summary: Mapping[str, Any]) -> str:
    """What the checks of a simulator's posterior found."""
    if not (checks := summary.get("checks")):
        return ""
    like, ranks = checks["likeness"], checks["calibration"]
    notes = [f"The rate is for {checks['years']:.3g} yr of observing."]
    if like["passes"]:
        notes.append(f"The events look like the simulator's (p = {like['p_value']:.2g}).")
    else:
        notes.append(
            f"THE EVENTS ARE UNLIKE THE SIMULATOR'S (p = {like['p_value']:.2g}): "
            f"{like['observed']} have a {like['quantity']} of {like['range'][0]:.3g} to "
            f"{like['range'][1]:.3g}, where it expects {like['expected']:.1f}."
        )
    if ranks is None:
        notes.append("Calibration is unchecked, since the network serves only one catalog size.")
    else:
        verdict = "The network is" if ranks["passes"] else "TRAIN LONGER: the network is not"
        name, worst = min(ranks["parameters"].items(), key=lambda pair: pair[1]["p_value"])
        notes.append(
            f"{verdict} calibrated near this posterior. Its worst parameter is {name}, with "
            f"p = {worst['p_value']:.2g} and ranks off centre by {abs(worst['offset']):.2f} σ."
        )
    return " ".join(notes)


def channels_note(summary: Mapping[str, Any]) -> str:
    """Each channel's share of all mergers."""
    shares = [f"{name} {span(q)}" for name, q in summary.get("branching_fractions", {}).items()]
    return f"Branching fractions where the rate is quoted: {'; '.join(shares)}." if shares else ""


def membership_table(summary: Mapping[str, Any]) -> TextTable:
    """The probability that each event came from each channel."""
    channels, names = summary["membership"], [event["name"] for event in summary["data"]["events"]]
    rows = [[name, *(f"{row[name]:.2f}" for row in channels.values())] for name in names]
    note = f"The probability that each event came from each channel. {channels_note(summary)}"
    return TextTable(("event", *channels), rows, note)


def parameter_table(summary: Mapping[str, Any]) -> TextTable:
    """A posterior's intervals, and all that a reader must know of them."""
    units = summary["model"]["units"] | DERIVED_UNITS
    rows = [[n, *interval(q), units.get(n, "")] for n, q in summary["parameters"].items()]
    note = f"{summary['ess']:,.0f} effective draws"
    if summary.get("corrected") is False:
        note = f"UNCORRECTED: {summary['ess']:,} draws of the network, unchecked by the likelihood"
    elif network := summary.get("network"):
        note += f"; the network's importance efficiency was {network['efficiency']:.1%}"
        note += ", so the exact sampler took over" * network["continued_with_exact_sampler"]
    if summary.get("log_evidence") is not None:
        note += f"; ln evidence {summary['log_evidence']:.2f} ± {summary['log_evidence_error']:.1g}"
    if r_hat := summary["diagnostics"].get("r_hat"):
        divergences = summary["diagnostics"]["divergences"]
        note += f"; largest R-hat {max(r_hat.values()):.3f}; {divergences} divergences"
    if summary["growth_credibility"] is not None:
        note += f"; {growth_finding(summary)}"
    if idle := summary["diagnostics"].get("runs_without_events"):
        note += (
            f"; the injections count the time of {', '.join(idle)}, from which no event was given"
        )
    sentences = [
        f"{note}.",
        checks_note(summary),
        noise_note(summary),
        channels_note(summary),
        data_note(summary["data"]),
        limits_note(summary),
        prior_note(summary),
    ]
    note = "\n".join(filter(None, sentences))
    return TextTable(("parameter", "median", "5%", "95%", "unit"), rows, note)


def comparison_table(rows: Sequence[Mapping[str, Any]]) -> TextTable:
    """Bayes factors against the best fit."""
    cells = [
        [row["fit"], row["model"], f"{row['log_bayes_factor']:.2f}", f"{row['error']:.2f}"]
        for row in rows
    ]
    return TextTable(("fit", "model", "ln Bayes factor", "error"), cells)


def runs_table(summary: Mapping[str, Any]) -> TextTable:
    """Each run of a mock catalog."""
    rows = [
        [
            f"{run['detector']} ({run['basis']})",
            f"{run['years']:.3g}",
            f"{run['events']:,}",
            f"{run['sensitive_volume_time']:.3g}",
            f"{run['share_outside_calibration']:.1%}",
        ]
        for run in summary["runs"]
    ]
    note = (
        f"Rate {summary['rate']:.3g} {DERIVED_UNITS['rate']}; {summary['n_samples']:,} posterior "
        f"samples and {summary['n_injections']:,} injections"
    )
    variance = summary["log_likelihood_variance"]
    note += "." if variance is None else f" give ln L a variance of {variance:.2f}."
    header = ("detector", "years", "events", "VT (Gpc³ yr)", "outside the calibrated range")
    return TextTable(header, rows, note)


def calibration_table(summary: Mapping[str, Any]) -> TextTable:
    """A detector's calibrated range, and its agreement with the injections."""
    probed = summary["calibrated_range"]
    rows = [
        ["Sensitivity", summary["basis"]],
        [
            "Detector-frame chirp masses",
            "{min_chirp_mass:.3g} to {max_chirp_mass:.3g} M☉".format(**probed),
        ],
        ["Mass ratios", f"above {probed['min_mass_ratio']:.2f}"],
        ["Default redshift limit", f"{summary['max_redshift']:g}"],
        ["Measurement widths", summary["widths_from"]],
    ]
    if check := summary.get("check"):
        rows.append(["Predicted over found detections", f"{check['predicted_over_found']:.3f}"])
        rows += [
            [f"Kolmogorov-Smirnov distance in {name}", f"{histogram['ks_distance']:.4f}"]
            for name, histogram in check["histograms"].items()
        ]
    return TextTable(("quantity", "value"), rows)
