"""The whole search: find phrases on one part of the texts, and test them on the other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokentilt import methods
from tokentilt.config.reliance import Reliance
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.core.texts import Text
from tokentilt.phrases import candidates, comparing, effects, trials
from tokentilt.phrases.budget import Budget
from tokentilt.phrases.models import ComparedModel
from tokentilt.phrases.passages import Passage, passage
from tokentilt.phrases.result import RelianceResult
from tokentilt.store.files import digest

MOST_TEXTS = 10_000
_EXPLAINED_SHARE = 0.4
# The share of the time by which each stage ends, and its texts or phrases in a round.
_PREDICTING, _FINDING, _CONFIRMING = (0.2, 32), (0.4, 8), (0.97, 2)


def search(
    models: Sequence[ComparedModel],
    classes: list[str],
    texts: Sequence[Text],
    settings: Reliance,
    *,
    seed: int,
    minutes: float | None,
    notes: list[str],
    progress: Progress,
    work_folder: Path | None = None,
) -> RelianceResult:
    """With a `work_folder`, finished work is kept there, and a second call goes on from it."""
    passages = _passages(models, texts, seed, notes)
    decided_by = [(one.key, one.order, methods.identity(one.method)) for one in models]
    record = work_folder and work_folder / f"counts-{digest(decided_by, texts, settings, seed, minutes)}.json"
    budget = Budget(minutes, record, progress)
    ordered = [one.text for one in passages]

    def predict(count: int) -> list[np.ndarray]:
        return [one.outputs([text.segments for text in ordered[:count]]) for one in models]

    predictions = predict(0)
    if not models[0].scores and (len(models) > 1 or any(t.label is not None for t in ordered)):
        predictions = predict(budget.spend("predicting", *_PREDICTING, len(ordered), predict))

    explained, count = _explain(models, passages, settings, seed, budget)
    held_out = passages[count:]
    chosen = candidates.strongest(explained, held_out, len(classes), settings.candidates)
    outcomes: list[list[effects.Outcome]] = [[] for _ in models]
    if chosen:
        idle = candidates.idle_words(explained, chosen)
        outcomes = _experiment(models, chosen, held_out, idle, settings, seed, budget)

    tables = _tables(models, classes, outcomes, len(held_out))
    tables["models"] = comparing.model_rows(models, ordered, predictions)
    highlights = []
    if len(models) > 1:
        tables["changes"] = effects.change_rows(outcomes[0], outcomes[1], classes)
        tables["flips"] = comparing.flip_rows(ordered, predictions, classes)
        highlights = comparing.highlights(models, ordered, tables["flips"], classes, seed)
    about = {
        "models": [_describe(one) for one in models],
        "classes": classes,
        "scores": models[0].scores,
        "settings": {**settings.model_dump(), "seed": seed, "minutes": minutes},
        "texts": {"explained": count, "held_out": len(held_out), "predicted": len(predictions[0])},
        "cut_short": budget.cut_short,
        "notes": notes,
    }
    return RelianceResult.of(tables, about, highlights)


def _passages(
    models: Sequence[ComparedModel], texts: Sequence[Text], seed: int, notes: list[str]
) -> list[Passage]:
    """In random order. Copies of a text, or the texts of a group, would not be independent trials."""
    shuffled = [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))]
    distinct = list({text.segments if text.group is None else text.group: text for text in shuffled}.values())
    if len(distinct) < len(texts):
        notes.append(f"{len(texts) - len(distinct)} of {len(texts)} texts repeat another, and were skipped.")
    if len(distinct) > MOST_TEXTS:
        notes.append(f"A random {MOST_TEXTS:,} of the {len(distinct):,} texts were used.")
    encodings = list(zip(*(one.subject.engine.encode(distinct[:MOST_TEXTS]) for one in models), strict=True))
    if cut := sum(any(tokens.truncated for tokens in own) for own in encodings):
        notes.append(f"{cut} texts were cut to the length limit; only the words that are read count.")
    passages = [found for own in encodings if (found := passage(own)).words]
    if not passages:
        raise InputError("The tokenizer finds no word in these texts. Check the text column.")
    return passages


def _explain(
    models: Sequence[ComparedModel], passages: list[Passage], settings: Reliance, seed: int, budget: Budget
) -> tuple[list[list[candidates.Explained]], int]:
    """Each model's word scores for the first texts, and how many those are."""
    runners = [one.runner([own.text for own in passages], seed) for one in models]

    def work(count: int) -> None:
        for one, runner in zip(models, runners, strict=True):
            runner.extend({one.method_name: count}, lambda *_: None)

    most = min(settings.explained, max(1, int(_EXPLAINED_SHARE * len(passages))))
    count = budget.spend("finding phrases", *_FINDING, most, work)
    pairs = zip(models, runners, strict=True)
    return [candidates.by_word(one.rows(runner, count), passages) for one, runner in pairs], count


def _experiment(
    models: Sequence[ComparedModel],
    chosen: list[candidates.Candidate],
    held_out: list[Passage],
    idle: candidates.Idle,
    settings: Reliance,
    seed: int,
    budget: Budget,
) -> list[list[effects.Outcome]]:
    """Each model's outcome for each phrase that there is time for.

    The strongest come first, and each gets all its trials: many phrases with few trials would confirm none.
    """
    planned = trials.plan(chosen, held_out, idle, settings.trials, seed)

    def work(count: int) -> None:
        due = [trial for own in planned[:count] for trial in own]
        for one in models:
            one.outputs([text for trial in due for text in (trial.original, trial.edited, trial.control)])

    count = budget.spend("testing phrases", *_CONFIRMING, len(chosen), work)
    return [
        [
            effects.Outcome(
                candidate,
                own,
                one.outputs([trial.original for trial in own]),
                one.outputs([trial.edited for trial in own]),
                one.outputs([trial.control for trial in own]),
                one.scores,
            )
            for candidate, own in zip(chosen[:count], planned, strict=False)
            if own
        ]
        for one in models
    ]


def _tables(
    models: Sequence[ComparedModel], classes: list[str], outcomes: list[list[effects.Outcome]], held_out: int
) -> dict[str, list[dict[str, Any]]]:
    tables: dict[str, list[dict[str, Any]]] = {"phrases": [], "examples": []}
    for one, own in zip(models, outcomes, strict=True):
        tables["phrases"] += [
            {"model": one.name, **row} for row in effects.phrase_rows(own, classes, held_out)
        ]
        for outcome in own:
            tables["examples"] += [
                {"model": one.name, **row} for row in effects.example_rows(outcome, classes)
            ]
    return tables


def _describe(one: ComparedModel) -> Mapping[str, Any]:
    return {
        "name": one.name,
        "untrained_head": one.subject.untrained,
        "outputs": len(one.order),
        "method": one.method_name,
        "options": one.method.options(),
        "task": one.subject.engine.task.settings(),
    }
