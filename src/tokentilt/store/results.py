"""The outcome of an analysis: all its tables, and the rows that they stand on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.store import attributions, layout, ledger, migrations, tables
from tokentilt.store.files import read_record, write_record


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
    about: dict[str, Any]  # settings, versions and exclusions
    comparisons: pd.DataFrame = field(default_factory=lambda: tables.shaped("comparisons", []))
    gains: pd.DataFrame = field(default_factory=lambda: tables.shaped("gains", []))
    skew: pd.DataFrame = field(default_factory=lambda: tables.shaped("skew", []))
    following: pd.DataFrame = field(default_factory=lambda: tables.shaped("following", []))
    shortcuts: pd.DataFrame = field(default_factory=lambda: tables.shaped("shortcuts", []))
    phrases: pd.DataFrame = field(default_factory=lambda: tables.shaped("phrases", []))
    findings: pd.DataFrame = field(default_factory=lambda: tables.shaped("findings", []))
    diagnostics: pd.DataFrame = field(default_factory=lambda: tables.shaped("diagnostics", []))
    _rows: pd.DataFrame | None = field(default=None, init=False)
    _folder: Path | None = field(default=None, init=False)
    _plug_ins: dict[str, Any] = field(default_factory=dict, init=False)  # some have no file to be named by

    @property
    def attributions(self) -> pd.DataFrame:
        """The rows behind the tables. Stored ones are read on first use."""
        if self._rows is None:
            assert self._folder is not None
            cells = self.about["cells"]
            self._rows = attributions.read(attributions.path_of(self._folder, cell) for cell in cells)
            self._rows.attrs["tokentilt"] = {"roles": self.about["roles"]}
        return self._rows


def write_tables(result: Tables, folder: Path, key: str | None = None) -> None:
    names = [name for name in tables.COLUMNS if name not in tables.OPTIONAL or len(getattr(result, name))]
    for name in names:
        tables.write_csv(folder / "tables" / f"{name}.csv", getattr(result, name))
    write_record(folder / layout.ANALYSIS, {"key": key, "tables": names, "about": result.about})


def read_tables(folder: Path) -> Tables:
    if not (folder / layout.ANALYSIS).is_file():
        cause = f"has no {layout.ANALYSIS}" if folder.exists() else "does not exist"
        cause = "holds only a result of `reliance`" if (folder / "reliance.html").exists() else cause
        raise InputError(f"{folder} {cause}. Give the folder of a finished study, audit or analysis.")
    record = read_record(folder / layout.ANALYSIS)
    ledger.refuse_damaged(folder, tables.COLUMNS)
    if record["format_version"] == 1:
        found, about = migrations.read_version_1(folder, record["about"])
    else:
        about, written = record["about"], record.get("tables", ())
        may_lack = (*tables.OPTIONAL, "findings", "diagnostics")  # which earlier releases did not write
        names = [name for name in tables.COLUMNS if name not in may_lack or name in written]
        found = {name: tables.read_csv(folder / "tables" / f"{name}.csv", name) for name in names}
    result = Tables(**found, about=about)
    if result.diagnostics.empty:
        result.diagnostics = migrations.diagnostics_from(result.findings, result.checks, about)
    result._folder = folder.absolute()
    return result
