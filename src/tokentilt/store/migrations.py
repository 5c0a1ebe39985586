"""Reading the tables of earlier format versions. Nothing on disk is changed.

Attributions, datasets and checkpoints of version 1 need no migration: version 2 only adds columns.
"""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.core.diagnostics import Status
from tokentilt.core.roles import Roles
from tokentilt.store import tables

_NEW_TABLES = ("gains", "comparisons", "skew", "findings", "diagnostics", *tables.OPTIONAL)
_RANDOM_LABELS = "Expected: the labels are random, so there is nothing to learn."
_NO_ADVICE = "An earlier release stored this result, without the tests behind advice. Run it again."
_KINDS_WITHOUT_LIMITS = ("constant", "noisy", "one_class", "unread", "word", "position")
_NO_LIMITS = "An earlier release reported no such fault, but did not record what it ruled out."
_FAILED_CHECKS = {  # by check: the kind of fault, and the sentence that was told before the check's detail
    "trained_head": ("untrained", "The model's head is untrained."),
    "learned": ("not_learned", "It has not shown that it learned its task."),
}


def read_version_1(folder: Path, about: dict[str, Any]) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Version 1 gave no advice, told roles by names, and marked an expected failure by a sentence."""
    found = {
        name: tables.shaped(name, [])
        if name in _NEW_TABLES
        else tables.read_csv(folder / "tables" / f"{name}.csv", name, whole=False)
        for name in tables.COLUMNS
    }
    checks, card = found["checks"], found["scorecard"]
    checks["expected"] = checks["detail"].str.endswith(_RANDOM_LABELS)
    judged = card["verdict"] != "control"
    card["advice"] = card["verdict"].mask(judged, "not judged")
    card["advice_reason"] = card["advice_reason"].mask(judged, _NO_ADVICE)
    card["position_detail"] = card["position_detail"].str.replace(  # its sentences counted places from 0
        r"(?<=on position )\d+", lambda place: str(int(place[0]) + 1), regex=True
    )
    roles = Roles.from_names(about["designs"], {cell["model"] for cell in about["cells"]})
    return found, {**about, "roles": asdict(roles)}


def diagnostics_from(findings: pd.DataFrame, checks: pd.DataFrame, about: dict[str, Any]) -> pd.DataFrame:
    """Return the diagnostics of a result that was stored without them.

    It kept only what was found, and not what was ruled out. So all else is undecided.
    """
    rows = []
    failed = checks[~checks["passed"] & ~checks["expected"] & checks["check"].isin(_FAILED_CHECKS)]
    failed = failed[~failed["dataset"].isin(Roles.of(about).probes)]
    for check in failed.drop_duplicates(["dataset", "model", "check"]).itertuples():
        kind, opening = _FAILED_CHECKS[check.check]
        row = {"dataset": check.dataset, "model": check.model, "kind": kind, "blocks": True}
        rows.append(row | {"reason": f"{opening} {check.detail}"})
    for (dataset, model, kind), own in findings.groupby(["dataset", "model", "kind"], sort=False):
        row = {"dataset": dataset, "model": model, "kind": kind, "n": own["n"].max()}
        rows.append(row | {"reason": " ".join(own["detail"])})
    rows = [row | {"status": Status.FOUND} for row in rows]
    for dataset, models in about.get("examined", {}).items():
        for model, kind in product(models, _KINDS_WITHOUT_LIMITS):
            row = {"dataset": dataset, "model": model, "kind": kind, "status": Status.UNDECIDED}
            rows.append(row | {"reason": _NO_LIMITS, "remedy": "Run it again."})
    table = tables.shaped("diagnostics", [row | {"applies": True} for row in rows])
    return table.drop_duplicates(["dataset", "model", "kind"], ignore_index=True)


def about_reliance(about: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a `reliance` result with each model's `blockers`, which earlier ones lack."""
    return about | {"models": [{"blockers": list(_blockers(model)), **model} for model in about["models"]]}


def _blockers(model: dict[str, Any]) -> Iterator[dict[str, str]]:
    if model["untrained_head"]:
        reason = "Its classification head was never trained."
        yield {"kind": "untrained", "status": Status.FOUND, "reason": reason, "remedy": "Fine-tune it."}
    if ignored := model.get("ignored"):
        reason = f"It ignores all {ignored} texts that were tried."
        remedy = "Check that the text reaches the model."
        yield {"kind": "constant", "status": Status.FOUND, "reason": reason, "remedy": remedy}
