"""Explaining all of a caller's texts."""

import warnings
from pathlib import Path

import pandas as pd

from tokentilt.core.cells import Run
from tokentilt.core.progress import Progress
from tokentilt.run.inputs import Prepared
from tokentilt.run.saved import resuming
from tokentilt.store import attributions


def score_texts(prepared: Prepared, progress: Progress, work_folder: str | Path | None) -> pd.DataFrame:
    """Attribution rows, with each method's record and the notes in their `attrs`."""
    model, texts, chosen = prepared
    counts = {name: method.instances or len(texts) for name, method in chosen.items()}
    tables, records = [], {}
    with resuming([model], work_folder) as (saved,):
        runner = saved.runner(texts, chosen, Run("data", model.name, model.seed))
        runner.extend(counts, progress)
        for name, count in counts.items():
            table, records[name] = runner.rows(name, count)
            tables.append(table)
            if skipped := records[name]["skipped"]:
                warnings.warn(f"{name} skipped {skipped} texts: too long, or no token.", stacklevel=3)
    rows = attributions.to_frame(tables)
    rows.attrs["tokentilt"] = {"methods": records, "notes": progress.notes}
    return rows
