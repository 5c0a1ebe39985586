"""Explaining all of a caller's texts at once, as `explain` does in Python and on the command line."""

import warnings

import pandas as pd

from tokentilt.core.cells import Run
from tokentilt.core.progress import Progress
from tokentilt.core.texts import Text
from tokentilt.methods.base import Method
from tokentilt.run.inputs import LoadedModel
from tokentilt.run.runner import Runner
from tokentilt.store import attributions


def score_texts(
    subject: LoadedModel,
    texts: list[Text],
    chosen: dict[str, Method],
    seed: int,
    notes: list[str],
    progress: Progress,
) -> pd.DataFrame:
    """Attribution rows, with each method's record and the `notes` in their `attrs`."""
    runner = Runner(lambda: subject.engine, texts, chosen, Run("data", subject.name, seed))
    counts = {name: method.instances or len(texts) for name, method in chosen.items()}
    runner.extend(counts, progress)
    tables, records = [], {}
    for name, count in counts.items():
        table, records[name] = runner.rows(name, count)
        tables.append(table)
        if skipped := records[name]["skipped"]:
            warnings.warn(f"{name} skipped {skipped} texts: too long, or no token.", stacklevel=3)
    rows = attributions.to_frame(tables)
    rows.attrs["tokentilt"] = {"methods": records, "notes": notes}
    return rows
