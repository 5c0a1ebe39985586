"""The audit of one classifier: which method to use, within a time budget."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from tokentilt import methods
from tokentilt.analysis.accuracy import classification_scores
from tokentilt.auditing.rounds import PROBES, Rounds, evenly
from tokentilt.auditing.standings import Standings
from tokentilt.auditing.state import NATURAL, AuditState
from tokentilt.config.study import Analysis
from tokentilt.core.cells import Run
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress, duration
from tokentilt.core.settings import Settings
from tokentilt.core.texts import Text
from tokentilt.datasets.splits import sampling_order
from tokentilt.methods.base import Method
from tokentilt.methods.surrogate import Lime
from tokentilt.run import explaining
from tokentilt.run.inputs import LoadedModel
from tokentilt.store.files import digest
from tokentilt.store.results import Tables

_SANITY = 4
_LIME_SAMPLES = 1000  # unless asked otherwise: at 5000, one long review costs as much as a whole audit
_SCORED = 512  # labelled texts on which accuracy is measured
AUDIT_METHODS = (*methods.DEFAULT_METHODS, "occlusion", "quick_shap", "quick_int_grad", "random")
AUDIT_MINUTES = 8.0


class AuditOptions(Settings):
    seed: NonNegativeInt = 0
    instances: PositiveInt | None = None
    minutes: PositiveFloat = AUDIT_MINUTES


def run_audit(
    subject: LoadedModel,
    texts: list[Text],
    chosen: dict[str, Method],
    settings: Analysis,
    *,
    seed: int,
    instances: int | None,
    minutes: float,
    notes: list[str],
    say: Callable[[str], None],
    progress: Progress,
    work_folder: Path | None = None,
) -> Tables:
    """With a `work_folder`, finished shards are kept there, and a second call goes on from them."""
    engine, given = subject.engine, len(texts)
    if "sanity" not in settings.model_fields_set:
        settings = settings.model_copy(update={"sanity": _SANITY})
    key = digest(subject.fingerprint(), seed, texts) if work_folder else ""
    texts = sampling_order(texts, seed)[: max(instances or 0, PROBES[-1])]
    encoded = [text for text in engine.encode(texts) if not text.special.all()]
    if not encoded:
        raise InputError("The tokenizer finds no token in these texts. Check the text column.")
    if len(encoded) < len(texts):
        notes.append(f"{len(texts) - len(encoded)} texts have no token, and were skipped.")

    run, chosen = Run(NATURAL, subject.name, seed), _within_reach(chosen)
    state = AuditState(engine, encoded, chosen, run, settings, progress, work_folder, key, plan=instances)
    if resumed := state.resume():
        say(f"Resuming: {resumed} explanations are already done.")
    about = {"notes": notes, "texts": {"given": given}, "options": subject.options}
    about["revisions"] = {subject.name: subject.revision}
    with state.clock.timing():
        standings = Standings(state, about, _model_row(subject, state.texts, seed))
    if instances:
        seconds = sum(state.seconds(dataset, name, instances) for dataset in state.runners for name in chosen)
        say(f"Estimated time: about {duration(seconds)}, for {min(instances, len(encoded))} texts a method.")
        result = evenly(state, standings, instances)
    else:
        say(f"Estimated time: up to {duration(60 * minutes)}. Methods that are clearly beaten drop out.")
        rounds = Rounds(state, standings, minutes, say)
        result = rounds.run()
        result.about["budget"] = rounds.account(result)
    result._plug_ins = {
        name: one for name, one in chosen.items() if type(one) not in methods.METHODS.values()
    }
    return result


def _within_reach(chosen: dict[str, Method]) -> dict[str, Method]:
    return {
        name: method.model_copy(update={"max_samples": _LIME_SAMPLES})
        if isinstance(method, Lime) and "max_samples" not in method.model_fields_set
        else method
        for name, method in chosen.items()
    }


def _model_row(subject: LoadedModel, texts: list[Text], seed: int) -> pd.DataFrame:
    row: dict[str, Any] = {
        "dataset": NATURAL,
        "model": subject.name,
        "seed": seed,
        "untrained_head": subject.untrained,
    }
    labelled = [text for text in texts[:_SCORED] if text.label is not None]
    if labelled:
        encoded = explaining.encode(subject.engine, labelled)
        gold, predicted = np.array([(text.source.label, text.predicted) for text in encoded]).T
        row |= classification_scores(gold, predicted)
    return pd.DataFrame([row])
