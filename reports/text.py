"""Numbers and tables as text, for the terminal and for pages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

DERIVED_UNITS = {"m_bh_max": "M☉", "rate": "Gpc⁻³ yr⁻¹ at z = 0.2", "reference_rate": "Gpc⁻³ yr⁻¹"}


@dataclass(frozen=True)
class TextTable:
    """Prints aligned in a terminal, and as a table in a notebook."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __repr__(self) -> str:
        lines = [[_printable(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*text, _printable(self.note)] if self.note else text)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = row("th", self.header) + "".join(row("td", cells) for cells in self.rows)
        return f"<table>{body}</table>" + (f"<p>{escape(self.note)}</p>" if self.note else "")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def rounded(value: float, spread: float) -> str:
    """`value` to the digits that `spread` leaves meaningful."""
    if not 1e-8 < spread < math.inf or abs(value) >= 1e6:
        return f"{value:.4g}"
    return f"{value:.{max(2 - math.floor(math.log10(spread)), 0)}f}"


def interval(quantiles: Mapping[str, float]) -> list[str]:
    spread = quantiles["q95"] - quantiles["q05"]
    return [rounded(quantiles[name], spread) for name in ("median", "q05", "q95")]


def parameter_table(summary: Mapping[str, Any]) -> TextTable:
    units = summary["model"]["units"] | DERIVED_UNITS
    rows = [[n, *interval(q), units.get(n, "")] for n, q in summary["parameters"].items()]
    note = f"{summary['ess']:,.0f} effective draws"
    if summary["log_evidence"] is not None:
        note += f"; ln evidence {summary['log_evidence']:.2f} ± {summary['log_evidence_error']:.2f}"
    if r_hat := summary["diagnostics"].get("r_hat"):
        divergences = summary["diagnostics"]["divergences"]
        note += f"; largest R-hat {max(r_hat.values()):.3f}; {divergences} divergences"
    if summary["growth_credibility"] is not None:
        note += f"; the mass scale grows with redshift at {summary['growth_credibility']:.1%}"
    if cut := summary["diagnostics"].get("variance_cut"):
        note += f"; the variance cut removed {cut['removed_share']:.0%} of the posterior"
    if beyond := summary["diagnostics"]["mostly_beyond_limits"]:
        note += (
            f"; over 80% of the samples lie beyond the population's limits for {', '.join(beyond)}"
        )
    return TextTable(("parameter", "median", "5%", "95%", "unit"), rows, note + ".")


def comparison_table(rows: Sequence[Mapping[str, Any]]) -> TextTable:
    cells = [
        [row["fit"], row["model"], f"{row['log_bayes_factor']:.2f}", f"{row['error']:.2f}"]
        for row in rows
    ]
    return TextTable(("fit", "model", "ln Bayes factor", "error"), cells)


def runs_table(summary: Mapping[str, Any]) -> TextTable:
    rows = [
        [
            run["detector"],
            f"{run['years']:.3g}",
            f"{run['events']:,}",
            f"{run['sensitive_volume_time']:.3g}",
            f"{run['share_outside_calibration']:.1%}",
        ]
        for run in summary["runs"]
    ]
    note = (
        f"Rate {summary['rate']:.3g} {DERIVED_UNITS['rate']}; {summary['n_samples']:,} posterior "
        f"samples and {summary['n_injections']:,} injections give ln L a variance of "
        f"{summary['log_likelihood_variance']:.2f}."
    )
    header = ("detector", "years", "events", "VT (Gpc³ yr)", "outside the calibrated range")
    return TextTable(header, rows, note)


def calibration_table(summary: Mapping[str, Any]) -> TextTable:
    span = summary["calibrated_range"]
    rows = [
        [
            "Detector-frame chirp masses",
            "{min_chirp_mass:.3g} to {max_chirp_mass:.3g} M☉".format(**span),
        ],
        ["Mass ratios", f"above {span['min_mass_ratio']:.2f}"],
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
