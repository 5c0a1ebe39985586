"""Ground truth from a planted shortcut: whether a model follows it, and how well each method finds it.

Nothing here reaches the verdicts or the advice, so these scores can test them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis.panel import build_panel
from tokentilt.analysis.picks import rank
from tokentilt.analysis.resampling import mean_interval
from tokentilt.analysis.words import by_word
from tokentilt.config.study import Analysis
from tokentilt.core.cells import Run
from tokentilt.core.notes import Note

FOLLOWS = 0.9  # accuracy on the planted labels
_LACKING = 1 / 3  # of the way from chance to that accuracy: the most that may be left with one word gone

Row = dict[str, Any]


def following_rows(records: Mapping[Run, Mapping[str, Any]]) -> list[Row]:
    """Return a row for each run that was trained on a planted shortcut, on whether the model learned it.

    A shortcut is a few words that were put into the texts and decide their labels. `records` are the runs'
    records of training. A model `follows` the shortcut if its accuracy is high with all of those words, and
    falls most of the way to chance when one of them is missing.
    """
    rows = []
    for run, record in records.items():
        if "shortcut" in record:
            whole = record["shortcut"]["whole"]
            lacking = record["shortcut"]["lacking_one"]
            chance = record["scores"]["chance"]
            follows = whole >= FOLLOWS and lacking <= chance + _LACKING * (whole - chance)
            found = {"accuracy": whole, "lacking_one": lacking, "chance": chance, "follows": follows}
            rows.append(run._asdict() | found | {"n": record["scores"]["n"]})
    return rows


def notes(following: list[Row]) -> list[Note]:
    """Return a note for each row of `following` whose model did not learn the planted shortcut."""
    return [
        Note(
            "shortcut_not_followed",
            model=row["model"],
            seed=row["seed"],
            accuracy=row["accuracy"],
            lacking_one=row["lacking_one"],
        ).about(row["dataset"])
        for row in following
        if not row["follows"]
    ]


def shortcut_rows(rows: pd.DataFrame, following: list[Row], settings: Analysis) -> Iterator[Row]:
    """Yield rows on how well each method finds the tokens of a planted shortcut, for one dataset and model.

    `rows` are attributions, whose `rationale` marks the planted tokens. `following` says under which seeds
    the model learned the shortcut. Only those seeds count, and only the texts that the model gets right.

    With k planted tokens, `precision` is their share of the top k, and `rank` is how many top tokens it takes
    to include them all. Both are expected values, with ties broken at random.
    """
    key = {"dataset": rows["dataset"].iloc[0], "model": rows["model"].iloc[0]}
    seeds = [row["seed"] for row in following if row["follows"] and key.items() <= row.items()]
    if not seeds:
        return
    rows = rows[rows["seed"].isin(seeds) & (rows["predicted"] == rows["label"]).fillna(False)]
    if rows.empty:
        return
    panel = build_panel(by_word(rows, settings.by_word) if settings.by_word else rows, settings.absolute)
    planted = panel.tokens["rationale"].to_numpy(float, na_value=0)
    sizes = np.add.reduceat(planted, panel.starts)
    sizes = np.where(sizes > 0, sizes, np.nan)  # the shortcut may have been cut off with a long text's end
    chances = {"precision": sizes / panel.lengths, "rank": sizes * (panel.lengths + 1) / (sizes + 1)}

    def sum_over_planted(values: np.ndarray) -> np.ndarray:
        """Sum values [seeds, tokens] over the planted tokens of each text."""
        return np.add.reduceat(values * planted, panel.starts, axis=1)

    for method, scores in panel.scores.items():
        ranking = rank(scores, panel.text)
        # The lowest-scored planted token ties with all tokens at the ranks from `low` to `high`.
        # `tied` of those tokens are planted ones.
        high = np.maximum.reduceat(ranking.high * planted, panel.starts, axis=1)
        low = np.maximum.reduceat(ranking.low * planted, panel.starts, axis=1)
        tied = sum_over_planted(ranking.high == high[:, panel.text])
        found = {
            "precision": sum_over_planted(ranking.within(1, np.nan_to_num(sizes)[panel.text])) / sizes,
            "rank": low + tied * (high - low + 1) / (tied + 1),
        }
        counted = panel.present(method) & ~np.isnan(sizes)
        if not counted.any():
            continue
        for metric, values in found.items():
            value, *interval = mean_interval(
                np.where(counted, values, np.nan), panel.units, settings.resamples
            )
            limits = (0, 1) if metric == "precision" else (1, None)
            yield key | {
                "method": method,
                "metric": metric,
                "value": value,
                **dict(zip(("ci_low", "ci_high"), np.clip(interval, *limits), strict=True)),
                "n": int(counted.any(0).sum()),
                "seeds": int(counted.any(1).sum()),
                "chance": np.broadcast_to(chances[metric], counted.shape)[counted].mean(),
            }
