"""The outcome of an analysis or an audit, as a caller holds it."""

from pathlib import Path
from typing import Any, Self

import pandas as pd
from matplotlib.figure import Figure

from tokentilt.analysis.recommending import recommended
from tokentilt.judging.wording import JudgeSummary
from tokentilt.relying.result import RelianceResult
from tokentilt.relying.tables import PAGE, RECORD
from tokentilt.report import page, record, saving
from tokentilt.report.figures.catalogue import pictures
from tokentilt.report.summary import summaries
from tokentilt.report.templating import framed
from tokentilt.report.text import as_text
from tokentilt.store import layout
from tokentilt.store.results import Tables, read_tables


class Result(Tables):
    """Tables as DataFrames, with the columns of docs/formats.md. In a notebook it shows its report."""

    @classmethod
    def _of(cls, tables: Tables) -> Self:
        """Return the same tables as a `Result`, without copying them."""
        result = cls.__new__(cls)
        vars(result).update(vars(tables))
        return result

    @property
    def about(self) -> dict[str, Any]:
        """A copy of the settings, versions and exclusions as plain data, as tables/analysis.json has them."""
        return record.about(self.metadata)

    @property
    def verdict(self) -> str:
        """The findings on the model, and the advice on each method, in plain words."""
        return as_text(self)

    @property
    def recommended(self) -> dict[str, Any] | None:
        """The method to use, as the `methods` argument of `explain` or `cite`. None if none is advised.

        They also take over the audit's options, such as `prompt` and `unit`, unless you give your own.
        """
        return recommended(self)

    def figures(self) -> dict[str, Figure]:
        """Return the report's figures by name, newly drawn, as matplotlib figures without a title."""
        return {picture.name: picture.figure for picture in pictures(self, summaries(self))}

    def save(self, folder: str | Path) -> Path:
        """Write the attributions, tables, figures and report.html, and return the report's path."""
        return saving.save(self, Path(folder))

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        """Return the report in an iframe, which is how a notebook shows a result."""
        return framed(page.render(self), "tokentilt report")


class JudgeResult(Result):
    """The tests of a judge alone. The tables `diagnostics`, `findings` and `verdicts` have its rows."""

    @property
    def verdict(self) -> str:
        """What to do about the judge, and what each test showed."""
        return JudgeSummary(self).as_text()

    @property
    def recommended(self) -> None:
        """None, as no attribution method was tested."""
        return None

    @property
    def attributions(self) -> pd.DataFrame:
        """A table with no rows, as no attribution method was run."""
        return pd.DataFrame()

    def figures(self) -> dict[str, Figure]:
        return {}

    def save(self, folder: str | Path) -> Path:
        """Write the tables and report.html, and return the report's path."""
        return saving.save_page_and_tables(self, JudgeSummary(self).as_page(), Path(folder))

    def _repr_html_(self) -> str:
        return framed(JudgeSummary(self).as_page(), "tokentilt judge")


def load(folder: str | Path) -> Any:
    """Open what a study, an audit, `judge`, `reliance` or a result's `save` wrote.

    Args:
        folder: The results folder, or the path of its page. Of a folder that holds an audit and a reliance
            result, the audit is opened; give the path of reliance.html for the other.

    Returns:
        A `Result`, or the result of `reliance`.
    """
    path = Path(folder)
    if path.name == PAGE:
        return RelianceResult._read(path.parent)
    if (path / RECORD).is_file() and not (path / layout.ANALYSIS).is_file():
        return RelianceResult._read(path)
    tables = read_tables(path.parent if path.name == "report.html" else path)
    return (JudgeResult if tables.metadata.command == "judge" else Result)._of(tables)
