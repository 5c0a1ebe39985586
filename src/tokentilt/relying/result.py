"""The outcome of a search, as a caller holds it and as it is stored."""

from pathlib import Path

from tokentilt.relying import page, summary
from tokentilt.relying.tables import PAGE, PART, RelianceTables
from tokentilt.report.templating import framed
from tokentilt.store import ledger, ownership
from tokentilt.store.files import write_text


class RelianceResult(RelianceTables):
    """Tables as DataFrames, with the columns of docs/reliance.md. In a notebook it shows its page."""

    def save(self, folder: str | Path) -> Path:
        """Write the tables and reliance.html, and return the page's path."""
        folder = Path(folder)
        with ownership.held(folder), ledger.replacing(folder, PART) as draft:
            self._write(draft)
            write_text(draft / PAGE, page.render(self))
        return folder / PAGE

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return framed(page.render(self), "tokentilt reliance")
