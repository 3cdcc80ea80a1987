"""What every command returns: a summary to read, and a folder to save."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bhpop.reports.tables.text import TextTable
from bhpop.runtime.storage.formats import read_json, reading, write_json
from bhpop.runtime.storage.output import SUMMARY, result_folder

if TYPE_CHECKING:
    from bhpop.reports.pages.page import Page

RECORDS = "catalogs.json"


def late_report(subject: str) -> Any:
    """A module of figures, imported late so that a run without a report never loads matplotlib."""
    return importlib.import_module(f"bhpop.reports.pages.{subject}")


class Result:
    """`info` is the content of `summary.json`."""

    kind: ClassVar[str]
    info: dict[str, Any]

    def summary(self) -> TextTable:
        """The main numbers, as a table that prints and shows in a notebook."""
        raise NotImplementedError

    def _write(self, folder: Path) -> None:
        """Write the files other than the summary and the report."""

    def _page(self) -> Page:
        raise NotImplementedError

    def save(
        self, folder: str | Path, *, overwrite: bool = False, report: bool = True, pdf: bool = False
    ) -> Path:
        """Write everything to `folder`, which appears whole or not at all."""
        with (
            result_folder(Path(folder), self.kind, self.info, overwrite) as staged,
            ThreadPoolExecutor(1) as pool,
        ):
            # Drawing figures keeps only one core busy.
            written = pool.submit(self._write, staged)
            if report:
                self._page().write(staged, pdf)
            written.result()
        return Path(folder)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(repr=False)
class Study(Result):
    """`records` holds what was found in each catalog, failed ones included."""

    info: dict[str, Any]
    records: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        """What `save` wrote."""
        info, path = read_json(Path(folder) / SUMMARY, cls.kind), Path(folder) / RECORDS
        with reading(path, "a study's catalogs"):
            return cls(info, read_json(path, "catalogs")["catalogs"])

    def _write(self, folder: Path) -> None:
        write_json(folder / RECORDS, "catalogs", {"catalogs": self.records})
