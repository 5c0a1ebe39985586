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
    "skew_class skew_axis skew_category headline evidence"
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
    """Return the names of the tables that a result must have, from the content of its analysis.json."""
    if stamp["format_version"] == 1:
        return _TABLES_OF_VERSION_1
    return [
        name for name in tables.COLUMNS if name in _TABLES_OF_VERSION_2 or name in stamp.get("tables", ())
    ]


def added_columns(format_version: int, name: str) -> Collection[str]:
    """Return the columns that a stored table may lack without being damaged."""
    if format_version == 1:
        return tables.COLUMNS[name]
    return _COLUMNS_ADDED_TO_VERSION_2 + (_COLUMNS_ADDED_TO_FINDINGS if name == "findings" else [])


def upgrade_tables(stored: Frames, metadata: Metadata, stamp: Row) -> Frames:
    """Return all tables in today's shape. `stamp` is the content of the result's analysis.json."""
    frames = {name: tables.shaped(name, []) for name in tables.COLUMNS} | stored
    if stamp["format_version"] == 1:
        _upgrade_version_1(frames)
    _fill_scorecard(frames["scorecard"])
    _fill_counts(frames["skew"], "independent_n", "n")
    _fill_examples(frames["examples"], metadata)
    if frames["diagnostics"].empty:
        added = list(_findings_from_checks(frames["checks"], metadata))
        frames["findings"] = tables.shaped("findings", [*added, *frames["findings"].to_dict("records")])
        frames["diagnostics"] = _diagnostics(frames["findings"], stamp["about"].get("examined", {}))
    _fill_headlines(frames["findings"])
    _fill_places(frames["findings"], frames["findings"].query("kind == 'position'")["subject"], "")
    return frames


def _upgrade_version_1(frames: Frames) -> None:
    """Add the advice and the expected failures, which version 1 lacked, and count its places from 1."""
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
    """Fill in the codes, the unit and the counts that a scorecard lacks."""
    card["advice_code"] = card["advice_code"].replace("", tables.UNCODED)
    card["unit"] = card["unit"].replace("", "token")
    for claim in ("", "gain_", "kept_", "own_skew_"):
        _fill_counts(card, f"{claim}independent_n", f"{claim}n")
    in_words = card["position_detail"].str.extract("^in class “(.*?)”, ", expand=False).fillna("")
    card["skew_class"] = card["skew_class"].mask(card["skew_class"] == "", in_words)
    _fill_places(card, card["skew_place"], "skew_")


def _fill_places(table: pd.DataFrame, in_words: pd.Series, prefix: str) -> None:
    """Fill in the `axis` and `category` of places that were stored only in words, such as "position 1"."""
    columns = [f"{prefix}axis", f"{prefix}category"]
    for index, words in in_words.items():
        if not table.at[index, columns[0]] and (place := _place_in(words)):
            table.loc[index, columns] = place


def _place_in(words: str) -> tuple[str, str] | None:
    """Return the axis and the category that these words name, if any. The words count positions from 1."""
    if match := re.fullmatch(r"position (\d+)", words):
        return "position", str(int(match[1]) - 1)
    for axis, pattern in _PLACES.items():
        if match := re.fullmatch(pattern, words):
            return axis, match[1]
    return None


def _fill_counts(table: pd.DataFrame, independent: str, texts: str) -> None:
    """Count every text as independent where no other count was stored, as that release's sentences did."""
    is_missing = table[independent].fillna(0) == 0
    table[independent] = table[independent].mask(is_missing, table[texts])


def _fill_examples(examples: pd.DataFrame, metadata: Metadata) -> None:
    """Fill in each example's places and algorithm, and name a target that was stored as a number."""
    if examples["place"].isna().all():  # those examples start at the first token of their text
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
    """Return the name of a class that version 1 stored by its number."""
    if not target.isdigit():
        return target
    return classes[int(target)] if int(target) < len(classes) else f"class {target}"


def _findings_from_checks(checks: pd.DataFrame, metadata: Metadata) -> Iterator[Row]:
    """Yield a finding for each fault of training, which was stored only as a failed check."""
    failed = checks[~checks["passed"] & ~checks["expected"] & checks["check"].isin(_FAILED_CHECKS)]
    failed = failed[~failed["dataset"].isin(metadata.roles.probes)]
    for check in failed.drop_duplicates(["dataset", "model", "check"]).itertuples():
        kind, headline = _FAILED_CHECKS[check.check]
        detail = f"{headline} {check.detail}"
        yield {"dataset": check.dataset, "model": check.model, "kind": kind, "detail": detail}


def _fill_headlines(findings: pd.DataFrame) -> None:
    """Cut each finding that was stored as one paragraph into its first sentence and the rest."""
    for index, detail in findings.loc[findings["headline"] == "", "detail"].items():
        first, stop, rest = detail.partition(". ")
        findings.loc[index, "headline"] = first + stop.strip()
        findings.loc[index, "evidence"] = rest


def _diagnostics(findings: pd.DataFrame, examined: dict[str, dict[str, int]]) -> pd.DataFrame:
    """Return the diagnostics of a result that was stored without them.

    It kept only what was found, and not what was ruled out. So all else is undecided on the models that
    were `examined`, which are given by dataset.
    """
    blocking_kinds = [kind for kind, _ in _FAILED_CHECKS.values()]
    rows: list[Row] = []
    for (dataset, model, kind), own in findings.groupby(["dataset", "model", "kind"], sort=False):
        row = {"dataset": dataset, "model": model, "kind": kind, "status": Status.FOUND}
        row |= {"n": own["n"].max(), "reason": " ".join(own["detail"]), "blocks": kind in blocking_kinds}
        rows.append(row)
    for dataset, models in examined.items():
        for model, kind in product(models, _KINDS_WITHOUT_LIMITS):
            row = {"dataset": dataset, "model": model, "kind": kind, "status": Status.UNDECIDED}
            rows.append(row | {"reason": _NO_LIMITS, "remedy": "Run it again."})
    table = tables.shaped("diagnostics", [row | {"applies": True} for row in rows])
    return table.drop_duplicates(["dataset", "model", "kind"], ignore_index=True)
