"""The entry points: explain, cite, analyse, audit, which explains and analyses, judge and reliance."""

import math
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Unpack

import pandas as pd

from tokentilt.analysis.caveats import caveat_notes
from tokentilt.auditing.audit import most_texts, run_audit
from tokentilt.auditing.candidates import ANSWER_METHODS, AUDIT_METHODS
from tokentilt.citing.routes import cite_document, most_outputs
from tokentilt.citing.tables import Rows, as_tables
from tokentilt.config.audit import AUDIT_MINUTES, AuditOptions
from tokentilt.config.keywords import AnalysisKeywords, ModelKeywords
from tokentilt.config.request import CitingRequest, ModelRequest
from tokentilt.config.study import Analysis
from tokentilt.core.errors import InputError
from tokentilt.core.escaping import spelled_out
from tokentilt.core.invocations import python_call
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.core.slots import other_slots
from tokentilt.judging.testing import run_tests
from tokentilt.methods import resolve
from tokentilt.methods.greedy import Greedy
from tokentilt.phrases.options import USUAL_MINUTES, finders, search_options
from tokentilt.reduction import analyse_rows
from tokentilt.relying.result import RelianceResult
from tokentilt.relying.search import search
from tokentilt.report.citations import Citations, shown_fields
from tokentilt.report.notes import for_users, in_words, say_note
from tokentilt.result import JudgeResult, Result
from tokentilt.run.advised import with_audited_options
from tokentilt.run.explaining import describe
from tokentilt.run.lengths import check_lengths
from tokentilt.run.preparation import prepare
from tokentilt.run.record import record_of
from tokentilt.run.removal import outputs_of_removals, with_removals
from tokentilt.run.resuming import WorkFolder, resuming
from tokentilt.run.serving import announce, requests_to_explain, say_requests_sent
from tokentilt.store import attributions

Methods = Sequence[Any] | Mapping[str, Any] | None


def _warn(note: Note) -> None:
    """Show a note as a warning, at the line of the user's call."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    own = takewhile(lambda name: name.partition(".")[0] in ("tokentilt", "contextlib"), modules)
    warnings.warn(spelled_out(in_words(note)), stacklevel=len(list(own)) + 1)


def _variable(data: Any) -> object:
    """Return what `python_call` shows by its keyword's name and not by its value; or None for None."""
    return None if data is None else object()


