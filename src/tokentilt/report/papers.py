"""The papers' tables and the scorecard, as CSV, Markdown and LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.analysis.agreement import CAVEAT
from tokentilt.core.ranks import RankRange
from tokentilt.report.cells import FAILED, Cell
from tokentilt.report.glossary import GAIN_INTERVAL
from tokentilt.report.latex import latex
from tokentilt.report.naming import dataset_title
from tokentilt.report.summary import summaries
from tokentilt.report.templating import number
from tokentilt.store.files import write_text
from tokentilt.store.results import Tables
from tokentilt.store.tables import COLUMNS, of_ranks, write_csv

_FAILED_NOTE = f"{FAILED} marks a method that failed a check; see checks.csv."
_COUNT_NOTE = "After each value stands the number of texts that it rests on."
_BIAS_KEYS = ["metric", "axis", "method", "dataset", "model"]
_HEADERS = {"method_a": "method"}
_NO_LATEX = "% This table has no values in this study.\n"


@dataclass(frozen=True)
class PaperTable:
    name: str
    title: str
    caption: str
    cells: pd.DataFrame  # one row for each cell, which is what the CSV file holds
    rows: list[str]
    columns: list[str]
    cell: Callable[[Any], Cell]
    dataset_titles: Mapping[str, str] = field(default_factory=dict)  # for the formats that people read

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The file formats to write. A standard result table gets no CSV here, as it has one already."""
        return ("md", "tex") if self.name in COLUMNS else ("csv", "md", "tex")

    def grid(self) -> tuple[list[str], list[list[Cell]]]:
        """Pivot `self.cells` into a header and a list of rows of formatted cells.

        `self.rows` and `self.columns` name the fields that select a record's row and column. Both come in the
        order in which they first appear, and a combination without a record is blank.
        """
        found = {}
        for record in self.cells.replace({"dataset": dict(self.dataset_titles)}).to_dict("records"):
            row = tuple(record[name] for name in self.rows)
            column = tuple(record[name] for name in self.columns)
            found[row, column] = self.cell(record)
        rows = dict.fromkeys(row for row, _ in found)
        columns = dict.fromkeys(column for _, column in found)
        header = [
            *(_HEADERS.get(name, name) for name in self.rows),
            *(" / ".join(column) for column in columns),
        ]
        body = [[*map(Cell, row), *(found.get((row, c), Cell("")) for c in columns)] for row in rows]
        return header, body


def paper_tables(result: Tables) -> Iterator[PaperTable]:
    """Yield the scorecard, and the tables in the layout of Kamp et al.'s and Neely et al.'s papers.

    A table that the result has no values for is yielded too, but is empty.
    """
    titles = {dataset: dataset_title(result.metadata, dataset) for dataset in result.metadata.designs}
    for table in _tables(result):
        _, body = table.grid()
        has_dagger = any(FAILED in cell.text for row in body for cell in row)
        caption = table.caption if has_dagger else table.caption.replace(f" {_FAILED_NOTE}", "")
        yield replace(table, caption=caption, dataset_titles=titles)


def _tables(result: Tables) -> Iterator[PaperTable]:
    yield _scorecard(result)
    for ranks in result.metadata.analysis.rank_ranges:
        yield from (_bias(result, ranks), _consistency(result, ranks))
    yield from (_faithfulness(result), _accuracy(result))
    yield from _agreement(result)


def _with_dagger(text: str, row: Any) -> str:
    """Return the text, with a mark if the row's method failed a check."""
    return text + FAILED if row["failed_checks"] else text


def _marked(text: str, row: Any) -> Cell:
    """Return a table cell that shows `text` with the row's count of texts, or "n/a" if the row has no value.

    A failed check adds a dagger. The agreement of two related methods, or with the random control, is grey.
    """
    if pd.isna(row["value"]):
        return Cell("n/a")
    grey = row.get("pair") in ("related", "control")
    return Cell(_with_dagger(text, row), int(row["n"]), grey)


def _beside_chance(digits: int) -> Callable[[Any], Cell]:
    """Return the function that writes a row as "value (chance level)"."""
    return lambda row: _marked(f"{number(row['value'], digits)} ({number(row['chance'], digits)})", row)


