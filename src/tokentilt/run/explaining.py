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
from tokentilt.features.base import DELETED, Features
from tokentilt.methods import algorithm
from tokentilt.methods.base import Filler, Method, OfTokens, import_libraries
from tokentilt.methods.scores import Scores, as_scores
from tokentilt.methods.shapley import ExactShap
from tokentilt.methods.simple import Occlusion
from tokentilt.run.structure import structure
from tokentilt.store import attributions
from tokentilt.store.files import digest

_LIBRARIES = ("torch", "transformers", "tokenizers", "captum", "shap", "lime", "numpy", "scipy")


def model_inputs(engine: Engine, documents: Sequence[Document]) -> list[Features]:
    """Return the features of those documents that can be explained, shuffled where they are marked so.

    A shuffled document gets an answer of its own.
    """
    readable = (text for text in engine.read(documents) if engine.can_explain(text))
    return [engine.answered(shuffled_if_marked(text)) for text in readable]


def shuffled_if_marked(text: Features) -> Features:
    """Return a text of the shuffled control in its seeded order, and any other text as it is."""
    document = text.document
    if document.shuffle is None:
        return text
    return text.shuffled(np.random.default_rng(int(digest(document.shuffle.seed, document.segments), 16)))


def encode(engine: Engine, documents: Sequence[Document]) -> list[Features]:
    """Return `model_inputs`, each with its logits."""
    texts = model_inputs(engine, documents)
    logits = engine.whole_logits(texts)
    return [dataclasses.replace(text, logits=own) for text, own in zip(texts, logits, strict=True)]


def explain_shard(
    engine: Engine, texts: Sequence[Document], methods: Mapping[str, Method], seed: int, rerun: int = 0
) -> tuple[dict[str, pa.Table], float]:
    """Each method's rows, and the seconds they took. Sampling methods repeat the first `rerun` texts."""
    # An answer is explained whatever the model makes of it. Its whole text is then asked along with its
    # subsets, which share their beginnings with it.
    predicts_last = engine.backend.shares_prefixes and {*map(type, methods.values())} <= {
        Occlusion,
        ExactShap,
    }
    results, seconds = {}, 0.0
    with engine.working():
        encoded = (model_inputs if predicts_last else encode)(engine, texts)
        for name, method in methods.items():
            if reason := method.why_not(engine.lacks):
                raise InputError(
                    f"{name} does not apply to this model: {reason}. Leave it out for this model."
                )
            asked = [engine.target.choose(text, method.target) for text in encoded]
            import_libraries(method)
            scores, spent = engine.evaluator.timed(partial(run_method, engine, name, method, asked, seed))
            seconds += spent
            again = run_method(engine, name, method, asked[: max(rerun, 0) * method.sampling], seed, repeat=1)
            results[name] = list(zip_longest(scores, again))
        encoded = encode(engine, texts) if predicts_last else encoded
        structures = [structure(text, engine) for text in encoded]
        tables = {
            name: attributions.from_texts(
                [
                    shared
                    | _scores(engine, engine.target.choose(text, method.target), found, second)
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
    backend = engine.backend
    options = method.for_unit(engine.unit).options()
    if isinstance(method, OfTokens) and engine.unit == "token":
        del options["pooling"]
    if (filler := options.get("filler", "")) in get_args(Filler):
        options["filler"] = "delete" if engine.filler(filler) == DELETED else filler
        options["filler_token"] = backend.spelling(engine.filler(filler))
    elif (baseline := options.get("baseline", "")) in get_args(Filler) and not engine.lacks("embeddings"):
        options["filler_token"] = backend.spelling(engine.network.encoder.filler(baseline))
    if foil := engine.request.foil:
        options |= {"foil": foil} | ({"output": "log-odds"} if "output" in options else {})
    return {
        "settings": {
            "method": algorithm(method),
            **options,
            **engine.settings(),
        },
        "classes": list(engine.target.classes),
        "traits": dataclasses.asdict(engine.traits),
        "device": backend.device_type,
        "versions": {"tokentilt": __version__, **_versions(engine.unit == "sentence")},
    }


@cache
def _versions(cuts_sentences: bool) -> dict[str, str]:
    """Reading them takes as long as a prediction."""
    return {name: version(name) for name in [*_LIBRARIES, *["sentencex"] * cuts_sentences]}


def run_method(
    engine: Engine, name: str, method: Method, texts: list[Features], seed: int, repeat: int = 0
) -> list[Scores | None]:
    if not texts:
        return []
    rngs = [
        np.random.default_rng(int(digest(seed, text.document.segments, algorithm(method), repeat), 16))
        for text in texts
    ]
    returned = method.for_unit(engine.unit).explain_many(engine, texts, rngs)
    results = [None if one is None else as_scores(one) for one in returned]
    for text, scores in zip(texts, results, strict=True):
        if scores is not None and scores.values.shape != (len(text),):
            raise InputError(
                f"Method {name} returned shape {scores.values.shape} for text {text.document.instance}, "
                f"which has {len(text)} {engine.unit}s. Return one score for each {engine.unit}"
                + (", boundary tokens included." if engine.unit == "token" else ".")
            )
    return results


def _scores(engine: Engine, text: Features, scores: Scores, again: Scores | None) -> dict[str, Any]:
    return {
        "target": text.target,
        "target_name": engine.target.name(text, text.target),
        "foil": attributions.MISSING if text.foil is None else text.foil,
        "foil_name": None if text.foil is None else engine.target.classes[text.foil],
        "probability": engine.target.on_scale(text.logits)[text.target],
        "score": scores.values,
        "magnitude": scores.magnitude,
        "output_change": scores.output_change,
        "completeness_gap": scores.values.sum() - scores.output_change,
        "rerun_score": np.nan if again is None else again.values,
    }
