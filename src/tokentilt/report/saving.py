"""Writing the whole folder of an audit or an analysis."""

from pathlib import Path

from tokentilt.analysis.words import by_word
from tokentilt.report.page import write_report
from tokentilt.report.papers import write_paper_tables
from tokentilt.report.record import about
from tokentilt.store import attributions, ledger, ownership, tables
from tokentilt.store.files import write_text
from tokentilt.store.results import Tables, write_tables

_WORD_COLUMNS = [*attributions.CELL, "instance", "position", "token", "score"]
_WORD_COLUMNS += ["special", "segment", "start", "end", "pooling", "id"]


def save_page_and_tables(result: Tables, page: str, folder: Path) -> Path:
    """Write a result that has no attributions, in place of any earlier one, and return its page's path."""
    ownership.check(folder)
    ownership.keep_deletion_tests(folder)
    with (
        ownership.held(folder),
        ledger.replacing(folder, ledger.REPORT) as new_report,
        ledger.replacing(folder, ledger.TABLES) as new_tables,
    ):
        write_tables(result, about(result.metadata), new_tables)
        write_text(new_report / "report.html", page)
    return folder / "report.html"


def save(result: Tables, folder: Path) -> Path:
    """Write the attributions, tables, figures and report.html, and return the report's path.

    They replace those of an earlier result, but only once all are written.
    """
    rows = result.attributions
    ownership.check(folder)
    if result.faithfulness.empty:
        # Refuse to replace an audit's faithfulness tests with a result that has none.
        ownership.keep_deletion_tests(folder)
    with (
        # Lock the folder. Each `replacing` gives a scratch folder, whose files move into place at the end.
        ownership.held(folder),
        ledger.replacing(folder, ledger.REPORT) as new_report,
        ledger.replacing(folder, ledger.TABLES) as new_tables,
        ledger.replacing(folder, ledger.ATTRIBUTIONS) as new_attributions,
    ):
        attributions.write_cells(new_attributions, rows, result.metadata.cells)
        write_paper_tables(result, new_tables / "tables")
        write_tables(result, about(result.metadata), new_tables)
        if pooling := result.metadata.analysis.by_word:
            words = by_word(rows, pooling)
            columns = [name for name in _WORD_COLUMNS if name in words]
            tables.write_csv(new_tables / "tables" / "words.csv", words[columns])
        write_report(result, new_report)
    return folder / "report.html"
