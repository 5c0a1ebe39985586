"""The audit of one classifier: which method to use, within a time budget."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from tokentilt import methods
from tokentilt.analysis.accuracy import classification_scores
from tokentilt.auditing import forecast
from tokentilt.auditing.costs import NATURAL
from tokentilt.auditing.ending import record_ending
from tokentilt.auditing.interim import InterimAnalysis
from tokentilt.auditing.limits import limits
from tokentilt.auditing.rounds import SHUFFLED_ROUNDS, Rounds, evenly
from tokentilt.auditing.state import AuditState
from tokentilt.config.study import Analysis
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note, distinct
from tokentilt.core.progress import Progress, duration, say
from tokentilt.core.settings import Settings
from tokentilt.datasets.splits import sampling_order
from tokentilt.methods.base import Method
from tokentilt.methods.surrogate import Lime
from tokentilt.run import explaining, swapping
from tokentilt.run.lengths import check_lengths, check_rankable, check_readable
from tokentilt.run.model import LoadedModel
from tokentilt.run.preparation import Prepared
from tokentilt.run.record import record_of
from tokentilt.run.resuming import WorkFolder, resuming
from tokentilt.run.serving import announce
from tokentilt.store.metadata import Metadata, RunMetadata, TextCounts
from tokentilt.store.results import Tables

_SANITY = 4
_LIME_SAMPLES = 1000  # unless asked otherwise: at 5000, one long review costs as much as a whole audit
_SCORED = 512  # labelled texts on which accuracy is measured
AUDIT_METHODS = (*methods.DEFAULT_METHODS, "occlusion", "quick_shap", "quick_int_grad", "random")
# A context is long and a language model large, so the methods with hundreds of passes must be asked for.
ANSWER_METHODS: dict[str, Any] = {
    **{name: {} for name in ("occlusion", "lasso", "vanilla_grad", "grad_x_input", "word_overlap", "random")},
    "attention": {"layers": "all"},
}
AUDIT_MINUTES = 8.0


class AuditOptions(Settings):
    instances: PositiveInt | None = None
    minutes: PositiveFloat = AUDIT_MINUTES
    analysis: Analysis = Analysis()
    swap: bool = False
    default_methods: bool = False  # whether the caller named none


def run_audit(
    prepared: Prepared, options: AuditOptions, progress: Progress, work_folder: WorkFolder
) -> Tables:
    """Run an audit: test the model for faults, compare the methods on it, and return all tables.

    With `options.instances`, every method gets that many texts. Otherwise the methods are compared in rounds
    within `options.minutes`. Valid work in `work_folder` is reused.
    """
    model = prepared.model
    given = prepared.documents
    chosen = within_reach(prepared.methods)
    settings = options.analysis
    instances = options.instances
    if "sanity" not in settings.model_fields_set:
        settings = settings.model_copy(update={"sanity": _SANITY})
    # Draw as many texts as any step can use, and check them before any long work.
    texts = sampling_order(given, model.seed)[: max(instances or 0, SHUFFLED_ROUNDS[-1])]
    check_readable(model.engine, texts, progress.note)
    readable = [text for text in model.engine.read(texts) if model.engine.can_read(text)]
    encoded = [text for text in readable if not text.is_empty]
    if not encoded:
        raise InputError("The tokenizer finds no token in these texts. Check the text column.")
    if len(encoded) < len(readable):
        progress.note(Note("no_tokens", count=len(readable) - len(encoded)))
    if options.default_methods:
        chosen = _with_methods_for(model.engine.unit, chosen, max(text.size for text in encoded))
    settings.check_unit(model.engine.unit)
    if options.swap:
        swapping.check_classes(model.engine.target)
    check_rankable(model.engine, [text.document for text in encoded])
    check_lengths(model.engine, [text.document for text in encoded], chosen, progress.note)
    run = RunMetadata(
        record=record_of(model, given, minutes=None if instances else options.minutes, instances=instances),
        texts=TextCounts(given=len(given)),
        options=list(model.options),
        revisions={model.name: model.revision},
        titles={model.name: model.title},
        swapped=[model.name] if options.swap else [],
    )
    with resuming([model], work_folder, progress.note):
        scope = {
            name: (methods.identity(method, model.engine.unit), method.instances)
            for name, method in chosen.items()
        }
        clock = model.clock(
            options.minutes, given, scope, settings.model_dump(exclude={"reference"}), instances
        )
        state = AuditState(model, given, encoded, chosen, settings, clock, progress, instances, options.swap)
        if resumed := state.resume():
            say(f"{resumed} explanations are already done.")
        if not instances and (warning := forecast.warning(state)):
            say(warning)
        if model.server:
            _announce(model, state, instances)
        state.diagnose()
        interim = InterimAnalysis(state, run, _model_row(model, _scored_texts(model, state)))
        if instances:
            result = evenly(state, interim, instances)
        else:
            say(f"Estimated time: up to {duration(clock.budget)}. Methods that are clearly beaten drop out.")
            rounds = Rounds(state, interim)
            result = rounds.run()
            record_ending(result, state, rounds.ran_out_of_budget)
    _complete_metadata(result.metadata, model, given, progress.notes)
    result.metadata.limits = {NATURAL: {model.name: limits(state, given, instances)}}
    result._plug_ins = {  # the result keeps the user's own methods, which have no built-in name
        name: one for name, one in chosen.items() if type(one) not in methods.METHODS.values()
    }
    return result


def _complete_metadata(
    metadata: Metadata, model: LoadedModel, given: list[Document], notes: list[Note]
) -> None:
    """Add to an audit's `metadata` the run's notes and the number of requests sent to a server.

    If the model was tested as a judge, also give its example pairs the user's ids from `given`.
    """
    metadata.notes = distinct([*notes, *metadata.notes])
    if model.server:
        metadata.requests = {model.name: model.server.sent}
    if judge := metadata.judge_of(NATURAL, model.name):
        ids = {text.instance: text.id for text in given}
        for pair in judge.clearest:
            pair.id = ids[pair.instance]


def _announce(model: LoadedModel, state: AuditState, instances: int | None) -> None:
    """Print how many requests the audit will send, and stop if the server's limit allows too few.

    With `instances`, the limit must cover all the work. Under a time budget (None), it need cover only the
    essential diagnostics and the cheapest method's first texts.
    """
    requests = state.diagnosing.requests() + state.costs.requests(instances)
    fewest = state.diagnosing.requests(fewest=True) + state.costs.fewest_requests()
    announce(model.engine, state.texts, requests, requests if instances else fewest)


def _scored_texts(model: LoadedModel, state: AuditState) -> list[Document]:
    """Return the texts on which the model's accuracy is measured.

    A served model, or a judge of pairs, gets only the texts that the diagnostics run it on anyway.
    """
    subject = state.diagnosing.subject
    if model.server or subject.is_judge:
        return subject.texts[: state.diagnosing.most_texts]
    return state.texts[:_SCORED]


def _with_methods_for(unit: str, chosen: dict[str, Method], longest: int) -> dict[str, Method]:
    """Return the `chosen` methods, plus lasso and exact_shap if the unit is larger than a token.

    Either is left out if it cannot take a text of `longest` units. Both get the first chosen method's target.
    """
    added = methods.resolve(["lasso", "exact_shap"], str(next(iter(chosen.values())).target))
    return chosen | {
        name: one for name, one in added.items() if unit != "token" and not one.why_too_long(longest)
    }


def within_reach(chosen: dict[str, Method]) -> dict[str, Method]:
    """Return the methods, with LIME's samples limited unless the caller has set them."""
    return {
        name: method.model_copy(update={"max_samples": _LIME_SAMPLES})
        if isinstance(method, Lime) and "max_samples" not in method.model_fields_set
        else method
        for name, method in chosen.items()
    }


def _model_row(model: LoadedModel, texts: list[Document]) -> pd.DataFrame:
    """Return the audit's `models` table: one row, with the model's accuracy on the labelled `texts`."""
    row: dict[str, Any] = {"dataset": NATURAL, "model": model.name, "seed": model.seed}
    row["untrained_head"] = model.origin.untrained
    labelled = [text for text in texts if text.label is not None]
    if labelled:
        encoded = explaining.encode(model.engine, labelled)
        gold, predicted = np.array([(text.document.label, text.predicted) for text in encoded]).T
        row |= classification_scores(gold, predicted)
    return pd.DataFrame([row])
