"""Reading the tables of earlier format versions. Nothing on disk is changed.

Attributions, datasets and checkpoints of version 1 need no migration: version 2 only adds columns.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.core.roles import Roles
from tokentilt.store import tables

_NEW_TABLES = ("gains", "comparisons", "skew", "findings", *tables.OPTIONAL)
_RANDOM_LABELS = "Expected: the labels are random, so there is nothing to learn."
_NO_ADVICE = "An earlier release stored this result, without the tests behind advice. Run it again."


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
