"""From documents to attribution rows, one shard at a time."""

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
from tokentilt.run.structure import shared_columns
from tokentilt.store import attributions
from tokentilt.store.files import digest

_LIBRARIES = ("torch", "transformers", "tokenizers", "captum", "shap", "lime", "numpy", "scipy")

_Scored = tuple[Scores | None, Scores | None]  # a text's scores, and those of its rerun


def model_inputs(engine: Engine, documents: Sequence[Document]) -> list[Features]:
    """Return the features of the documents, without those that are empty or unreadable to the model.

    A document of the shuffled control has its units shuffled here. Where the model's own answer is explained,
    that answer is generated after the shuffling, so it belongs to the shuffled text.
    """
    readable = (text for text in engine.read(engine.target.focused(documents)) if engine.can_explain(text))
    return [engine.answered(shuffled_if_marked(text)) for text in readable]


def shuffled_if_marked(text: Features) -> Features:
    """Return the text with its units shuffled if its document belongs to the shuffled control.

    The order depends only on the document's shuffle seed and its text. Any other text is returned as it is.
    """
    document = text.document
    if document.shuffle is None:
        return text
    seed = int(digest(document.shuffle.seed, document.segments), 16)
    return text.shuffled(np.random.default_rng(seed))


def encode(engine: Engine, documents: Sequence[Document]) -> list[Features]:
    """Return the features of those documents that can be explained, each with the model's logits for it.

    One for which the model gives no class or number is left out, and recorded for the user.
    """
    texts = model_inputs(engine, documents)
    unshuffled = {document.instance for document in documents if document.shuffle is None}
    encoded = []
    for text, logits in zip(texts, engine.whole_logits(texts), strict=True):
        document = text.document
        if not engine.backend.gives_nothing(logits):
            encoded.append(dataclasses.replace(text, logits=logits))
        elif document.instance in unshuffled:
            engine.evaluator.without_output[document.instance] = document.id or document.segments[0][:60]
    return encoded


def explain_shard(
    engine: Engine, documents: Sequence[Document], methods: Mapping[str, Method], seed: int, reruns: int = 0
) -> tuple[dict[str, pa.Table], float]:
    """Explain the documents, and return each method's table of scores and the seconds that all took.

    A method that samples explains the first `reruns` documents twice, to measure its stability.
    """
    predicts_last = _may_predict_last(engine, methods)
    scored = {}
    seconds = 0.0
    with engine.working():
        # With `predicts_last`, the logits of the whole texts are fetched after the methods have run, which is
        # quicker. The shared columns are those that are the same for every method.
        texts = model_inputs(engine, documents) if predicts_last else encode(engine, documents)
        for name, method in methods.items():
            scored[name], spent = _score(engine, name, method, texts, seed, reruns)
            seconds += spent
        if predicts_last:
            texts = encode(engine, documents)
        shared = [shared_columns(text, engine) for text in texts]
        tables = {name: _table(engine, name, methods[name], texts, shared, scored[name]) for name in methods}
    return tables, seconds


def _may_predict_last(engine: Engine, methods: Mapping[str, Method]) -> bool:
    """Return whether the logits of the whole texts should be computed after the methods, not before.

    That is quicker on a backend that reuses the work on prefixes which inputs share: the whole text then runs
    along with its masked copies. Occlusion and exact Shapley values allow it, since an answer is explained
    whatever its logits are.
    """
    kinds = {type(method) for method in methods.values()}
    return engine.backend.shares_prefixes and kinds <= {Occlusion, ExactShap}


def _score(
    engine: Engine, name: str, method: Method, texts: list[Features], seed: int, reruns: int
) -> tuple[list[_Scored], float]:
    """Run one method, and return a pair (scores, rerun scores) for each text, and the seconds taken.

    A method that samples explains the first `reruns` texts again, with other random draws. On a model in half
    precision every method does, and the model rounds differently. For all other
    texts the rerun scores are None. The seconds leave the reruns out.
    """
    if reason := method.why_not(engine.lacks):
        raise InputError(f"{name} does not apply to this model: {reason}. Leave it out for this model.")
    texts = [engine.target.choose(text, method.target) for text in texts]
    import_libraries(method)  # so that the import is not timed
    scores, seconds = engine.evaluator.timed(partial(run_method, engine, name, method, texts, seed))
    repeated = texts[: max(reruns, 0)] if method.sampling or engine.backend.rounds else []
    if repeated and engine.jittered:
        with engine.jittered[0].working():
            rerun_scores = run_method(engine.jittered[0], name, method, repeated, seed, repeat=1)
    else:
        rerun_scores = run_method(engine, name, method, repeated, seed, repeat=1)
    return list(zip_longest(scores, rerun_scores)), seconds


