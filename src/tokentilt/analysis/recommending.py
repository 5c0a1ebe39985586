"""The advised method, as the argument that applies it; and what a method costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tokentilt.analysis.advice import Advice
from tokentilt.config.request import Cutting
from tokentilt.methods import METHODS
from tokentilt.store.results import Tables


def recommended(result: Tables) -> dict[str, Any] | None:
    """None where no method is advised, or where a study advises different ones."""
    advised = result.scorecard[result.scorecard["advice"] == Advice.USE]
    if advised["method"].nunique() != 1:
        return None
    dataset, model, name = advised.iloc[0][["dataset", "model", "method"]]
    return {name: result._plug_ins.get(name) or options_of(result, dataset, model, name)}


def cutting(result: Tables) -> dict[str, str]:
    """The `unit`, `windows` and `foil` under which the methods were judged, where there were any."""
    settings: dict[str, Any] = next(
        (cell["settings"] for cell in result.about.get("cells", ()) if "settings" in cell), {}
    )
    return {key: settings[key] for key in Cutting.model_fields if key in settings}


def options_of(result: Tables, dataset: str, model: str, name: str) -> dict[str, Any]:
    """What to pass under a method's name, to run it as it was run here."""
    cell = cells_of(result, dataset, model, name)[0]
    options = dict(cell.get("argument") or _from_settings(cell.get("settings", {})))
    if options.get("method") == name:
        del options["method"]
    return options


def cells_of(result: Tables, dataset: str, model: str, name: str) -> list[dict[str, Any]]:
    key = {"dataset": dataset, "model": model, "method": name}
    return [cell for cell in result.about.get("cells", ()) if key.items() <= cell.items()] or [{}]


def _from_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A cell of format version 1 holds all its settings, with those of the model among them."""
    fields = METHODS[settings["method"]].model_fields if settings.get("method") in METHODS else {}
    defaults = {key: field.default for key, field in fields.items()} | {"target": "predicted", "method": None}
    defaults |= {"filler": "mask"} if "filler" in defaults else {}
    return {key: value for key, value in settings.items() if key in defaults and value != defaults[key]}


def costs(cells: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean passes and seconds for a text, from the records of one method's cells."""
    table = pd.DataFrame(cells).reindex(columns=["passes", "seconds_per_text"]).astype(float)
    return {"passes": table["passes"].mean(), "seconds": table["seconds_per_text"].mean()}
