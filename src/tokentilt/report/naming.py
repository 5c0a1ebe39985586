"""What a reader calls a result's datasets and models. The tables keep their own names."""

from collections.abc import Mapping
from typing import Any

from tokentilt.core.roles import Roles

_UNNAMED = "data"  # an audit's texts, and rows that have no dataset column


def dataset_title(about: Mapping[str, Any], dataset: str) -> str:
    if "study" in about or (source := Roles.of(about).source_of(dataset)) != _UNNAMED:
        return dataset
    return str(about.get("file", "your texts")) + ("" if source == dataset else ", shuffled")


def unit_name(about: Mapping[str, Any]) -> str:
    """What was scored. A result from before there were units names none."""
    return str(about.get("unit", "token"))


def run_title(about: Mapping[str, Any], dataset: str, model: str) -> str:
    return f"{about.get('titles', {}).get(model, model)} on {dataset_title(about, dataset)}"
