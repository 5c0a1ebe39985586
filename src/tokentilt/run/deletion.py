"""The deletion tests of a method's scores, with tokens deleted, masked, and replaced by other texts' tokens.

They measure sufficiency and comprehensiveness (DeYoung et al. 2020), and sufficiency under random masking,
which is stored as "slip". For an answer they are taken for each of its tokens, so that a long one does not
outweigh the others.

A search can fit its ranking to the very inputs that deleting and masking give. It cannot ask about those with
replaced tokens, which are therefore the held-out test.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.config.study import Analysis
from tokentilt.core.cells import Cell
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.engine.replacing import Replacer
from tokentilt.features.base import Features
from tokentilt.methods.best import tested_fillers, top_sizes
from tokentilt.store import evidence
from tokentilt.store.files import digest

# About what one method's tests cost on one text: with tokens deleted or masked, and with them replaced.
PASSES = 12
HELD_OUT_PASSES = 7
OTHER_TEXTS = 32  # whose tokens replace the hidden ones
# How many top tokens stay under random masking. One alone cannot show that words act together.
_KEPT_UNDER_MASKING = (2, 3)
_RANDOM_MASKS = 2 * len(_KEPT_UNDER_MASKING)  # the last masks of a ranking
_TEXTS_AT_ONCE = 64
_SUBSETS = 16  # for the linear datamodeling score
_ORDERS = 32  # for its chance level
_METRICS = {
    "delete": (*evidence.DELETED, evidence.DELETED_SLIP),
    "mask": (*evidence.MASKED, evidence.MASKED_SLIP),
    "replace": evidence.REPLACED,
}

Row = dict[str, Any]


def deletion_tests(
    engine: Engine,
    documents: Sequence[Document],
    rows: pd.DataFrame,
    settings: Analysis,
    cell: Cell,
    replacer: Replacer,
) -> pa.Table:
    """Test one method's faithfulness on each document, and return a row for each document and metric.

    `rows` are the method's attribution scores. Its top tokens are removed or kept alone, under each filler,
    and each metric comes with the value for a random ranking. Where an answer is explained, the linear
    datamodeling score is added. `cell` names the dataset, model, seed and method. `replacer` makes the
    inputs of the held-out test.
    """
    rows_of = dict(list(rows.groupby("instance")))
    texts = [_with_target_of(text, rows_of[text.document.instance]) for text in engine.encode(documents)]
    measured: list[Row] = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = texts[start : start + _TEXTS_AT_ONCE]
        masks = [_masks(text, rows_of[text.document.instance], settings, cell.seed) for text in chunk]
        for filler in tested_fillers(engine):
            masked = [engine.mask(text, keep, filler) for text, keep in zip(chunk, masks, strict=True)]
            with engine.working():
                logits_by_text = engine.logits(masked)
            for text, logits in zip(chunk, logits_by_text, strict=True):
                measured += _metric_rows(engine, text, logits, filler)
        measured += _held_out_rows(engine, chunk, masks, replacer, cell.seed)
    if engine.target.explains_answer:
        for text in texts:
            measured.append(_datamodeling_row(engine, text, rows_of[text.document.instance], cell.seed))
    return evidence.table([cell._asdict() | row for row in measured])


def _held_out_rows(
    engine: Engine, texts: Sequence[Features], masks: Sequence[np.ndarray], replacer: Replacer, seed: int
) -> Iterator[Row]:
    """Yield the rows of each text's sufficiency and comprehensiveness, with the hidden tokens replaced.

    The replacements depend only on the seed and the text, so they are the same for every method.
    """
    copies_by_text = []
    for text, keep in zip(texts, masks, strict=True):
        rng = np.random.default_rng(int(digest(seed, text.document.segments, "replaced"), 16))
        of_top_tokens = np.concatenate([of_ranking[:-_RANDOM_MASKS] for of_ranking in np.split(keep, 2)])
        copies_by_text.append(replacer.copies(text, of_top_tokens, rng))
    with engine.working():
        all_logits = iter(engine.whole_logits(list(chain.from_iterable(copies_by_text))))
    for text, copies in zip(texts, copies_by_text, strict=True):
        if copies:
            yield from _metric_rows(engine, text, np.array(list(islice(all_logits, len(copies)))), "replace")


def _with_target_of(text: Features, rows: pd.DataFrame) -> Features:
    """Return the text, set to the target class and the foil that its attribution `rows` explain.

    The foil is None where the rows have none, as in those that early releases stored.
    """
    foil = rows["foil"].iat[0] if "foil" in rows else None
    return replace(text, target=int(rows["target"].iat[0]), foil=None if pd.isna(foil) else foil)


def _masks(text: Features, rows: pd.DataFrame, settings: Analysis, seed: int) -> np.ndarray:
    """Return the keep-masks [masks, units] for the deletion tests of one text.

    The first half tests the ranking by the scores in `rows`, and the second half a random ranking. The random
    draws depend only on the seed and the text, so they are the same for every method.
    """
    scores = (rows["score"].abs() if settings.absolute else rows["score"]).to_numpy()
    rng = np.random.default_rng(int(digest(seed, text.document.segments), 16))
    random_scores = rng.random(len(text))
    random_half = rng.random(len(text)) < 0.5
    units = int((~text.special).sum())
    sizes = [settings.top_k[0], *top_sizes(units, settings.faithfulness.cutoffs)]
    masks: list[np.ndarray] = []
    for ranking in (scores, random_scores):
        order = np.lexsort((-random_scores, -ranking))  # break ties at random, never by position
        masks += _masks_of_ranking(order[~text.special[order]], sizes, random_half)
    return np.array(masks)


def _masks_of_ranking(order: np.ndarray, sizes: list[int], random_half: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the keep-masks that test one ranking, in the order that `_metrics` expects.

    `order` lists the tokens' positions from the highest score down. The first mask keeps the whole text.
    Then, for each of the `sizes`, one mask keeps only that many top tokens and one removes them. The last
    masks keep a few top tokens together with `random_half` of the text, or with its other half.
    """
    places = np.arange(len(random_half))
    yield np.ones(len(places), dtype=bool)
    for size in sizes:
        top = np.isin(places, order[:size])
        yield top
        yield ~top
    for size in _KEPT_UNDER_MASKING:
        top = np.isin(places, order[:size])
        yield top | random_half
        yield top | ~random_half


