"""The columns of a text's rows that are the same for every method. They come from its offsets."""

from typing import Any

import numpy as np

from tokentilt.core.texts import word_spans
from tokentilt.core.units import LARGE
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.store.attributions import MISSING
from tokentilt.store.files import digest
from tokentilt.targets.base import runner_up


def structure(text: Features, engine: Engine) -> dict[str, Any]:
    source = text.document
    target = engine.target
    start, end = np.where(text.special, MISSING, text.offsets.T)
    return {
        "instance": source.instance,
        "position": np.arange(len(text)),
        "token": text.tokens,
        "unit": engine.unit,
        "special": text.special,
        "start": start,
        "end": end,
        "segment": text.segment,
        "group": MISSING if source.group is None else source.group,
        "prompt_digest": digest(source.fields) if source.fields else None,
        "label": MISSING if source.label is None else source.label,
        "predicted": text.predicted,
        "predicted_name": target.name(text, text.predicted),
        **_runner_up(text, engine),
        "caveat": target.caveat(text),
        "label_name": None if source.label is None else target.classes[source.label],
        "class_name": target.own_classes[text.predicted if source.label is None else source.label],
        "truncated": text.truncated,
        "unread_share": text.unread_share,
        **_by_word(text),
        **({"word": MISSING, "word_text": ""} if engine.unit in LARGE else {}),
        **_spelling(text, of_units=engine.unit != "token"),
    }


def _runner_up(text: Features, engine: Engine) -> dict[str, Any]:
    if len(engine.target.classes) < 2:
        return {}
    second = runner_up(text, text.predicted)
    return {
        "runner_up_name": engine.target.classes[second],
        "runner_up_probability": engine.target.on_scale(text.logits)[second],
    }


def _by_word(text: Features) -> dict[str, Any]:
    """Words that share a token count as one, and so do all the words of a large unit."""
    source, words_before = text.document, 0
    word, sentence = np.full((2, len(text)), MISSING)
    word_text, marked = [""] * len(text), np.zeros(len(text), dtype=int)
    for segment, string in enumerate(source.segments):
        members = text.places_in(segment)
        words = word_spans(string, text.offsets[members].tolist())
        # A token belongs to the first word that ends after its start: its own, past any leading space.
        own = np.searchsorted([stop for _, stop in words], text.offsets[members, 0], "right")
        own = own.clip(max=len(words) - 1)
        word[members] = words_before + own
        words_before += len(words)
        spans = [(low, high) for part, low, high in source.rationale if part == segment]
        for index, number in zip(members, own, strict=True):
            start, end = words[number]
            word_text[index] = string[start:end]
            if starts := source.parts[segment].sentences:
                sentence[index] = np.searchsorted(starts, start, "right") - 1
            marked[index] = any(low < end and start < high for low, high in spans)
    rationale = marked if source.rationale else MISSING
    return {"word": word, "word_text": word_text, "sentence": sentence, "rationale": rationale}


def _spelling(text: Features, of_units: bool) -> dict[str, Any]:
    """Each row's stretch of its text, and what lies unread beside it. Those of units spell the text."""
    surface = [""] * len(text)
    before, after = np.full((2, len(text)), None)
    for segment, string in enumerate(text.document.segments):
        if not len(members := text.places_in(segment)):
            continue
        starts, ends = text.offsets[members].T.tolist()
        shown = 0 if of_units else starts[0]
        if text.truncated and string[: starts[0]].strip():
            before[members[0]], shown = string[: starts[0]], starts[0]
        for index, end, following in zip(members, ends, [*starts[1:], len(string)], strict=True):
            surface[index], shown = string[shown:end], max(shown, end)
            is_last = index == members[-1]
            if text.truncated and (of_units or is_last) and string[shown:following].strip():
                after[index] = string[shown:] if is_last else string[shown:following].rstrip()
                shown += len(after[index])
        if of_units:
            surface[members[-1]] += string[shown:]
    return {"surface": surface, "unread_before": before, "unread_after": after}