def explain(
    model: Any,
    texts: Any,
    methods: Methods = None,
    tokenizer: Any = None,
    labels: Any = None,
    seed: int = 0,
    *,
    target: str = "predicted",
    evidence: bool | None = None,
    work_folder: WorkFolder = None,
    **options: Unpack[ModelKeywords],
) -> pd.DataFrame:
    """Score every token of every text under each method.

    Args:
        model: A Hub id, a folder, or a loaded Hugging Face model or pipeline, which is left as it was.
            Or a function from texts to probabilities, an object with `predict_proba`, or `file.py:name`.
            Or `openai:NAME`, a model behind the server at `base_url`.
        texts: Strings or pairs of strings, or a table of them, such as a DataFrame or a list of mappings.
            Its `text` may be a list of passages. docs/formats.md has all the forms.
        methods: A list of names or `Method`s, or a mapping of names to options.
            Or an audit's `recommended`, which brings the audit's options. Default: the six of Kamp et al.
        tokenizer: A Hub id, a folder or a loaded tokenizer, where the model has none of its own.
        labels: Each text's class, by name or by number.
        seed: Seeds the methods that sample.
        target: The class to explain: "predicted", "gold" for each text's label, or a class's name.
        evidence: Whether to delete each explanation's top units, and add what the model then says. That takes
            up to five more passes for each text and method. Default: only if `greedy` is among the methods.
        work_folder: Keeps the finished work, so that the same call goes on after an interruption.
        **options: How the model is asked, and what is explained. The most used are `classes`, `prompt`
            and `max_length`; `unit`, for words, sentences or paragraphs; `windows`, for texts past the
            model's limit; `foil`, for the log-odds against another class; and `generate` or `answer`, for
            a language model's answer. docs/models.md explains them all.

    Returns:
        One row for each token and method. With a larger `unit`, a row is one of those.

    Raises:
        InputError: An argument cannot be used. The message says what to change.

    Example:
        rows = tokentilt.explain("my-model", ["Lovely soup."], methods={"lime": {"samples": 200}})
    """
    asked = with_audited_options(methods, model, options)
    request = ModelRequest.parse({**asked, "model": model, "tokenizer": tokenizer, "seed": seed})
    with Progress(show_note=_warn) as progress:
        loaded, kept, chosen = prepare(request, texts, labels, methods, target, progress)
        check_lengths(loaded.engine, kept, chosen, progress.note)
        counts = {name: method.instances or len(kept) for name, method in chosen.items()}
        if evidence is None:
            evidence = any(isinstance(method, Greedy) for method in chosen.values())
        with resuming([loaded], work_folder, progress.note):
            if loaded.server:
                requests = requests_to_explain(
                    loaded.engine, kept, chosen, outputs_of_removals(loaded.engine) if evidence else 0
                )
                announce(loaded.engine, kept, requests, requests)
            runner = loaded.runner(kept, chosen)
            runner.extend(counts, progress)
            cells = {name: runner.rows(name, count) for name, count in counts.items()}
            rows = attributions.to_frame(table for table, _ in cells.values())
            if evidence:
                rows = with_removals(loaded.engine, kept, rows)
        records = {name: record for name, (_, record) in cells.items()}
        for name, record in records.items():
            if record["skipped"]:
                progress.note(Note("skipped_texts", method=name, count=record["skipped"]))
        for note in caveat_notes(rows):
            progress.note(note)
    if loaded.server:
        say_requests_sent(loaded.server)
    given = {
        "methods": methods,
        "labels": _variable(labels),
        "target": None if target == "predicted" else target,
        "seed": seed or None,
    }
    rows.attrs["tokentilt"] = {"methods": records, **for_users(progress.notes), "title": loaded.title}
    rows.attrs["tokentilt"]["invocation"] = python_call("explain", [model], given | asked)
    if loaded.origin.is_named:
        rows.attrs["tokentilt"]["record"] = record_of(loaded, kept, work_folder is not None).model_dump()
    return rows


def cite(
    model: Any,
    texts: Any,
    methods: Methods = None,
    tokenizer: Any = None,
    *,
    seed: int = 0,
    work_folder: WorkFolder = None,
    **options: Unpack[ModelKeywords],
) -> Citations:
    """Find the sources that an answer rests on, by removing them until the model says something else.

    Args:
        model: A language model: a Hub id, a folder, or a loaded model or pipeline. Or `openai:NAME`, behind
            the server at `base_url`. Or, with `outcome`, a function that returns a reply for each input.
        texts: The contexts, as in `explain`. The sources are a text's passages if it is a list, and
            otherwise its sentences. Of a conversation, they are the turns, the tool results and the lines of
            the system prompt.
        methods: One method that proposes sources, such as an audit's `recommended`. Default: `greedy`.
        tokenizer: As in `explain`.
        seed: Seeds the method.
        work_folder: Keeps the finished work, so that the same call goes on after an interruption.
        **options: As in `explain`. `outcome` says which claim matters, such as "24 episodes"; by default it
            is the words that depend on the context. The answer is the model's own, unless `answer` names the
            key or column that holds one.

    Returns:
        The citations, which show themselves. `.citations` has a row for each sentence and source, `.spans`
        says which words come from which source, and `.changes` what the model says without the cited ones.

    Example:
        tokentilt.cite("my-llm", [{"ask": "Who?", "text": ["One.", "Two."]}], prompt="{text}\\n{ask}")
    """
    asked = with_audited_options(methods, model, options)
    request = CitingRequest.parse({**asked, "model": model, "tokenizer": tokenizer, "seed": seed})
    choice = "greedy" if methods is None else methods
    if len(named := resolve(choice)) > 1:
        raise InputError(
            f"`cite` takes one method, and got {', '.join(named)}. Choose one, as an audit advises."
        )
    with Progress(show_note=_warn) as progress:
        loaded, kept, chosen = prepare(request, texts, None, choice, "predicted", progress)
        check_lengths(loaded.engine, kept, chosen, progress.note)
        ((name, method),) = chosen.items()
        answers: list[Rows] = []
        with resuming([loaded], work_folder, progress.note):
            if loaded.server:
                announce(loaded.engine, kept, most_outputs(loaded.engine, kept, method))
            for done, text in enumerate(kept):
                progress("citing", done, len(kept))
                answers += cite_document(loaded.engine, text, name, method, seed)
            progress("citing", len(kept), len(kept))
        tables = as_tables(answers)
        for note in caveat_notes(tables.citations):
            progress.note(note)
    if loaded.server:
        say_requests_sent(loaded.server)
    citing = describe(loaded.engine, method) | loaded.engine.request.model_dump(include={"outcome"})
    provenance = record_of(loaded, kept, work_folder is not None)
    record = {"citing": citing, **for_users(progress.notes), "record": provenance.model_dump()}
    record["invocation"] = python_call("cite", [model], {"methods": methods, "seed": seed or None, **asked})
    for table in tables:
        table.attrs["tokentilt"] = record
    slots = other_slots(request.prompt or "", request.system)
    fields = {text.instance: shown_fields(text, slots) for text in kept}
    return Citations(tables, {rows.instance: rows.answer for rows in answers}, fields)


