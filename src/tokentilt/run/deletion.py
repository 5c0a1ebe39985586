"""Sufficiency, comprehensiveness (DeYoung et al. 2020) and slip, with tokens deleted and with them masked."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.config.study import Analysis
from tokentilt.core.cells import Cell
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.models.tokens import Tokens
from tokentilt.store import evidence
from tokentilt.store.files import digest

PASSES = 18  # about what one method's tests cost on one text
_HELD = (2, 3)  # top tokens that stay in the test of slip. One alone cannot show that words act together
_TEXTS_AT_ONCE = 64

# Logits by text, way of hiding and mask. Methods often agree on a mask, and all share the random ranking.
Known = dict[tuple[int, str, bytes], np.ndarray]


def deletion_tests(
    engine: Engine,
    texts: Sequence[Text],
    rows: pd.DataFrame,
    settings: Analysis,
    cell: Cell,
    known: Known | None = None,
) -> pa.Table:
    """One cell's metrics for each text, beside those of a random ranking of the same text."""
    known = {} if known is None else known
    scored = {instance: own for instance, own in rows.groupby("instance") if np.isfinite(own["score"]).all()}
    encoded = engine.task.encode([text for text in texts if text.instance in scored])
    ways: dict[str, tuple[str, ...]] = {"delete": (*evidence.DELETED, evidence.DELETED_SLIP)}
    if engine.task.can_mask:
        ways["mask"] = (*evidence.MASKED, evidence.MASKED_SLIP)
    records = []
    for start in range(0, len(encoded), _TEXTS_AT_ONCE):
        chunk = encoded[start : start + _TEXTS_AT_ONCE]
        masks = [_masks(text, scored[text.source.instance], settings, cell.seed) for text in chunk]
        for way, metrics in ways.items():
            for text, logits in zip(chunk, _logits(engine, chunk, masks, way, known), strict=True):
                instance = text.source.instance
                target = scored[instance]["target"].iloc[0]
                ranked, at_random = (_metrics(engine, part, target) for part in np.split(logits, 2))
                records += [
                    {
                        **cell._asdict(),
                        "instance": instance,
                        "metric": metric,
                        "value": value,
                        "chance": chance,
                    }
                    for metric, value, chance in zip(metrics, ranked, at_random, strict=True)
                ]
    return evidence.table(records)


def _masks(text: Tokens, rows: pd.DataFrame, settings: Analysis, seed: int) -> np.ndarray:
    """For the method's ranking, then for a random one: the whole text; for top-k and each cut-off,
    the top tokens alone and the text without them; and a few top tokens with either half of the others.
    """
    scores = (rows["score"].abs() if settings.absolute else rows["score"]).to_numpy()
    rng = np.random.default_rng(int(digest(seed, text.source.segments), 16))
    draws, half = rng.random(len(text)), rng.random(len(text)) < 0.5
    count = int((~text.special).sum())
    sizes = [settings.top_k[0], *(math.ceil(share * count - 1e-9) for share in settings.faithfulness.cutoffs)]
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


def _logits(
    engine: Engine, texts: list[Tokens], masks: list[np.ndarray], way: str, known: Known
) -> list[np.ndarray]:
    """Each text's logits [masks, classes]."""
    keys = [
        [(text.source.instance, way, np.packbits(keep).tobytes()) for keep in own]
        for text, own in zip(texts, masks, strict=True)
    ]
    new = {
        key: engine.mask(text, keep[None], way)
        for text, own_keys, own in zip(texts, keys, masks, strict=True)
        for key, keep in zip(own_keys, own, strict=True)
        if key not in known
    }
    if new:
        with engine.working():
            known.update(zip(new, np.concatenate(engine.logits([*new.values()])), strict=True))
    return [np.array([known[key] for key in own_keys]) for own_keys in keys]


def _metrics(engine: Engine, logits: np.ndarray, target: int) -> list[float]:
    """From the logits of one ranking's masks. A slip is taken on the logit, which does not saturate."""
    outputs, contrasts = (engine.outputs(logits, output)[:, target] for output in ("probability", "contrast"))
    held = 2 * len(_HELD)
    top_k, *cutoffs = (outputs[0] - outputs[1:-held]).reshape(-1, 2)
    slip = (contrasts[0] - contrasts[-held:]).clip(0).mean()
    return [*top_k, *(np.mean(cutoffs, 0) if cutoffs else (np.nan, np.nan)), slip]
