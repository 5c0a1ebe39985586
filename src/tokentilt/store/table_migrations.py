"""Upgrading the tables that earlier releases stored, once and on reading. Nothing on disk is changed.

An earlier release may have saved a still earlier result, with empty columns. So each step goes by what the
cells hold, and leaves a table of today as it is.
"""

import re
from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

import pandas as pd

from tokentilt.core.diagnostics import Status
from tokentilt.store import tables
from tokentilt.store.metadata import Metadata

Frames = dict[str, pd.DataFrame]
Row = dict[str, Any]

_TABLES_OF_VERSION_1 = (  # noqa: SIM905
    "bias agreement faithfulness checks models scorecard agreement_means causes cues distributions examples"
).split()
_TABLES_OF_VERSION_2 = [*_TABLES_OF_VERSION_1, "gains", "comparisons", "skew"]
_COLUMNS_ADDED_TO_VERSION_2 = (  # noqa: SIM905
    "blurred balanced_accuracy balanced_z place scale own_skew_n skew_direction advice_code kept kept_low "
    "kept_high kept_n kept_hold prevented passes provisional independent_n gain_independent_n "
    "own_skew_independent_n kept_independent_n in_some_seeds lexical_source id foil runner_up "
    "runner_up_probability in_place_of unit of_possible of_possible_low of_possible_high of_possible_n "
    "skew_class skew_axis skew_category headline evidence held_out_gain held_out_low held_out_high "
    "starting_method predicted_probability"
).split()
_COLUMNS_ADDED_TO_FINDINGS = ["axis", "category"]  # which other tables always had

_RANDOM_LABELS = "Expected: the labels are random, so there is nothing to learn."
_NO_ADVICE = "An earlier release stored this result, without the tests behind advice. Run it again."
_KINDS_WITHOUT_LIMITS = ("constant", "noisy", "one_class", "unread", "word", "position")
_NO_LIMITS = "An earlier release reported no such fault, but did not record what it ruled out."
_FAILED_CHECKS = {  # by check: the kind of fault, and the sentence that was told before the check's detail
    "trained_head": ("untrained", "The model's head is untrained."),
    "learned": ("not_learned", "It has not shown that it learned its task."),
}
_PLACES = {  # by axis: the words for one of its places, with the category in brackets
    "position": r"the stretch (.+) of a text",
    "sentence": r"sentence (.+)",
    "third": r"the (\w+) third of a text",
    "first_token": r"the (first) \w+",
    "last_token": r"the (last) \w+",
}


def written_tables(stamp: Row) -> list[str]:
    """Return the names of the tables that a stored result must have. `stamp` is its parsed analysis.json.

    Each format version has a fixed set of tables. Any further ones are listed in analysis.json.
    """
    if stamp["format_version"] == 1:
        return _TABLES_OF_VERSION_1
    return [
        name for name in tables.COLUMNS if name in _TABLES_OF_VERSION_2 or name in stamp.get("tables", ())
    ]


def added_columns(format_version: int, name: str) -> Collection[str]:
    """Return the columns that the stored table `name` may lack because a later release added them.

    A table of format version 1 may lack any column. Any other missing column means that the file is damaged.
    """
    if format_version == 1:
        return tables.COLUMNS[name]
    return _COLUMNS_ADDED_TO_VERSION_2 + (_COLUMNS_ADDED_TO_FINDINGS if name == "findings" else [])


