"""What a search found, as tables. docs/reliance.md describes the columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from tokentilt.core.version import __version__
from tokentilt.report.shown import ShownText
from tokentilt.store import tables

_LAYOUTS = {
    "examples": "model class_name phrase edit instance text start end before after",
    "models": "model n accuracy ci_low ci_high",
    "changes": "class_name phrase n effect effect_against difference ci_low ci_high q_value changed mark",
    "flips": "instance text label predicted probability predicted_against probability_against",
}
COLUMNS = {name: layout.split() for name, layout in _LAYOUTS.items()}
COLUMNS["phrases"] = [name for name in tables.COLUMNS["phrases"] if name not in ("dataset", "seed")]
_TYPES = (  # any other column holds floats
    dict.fromkeys(("model", "class_name", "phrase", "mark", "edit", "text", "label"), "str")
    | dict.fromkeys(("predicted", "predicted_against"), "str")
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
    about: dict[str, Any]  # settings, counts and notes
    _highlights: list[ShownText]  # of the first flips

    @classmethod
    def of(cls, rows: Mapping[str, Any], about: dict[str, Any], highlights: list[ShownText]) -> Self:
        """Every table has its columns and their types, also when it has no rows."""
        frames = {
            name: pd.DataFrame(rows.get(name, []), columns=columns).astype(
                {column: _TYPES.get(column, "float64") for column in columns}
            )
            for name, columns in COLUMNS.items()
        }
        return cls(**frames, about={**about, "version": __version__}, _highlights=highlights)