def analyse(
    rows: pd.DataFrame,
    top_k: int | Sequence[int] = 1,
    js_base: float | str = 2,
    **settings: Unpack[AnalysisKeywords],
) -> Result:
    """Reduce attribution rows to tables of position bias, lexical bias, agreement and checks.

    Args:
        rows: From `explain`, or from anywhere, with the columns method, instance, position, token and score.
        top_k: How many top tokens of each text are counted: a number, or a list. Verdicts use the first.
        js_base: The base of the logarithm in the Jensen-Shannon distance: 2 or "e".
        **settings: The other keys of a study's `analysis` section, such as `absolute=True`.

    Returns:
        The tables, with their `verdict` and their report.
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
    passes: int | None = None,
    seed: int = 0,
    target: str = "predicted",
    swap: bool = False,
    analysis: Mapping[str, Any] | None = None,
    work_folder: WorkFolder = None,
    **options: Unpack[ModelKeywords],
) -> Result:
    """Find out which attribution method can be trusted on this model and these texts.

    It tests the model itself, compares the methods in rounds on the same texts, and tests the best for
    position bias.

    Args:
        model: As in `explain`.
        texts: As in `explain`. A seeded sample of them is used.
        methods: The candidates, as in `explain`. Default: a set that suits the model.
        tokenizer: As in `explain`.
        labels: Each text's class, by name or by number. With them, accuracy is measured too.
        instances: Give every method this many texts, in place of `minutes` or `passes`.
        minutes: About how long the audit may take. The model is timed, and this is turned into `passes`.
        passes: The budget of forward passes, in place of `minutes`. The same budget gives the same steps.
        seed: Seeds the sample of texts, the shuffled control and the methods.
        target: The class to explain: "predicted", "gold" for each text's label, or a class's name.
        swap: Test the model as a judge of pairs, in both orders.
        analysis: The keys of a study's `analysis` section.
        work_folder: Keeps the finished work, so that the same call goes on after an interruption.
        **options: As in `explain`.

    Returns:
        The tables and the report. `verdict` says which method to use, and `recommended` is the `methods`
        argument that applies it.
    """
    request = ModelRequest.parse({**options, "model": model, "tokenizer": tokenizer, "seed": seed})
    amounts = AuditOptions.parse(
        {
            "instances": instances,
            "minutes": minutes,
            "passes": passes,
            "analysis": analysis or {},
            "swap": swap,
            "default_methods": methods is None,
        }
    )
    with Progress(show_note=say_note) as progress:
        usual = ANSWER_METHODS if request.has_answers else AUDIT_METHODS
        choice = usual if methods is None else methods
        prepared = prepare(
            request,
            texts,
            labels,
            choice,
            target,
            progress,
            are_swapped=amounts.swap,
            enough=most_texts(amounts),
            prefers_sentences=request.has_answers,
        )
        result = Result._of(run_audit(prepared, amounts, progress, work_folder))
    given = {"methods": methods, "labels": _variable(labels), **amounts.limits, "swap": swap or None}
    given |= {"target": None if target == "predicted" else target, "analysis": analysis, "seed": seed or None}
    result.metadata.model = model if isinstance(model, str) else ""
    result.metadata.invocation = python_call("audit", [model], given | options)
    return result


def judge(
    model: Any,
    texts: Any,
    labels: Any = None,
    *,
    tokenizer: Any = None,
    instances: int = 512,
    seed: int = 0,
    work_folder: WorkFolder = None,
    **options: Unpack[ModelKeywords],
) -> Result:
    """Test a judge alone: for the effects of order and of length, for consistency, and against labels.

    Args:
        model: The judge, as in `explain`. Or None, if `texts` holds its recorded verdicts.
        texts: Pairs, or single texts for a judge that grades one, as in `explain`. Recorded verdicts are a
            table with `verdict` and `verdict_swapped`, which name the winning place in each order.
            docs/judges.md has the other forms.
        labels: The right verdict on each pair or text: a class, by name or by number, or a grade.
        tokenizer: As in `explain`.
        instances: The most pairs or texts that a model is asked about.
        seed: Seeds that sample.
        work_folder: Keeps the finished work, so that the same call goes on after an interruption.
        **options: As in `explain`. The first of `classes` says that the first text wins, and the second that
            the second does. `outcome` reads the verdict from a whole reply. With `score`, it is a grade.

    Returns:
        A result whose `verdict` says what to do. `diagnostics` has a row for each test, and `verdicts` one
        for each pair or text.

    Example:
        tokentilt.judge(None, [{"verdict": "A", "verdict_swapped": "B"}], classes=["A", "B"])
    """
    request = ModelRequest.parse({**options, "model": model, "tokenizer": tokenizer, "seed": seed})
    with Progress(show_note=say_note) as progress:
        result = JudgeResult._of(run_tests(request, texts, labels, instances, progress, work_folder))
    given = {"labels": _variable(labels), "instances": instances, "seed": seed or None}
    result.metadata.invocation = python_call("judge", [model], given | options)
    return result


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
    **options: Unpack[ModelKeywords],
) -> RelianceResult:
    """Find the words and short phrases that a model relies on.

    It looks for candidates in the attributions of some texts, and tests them on the others, by removing and
    inserting them.

    Args:
        model: As in `explain`.
        texts: As in `explain`.
        against: A second model, to set beside the first.
        tokenizer: As in `explain`, for both models.
        labels: Each text's class, by name or by number. With them, accuracy is measured too.
        method: The attribution method that finds the candidates. Default: one that suits the model.
        candidates: The most phrases that are tested.
        minutes: About how long it may take. None sets no limit.
        phrases: A list or a file of phrases. They are tested on all the texts, in place of a search and
            without the default time limit. The members of a list within it are exchanged for each other.
        seed: Seeds the order of the texts and the edits.
        work_folder: Keeps the finished work, so that the same call goes on after an interruption.
        **options: As in `explain`, for both models.

    Returns:
        The tables and the page. `phrases` has a row for each tested phrase.

    Example:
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
    notes: list[Note] = []
    choice = finders(method, phrases is not None)
    amounts = search_options({"candidates": candidates, "minutes": minutes, "phrases": phrases}, notes)
    texts = list(texts) if isinstance(texts, Iterator) else texts  # each model reads them
    with Progress(show_note=say_note) as progress:
        for note in notes:
            progress.note(note)
        prepared = [prepare(request, texts, labels, choice, "predicted", progress)]
        if prepared[0].model.engine.traits.has_conversations:
            raise InputError("`reliance` edits single texts, and takes no conversation. Use `cite`.")
        if against is not None:
            prepared.append(prepare(request.for_model(against), texts, None, choice, "predicted", progress))
        result = search(prepared, amounts, progress, work_folder)
    given = {"labels": _variable(labels), "method": method, "phrases": phrases, "seed": seed or None}
    models = [model] if against is None else [model, against]
    result.metadata.invocation = python_call("reliance", models, given | options)
    return result
