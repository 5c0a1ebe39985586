"""The attribution format: one row for each token or larger unit. See docs/formats.md."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.store import parquet
from tokentilt.store.records import CellRecord

MISSING = -1  # stands for null while an integer column is being built

REQUIRED = ("method", "instance", "position", "token", "score")
CELL = ("dataset", "model", "seed", "method")
SCHEMA = pa.schema(
    {
        "method": pa.string(),
        "instance": pa.int64(),
        "position": pa.int32(),
        "token": pa.string(),
        "score": pa.float64(),
        "dataset": pa.string(),
        "model": pa.string(),
        "seed": pa.int64(),
        "special": pa.bool_(),
        "start": pa.int32(),
        "end": pa.int32(),
        "word": pa.int32(),
        "segment": pa.int32(),
        "sentence": pa.int32(),
        "group": pa.int64(),
        "label": pa.int32(),
        "predicted": pa.int32(),
        "target": pa.int32(),
        "class_name": pa.string(),
        "word_text": pa.string(),
        "surface": pa.string(),
        "truncated": pa.bool_(),
        "rationale": pa.int32(),
        "design": pa.string(),
        "algorithm": pa.string(),
        "magnitude": pa.float64(),
        "output_change": pa.float64(),
        "completeness_gap": pa.float64(),
        "rerun_score": pa.float64(),
        "probability": pa.float64(),
        "target_name": pa.string(),
        "predicted_name": pa.string(),
        "label_name": pa.string(),
        "unit": pa.string(),
        "unread_share": pa.float64(),
        "unread_before": pa.string(),
        "unread_after": pa.string(),
        "id": pa.string(),
        "caveat": pa.string(),
        "foil": pa.int32(),
        "foil_name": pa.string(),
        "runner_up_name": pa.string(),
        "runner_up_probability": pa.float64(),
        "prompt_digest": pa.string(),
        "distance": pa.int32(),
        "text_instance": pa.int32(),
        "predicted_probability": pa.float64(),
        "fixed_text": pa.string(),
    }
)
_NULLABLE = ("start", "end", "word", "sentence", "group", "label", "rationale", "foil", "distance")


def from_texts(texts: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Return the attribution table of several texts, with one row for each token.

    Each text maps column names to values: an array with an entry for each token, or a single value that is
    repeated for all of the text's tokens. A column of `SCHEMA` that the texts lack is filled with nulls, and
    so is the placeholder `MISSING` in an optional integer column.
    """
    lengths = [len(text["position"]) for text in texts]
    columns = []
    for field in SCHEMA:
        if not texts or field.name not in texts[0]:
            columns.append(pa.nulls(sum(lengths), field.type))
            continue
        kind = object if field.type == pa.string() else field.type.to_pandas_dtype()
        values = np.empty(sum(lengths), dtype=kind)
        for text, end, length in zip(texts, np.cumsum(lengths), lengths, strict=True):
            values[end - length : end] = text[field.name]
        columns.append(
            pa.array(values, field.type, mask=values == MISSING if field.name in _NULLABLE else None)
        )
    return pa.table(columns, schema=SCHEMA)


def fill(table: pa.Table, **columns: Any) -> pa.Table:
    """Return the table with the given columns replaced or added, in the types that `SCHEMA` gives them.

    Each keyword names a column. Its value is a whole Arrow column, or one value to repeat in all rows.
    """
    for name, value in columns.items():
        kind = SCHEMA.field(name).type
        column = (
            value if isinstance(value, pa.ChunkedArray) else pa.repeat(pa.scalar(value, kind), len(table))
        )
        place = table.schema.get_field_index(name)
        table = table.append_column(name, column) if place < 0 else table.set_column(place, name, column)
    return table


def to_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    """Concatenate Arrow tables into one DataFrame.

    Optional integer columns get the type Int64, since pandas would make them floats where a value is missing.
    """
    table = pa.concat_tables(
        [part.replace_schema_metadata() for part in tables], promote_options="permissive"
    )
    frame = table.to_pandas()
    for name in _NULLABLE:
        if name in frame and pa.types.is_integer(table[name].type):
            frame[name] = frame[name].astype("Int64")
    return frame


def path_of(folder: Path, cell: Mapping[str, Any]) -> Path:
    """Return the path of a cell's attribution file: attributions/dataset/model/seed/method.parquet.

    The four names may hold any character. They are percent-encoded, and so is a leading dot or an empty name,
    so that the path cannot lead out of `folder`.
    """
    *parents, method = (re.sub(r"^\.|^$", "%2E", quote(str(cell[name]), safe=" +")) for name in CELL)
    return folder.joinpath("attributions", *parents, f"{method}.parquet")


def read(paths: Iterable[Path]) -> pd.DataFrame:
    """Return the rows of these attribution files as one table."""
    return to_frame(parquet.read(path) for path in paths)


def write_cells(folder: Path, rows: pd.DataFrame, cells: Iterable[CellRecord]) -> None:
    """Split the attribution rows by cell, and write one parquet file for each of `cells` under `folder`.

    The cell's record is stored in the file's metadata. A cell without rows gets an empty table.
    """
    row_numbers = rows.groupby(list(CELL)).indices
    for cell in cells:
        cell_rows = rows.iloc[row_numbers.get(cell.key, [])]
        table = pa.Table.from_pandas(cell_rows, preserve_index=False).replace_schema_metadata()
        parquet.write(path_of(folder, cell.key._asdict()), table, cell.model_dump())
