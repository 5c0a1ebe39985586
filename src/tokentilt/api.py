"""The entry points: explain, analyse, audit, which does both and more, and reliance."""

import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tokentilt.analysis.reduction import analyse_rows
from tokentilt.auditing.audit import AUDIT_METHODS, AUDIT_MINUTES, AuditOptions, run_audit
from tokentilt.config.reliance import Reliance
from tokentilt.config.study import Analysis
from tokentilt.core.progress import terminal_progress
from tokentilt.phrases import request
from tokentilt.phrases.models import line_up
from tokentilt.phrases.result import RelianceResult
from tokentilt.phrases.search import search
from tokentilt.result import Result
from tokentilt.run import inputs
from tokentilt.run.scoring import score_texts

Methods = Sequence[Any] | Mapping[str, Any] | None


def explain(
    model: Any,
    texts: Any,
    methods: Methods = None,
    tokenizer: Any = None,
    labels: Any = None,
    seed: int = 0,
    *,
    target: str = "predicted",
    **options: Any,
) -> pd.DataFrame:
    """Score every token of every text under each method. Returns one row for each token and method.

    `model` is a Hub id, a folder, a loaded Hugging Face model or pipeline, which is left as it was, or
    a function from texts to probabilities, or an object with `predict_proba`.
    A text is a string or a pair of strings. `methods` is a list of names, or a mapping of names to
    options; the default is the six of Kamp et al. `labels` are class names or numbers, and
    `target="gold"` explains them in place of the prediction; `target` may also name a class. `options`
    are classes, prompt, chat_template, hypothesis, multi_label, score, fixed, max_length, device,
    precision, batch_tokens, allow_pickle and trust_remote_code.

        rows = tokentilt.explain("my-model", ["Lovely soup."], methods={"lime": {"samples": 200}})
    """
    seed, notes = AuditOptions.parse({"seed": seed}).seed, list[str]()
    subject, kept, chosen = inputs.prepare(
        model, texts, methods, tokenizer, labels, seed, target, options, notes
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    with terminal_progress(quiet=True) as progress:
        return score_texts(subject, kept, chosen, seed, notes, progress)


def analyse(
    rows: pd.DataFrame, top_k: int | Sequence[int] = 1, js_base: float | str = 2, **settings: Any
) -> Result:
    """Reduce attribution rows, from `explain` or from anywhere, to bias, agreement and checks.

    `rows` needs the columns method, instance, position, token and score. `js_base` is 2 or "e".
    `settings` are the other keys of a study's `analysis` section, such as `absolute=True`.
    """
    base = "e" if js_base == math.e else js_base
    return Result._of(analyse_rows(rows, Analysis.parse({"top_k": top_k, "js_base": base, **settings})))


def audit(
    model: Any,
    texts: Any,
    methods: Methods = None,
    tokenizer: Any = None,
    labels: Any = None,
    *,
    instances: int | None = None,
    minutes: float = AUDIT_MINUTES,
    seed: int = 0,
    target: str = "predicted",
    analysis: Mapping[str, Any] | None = None,
    **options: Any,
) -> Result:
    """Which explainer can be trusted on this model and these texts?

    Compares the methods in rounds on the same texts, within about `minutes`, and probes the best for
    position bias. `instances` gives every method that many texts instead. The result's `verdict` says
    which to use, and its `recommended` is the `methods` argument that applies it. `analysis`
    takes the keys of a study's `analysis` section; the other arguments are those of `explain`.
    """
    amounts = AuditOptions.parse({"seed": seed, "instances": instances, "minutes": minutes})
    settings, notes = Analysis.parse(analysis or {}, "analysis"), list[str]()
    methods = AUDIT_METHODS if methods is None else methods
    subject, kept, chosen = inputs.prepare(
        model, texts, methods, tokenizer, labels, amounts.seed, target, options, notes
    )

    def say(line: str) -> None:
        print(line, file=sys.stderr)

    for note in notes:
        say(note)
    with terminal_progress(quiet=True) as progress:
        tables = run_audit(
            subject, kept, chosen, settings, **dict(amounts), notes=notes, say=say, progress=progress
        )
    return Result._of(tables)


def reliance(
    model: Any,
    texts: Any,
    against: Any = None,
    *,
    tokenizer: Any = None,
    labels: Any = None,
    method: Any = None,
    candidates: int = 40,
    minutes: float | None = request.MINUTES,
    seed: int = 0,
    **options: Any,
) -> RelianceResult:
    """Which words and short phrases does this model rely on?

    Finds up to `candidates` of them in the attributions of some texts, and tests them on the others by
    removing and inserting them. `against` is a second model to set beside the first. `minutes=None`
    sets no time limit. The other arguments are those of `explain`, and hold for both models.

        tokentilt.reliance("my-model", texts).phrases.query("confirmed")
    """
    limits = request.Limits.parse({"seed": seed, "minutes": minutes})
    settings, notes = Reliance.parse({"candidates": candidates}), list[str]()
    models = [model] if against is None else [model, against]
    entries, kept = request.open_models(models, texts, method, tokenizer, labels, limits.seed, options, notes)
    models, classes = line_up(entries, notes)
    with terminal_progress(quiet=True) as progress:
        return search(models, classes, kept, settings, **dict(limits), notes=notes, progress=progress)