def upgrade_tables(stored: Frames, metadata: Metadata, stamp: Row) -> Frames:
    """Return all tables of a stored result in today's format, by name, whichever release wrote them.

    A table that is not among the `stored` ones starts empty. Values that an earlier release did not store are
    derived from those that it did. `stamp` is the result's parsed analysis.json.
    """
    frames = {name: tables.shaped(name, []) for name in tables.COLUMNS} | stored
    if stamp["format_version"] == 1:
        _upgrade_version_1(frames)
    _fill_scorecard(frames["scorecard"])
    _fill_counts(frames["skew"], "independent_n", "n")
    _fill_examples(frames["examples"], metadata)
    if frames["diagnostics"].empty:  # the result is older than that table
        added = list(_findings_from_checks(frames["checks"], metadata))
        frames["findings"] = tables.shaped("findings", [*added, *frames["findings"].to_dict("records")])
        frames["diagnostics"] = _diagnostics(frames["findings"], stamp["about"].get("examined", {}))
    _fill_headlines(frames["findings"])
    _fill_places(frames["findings"], frames["findings"].query("kind == 'position'")["subject"], "")
    return frames


def _upgrade_version_1(frames: Frames) -> None:
    """Upgrade the checks and the scorecard of format version 1, in place.

    A check is marked as an expected failure if its detail says that the labels are random. Every method but a
    control gets the advice "not judged", since that version gave no advice. Positions in sentences, as in "on
    position 0", are renumbered to count from 1.
    """
    checks = frames["checks"]
    checks["expected"] = checks["detail"].str.endswith(_RANDOM_LABELS)
    card = frames["scorecard"]
    is_judged = card["verdict"] != "control"
    card["advice"] = card["verdict"].mask(is_judged, "not judged")
    card["advice_reason"] = card["advice_reason"].mask(is_judged, _NO_ADVICE)
    card["position_detail"] = card["position_detail"].str.replace(
        r"(?<=on position )\d+", lambda place: str(int(place[0]) + 1), regex=True
    )


def _fill_scorecard(card: pd.DataFrame) -> None:
    """Fill in, in place, the columns that are empty in a scorecard from an earlier release.

    The advice code and the unit get defaults, and the counts of independent texts get the plain counts. The
    class and the place of a position bias are parsed from the sentences that describe it.
    """
    card["advice_code"] = card["advice_code"].replace("", tables.UNCODED)
    card["unit"] = card["unit"].replace("", "token")
    for prefix in ("", "gain_", "kept_", "own_skew_"):
        _fill_counts(card, f"{prefix}independent_n", f"{prefix}n")
    class_names = card["position_detail"].str.extract("^in class “(.*?)”, ", expand=False).fillna("")
    card["skew_class"] = card["skew_class"].mask(card["skew_class"] == "", class_names)
    _fill_places(card, card["skew_place"], "skew_")


def _fill_places(table: pd.DataFrame, descriptions: pd.Series, prefix: str) -> None:
    """Fill in a table's empty `axis` and `category` columns, in place, by parsing descriptions of places.

    `descriptions` has phrases such as "position 1" or "sentence 2", by row index. `prefix` starts the names
    of the two columns, as in "skew_axis". A row whose phrase names no place is left as it is.
    """
    columns = [f"{prefix}axis", f"{prefix}category"]
    for index, words in descriptions.items():
        if not table.at[index, columns[0]] and (place := _place_in(words)):
            table.loc[index, columns] = place


def _place_in(words: str) -> tuple[str, str] | None:
    """Parse a description of a place in a text into its axis and category, or return None if it is none.

    "the last third of a text" gives ("third", "last"). "position 1" gives ("position", "0"), since
    descriptions count positions from 1 and categories from 0.
    """
    if match := re.fullmatch(r"position (\d+)", words):
        return "position", str(int(match[1]) - 1)
    for axis, pattern in _PLACES.items():
        if match := re.fullmatch(pattern, words):
            return axis, match[1]
    return None


def _fill_counts(table: pd.DataFrame, independent: str, texts: str) -> None:
    """Copy the column named `texts` into the column named `independent`, where that is missing or 0.

    An earlier release stored no count of independent texts, and its reports treated every text as one.
    """
    is_missing = table[independent].fillna(0) == 0
    table[independent] = table[independent].mask(is_missing, table[texts])


