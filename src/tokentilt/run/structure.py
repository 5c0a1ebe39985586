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


def shared_columns(text: Features, engine: Engine) -> dict[str, Any]:
    """Return those columns of a text's attribution rows that are the same for every method.

    There is a row for each token. A column is either one value for the whole text, or a value for each row.
    """
    document = text.document
    target = engine.target
    start, end = np.where(text.special & ~text.in_focus, MISSING, text.offsets.T)
    columns = {
        "instance": document.instance,
        "position": np.arange(len(text)),
        "token": text.tokens,
        "unit": engine.unit,
        "special": text.special,
        "start": start,
        "end": end,
        "segment": text.segment,
        "group": MISSING if document.group is None else document.group,
        "prompt_digest": digest(document.fields) if document.fields else None,
        "label": MISSING if document.label is None else document.label,
        "predicted": text.predicted,
        "predicted_name": target.name(text, text.predicted),
        "predicted_probability": target.on_scale(text.logits)[text.predicted],
        **_runner_up_columns(text, engine),
        "caveat": target.caveat(text),
        "label_name": None if document.label is None else target.classes[document.label],
        "class_name": target.own_classes[text.predicted if document.label is None else document.label],
        "truncated": text.truncated,
        "unread_share": text.unread_share,
        "fixed_text": _fixed_text(text),
        **_focus_columns(text, engine.unit),
        **_word_columns(text),
        **_surface_columns(text, of_units=engine.unit != "token"),
    }
    if engine.unit in LARGE:  # a sentence or a larger unit belongs to no single word
        columns |= {"word": MISSING, "word_text": ""}
    return columns


def _fixed_text(text: Features) -> np.ndarray:
    """Return the column that has a pair's fixed text, such as a query, on the first explained row alone."""
    column = np.full(len(text), None)
    column[text.special.argmin()] = next((part.string for part in text.document.texts if part.fixed), None)
    return column


def _runner_up_columns(text: Features, engine: Engine) -> dict[str, Any]:
    """Return the columns with the second likeliest class and its probability; none for a single class."""
    if len(engine.target.classes) < 2:
        return {}
    second = runner_up(text, text.predicted)
    return {
        "runner_up_name": engine.target.classes[second],
        "runner_up_probability": engine.target.on_scale(text.logits)[second],
    }


def _focus_columns(text: Features, unit: str) -> dict[str, Any]:
    """Return the number of the user's text, and each token's distance from the focus; none without one."""
    focus = text.document.focus
    if focus is None:
        return {}
    in_focus = text.in_focus
    distance = np.where(in_focus, 0, MISSING)
    if unit not in LARGE:
        places = text.places_in(focus.segment)
        before = places[text.offsets[places, 1] <= focus.start]
        after = places[len(before) :]
        distance[before] = len(before) - np.arange(len(before))
        distance[after] = 1 + np.arange(len(after))
    own_number = text.document.instance if focus.text_instance is None else focus.text_instance
    return {"distance": distance, "text_instance": own_number}


def _word_columns(text: Features) -> dict[str, Any]:
    """Return, for each token, its word's number and text, its sentence, and if it is in the rationale.

    Words that share a token count as one word, and so do all the words of a sentence or larger unit. The
    sentence and the rationale are `MISSING` where the document does not mark them.
    """
    document = text.document
    word = np.full(len(text), MISSING)
    sentence = np.full(len(text), MISSING)
    word_text = [""] * len(text)
    in_rationale = np.zeros(len(text), dtype=int)
    words_before = 0  # in the earlier segments
    for segment, string in enumerate(document.segments):
        places = text.places_in(segment)
        words = word_spans(string, text.offsets[places].tolist())
        # A token belongs to the first word that ends after its start: its own, past any leading space.
        word_numbers = np.searchsorted([end for _, end in words], text.offsets[places, 0], "right")
        word_numbers = word_numbers.clip(max=len(words) - 1)
        word[places] = words_before + word_numbers
        words_before += len(words)
        sentence_starts = document.parts[segment].sentences
        marked_spans = [(low, high) for part, low, high in document.rationale if part == segment]
        for place, number in zip(places, word_numbers, strict=True):
            start, end = words[number]
            word_text[place] = string[start:end]
            if sentence_starts:
                sentence[place] = np.searchsorted(sentence_starts, start, "right") - 1
            in_rationale[place] = any(low < end and start < high for low, high in marked_spans)
    rationale = in_rationale if document.rationale else MISSING
    return {"word": word, "word_text": word_text, "sentence": sentence, "rationale": rationale}


def _surface_columns(text: Features, of_units: bool) -> dict[str, Any]:
    """Return the columns from which a text can be displayed exactly as it was written.

    `surface` is each token's piece of the original string, with the space before it. `unread_before` and
    `unread_after` hold any adjoining text that was cut at the model's length limit, and otherwise None. With
    `of_units`, the rows are words or larger units, and together they spell the whole text.
    """
    surface = [""] * len(text)
    unread_before = np.full(len(text), None)
    unread_after = np.full(len(text), None)
    for segment, string in enumerate(text.document.segments):
        places = np.flatnonzero((text.segment == segment) & (~text.special | text.in_focus))
        if not len(places):
            continue
        starts, ends = text.offsets[places].T.tolist()
        next_starts = [*starts[1:], len(string)]
        covered = 0 if of_units else starts[0]  # how much of the string the rows so far account for
        if text.truncated and string[: starts[0]].strip():
            unread_before[places[0]] = string[: starts[0]]
            covered = starts[0]
        for place, end, next_start in zip(places, ends, next_starts, strict=True):
            surface[place] = string[covered:end]
            covered = max(covered, end)
            is_last = place == places[-1]
            gap = string[covered:next_start]
            if text.truncated and (of_units or is_last) and gap.strip():
                unread_after[place] = gap if is_last else gap.rstrip()
                covered += len(unread_after[place])
        if of_units:
            surface[places[-1]] += string[covered:]
    return {"surface": surface, "unread_before": unread_before, "unread_after": unread_after}
