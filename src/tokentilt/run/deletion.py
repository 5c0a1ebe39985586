"""Sufficiency, comprehensiveness (DeYoung et al. 2020) and slip, with tokens deleted and with them masked.

For an answer they are taken for each of its tokens, so that a long one does not outweigh the others.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.config.study import Analysis
from tokentilt.core.cells import Cell
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.best import tested_fillers, top_sizes
from tokentilt.store import evidence
from tokentilt.store.files import digest

PASSES = 18  # about what one method's tests cost on one text
_HELD = (2, 3)  # top tokens that stay in the test of slip. One alone cannot show that words act together
_TEXTS_AT_ONCE = 64
_SUBSETS, _ORDERS = 16, 32  # for the linear datamodeling score, and for its chance level
_METRICS = {
    "delete": (*evidence.DELETED, evidence.DELETED_SLIP),
    "mask": (*evidence.MASKED, evidence.MASKED_SLIP),
}


def deletion_tests(
    engine: Engine, texts: Sequence[Document], rows: pd.DataFrame, settings: Analysis, cell: Cell
) -> pa.Table:
    """One cell's metrics for each text, beside those of a random ranking of the same text."""
    scored, encoded = dict(list(rows.groupby("instance"))), engine.encode(texts)
    encoded = [_aimed_as(text, scored[text.document.instance].iloc[0]) for text in encoded]
    records = []
    for start in range(0, len(encoded), _TEXTS_AT_ONCE):
        chunk = encoded[start : start + _TEXTS_AT_ONCE]
        masks = [_masks(text, scored[text.document.instance], settings, cell.seed) for text in chunk]
        for filler in tested_fillers(engine):
            requests = [engine.mask(text, keep, filler) for text, keep in zip(chunk, masks, strict=True)]
            with engine.working():
                answers = engine.logits(requests)
            for text, logits in zip(chunk, answers, strict=True):
                instance = text.document.instance
                ranked, at_random = (
                    np.divide(_metrics(engine, part, text), engine.target.divisor(text))
                    for part in np.split(logits, 2)
                )
                records += [
                    {
                        **cell._asdict(),
                        "instance": instance,
                        "metric": metric,
                        "value": value,
                        "chance": chance,
                    }
                    for metric, value, chance in zip(_METRICS[filler], ranked, at_random, strict=True)
                ]
    if engine.target.explains_answer:
        records += [
            {**cell._asdict(), **_datamodeling(engine, text, scored[text.document.instance], cell.seed)}
            for text in encoded
        ]
    return evidence.table(records)


def _aimed_as(text: Features, row: pd.Series) -> Features:
    """An earlier release's rows have no foil."""
    return replace(text, target=int(row["target"]), foil=row.dropna().get("foil"))


def _datamodeling(engine: Engine, text: Features, rows: pd.DataFrame, seed: int) -> dict[str, Any]:
    """The linear datamodeling score (Park et al. 2023). Its subsets are drawn apart from any method's.

    Scores that are all positive predict something from a subset's size alone. So chance is the mean over
    the same scores in random orders.
    """
    rng = np.random.default_rng(int(digest(seed, text.document.segments, evidence.LDS), 16))
    keep, own = rng.random((_SUBSETS, len(text))) < 0.5, ~text.special
    with engine.working():
        outputs = engine.masked(text, keep, "delete")
    scores = rows["score"].to_numpy()[own]
    orders = np.vstack([scores, rng.permuted(np.tile(scores, (_ORDERS, 1)), axis=1)])
    predicted = pd.DataFrame(keep[:, own] @ orders.T).rank()
    with np.errstate(invalid="ignore", divide="ignore"):  # equal scores predict nothing
        correlations = predicted.corrwith(pd.Series(outputs).rank()).fillna(0).to_numpy()
    value = correlations[0] if np.ptp(outputs) else np.nan
    return {
        "instance": text.document.instance,
        "metric": evidence.LDS,
        "value": value,
        "chance": correlations[1:].mean(),
    }


def _masks(text: Features, rows: pd.DataFrame, settings: Analysis, seed: int) -> np.ndarray:
    """For the method's ranking, then for a random one: the whole text; for top-k and each cut-off,
    the top tokens alone and the text without them; and a few top tokens with either half of the others.
    """
    scores = (rows["score"].abs() if settings.absolute else rows["score"]).to_numpy()
    rng = np.random.default_rng(int(digest(seed, text.document.segments), 16))
    draws, half = rng.random(len(text)), rng.random(len(text)) < 0.5
    count = int((~text.special).sum())
    sizes = [settings.top_k[0], *top_sizes(count, settings.faithfulness.cutoffs)]
    masks = []
    for ranking in (scores, draws):
        order = np.lexsort((-draws, -ranking))  # ties fall by lot, never by position
        order = order[~text.special[order]]
        masks.append(np.ones(len(text), dtype=bool))
        for size in sizes:
            top = np.isin(np.arange(len(text)), order[:size])
            masks += [top, ~top]
        for size in _HELD:
            top = np.isin(np.arange(len(text)), order[:size])
            masks += [top | half, top | ~half]
    return np.array(masks)


def _metrics(engine: Engine, logits: np.ndarray, text: Features) -> list[float]:
    """From the logits of one ranking's masks. A slip is taken on the logit, which does not saturate."""
    outputs, contrasts = (engine.target.value(text, logits, output) for output in ("probability", "contrast"))
    held = 2 * len(_HELD)
    top_k, *cutoffs = (outputs[0] - outputs[1:-held]).reshape(-1, 2)
    # Two or three of a handful of sources are most of them, so their hold would not tell methods apart.
    slip = np.nan if engine.target.explains_answer else (contrasts[0] - contrasts[-held:]).clip(0).mean()
    return [*top_k, *(np.mean(cutoffs, 0) if cutoffs else (np.nan, np.nan)), slip]
