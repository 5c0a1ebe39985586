"""From texts to attribution rows, one shard at a time."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from tokentilt.core.errors import InputError
from tokentilt.core.texts import Text, word_spans
from tokentilt.core.version import __version__
from tokentilt.engine.core import Engine
from tokentilt.methods import algorithm
from tokentilt.methods.base import Filler, Method, Scores, as_scores, import_libraries
from tokentilt.models.tokens import Tokens
from tokentilt.run.labelling import class_index
from tokentilt.run.probe import shuffled
from tokentilt.store import attributions
from tokentilt.store.files import digest
from tokentilt.tasks.base import DELETED, Task

_LIBRARIES = ("torch", "transformers", "tokenizers", "captum", "shap", "lime", "numpy", "scipy")


def encode(engine: Engine, texts: Sequence[Text]) -> list[Tokens]:
    """Tokenise and classify. A text with nothing but boundary tokens is left out."""
    encoded = [text for text in engine.encode(texts) if not text.special.all()]
    encoded = [shuffled(text) if text.source.shuffle else text for text in encoded]
    logits: list[np.ndarray] = list(engine.predict(encoded)) if encoded else []
    return [
        dataclasses.replace(text, predicted=int(row.argmax()), logits=row)
        for text, row in zip(encoded, logits, strict=True)
    ]


def explain_shard(
    engine: Engine, texts: Sequence[Text], methods: Mapping[str, Method], seed: int, rerun: int = 0
) -> tuple[dict[str, pa.Table], float]:
    """Each method's rows, and the seconds they took. Sampling methods repeat the first `rerun` texts."""
    tables, seconds = {}, 0.0
    with engine.working():
        encoded = encode(engine, texts)
        structure = [_structure(text, engine.task) for text in encoded]
        for name, method in methods.items():
            if reason := method.why_not(engine.task.lacks):
                raise InputError(
                    f"{name} does not apply to this model: {reason}. Leave it out for this model."
                )
            aimed = [_aim(engine, text, method) for text in encoded]
            import_libraries(method)
            scores, spent = engine.timed(partial(_run, engine, name, method, aimed, seed))
            seconds += spent
            again = _run(engine, name, method, aimed[: max(rerun, 0) * method.sampling], seed, repeat=1)
            again += [None] * (len(scores) - len(again))
            columns = [
                {
                    **shared,
                    **_scores(engine, text, found, second),
                    "method": name,
                    "algorithm": algorithm(method),
                }
                for text, shared, found, second in zip(aimed, structure, scores, again, strict=True)
                if found is not None
            ]
            tables[name] = attributions.from_texts(columns)
    return tables, seconds


def describe(engine: Engine, method: Method) -> dict[str, Any]:
    """All that is stored beside a method's scores."""
    task, options = engine.task, method.options()
    if (filler := options.get("filler", "")) in get_args(Filler):
        options["filler"] = "delete" if engine.filler(filler) == DELETED else filler
        options["filler_token"] = task.spelling(engine.filler(filler))
    elif (baseline := options.get("baseline", "")) in get_args(Filler) and not task.lacks("embeddings"):
        options["filler_token"] = task.spelling(engine.neural.encoder.filler(baseline))
    return {
        "settings": {
            "method": algorithm(method),
            **options,
            **task.settings(),
        },
        "classes": task.classes,
        "device": task.device_type,
        "versions": {"tokentilt": __version__, **_versions()},
    }


@cache
def _versions() -> dict[str, str]:
    """Reading them takes as long as a prediction."""
    return {name: version(name) for name in _LIBRARIES}


def _aim(engine: Engine, text: Tokens, method: Method) -> Tokens:
    if method.target not in (None, "predicted", "gold"):
        return dataclasses.replace(text, target=class_index(method.target, engine.task))
    target = text.source.label if method.target == "gold" else text.predicted
    if target is None:
        raise InputError(
            f"Text {text.source.instance} has no label, which `target: gold` needs. Give labels."
        )
    return dataclasses.replace(text, target=target)


def _run(
    engine: Engine, name: str, method: Method, texts: list[Tokens], seed: int, repeat: int = 0
) -> list[Scores | None]:
    if not texts:
        return []
    rngs = [
        np.random.default_rng(int(digest(seed, text.source.segments, algorithm(method), repeat), 16))
        for text in texts
    ]
    results = [None if one is None else as_scores(one) for one in method.explain_many(engine, texts, rngs)]
    for text, scores in zip(texts, results, strict=True):
        if scores is not None and scores.values.shape != (len(text),):
            raise InputError(
                f"Method {name} returned shape {scores.values.shape} for text {text.source.instance}, which "
                f"has {len(text)} tokens. Return one score for each token, boundary tokens included."
            )
    return results


def _scores(engine: Engine, text: Tokens, scores: Scores, again: Scores | None) -> dict[str, Any]:
    return {
        "target": text.target,
        "target_name": engine.task.classes[text.target],
        "probability": engine.outputs(text.logits)[text.target],
        "score": scores.values,
        "magnitude": scores.magnitude,
        "output_change": scores.output_change,
        "completeness_gap": scores.values.sum() - scores.output_change,
        "rerun_score": np.nan if again is None else again.values,
    }


def _structure(text: Tokens, task: Task) -> dict[str, Any]:
    """The columns that are the same for every method. Words and sentences come from offsets."""
    source, count = text.source, len(text)
    word, sentence, start, end = np.full((4, count), attributions.MISSING)
    word_text, surface = [""] * count, [""] * count
    marked = np.zeros(count, dtype=int)
    words_before = 0
    for segment, string in enumerate(source.segments):
        members = np.flatnonzero((text.segment == segment) & ~text.special)
        words = word_spans(string, text.offsets[members].tolist())
        start[members], end[members] = text.offsets[members].T
        # A token belongs to the first word that ends after its start: its own, past any leading space.
        own = np.searchsorted([stop for _, stop in words], start[members], "right").clip(max=len(words) - 1)
        word[members] = words_before + own
        words_before += len(words)
        shown = int(start[members[0]]) if len(members) else 0
        for index, number in zip(members, own, strict=True):
            word_start, word_end = words[number]
            word_text[index] = string[word_start:word_end]
            surface[index], shown = string[shown : end[index]], max(shown, end[index])
            if source.sentences and segment == 0:
                sentence[index] = np.searchsorted(source.sentences, word_start, "right") - 1
            spans = source.rationale or ()
            marked[index] = any(part == segment and low <= word_start < high for part, low, high in spans)
    return {
        "instance": source.instance,
        "position": np.arange(count),
        "token": text.tokens,
        "special": text.special,
        "start": start,
        "end": end,
        "word": word,
        "segment": text.segment,
        "sentence": sentence,
        "group": attributions.MISSING if source.group is None else source.group,
        "label": attributions.MISSING if source.label is None else source.label,
        "predicted": text.predicted,
        "predicted_name": task.classes[text.predicted],
        "label_name": None if source.label is None else task.classes[source.label],
        "class_name": task.own_classes[text.predicted if source.label is None else source.label],
        "word_text": word_text,
        "surface": surface,
        "truncated": text.truncated,
        "rationale": marked if source.rationale else attributions.MISSING,
    }
