"""The result tables: their columns, and CSV files in which users' text stays text."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.core.ranks import RankRange
from tokentilt.store.files import damaged, write_text

_LAYOUTS = {
    "bias": "dataset model method axis metric subset top_k js_base value chance excess ci_low ci_high "
    "p_value q_value n paper_p_value paper_effect_size detectable detectable_share failed_checks",
    "agreement": "dataset model method_a method_b measure value ci_low ci_high n undefined chance seed_sd "
    "pair failed_checks",
    "faithfulness": "dataset model method metric value ci_low ci_high n chance excess excess_low excess_high "
    "failed_checks",
    "checks": "dataset model method check value passed detail expected",
    "models": "dataset model seed accuracy f1 chance n attention untrained_head balanced_accuracy "
    "balanced_z independent_n",
    "scorecard": "dataset model method verdict failed_checks position position_detail lexical "
    "lexical_detail axis value chance excess q_value detectable detectable_share n faithfulness "
    "faithfulness_chance faithfulness_excess_low faithfulness_excess_high stability "
    "advice advice_reason best gain gain_low gain_high gain_n signed skew_source skew_place own_skew "
    "own_skew_low own_skew_high own_skew_n skew_direction advice_code kept kept_low kept_high kept_n "
    "kept_hold prevented passes provisional unit of_possible of_possible_low of_possible_high of_possible_n "
    "independent_n gain_independent_n kept_independent_n own_skew_independent_n in_some_seeds lexical_source "
    "skew_class skew_axis skew_category held_out_gain held_out_low held_out_high starting_method",
    "agreement_means": "model task pairs value chance n failed_checks",
    "causes": "dataset axis source share sum_of_squares n",
    "cues": "dataset model method cue_position value ci_low ci_high n chance failed_checks",
    "distributions": "dataset model method axis subset top_k category share chance chance_low chance_high "
    "failed_checks",
    "examples": "dataset model instance method target surface score failed_checks label predicted "
    "probability algorithm place scale id foil runner_up runner_up_probability predicted_probability",
    "gains": "dataset model method metric value ci_low ci_high n chance excess excess_low excess_high "
    "failed_checks",
    "comparisons": "dataset model method_a method_b metric difference ci_low ci_high n",
    "skew": "dataset model method axis subset category share reference blurred chance difference ci_low "
    "ci_high n independent_n",
    "diagnostics": "dataset model kind status limit n seeds reason remedy applies blocks",
    "findings": "dataset model kind subject value chance ci_low ci_high n detail headline evidence "
    "axis category",
    "following": "dataset model seed accuracy lacking_one chance n follows",
    "shortcuts": "dataset model method metric value ci_low ci_high n seeds chance",
    "phrases": "dataset seed model class_name phrase n effect ci_low ci_high q_value confirmed flipped "
    "control_flipped share removed_n removed_effect inserted_n inserted_effect mark in_place_of",
    "verdicts": "dataset model instance id label verdict verdict_swapped verdict_again",
}
# These come from settings of a study, or from `judge`. Without rows they get no file.
OPTIONAL = ("following", "shortcuts", "phrases", "verdicts")
UNCODED = "uncoded"  # the `advice_code` of a row whose reason was stored in words alone
COLUMNS = {name: layout.split() for name, layout in _LAYOUTS.items()}
_TEXT = (  # noqa: SIM905
    "dataset model method method_a method_b axis metric subset measure pair pairs task check detail source "
    "category cue_position instance target surface failed_checks verdict position position_detail lexical "
    "lexical_detail attention advice advice_reason signed skew_source skew_place label predicted algorithm "
    "class_name phrase mark kind subject advice_code skew_direction unit id foil runner_up in_place_of "
    "status reason remedy in_some_seeds lexical_source skew_class skew_axis skew_category headline evidence "
    "starting_method verdict_swapped verdict_again"
).split()
_BOOLEAN = "passed untrained_head expected best follows confirmed provisional applies blocks".split()  # noqa: SIM905
_COUNTS = (  # noqa: SIM905
    "n undefined top_k gain_n kept_n of_possible_n seeds independent_n gain_independent_n "
    "removed_n inserted_n"
).split()
_FORMULA = re.compile(r"'|\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def shaped(name: str, rows: Any) -> pd.DataFrame:
    """Return the rows as the table `name`, with exactly its columns and their types, even if empty."""
    table = pd.DataFrame(rows)
    if table.shape == (0, 0):
        return _empty(name).copy()
    return _typed_table(name, table)


@cache
def _empty(name: str) -> pd.DataFrame:
    """Return the table `name` without rows. It is cached, since an audit asks for it hundreds of times."""
    return _typed_table(name, pd.DataFrame())


def _typed_table(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with exactly the columns that the result table `name` has, each cast to its type."""
    table = table.reindex(columns=COLUMNS[name])
    columns = {column: _typed(column, cells).array for column, cells in table.items()}
    return pd.DataFrame(columns, index=table.index)


def _typed(column: str, cells: pd.Series) -> pd.Series:
    """Cast a column's values to the type that the column's name calls for: text, boolean, integer or float.

    A missing value becomes "" in a text column, False in a boolean one, and 0 in a count.
    """
    if column in _TEXT:
        return cells.astype("str").fillna("")
    if column in _BOOLEAN:
        return cells.isin([True, "True"])
    if column in _COUNTS:
        return pd.to_numeric(cells).fillna(0).astype(int)
    # These are integers or text: the logarithm's base may be "e", and an imported run's seed may be a name.
    if column in ("js_base", "seed"):
        numeric = cells.astype(str).str.fullmatch(r"-?\d+").all()
        return cells.astype(int if numeric else "str")
    return cells.astype(float)


def of_ranks(table: pd.DataFrame, ranks: RankRange) -> pd.DataFrame:
    """Return the rows of `bias` or `distributions` on one range of ranks, with the axes' plain names."""
    axes = table["axis"]
    is_own = axes.str.endswith(ranks.axis_suffix) if ranks.axis_suffix else ~axes.str.contains("_ranks_")
    return table.assign(axis=axes.str.removesuffix(ranks.axis_suffix))[
        is_own & (table["top_k"] == ranks.top_k)
    ]


def _as_text(cell: Any) -> Any:
    """Return a CSV cell's value, with an apostrophe in front if a spreadsheet would run it as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table as a CSV file that is safe to open in a spreadsheet."""
    texts = {name: table[name].map(_as_text) for name in table.select_dtypes(["object", "string"])}
    guarded = table.assign(**texts).rename(columns=_as_text)
    write_text(path, guarded.to_csv(index=False, lineterminator="\r\n"))


def read_csv(path: Path, name: str, may_lack: Collection[str] = ()) -> pd.DataFrame:
    """Read the result table `name` from a CSV file, and return it with today's columns and types.

    A missing column raises the error for a damaged file, unless it is in `may_lack`: then it is added, empty.
    """
    try:
        table = pd.read_csv(path, dtype="str", keep_default_na=False)
        table = table[[column for column in COLUMNS[name] if column in table or column not in may_lack]]
        for column in table:
            cells = table[column]
            # `write_csv` puts an apostrophe before any text that a spreadsheet would run as a formula.
            table[column] = cells.str.removeprefix("'") if column in _TEXT else cells.replace("", None)
        return shaped(name, table)
    except (OSError, ValueError, KeyError) as error:
        raise damaged(path, error) from None
