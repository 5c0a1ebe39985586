"""From texts to attribution rows, one shard at a time."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from itertools import zip_longest
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.version import __version__
from tokentilt.engine.core import Engine
from tokentilt.methods import algorithm
from tokentilt.methods.base import Filler, Method, OfTokens, import_libraries
from tokentilt.methods.scores import Scores, as_scores
from tokentilt.methods.shapley import ExactShap
from tokentilt.methods.simple import Occlusion
from tokentilt.models.tokens import Tokens
from tokentilt.run.aiming import aimed
from tokentilt.run.probe import shuffled
from tokentilt.run.structure import structure
from tokentilt.store import attributions
from tokentilt.store.files import digest
from tokentilt.tasks.base import DELETED

_LIBRARIES = ("torch", "transformers", "tokenizers", "captum", "shap", "lime", "numpy", "scipy")


def model_inputs(engine: Engine, texts: Sequence[Document]) -> list[Tokens]:
    """A text with nothing but boundary tokens is left out. A shuffled one gets an answer of its own."""
    read = (text for text in engine.read(texts) if not text.special.all())
    return [engine.answered(shuffled(text, engine) if text.source.shuffle else text) for text in read]


def encode(engine: Engine, texts: Sequence[Document]) -> list[Tokens]:
    """Tokenise and classify."""
    encoded = model_inputs(engine, texts)
    logits: list[np.ndarray] = list(engine.predict(encoded)) if encoded else []
    return [
        dataclasses.replace(text, predicted=int(row.argmax()), logits=row)
        for text, row in zip(encoded, logits, strict=True)
    ]


def explain_shard(
    engine: Engine, texts: Sequence[Document], methods: Mapping[str, Method], seed: int, rerun: int = 0
) -> tuple[dict[str, pa.Table], float]:
    """Each method's rows, and the seconds they took. Sampling methods repeat the first `rerun` texts."""
    # An answer is explained whatever the model makes of it. Its whole text is then asked along with its
    # subsets, which share their beginnings with it.
    predicts_last = engine.task.shares_beginnings and {*map(type, methods.values())} <= {Occlusion, ExactShap}
    results, seconds = {}, 0.0
    with engine.working():
        encoded = (model_inputs if predicts_last else encode)(engine, texts)
        for name, method in methods.items():
            if reason := method.why_not(engine.task.lacks):
                raise InputError(
                    f"{name} does not apply to this model: {reason}. Leave it out for this model."
                )
            asked = [aimed(engine, text, method.target) for text in encoded]
            import_libraries(method)
            scores, spent = engine.timed(partial(run_method, engine, name, method, asked, seed))
            seconds += spent
            again = run_method(engine, name, method, asked[: max(rerun, 0) * method.sampling], seed, repeat=1)
            results[name] = list(zip_longest(scores, again))
        encoded = encode(engine, texts) if predicts_last else encoded
        structures = [structure(text, engine) for text in encoded]
        tables = {
            name: attributions.from_texts(
                [
                    shared
                    | _scores(engine, aimed(engine, text, method.target), found, second)
                    | {"method": name, "algorithm": algorithm(method)}
                    for text, shared, (found, second) in zip(encoded, structures, results[name], strict=True)
                    if found is not None
                ]
            )
            for name, method in methods.items()
        }
    return tables, seconds


def describe(engine: Engine, method: Method) -> dict[str, Any]:
    """All that is stored beside a method's scores."""
    task, options = engine.task, method.for_unit(engine.unit).options()
    if isinstance(method, OfTokens) and engine.unit == "token":
        del options["pooling"]
    if (filler := options.get("filler", "")) in get_args(Filler):
        options["filler"] = "delete" if engine.filler(filler) == DELETED else filler
        options["filler_token"] = task.spelling(engine.filler(filler))
    elif (baseline := options.get("baseline", "")) in get_args(Filler) and not task.lacks("embeddings"):
        options["filler_token"] = task.spelling(engine.neural.encoder.filler(baseline))
    if engine.foil:
        options |= {"foil": engine.foil} | ({"output": "log-odds"} if "output" in options else {})
    return {
        "settings": {
            "method": algorithm(method),
            **options,
            **engine.settings(),
        },
        "classes": task.classes,
        "device": task.device_type,
        "versions": {"tokentilt": __version__, **_versions(engine.unit == "sentence")},
    }


@cache
def _versions(cuts_sentences: bool) -> dict[str, str]:
    """Reading them takes as long as a prediction."""
    return {name: version(name) for name in [*_LIBRARIES, *["sentencex"] * cuts_sentences]}


def run_method(
    engine: Engine, name: str, method: Method, texts: list[Tokens], seed: int, repeat: int = 0
) -> list[Scores | None]:
    if not texts:
        return []
    rngs = [
        np.random.default_rng(int(digest(seed, text.source.segments, algorithm(method), repeat), 16))
        for text in texts
    ]
    returned = method.for_unit(engine.unit).explain_many(engine, texts, rngs)
    results = [None if one is None else as_scores(one) for one in returned]
    for text, scores in zip(texts, results, strict=True):
        if scores is not None and scores.values.shape != (len(text),):
            raise InputError(
                f"Method {name} returned shape {scores.values.shape} for text {text.source.instance}, which "
                f"has {len(text)} {engine.unit}s. Return one score for each {engine.unit}"
                + (", boundary tokens included." if engine.unit == "token" else ".")
            )
    return results


def _scores(engine: Engine, text: Tokens, scores: Scores, again: Scores | None) -> dict[str, Any]:
    return {
        "target": text.target,
        "target_name": engine.task.output_name(text.source, text.target),
        "foil": attributions.MISSING if text.foil is None else text.foil,
        "foil_name": None if text.foil is None else engine.task.classes[text.foil],
        "probability": engine.outputs(text.logits)[text.target],
        "score": scores.values,
        "magnitude": scores.magnitude,
        "output_change": scores.output_change,
        "completeness_gap": scores.values.sum() - scores.output_change,
        "rerun_score": np.nan if again is None else again.values,
    }
