"""The audit of one classifier: which method to use, within a budget."""

from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from tokentilt import methods
from tokentilt.analysis.accuracy import classification_scores
from tokentilt.auditing import forecast
from tokentilt.auditing.budget import Budget, Limit
from tokentilt.auditing.candidates import default_candidates, within_reach
from tokentilt.auditing.costs import NATURAL
from tokentilt.auditing.diagnosing import Diagnosing
from tokentilt.auditing.ending import Ending
from tokentilt.auditing.interim import InterimAnalysis
from tokentilt.auditing.limits import limits
from tokentilt.auditing.planning import SHUFFLED_ROUNDS
from tokentilt.auditing.rounds import even_steps, evenly, in_rounds
from tokentilt.auditing.state import AuditState
from tokentilt.auditing.timing import Timing, timing_of
from tokentilt.config.audit import AuditOptions
from tokentilt.core.documents import Document, family
from tokentilt.core.errors import InputError
from tokentilt.core.grouping import grouped
from tokentilt.core.notes import Note, distinct
from tokentilt.core.progress import Progress, duration, say
from tokentilt.datasets.splits import sampling_order
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.run import explaining, swapping
from tokentilt.run.lengths import check_lengths, check_rankable, check_readable
from tokentilt.run.model import LoadedModel
from tokentilt.run.preparation import Prepared
from tokentilt.run.record import record_of_test
from tokentilt.run.resuming import WorkFolder, resuming
from tokentilt.run.serving import announce
from tokentilt.store.files import digest
from tokentilt.store.metadata import Metadata, RunMetadata, TextCounts
from tokentilt.store.results import Tables

_SANITY = 4
_SCORED = 512  # labelled texts on which accuracy is measured


def most_texts(options: AuditOptions) -> int:
    """Return the most texts that any step of the audit can use."""
    return max(options.instances or 0, SHUFFLED_ROUNDS[-1])


def run_audit(
    prepared: Prepared, options: AuditOptions, progress: Progress, work_folder: WorkFolder
) -> Tables:
    """Run an audit: test the model for faults, compare the methods on it, and return all tables.

    With `options.instances`, every method gets that many texts. Otherwise the methods are compared in rounds
    within `options.passes`, or else `options.minutes`. Valid work in `work_folder` is reused.
    """
    model = prepared.model
    given = prepared.documents
    chosen = within_reach(prepared.methods)
    settings = options.analysis
    instances = options.instances
    if "sanity" not in settings.model_fields_set:
        settings = settings.model_copy(update={"sanity": _SANITY})
    # Draw as many texts as any step can use, and check them before any long work.
    texts = _independent_first(sampling_order(given, model.seed), model.seed)[: most_texts(options)]
    check_readable(model.engine, texts, progress.note)
    readable = [text for text in model.engine.read(texts) if model.engine.can_read(text)]
    encoded = [text for text in readable if not text.is_empty]
    if not encoded:
        raise InputError("The tokenizer finds no token in these texts. Check the text column.")
    if len(encoded) < len(readable):
        progress.note(Note("no_tokens", count=len(readable) - len(encoded)))
    if options.default_methods:
        chosen = default_candidates(chosen, model.engine.unit, max(text.size for text in encoded))
    settings.check_unit(model.engine.unit)
    if options.swap:
        swapping.check_judge(model.engine, texts)
    check_rankable(model.engine, [text.document for text in encoded])
    check_lengths(model.engine, [text.document for text in encoded], chosen, progress.note)
    run = RunMetadata(
        record=record_of_test(model, given, work_folder, **options.limits),
        texts=TextCounts(given=len(given)),
        options=list(model.options),
        revisions={model.name: model.revision},
        titles={model.name: model.title},
        swapped=[model.name] if options.swap else [],
    )
    with resuming([model], work_folder, progress.note):
        timing = None if "passes" in options.limits else _timing(model, given, encoded, chosen, options)
        state = AuditState(model, given, encoded, chosen, settings, timing, progress, instances, options.swap)
        if stored := state.stored_explanations:
            say(f"{stored} explanations are already done.")
        amount, diagnosing = _planned(model, state, options, timing)
        state.diagnose(diagnosing)
        interim = InterimAnalysis(state, run, _model_row(model, _scored_texts(state, diagnosing)))
        if isinstance(amount, Budget):
            standing = in_rounds(state, interim, amount.passes - diagnosing.passes())
            result = interim.tables()
            spent = diagnosing.passes() + state.costs.total(state.work)
            ending = Ending(state, standing, amount, spent)
            ending.record(result.metadata)
            larger_budget = ending.larger_budget
            result.metadata.minutes = options.limits["minutes"]
        else:
            result = evenly(state, interim, amount)
            larger_budget = None
    _complete_metadata(result.metadata, model, given, progress.notes)
    result.metadata.limits = {NATURAL: {model.name: limits(state, diagnosing, given, larger_budget)}}
    result._plug_ins = {  # the result keeps the user's own methods, which have no built-in name
        name: one for name, one in chosen.items() if type(one) not in methods.METHODS.values()
    }
    return result