def _fill_examples(examples: pd.DataFrame, metadata: Metadata) -> None:
    """Fill in, in place, the columns that an earlier release left empty in its table of example texts.

    `place` becomes each token's index in its text, and `algorithm` is taken from the cell's record. In the
    rows that had no algorithm, a target that was stored as a class number becomes the class's name.
    """
    if examples["place"].isna().all():  # old examples always start at a text's first token
        scored = examples.dropna(subset="score")
        examples["place"] = (
            scored.groupby(["dataset", "model", "instance", "method"]).cumcount().astype(float)
        )
    cells = {(cell.dataset, cell.model, cell.method): cell for cell in metadata.cells}
    for key, rows in examples[examples["algorithm"] == ""].groupby(["dataset", "model", "method"]):
        cell = cells[key]
        examples.loc[rows.index, "algorithm"] = cell.algorithm
        examples.loc[rows.index, "target"] = [_class_name(target, cell.classes) for target in rows["target"]]


def _class_name(target: str, classes: list[str]) -> str:
    """Return the name of a target class, which format version 1 stored as its index in `classes`.

    A target that is not a number is a name already, and is returned unchanged.
    """
    if not target.isdigit():
        return target
    return classes[int(target)] if int(target) < len(classes) else f"class {target}"


def _findings_from_checks(checks: pd.DataFrame, metadata: Metadata) -> Iterator[Row]:
    """Yield a row of the findings table for each model that has an untrained head or did not learn its task.

    Earlier releases stored those two faults only as failed checks. Failures that were expected, and those on
    a shuffled control, are left out.
    """
    failed = checks[~checks["passed"] & ~checks["expected"] & checks["check"].isin(_FAILED_CHECKS)]
    failed = failed[~failed["dataset"].isin(metadata.roles.probes)]
    for check in failed.drop_duplicates(["dataset", "model", "check"]).itertuples():
        kind, headline = _FAILED_CHECKS[check.check]
        detail = f"{headline} {check.detail}"
        yield {"dataset": check.dataset, "model": check.model, "kind": kind, "detail": detail}


def _fill_headlines(findings: pd.DataFrame) -> None:
    """Give each finding that has no `headline` one, in place: the first sentence of its `detail`.

    The rest of the detail becomes its `evidence`.
    """
    for index, detail in findings.loc[findings["headline"] == "", "detail"].items():
        first, stop, rest = detail.partition(". ")
        findings.loc[index, "headline"] = first + stop.strip()
        findings.loc[index, "evidence"] = rest


def _diagnostics(findings: pd.DataFrame, examined: dict[str, dict[str, int]]) -> pd.DataFrame:
    """Build the diagnostics table for an old result that has none, from its findings.

    Each dataset, model and kind of fault with a finding gets the status "found". The old result did not
    record which faults it ruled out. So on each model that it tested, every other kind of fault that it
    looked for is "undecided". `examined` has the names of those models, by dataset.
    """
    blocking_kinds = [kind for kind, _ in _FAILED_CHECKS.values()]
    rows: list[Row] = []
    for (dataset, model, kind), matching in findings.groupby(["dataset", "model", "kind"], sort=False):
        row = {"dataset": dataset, "model": model, "kind": kind, "status": Status.FOUND}
        row |= {
            "n": matching["n"].max(),
            "reason": " ".join(matching["detail"]),
            "blocks": kind in blocking_kinds,
        }
        rows.append(row)
    for dataset, models in examined.items():
        for model, kind in product(models, _KINDS_WITHOUT_LIMITS):
            row = {"dataset": dataset, "model": model, "kind": kind, "status": Status.UNDECIDED}
            rows.append(row | {"reason": _NO_LIMITS, "remedy": "Run it again."})
    table = tables.shaped("diagnostics", [row | {"applies": True} for row in rows])
    # The "found" rows come first, so they are kept over the "undecided" rows of the same kind.
    return table.drop_duplicates(["dataset", "model", "kind"], ignore_index=True)
