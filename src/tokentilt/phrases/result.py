"""The outcome of a search, as a caller holds it and as it is stored."""

from pathlib import Path

from tokentilt.phrases import page, wording
from tokentilt.phrases.tables import RelianceTables
from tokentilt.report.templating import framed
from tokentilt.store import ledger, ownership
from tokentilt.store.files import write_record, write_text
from tokentilt.store.tables import write_csv

# An audit writes none of these names, so the two can share a folder.
PAGE, RECORD = "reliance.html", "tables/reliance.json"
_PART = "reliance"
_FILES = {
    "phrases": "tables/phrases.csv",
    "examples": "tables/phrase_examples.csv",
    "changes": "tables/phrase_changes.csv",
    "flips": "tables/flips.csv",
    "models": "tables/accuracy.csv",
}


class RelianceResult(RelianceTables):
    """Tables as DataFrames, with the columns of docs/reliance.md. In a notebook it shows its page."""

    def save(self, folder: str | Path) -> Path:
        """Write the tables and reliance.html, and return the page's path."""
        folder = Path(folder)
        with ownership.held(folder), ledger.replacing(folder, _PART) as draft:
            for name, file in _FILES.items():
                write_csv(draft / file, getattr(self, name))
            write_text(draft / PAGE, page.render(self))
            write_record(draft / RECORD, {"about": self.about})
        return folder / PAGE

    def __repr__(self) -> str:
        return wording.as_text(self)

    def _repr_html_(self) -> str:
        return framed(page.render(self), "tokentilt reliance")
