"""The outcome of an analysis: all its tables, and the rows that they stand on."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.store import attributions, layout, ledger, migrations, table_migrations, tables
from tokentilt.store.files import damaged, read_record, write_record
from tokentilt.store.metadata import Metadata


@dataclass(repr=False, eq=False)
class Tables:
    """DataFrames with the columns of docs/formats.md."""

    bias: pd.DataFrame
    agreement: pd.DataFrame
    faithfulness: pd.DataFrame
    checks: pd.DataFrame
    models: pd.DataFrame
    scorecard: pd.DataFrame
    agreement_means: pd.DataFrame
    causes: pd.DataFrame
    cues: pd.DataFrame
    distributions: pd.DataFrame
    examples: pd.DataFrame
    metadata: Metadata
    comparisons: pd.DataFrame = field(default_factory=lambda: tables.shaped("comparisons", []))
    gains: pd.DataFrame = field(default_factory=lambda: tables.shaped("gains", []))
    skew: pd.DataFrame = field(default_factory=lambda: tables.shaped("skew", []))
    following: pd.DataFrame = field(default_factory=lambda: tables.shaped("following", []))
    shortcuts: pd.DataFrame = field(default_factory=lambda: tables.shaped("shortcuts", []))
    phrases: pd.DataFrame = field(default_factory=lambda: tables.shaped("phrases", []))
    findings: pd.DataFrame = field(default_factory=lambda: tables.shaped("findings", []))
    diagnostics: pd.DataFrame = field(default_factory=lambda: tables.shaped("diagnostics", []))
    verdicts: pd.DataFrame = field(default_factory=lambda: tables.shaped("verdicts", []))
    _rows: pd.DataFrame | None = field(default=None, init=False)
    _folder: Path | None = field(default=None, init=False)
    _plug_ins: dict[str, Any] = field(default_factory=dict, init=False)  # some have no file to be named by

    @property
    def attributions(self) -> pd.DataFrame:
        """The per-token scores behind the tables. A stored result reads them from disk on first use."""
        if self._rows is None:
            assert self._folder is not None
            self._rows = attributions.read(attribution_files(self._folder, self.metadata))
            self._rows.attrs["tokentilt"] = {"roles": asdict(self.metadata.roles)}
        return self._rows


def attribution_files(folder: Path, metadata: Metadata) -> list[Path]:
    """Return the path of the attribution file of each cell that a results folder's `metadata` lists."""
    return [attributions.path_of(folder, cell.key._asdict()) for cell in metadata.cells]


def write_tables(
    result: Tables,
    about: dict[str, Any],
    folder: Path,
    key: str | None = None,
    even_if_empty: Collection[str] = (),
) -> None:
    """Write a result's tables as CSV files under `folder`, and an analysis.json that lists them.

    An optional table is skipped if it is empty, unless `even_if_empty` has the name of its file.
    analysis.json also gets `about`, the result's metadata, and `key`, which is a study's key or else None.
    """
    names = [
        name
        for name in tables.COLUMNS
        if name not in tables.OPTIONAL or len(getattr(result, name)) or f"{name}.csv" in even_if_empty
    ]
    for name in names:
        tables.write_csv(folder / "tables" / f"{name}.csv", getattr(result, name))
    write_record(folder / layout.ANALYSIS, {"key": key, "tables": names, "about": about})


def read_tables(folder: Path) -> Tables:
    """Return the tables and metadata in a results folder, upgraded to today's format if they are older.

    Raise an error if the folder holds no result, or if a file is damaged.
    """
    _check_is_result(folder)
    analysis_json = read_record(folder / layout.ANALYSIS)
    ledger.refuse_damaged(folder, tables.COLUMNS)
    metadata = _metadata_in(folder / layout.ANALYSIS, analysis_json)
    stored = {}
    for name in table_migrations.written_tables(analysis_json):
        may_lack = table_migrations.added_columns(analysis_json["format_version"], name)
        stored[name] = tables.read_csv(folder / "tables" / f"{name}.csv", name, may_lack)
    result = Tables(**table_migrations.upgrade_tables(stored, metadata, analysis_json), metadata=metadata)
    result._folder = folder.absolute()
    return result


def _check_is_result(folder: Path) -> None:
    """Check that a folder holds the tables of a study, an audit or an analysis."""
    if (folder / layout.ANALYSIS).is_file():
        return
    if (folder / "reliance.html").exists():
        cause = "holds only a result of `reliance`"
    elif folder.exists():
        cause = f"has no {layout.ANALYSIS}"
    else:
        cause = "does not exist"
    raise InputError(f"{folder} {cause}. Give the folder of a finished study, audit or analysis.")


def _metadata_in(path: Path, analysis_json: dict[str, Any]) -> Metadata:
    """Return a result's metadata from its parsed analysis.json, upgraded to today's format.

    `path` is where that file lies, and serves only for error messages.
    """
    try:
        upgraded = migrations.upgrade_metadata(analysis_json["about"])
    except KeyError as key:
        raise damaged(path, f"it lacks the key {key}") from None
    return Metadata.from_file(path, upgraded)
