"""The advised method, as the argument that applies it; and what a method costs."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from tokentilt.analysis.advice import Advice
from tokentilt.config.request import Cutting
from tokentilt.run.advised import Advised
from tokentilt.store.records import CellRecord
from tokentilt.store.results import Tables


def recommended(result: Tables) -> Advised | None:
    """Return the advised method as a `methods` argument for `explain`: {name: options or plug-in}.

    It brings the audit's options along. Return None where no method is advised, or where a study advises
    different ones.
    """
    advised = result.scorecard[result.scorecard["advice"] == Advice.USE]
    if advised["method"].nunique() != 1:
        return None
    dataset, model, name = advised.iloc[0][["dataset", "model", "method"]]
    method = result._plug_ins.get(name) or options_of(result, dataset, model, name)
    record = result.metadata.record
    return Advised({name: method}, (record.options if record else {}) | cutting(result), result.metadata)


def cutting(result: Tables) -> dict[str, str]:
    """Return those of the options `unit`, `windows` and `foil` that were set when the methods were run.

    They are the same for all methods, so they are read from the first cell that has settings.
    """
    settings = next((cell.settings for cell in result.metadata.cells if cell.settings), {})
    return {key: settings[key] for key in Cutting.model_fields if key in settings}


def options_of(result: Tables, dataset: str, model: str, name: str) -> dict[str, Any]:
    """Return the options with which the method `name` was run, as its value in a `methods` argument.

    The option `method`, which names the algorithm, is left out where it only repeats `name`.
    """
    cells = result.metadata.cells_of(dataset, model, name)
    options = dict(cells[0].argument if cells else result.metadata.arguments.get(name, {}))
    if options.get("method") == name:
        del options["method"]
    return options


def mean_passes(cells: Sequence[CellRecord]) -> float:
    """Return the forward passes that one method takes for a text, or NaN if it declares none."""
    return _mean_of_known(cell.passes for cell in cells)


def mean_seconds(cells: Sequence[CellRecord]) -> float:
    """Return the seconds that one method takes for a text, or NaN if it was not timed."""
    return _mean_of_known(cell.seconds_per_text for cell in cells)


def _mean_of_known(values: Iterable[float | None]) -> float:
    """Return the mean of the values that are not None, or NaN if there is none."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else math.nan
