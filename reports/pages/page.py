"""One self-contained HTML page: the answer, then figures, then diagnostics."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from bhpop.reports.tables.text import TextTable


class Plot(NamedTuple):
    """A figure of a page."""

    file_name: str
    figure: Figure
    caption: str

    @classmethod
    def numbered(cls, figures: Sequence[tuple[Figure, str]]) -> list[Plot]:
        """From figures with their captions, numbered as in a paper."""
        return [
            cls(f"figure_{n:02d}", figure, f"Figure {n}. {text}")
            for n, (figure, text) in enumerate(figures, 1)
        ]


class Page(NamedTuple):
    """A report."""

    title: str
    answer: str
    plots: Sequence[Plot]
    tables: Mapping[str, TextTable]

    def write(self, folder: Path, pdf: bool = False) -> None:
        """`report.html`, and each figure singly."""
        images = []
        for plot in self.plots:
            path = folder / f"{plot.file_name}.png"
            plot.figure.savefig(path, dpi=110, pil_kwargs={"compress_level": 2})
            if pdf:
                plot.figure.savefig(path.with_suffix(".pdf"))
            images.append((plot, base64.b64encode(path.read_bytes()).decode()))
        source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
        html = jinja2.Template(source, autoescape=True).render(page=self, images=images)
        (folder / "report.html").write_text(html, encoding="utf-8")
