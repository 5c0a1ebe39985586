"""What a search found, as tables, and their files. docs/reliance.md describes the columns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from tokentilt.report.notes import for_users
from tokentilt.report.shown import Explanation, Piece, ShownText
from tokentilt.store import ledger, migrations, tables
from tokentilt.store.files import DamagedFileError, damaged, read_record, write_record
from tokentilt.store.reliance import RelianceMetadata

# An audit writes none of these names, so the two can share a folder.
PAGE = "reliance.html"
RECORD = "tables/reliance.json"
PART = "reliance"
_FILES = {
    "phrases": "tables/phrases.csv",
    "examples": "tables/phrase_examples.csv",
    "changes": "tables/phrase_changes.csv",
    "flips": "tables/flips.csv",
    "models": "tables/accuracy.csv",
    "effects": "tables/phrase_effects.csv",
}
_LAYOUTS = {
    "examples": "model class_name phrase edit instance text start end before after in_place_of id",
    "models": "model n accuracy ci_low ci_high",
    "changes": "class_name phrase n effect effect_against difference ci_low ci_high q_value changed mark "
    "in_place_of",
    "flips": "instance text label predicted probability predicted_against probability_against id",
    "effects": "model class_name phrase in_place_of edit n effect effect_low effect_high "
    "move move_low move_high at_least side mean_size",
}
COLUMNS = {name: layout.split() for name, layout in _LAYOUTS.items()}
COLUMNS["phrases"] = [name for name in tables.COLUMNS["phrases"] if name not in ("dataset", "seed")]
_TYPES = (  # any other column holds floats
    dict.fromkeys(("model", "class_name", "phrase", "in_place_of", "mark", "edit", "text", "label"), "str")
    | dict.fromkeys(("predicted", "predicted_against", "id", "side"), "str")
    | dict.fromkeys(("n", "removed_n", "inserted_n", "instance", "start", "end"), "int64")
    | dict.fromkeys(("confirmed", "changed"), "bool")
)


@dataclass(repr=False, eq=False)
class RelianceTables:
    phrases: pd.DataFrame
    examples: pd.DataFrame
    models: pd.DataFrame  # where there are labels
    changes: pd.DataFrame  # these two, against a second model
    flips: pd.DataFrame
    metadata: RelianceMetadata
    effects: pd.DataFrame
    _highlights: list[ShownText]  # of the first flips

    @classmethod
    def of(cls, rows: Mapping[str, Any], metadata: RelianceMetadata, highlights: list[ShownText]) -> Self:
        """Build the result from each table's rows. A table has its columns and types even without rows."""
        frames = {}
        for name, columns in COLUMNS.items():
            table = pd.DataFrame(rows.get(name, []), columns=columns)
            table = table.astype({column: _TYPES.get(column, "float64") for column in columns})
            frames[name] = table.fillna({column: "" for column in columns if _TYPES.get(column) == "str"})
        return cls(**frames, metadata=metadata, _highlights=highlights)

    @property
    def about(self) -> dict[str, Any]:
        """A copy of the settings, counts and notes as plain data, as tables/reliance.json has them."""
        return self.metadata.model_dump() | for_users(self.metadata.notes)

    @property
    def are_named(self) -> bool:
        """Whether the user named the phrases, and there was no search."""
        return bool(self.metadata.settings.phrases)

    def _write(self, folder: Path) -> None:
        """Write the tables as CSV files, and the metadata and highlighted texts as JSON, into a folder."""
        for name, file in _FILES.items():
            tables.write_csv(folder / file, getattr(self, name))
        write_record(folder / RECORD, {"about": self.about, "highlights": [*map(asdict, self._highlights)]})

    @classmethod
    def _read(cls, folder: Path) -> Self:
        """Read the result that is stored in a folder, upgrading one that an earlier release wrote.

        A table or record that has changed since it was written raises an error. The HTML page is not checked.
        """
        if changed := [name for name in ledger.verify(folder, PART)[0] if name != PAGE]:
            raise DamagedFileError(f"{folder / changed[0]} is damaged, or was edited. Run `reliance` again.")
        record, unwritten = migrations.upgrade_reliance_file(read_record(folder / RECORD))
        rows = {name: _read_table(folder / file) for name, file in _FILES.items() if name not in unwritten}
        metadata = RelianceMetadata.from_file(folder / RECORD, record["about"])
        return cls.of(rows, metadata, [_shown(text) for text in record["highlights"]])


def _read_table(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a CSV file, with each cell in its column's type."""
    # The writer puts an apostrophe before a string that a spreadsheet would take for a formula.
    read: dict[str, Any] = {"str": lambda cell: cell.removeprefix("'"), "int64": int, "bool": "True".__eq__}
    try:
        rows = pd.read_csv(path, dtype="str", keep_default_na=False).to_dict("records")
        return [
            {
                name: read[_TYPES[name]](cell) if name in _TYPES else float(cell or "nan")
                for name, cell in row.items()
            }
            for row in rows
        ]
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None


def _shown(stored: dict[str, Any]) -> ShownText:
    """Return a highlighted text from its stored form."""
    lines = [
        Explanation(**line | {"pieces": [Piece(*piece) for piece in line["pieces"]]})
        for line in stored["explanations"]
    ]
    return replace(ShownText(**stored), explanations=lines)