def _metric_rows(engine: Engine, text: Features, logits: np.ndarray, filler: str) -> Iterator[Row]:
    """Yield a row for each deletion metric of a text: the method's value, and a random ranking's.

    `logits` are the outputs for the text's masks, with hidden tokens replaced by `filler`. Their first half
    tests the method's ranking, and their second half the random one.
    """
    of_method, of_random = np.split(logits, 2)
    divisor = engine.target.divisor(text)  # so that a long answer does not outweigh short ones
    measure = _of_top_tokens if filler == "replace" else _metrics
    values = np.divide(measure(engine, of_method, text), divisor)
    chances = np.divide(measure(engine, of_random, text), divisor)
    for metric, value, chance in zip(_METRICS[filler], values, chances, strict=True):
        yield {"instance": text.document.instance, "metric": metric, "value": value, "chance": chance}


def _metrics(engine: Engine, logits: np.ndarray, text: Features) -> list[float]:
    """Return five faithfulness metrics of one ranking, from the `logits` of all its masks.

    They are the four of `_of_top_tokens`, and sufficiency under random masking. The last is taken on the
    logit, which does not saturate.
    """
    contrasts = engine.target.value(text, logits, "contrast")
    if engine.target.explains_answer:
        # A context has few units, and these masks keep most of them, so all methods would score alike.
        under_masking = np.nan
    else:
        under_masking = (contrasts[0] - contrasts[-_RANDOM_MASKS:]).clip(0).mean()
    return [*_of_top_tokens(engine, logits[:-_RANDOM_MASKS], text), under_masking]


def _of_top_tokens(engine: Engine, logits: np.ndarray, text: Features) -> list[float]:
    """Return sufficiency and comprehensiveness at top-k, and then their means over the cut-offs.

    `logits` has a row for the whole text. Then, for top-k and for each cut-off, it has a row with the top
    tokens alone and a row without them.
    """
    probabilities = engine.target.value(text, logits, "probability")
    falls = probabilities[0] - probabilities[1:]
    at_top_k, *at_cutoffs = falls.reshape(-1, 2)
    mean_over_cutoffs = np.mean(at_cutoffs, 0) if at_cutoffs else (np.nan, np.nan)
    return [*at_top_k, *mean_over_cutoffs]


def _datamodeling_row(engine: Engine, text: Features, rows: pd.DataFrame, seed: int) -> Row:
    """Return the row with a text's linear datamodeling score (Park et al. 2023).

    That is the rank correlation between the model's output on random subsets of the text, which no method has
    seen, and the sum of each subset's scores in `rows`. It is NaN if the output never moves.

    Scores that are all positive predict something from a subset's size alone. So chance is the mean over the
    same scores in random orders.
    """
    rng = np.random.default_rng(int(digest(seed, text.document.segments, evidence.LDS), 16))
    keep = rng.random((_SUBSETS, len(text))) < 0.5
    with engine.working():
        outputs = engine.masked(text, keep, "delete")
    is_explained = ~text.special
    scores = rows["score"].to_numpy()[is_explained]
    shuffled_scores = rng.permuted(np.tile(scores, (_ORDERS, 1)), axis=1)
    all_scores = np.vstack([scores, shuffled_scores])
    predicted_ranks = pd.DataFrame(keep[:, is_explained] @ all_scores.T).rank()
    with np.errstate(invalid="ignore", divide="ignore"):  # equal scores predict nothing
        correlations = predicted_ranks.corrwith(pd.Series(outputs).rank()).fillna(0).to_numpy()
    return {
        "instance": text.document.instance,
        "metric": evidence.LDS,
        "value": correlations[0] if np.ptp(outputs) else np.nan,
        "chance": correlations[1:].mean(),
    }