def _independent_first(documents: list[Document], seed: int) -> list[Document]:
    """Return a random member of each group, then a second of each, and so on. Others keep their order.

    The entities of one text are a group. They count as one text, so the first rounds take only one of them.
    """
    rng = np.random.default_rng(seed)
    groups = grouped(documents, lambda one: ("text", one.instance) if one.group is None else one.group)
    shuffled = [[group[index] for index in rng.permutation(len(group))] for group in groups]
    return [one for turn in zip_longest(*shuffled) for one in turn if one is not None]


def _complete_metadata(
    metadata: Metadata, model: LoadedModel, given: list[Document], notes: list[Note]
) -> None:
    """Add to an audit's `metadata` the run's notes and the number of requests sent to a server.

    If the model was tested as a judge, also give its example pairs the user's ids and fields from `given`.
    """
    metadata.notes = distinct([*notes, *metadata.notes])
    if model.server:
        metadata.requests = {model.name: model.server.sent}
    if judge := metadata.judge_of(NATURAL, model.name):
        judge.describe_pairs(given)


def _timing(
    model: LoadedModel,
    given: list[Document],
    encoded: list[Features],
    chosen: dict[str, Method],
    options: AuditOptions,
) -> Timing:
    """Time the model. The same audit in the same folder reuses that timing, and so takes the same steps."""
    identities = {name: methods.identity(method, model.engine.unit) for name, method in chosen.items()}
    key = digest(model.seed, given, identities, options.limits, model.engine.backend.device_type)
    file = model.work_folder / f"clock-{key}.json" if model.work_folder else None
    return timing_of(model.engine, encoded, {} if options.instances else chosen, file)


def _planned(
    model: LoadedModel, state: AuditState, options: AuditOptions, timing: Timing | None
) -> tuple[Budget | int, Diagnosing]:
    """Return the audit's budget or its `instances`, and the plan of its diagnostics. Say what they will take.

    Raise an error if a server's limit on requests allows too little. With `instances`, it must cover all the
    work. Under a budget, it need cover only the essential diagnostics and the cheapest method's first texts.
    """
    if timing and options.instances:
        diagnosing = Diagnosing(state.subject, options.instances, state.costs.writing)
        passes = diagnosing.passes() + state.costs.of(even_steps(state, options.instances), {})
        if model.server:
            announce(model.engine, state.texts, passes, passes)
        count = min(options.instances, len(state.texts))
        say(
            f"Estimated time: about {duration(passes * timing.seconds_per_pass)}, for {count} texts a method."
        )
        return options.instances, diagnosing
    if timing:
        asked = Budget.of_minutes(options.minutes, timing.seconds_per_pass)
    else:
        asked = Budget(options.passes or 0, Limit.PASSES)
    budget = asked.within_limit_of(model.server)
    diagnosing = Diagnosing(state.subject, budget, state.costs.writing)
    if warning := forecast.warning(state, budget):
        say(warning)
    if model.server:
        most = min(diagnosing.passes() + forecast.most_passes(state), asked.passes)
        announce(
            model.engine, state.texts, most, diagnosing.passes(fewest=True) + forecast.fewest_passes(state)
        )
    time = f"Estimated time: up to {budget.amount(budget.passes)}. " if budget.limit == Limit.MINUTES else ""
    say(
        f"{time}The budget is {budget.passes:,} passes through the model. It ends sooner once more texts "
        "would not change the advice."
    )
    return budget, diagnosing


def _scored_texts(state: AuditState, diagnosing: Diagnosing) -> list[Document]:
    """Return the texts on which the model's accuracy is measured.

    A served model, or a judge of pairs, gets only the texts that the diagnostics run it on anyway.
    """
    subject = state.subject
    if subject.model.server or subject.is_judge:
        return subject.texts[: diagnosing.most_texts]
    return state.texts[:_SCORED]


def _model_row(model: LoadedModel, texts: list[Document]) -> pd.DataFrame:
    """Return the audit's `models` table: one row, with the model's accuracy on the labelled `texts`."""
    row: dict[str, Any] = {"dataset": NATURAL, "model": model.name, "seed": model.seed}
    row["untrained_head"] = model.origin.untrained
    labelled = [text for text in texts if text.label is not None]
    if labelled:
        encoded = explaining.model_inputs(model.engine, labelled)
        gold = np.array([text.document.label for text in encoded])
        families = [family(text.document) for text in encoded]
        row |= classification_scores(gold, model.engine.predicted_classes(encoded), families)
    return pd.DataFrame([row])