def _scorecard(result: Tables) -> PaperTable:
    """Return the table of each method's advice, faithfulness, position bias and cost."""
    cells = []
    for summary in summaries(result):
        for row in summary.methods:
            gain = f"{number(row['gain'])} [{number(row['gain_low'])}, {number(row['gain_high'])}]"
            bias = f"{number(row['value'])} ({number(row['chance'])})"
            advice = f"{row['advice']} (provisional)" if row["provisional"] else row["advice"]
            columns = {
                "advice": Cell(_with_dagger(advice, row)),
                "faithfulness": Cell("n/a") if pd.isna(row["gain"]) else Cell(gain, int(row["gain_n"])),
                "sentence position bias" if row["axis"] == "sentence" else "position bias": Cell("n/a")
                if pd.isna(row["value"])
                else Cell(bias, int(row["n"])),
                "seconds per text": Cell(number(row["seconds_per_text"])),
            }
            key = {name: row[name] for name in ("dataset", "model", "method")}
            cells += [{**key, "column": name, "cell": cell} for name, cell in columns.items()]
    table = pd.DataFrame(cells, columns=["dataset", "model", "method", "column", "cell"])
    varied = [name for name in ("dataset", "model") if table[name].nunique() > 1]
    caption = (
        f"The scorecard. Faithfulness is the AOPC less a random ranking's, with its {GAIN_INTERVAL}. "
        f"Position bias is Bias-agg, with the chance level in brackets. {_COUNT_NOTE} {_FAILED_NOTE}"
    )
    rows = [*varied, "method"]
    return PaperTable("scorecard", "The scorecard", caption, table, rows, ["column"], lambda row: row["cell"])


def _bias_rows(result: Tables, ranks: RankRange, metrics: list[str]) -> pd.DataFrame:
    """Return the rows of the bias table that the paper shows, for one range of ranks and these metrics."""
    bias = of_ranks(result.bias, ranks)
    bias = bias[(bias["subset"] == "all") & bias["metric"].isin(metrics)]
    bias = bias[bias["axis"].isin(["position", "lexical", "length", "sentence"])]
    return bias[[*_BIAS_KEYS, "value", "chance", "q_value", "failed_checks", "n"]].sort_values(_BIAS_KEYS)


def _of_picks(result: Tables, ranks: RankRange) -> str:
    """Return the words of a caption that say which tokens a bias is of, and on what scale."""
    picks = ranks.in_words(result.metadata.unit)
    return (
        f"of the {picks}, in log base {result.metadata.analysis.js_base}, with the chance level in brackets"
    )


def _bias(result: Tables, ranks: RankRange) -> PaperTable:
    """Return table 1 of Kamp et al.: the bias of a range of ranks, with the mean over the methods."""
    bias = _bias_rows(result, ranks, ["agg", "attr"])
    keys = _BIAS_KEYS
    controls = result.scorecard.loc[result.scorecard["verdict"] == "control", "method"]
    agg = bias[(bias["metric"] == "agg") & ~bias["method"].isin(controls)].groupby(
        ["metric", "axis", "dataset", "model"]
    )
    means = agg.agg(
        value=("value", "mean"),
        chance=("chance", "mean"),
        failed_checks=("failed_checks", "max"),
        n=("n", "min"),
    )
    # The means, which leave out the random control, follow the methods as one more method, "(mean)".
    bias = pd.concat([bias, means.reset_index().assign(method="(mean)")]).sort_values(keys[:2], kind="stable")
    caption = (
        f"Bias-agg and Bias-attr {_of_picks(result, ranks)}. {_COUNT_NOTE} For a mean, that is the "
        f"smallest number among its methods. Bias-attr needs two methods. {_FAILED_NOTE}"
    )
    title = f"Bias-agg and Bias-attr of the {ranks.in_words(result.metadata.unit)} (Kamp et al., table 1)"
    return PaperTable(
        f"kamp_table1{ranks.suffix}", title, caption, bias, keys[:3], keys[3:], _beside_chance(2)
    )


def _consistency(result: Tables, ranks: RankRange) -> PaperTable:
    """Return Bias-cons of Kamp et al.: how far a method's picks lie apart between seeds."""
    cells = _bias_rows(result, ranks, ["cons"]).dropna(subset="value")
    caption = (
        f"Bias-cons {_of_picks(result, ranks)}. It is the distance between the top tokens under different "
        f"seeds. {_COUNT_NOTE} {_FAILED_NOTE}"
    )
    title = f"Bias-cons of the {ranks.in_words(result.metadata.unit)}"
    rows = ["axis", "method"]
    columns = ["dataset", "model"]
    return PaperTable(f"bias_cons{ranks.suffix}", title, caption, cells, rows, columns, _beside_chance(2))