def run_method(
    engine: Engine, name: str, method: Method, texts: list[Features], seed: int, repeat: int = 0
) -> list[Scores | None]:
    """Return a method's scores for each text, or None for a text that the method skips.

    Each text has a random generator of its own, so its scores do not depend on the other texts. Another
    `repeat` gives other random draws under the same seed.
    """
    if not texts:
        return []
    seeds = [int(digest(seed, text.document.segments, algorithm(method), repeat), 16) for text in texts]
    rngs = [np.random.default_rng(own_seed) for own_seed in seeds]
    returned = method.for_unit(engine.unit).explain_many(engine, texts, rngs)
    results = [None if one is None else as_scores(one) for one in returned]
    for text, scores in zip(texts, results, strict=True):
        if scores is not None:
            _check_shape(scores, text, name, engine.unit)
    return results


def _check_shape(scores: Scores, text: Features, name: str, unit: str) -> None:
    """Check that a method returned one score for each unit of a text."""
    if scores.values.shape != (len(text),):
        ending = ", boundary tokens included." if unit == "token" else "."
        raise InputError(
            f"Method {name} returned shape {scores.values.shape} for text {text.document.instance}, "
            f"which has {len(text)} {unit}s. Return one score for each {unit}{ending}"
        )


def _table(
    engine: Engine,
    name: str,
    method: Method,
    texts: list[Features],
    shared: list[dict[str, Any]],
    scored: list[_Scored],
) -> pa.Table:
    """Return one method's attribution table, with a row for each token of each text.

    For each text, `shared` has the columns that are the same for every method, and `scored` has its scores
    and those of any rerun. A text that the method skipped, whose scores are None, gets no rows.
    """
    of_method = {"method": name, "algorithm": algorithm(method)}
    columns_by_text = []
    for text, columns, (scores, rerun_scores) in zip(texts, shared, scored, strict=True):
        if scores is not None:
            explained = engine.target.choose(text, method.target)
            columns_by_text.append(
                columns | _score_columns(engine, explained, scores, rerun_scores) | of_method
            )
    return attributions.from_texts(columns_by_text)


def _score_columns(engine: Engine, text: Features, scores: Scores, rerun: Scores | None) -> dict[str, Any]:
    """Return the columns of a text's rows that depend on the method: its target and its scores.

    `rerun` has the scores of a second run with other random draws, or is None if there was none.
    """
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
        "rerun_score": np.nan if rerun is None else rerun.values,
    }


def describe(engine: Engine, method: Method) -> dict[str, Any]:
    """Return the metadata to store with a method's scores: settings, classes, device and versions."""
    route_check = engine.backend.route_check
    return {
        "settings": {"method": algorithm(method), **_options_as_used(engine, method), **engine.settings()},
        "classes": list(engine.target.classes),
        "traits": dataclasses.asdict(engine.traits),
        "device": engine.backend.device_type,
        "route_check": route_check.model_dump() if route_check else None,
        "versions": {"tokentilt": __version__, **_versions(engine.unit == "sentence")},
    }


def _options_as_used(engine: Engine, method: Method) -> dict[str, Any]:
    """Return a method's options as they take effect on this model, to be stored with its scores.

    Options without effect are dropped. The actual token that replaces hidden tokens is added, and any foil.
    """
    options = method.for_unit(engine.unit).options()
    if isinstance(method, OfTokens) and engine.unit == "token":
        del options["pooling"]  # there are no larger units to pool the tokens' scores into
    filler = options.get("filler", "")
    baseline = options.get("baseline", "")
    if filler in get_args(Filler):
        token = engine.filler(filler)
        options["filler"] = "delete" if token == DELETED else filler
        options["filler_token"] = engine.backend.spelling(token)
    elif baseline in get_args(Filler) and not engine.lacks("embeddings"):
        options["filler_token"] = engine.backend.spelling(engine.network.encoder.filler(baseline))
    if engine.request.foil:
        options["foil"] = engine.request.foil
        if "output" in options:
            options["output"] = "log-odds"  # of the class against the foil
    return options


@cache
def _versions(cuts_sentences: bool) -> dict[str, str]:
    """Return the installed version of each library that can affect a score.

    With `cuts_sentences`, the sentence splitter is among them. The result is cached, since reading the
    versions takes as long as a prediction.
    """
    libraries = [*_LIBRARIES, "sentencex"] if cuts_sentences else _LIBRARIES
    return {name: version(name) for name in libraries}
