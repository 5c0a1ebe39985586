"""The entry points: explain, cite, analyse, audit, which explains and analyses, and reliance."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from tokentilt.analysis.caveats import caveat_notes
from tokentilt.auditing.audit import ANSWER_METHODS, AUDIT_METHODS, AUDIT_MINUTES, AuditOptions, run_audit
from tokentilt.config.request import CitingRequest, ModelRequest
from tokentilt.config.study import Analysis
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.core.slots import other_slots
from tokentilt.methods import resolve
from tokentilt.phrases.options import USUAL_MINUTES, finders, search_options
from tokentilt.reduction import analyse_rows
from tokentilt.relying.result import RelianceResult
from tokentilt.relying.search import search
from tokentilt.report.citations import Citations
from tokentilt.result import Result
from tokentilt.run.citing import citation_rows
from tokentilt.run.explaining import describe
from tokentilt.run.inputs import prepare
from tokentilt.run.lengths import check_lengths
from tokentilt.run.record import record_of
from tokentilt.run.resuming import WorkFolder, resuming
from tokentilt.run.serving import announce, requests_to_explain, say_requests_sent
from tokentilt.store import attributions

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
    work_folder: WorkFolder = None,
    **options: Any,
) -> pd.DataFrame:
    """Score every token of every text under each method. Returns one row for each token and method.

    `model` is a Hub id, a folder, a loaded Hugging Face model or pipeline, which is left as it was, or
    a function from texts to probabilities, or an object with `predict_proba`. `openai:NAME` is a model
    behind the server at `base_url`, whose key is in the environment variable that `api_key_env` names.
    With `unit="word"`, "sentence" or "paragraph", a row is one of those; `windows="mean"` or "max" reads
    texts past the model's limit. A text is a string, a pair of strings, or a mapping whose `text` may be a
    list of passages. `methods` is a list of names, or a mapping of names to
    options; the default is the six of Kamp et al. `labels` are class names or numbers, and
    `target="gold"` explains them in place of the prediction; `target` may also name a class, and `foil`
    another one, or "runner-up", to explain the log-odds between the two. `options`
    concern the model, such as `classes`, `prompt` or `max_length`: docs/models.md lists them. With
    `generate=True` or `answer`, a language model's answer is explained. A `work_folder` keeps the
    finished work, and the same call goes on from it after an interruption.

        rows = tokentilt.explain("my-model", ["Lovely soup."], methods={"lime": {"samples": 200}})
    """
    request = ModelRequest.parse({**options, "model": model, "tokenizer": tokenizer, "seed": seed})
    with Progress(show_note=partial(warnings.warn, stacklevel=4)) as progress:
        loaded, kept, chosen = prepare(request, texts, labels, methods, target, progress)
        check_lengths(loaded.engine, kept, chosen, progress.note)
        counts = {name: method.instances or len(kept) for name, method in chosen.items()}
        with resuming([loaded], work_folder, progress.note):
            if loaded.server:
                requests = requests_to_explain(loaded.engine, kept, chosen)
                announce(loaded.engine, kept, requests, needed=requests)
            runner = loaded.runner(kept, chosen)
            runner.extend(counts, progress)
            cells = {name: runner.rows(name, count) for name, count in counts.items()}
    if loaded.server:
        say_requests_sent(loaded.server)
    records = {name: record for name, (_, record) in cells.items()}
    for name, record in records.items():
        if record["skipped"]:
            warnings.warn(f"{name} skipped {record['skipped']} texts: too long, or no token.", stacklevel=2)
    rows = attributions.to_frame(table for table, _ in cells.values())
    for note in caveat_notes(rows):
        warnings.warn(note, stacklevel=2)
    rows.attrs["tokentilt"] = {"methods": records, "notes": progress.notes, "title": loaded.title}
    if loaded.origin.is_named:  # the digest of weights takes far longer than a call on a loaded model
        rows.attrs["tokentilt"]["record"] = record_of(loaded, kept).model_dump()
    return rows


def cite(
    model: Any,
    texts: Any,
    methods: Methods = None,
    tokenizer: Any = None,
    *,
    seed: int = 0,
    work_folder: WorkFolder = None,
    **options: Any,
) -> Citations:
    """For each sentence of an answer, the sources that it rests on, each confirmed by removing it.

    The sources are a text's passages if it is a list, and otherwise its sentences. The answer is the model's
    own, unless `answer` names the key that holds one. `methods` is the one method that proposes sources, such
    as an audit's `recommended`; the default is `lasso`. The other arguments are those of `explain`.

        tokentilt.cite("my-llm", [{"ask": "Who?", "text": ["One.", "Two."]}], prompt="{text}\\n{ask}")
    """
    options = options | {"generate": options.get("generate") or not options.get("answer")}
    request = CitingRequest.parse({**options, "model": model, "tokenizer": tokenizer, "seed": seed})
    choice = "lasso" if methods is None else methods
    if len(named := resolve(choice)) > 1:
        raise InputError(
            f"`cite` takes one method, and got {', '.join(named)}. Choose one, as an audit advises."
        )
    with Progress(show_note=partial(warnings.warn, stacklevel=4)) as progress:
        loaded, kept, chosen = prepare(request, texts, None, choice, "predicted", progress)
        check_lengths(loaded.engine, kept, chosen, progress.note)
        ((name, method),), rows = chosen.items(), list[dict[str, Any]]()
        with resuming([loaded], work_folder, progress.note):
            for done, text in enumerate(kept):
                progress("citing", done, len(kept))
                rows += citation_rows(loaded.engine, text, name, method, seed)
            progress("citing", len(kept), len(kept))
        if not rows:
            raise InputError("The tokenizer finds no token in these texts. Check the text column.")
        table = pd.DataFrame(rows).astype({"id": "str", "caveat": "str"})
        for note in caveat_notes(table):
            progress.note(note)
    table.attrs["tokentilt"] = {"citing": describe(loaded.engine, method), "notes": progress.notes}
    table.attrs["tokentilt"]["record"] = record_of(loaded, kept).model_dump()
    slots = other_slots(request.prompt or "", request.system)
    return Citations(table, {text.instance: [one for one in text.fields if one[0] in slots] for text in kept})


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
    swap: bool = False,
    analysis: Mapping[str, Any] | None = None,
    work_folder: WorkFolder = None,
    **options: Any,
) -> Result:
    """Which explainer can be trusted on this model and these texts?

    Compares the methods in rounds on the same texts, within about `minutes`, and probes the best for
    position bias. `instances` gives every method that many texts instead. The result's `verdict` says
    which to use, and its `recommended` is the `methods` argument that applies it. `swap` tests a judge
    of pairs in both orders. `analysis` takes the keys of a study's `analysis` section; the other arguments
    are those of `explain`.
    """
    request = ModelRequest.parse({**options, "model": model, "tokenizer": tokenizer, "seed": seed})
    amounts = AuditOptions.parse(
        {
            "instances": instances,
            "minutes": minutes,
            "analysis": analysis or {},
            "swap": swap,
            "default_methods": methods is None,
        }
    )
    with Progress() as progress:
        usual = ANSWER_METHODS if request.has_answers else AUDIT_METHODS
        choice = usual if methods is None else methods
        prepared = prepare(request, texts, labels, choice, target, progress, are_swapped=amounts.swap)
        return Result._of(run_audit(prepared, amounts, progress, work_folder))


def reliance(
    model: Any,
    texts: Any,
    against: Any = None,
    *,
    tokenizer: Any = None,
    labels: Any = None,
    method: Any = None,
    candidates: int = 40,
    minutes: float | None = USUAL_MINUTES,
    phrases: Any = None,
    seed: int = 0,
    work_folder: WorkFolder = None,
    **options: Any,
) -> RelianceResult:
    """Which words and short phrases does this model rely on?

    Finds up to `candidates` of them in the attributions of some texts, and tests them on the others by
    removing and inserting them. `against` is a second model to set beside the first. `minutes=None`
    sets no time limit. `phrases`, a list or a file, are tested on all the texts in place of a search, and
    without the default time limit; the members of a list within it are exchanged for each other.
    The other arguments are those of `explain`, and hold for both models.

        tokentilt.reliance("my-model", texts).phrases.query("confirmed")
        tokentilt.reliance("my-model", texts, phrases=["Reuters", ["he", "she"]])
    """
    request = ModelRequest.parse({**options, "model": model, "tokenizer": tokenizer, "seed": seed})
    if request.chosen_unit != "token" or request.foil:
        raise InputError(
            "`reliance` tests words and phrases, and takes no `unit`, `windows` or `foil`. Remove it."
        )
    request.check_for_reliance()
    request = request.model_copy(update={"unit": "token"})  # also where the texts are lists
    notes, choice = list[str](), finders(method, phrases is not None)
    amounts = search_options({"candidates": candidates, "minutes": minutes, "phrases": phrases}, notes)
    texts = list(texts) if isinstance(texts, Iterator) else texts  # each model reads them
    with Progress() as progress:
        for note in notes:
            progress.note(note)
        prepared = [prepare(request, texts, labels, choice, "predicted", progress)]
        if against is not None:
            prepared.append(prepare(request.for_model(against), texts, None, choice, "predicted", progress))
        return search(prepared, amounts, progress, work_folder)