def _faithfulness(result: Tables) -> PaperTable:
    """Return table 2 of Kamp et al.: sufficiency and comprehensiveness."""
    cells = result.faithfulness[result.faithfulness["metric"].isin(["sufficiency", "comprehensiveness"])]
    caption = (
        "Sufficiency (lower is better) and comprehensiveness, with a random ranking's in brackets. "
        f"{_COUNT_NOTE} {_FAILED_NOTE}"
    )
    title = "Sufficiency and comprehensiveness (Kamp et al., table 2)"
    rows = ["dataset", "method"]
    columns = ["model", "metric"]
    return PaperTable("kamp_table2", title, caption, cells, rows, columns, _beside_chance(3))


def _accuracy(result: Tables) -> PaperTable:
    """Return table 1 of Neely et al.: each model's accuracy over its seeds."""

    def cell(row: Any) -> Cell:
        """Return the cell for one accuracy, with its spread over seeds and its chance level."""
        spread = "" if pd.isna(row["seed_sd"]) else f" ± {row['seed_sd']:.3f}"
        return Cell(f"{row['accuracy']:.3f}{spread} ({row['chance']:.2f})", int(row["n"]))

    scored = result.models.dropna(subset="accuracy").replace({"attention": {"": "softmax"}})
    cells = scored.groupby(["dataset", "model", "attention"]).agg(
        accuracy=("accuracy", "mean"),
        seed_sd=("accuracy", "std"),
        f1=("f1", "mean"),
        chance=("chance", "mean"),
        n=("n", "min"),
    )
    caption = (
        "Test accuracy, with its standard deviation over seeds and the commonest class's share in brackets. "
        f"{_COUNT_NOTE}"
    )
    title = "Accuracy (Neely et al., table 1)"
    return PaperTable(
        "neely_table1", title, caption, cells.reset_index(), ["dataset"], ["model", "attention"], cell
    )


def _agreement(result: Tables) -> Iterator[PaperTable]:
    """Yield table 2 of Neely et al., on the agreement of methods, and the same for attention flow."""

    def cell(row: Any) -> Cell:
        """Return the cell for the Kendall tau of one pair of methods."""
        return _marked(f"{row['value']:z.3f}", row)

    taus = result.agreement[
        (result.agreement["measure"] == "kendall_tau") & (result.agreement["pair"] != "stability")
    ]
    caption = (
        "Mean Kendall tau; chance is 0. After each value stands its number of texts times seeds. "
        f"Related pairs and the control are grey or in italics, and in no mean. {_FAILED_NOTE} {CAVEAT}"
    )
    flow = taus["pair"] == "against_flow"
    for name, title, cells in (
        ("neely_table2", "Agreement by pair (Neely et al., table 2)", taus[~flow]),
        ("neely_attention_flow", "Agreement with attention flow", taus[flow]),
    ):
        cells = cells.sort_values(["model", "method_a", "method_b", "dataset"]).assign(note=CAVEAT)
        yield PaperTable(name, title, caption, cells, ["model", "method_a", "dataset"], ["method_b"], cell)


def write_paper_tables(result: Tables, folder: Path, even_if_empty: Collection[str] = ()) -> list[Path]:
    """Write the scorecard and the papers' tables as CSV, Markdown and LaTeX, and return the paths.

    The files of a table that is now empty are deleted, unless `even_if_empty` has their names.
    """
    written: list[Path] = []
    for table in paper_tables(result):
        paths = {suffix: folder / f"{table.name}.{suffix}" for suffix in table.suffixes}
        if table.cells.empty and paths["tex"].name not in even_if_empty:  # it must not stay behind
            for path in paths.values():
                path.unlink(missing_ok=True)
            continue
        header, body = table.grid()
        if "csv" in paths:
            write_csv(paths["csv"], table.cells)
        write_text(paths["md"], _markdown(table.caption, header, body))
        source = latex(table.name, table.caption, header, body, len(table.rows)) if body else _NO_LATEX
        write_text(paths["tex"], source)
        written += paths.values()
    return written


def _markdown(caption: str, header: list[str], body: list[list[Cell]]) -> str:
    """Return a table as Markdown, in which a user's text cannot act as markup."""

    def spelled(cell: Cell) -> str:
        """Return a cell as Markdown, with its count, and with any markup in it escaped."""
        text = " ".join(cell.text.split()) + ("" if cell.n is None else f", n={cell.n}")
        # Escape Markdown's special characters. An underscore within a word is harmless, and stays.
        text = re.sub(r"([\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)
        return f"*{text}*" if cell.grey else text

    first, *others = (list(map(spelled, row)) for row in (map(Cell, header), *body))
    lines = ["| " + " | ".join(row) + " |" for row in (first, ["---"] * len(header), *others)]
    return "\n".join([caption, "", *lines, ""])
