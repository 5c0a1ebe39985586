"""Taking over the unfinished and finished work that format version 2 left in an audit's or a search's folder.

The keys below are that version's, and never change.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from tokentilt import methods
from tokentilt.config.study import Analysis
from tokentilt.core.texts import Text
from tokentilt.engine.memory import Memory
from tokentilt.models.functions import source_of
from tokentilt.run import explaining
from tokentilt.run.evidence import Evidence
from tokentilt.run.opening import LoadedModel
from tokentilt.run.runner import Runner
from tokentilt.store import parquet
from tokentilt.store.files import content_digest, digest, if_sound
from tokentilt.tasks.function import Function


def take_audit(
    folder: Path | None,
    model: LoadedModel,
    given: list[Text],
    runners: Sequence[Runner],
    tests: Evidence,
    settings: Analysis,
) -> None:
    if folder is None or not any(folder.parent.glob("journal-*.json")):
        return
    key, precision = digest(_key(model), model.seed, given), model.engine.task.settings().get("precision", "")
    moving = settings.faithfulness.cutoffs, settings.top_k[0], settings.absolute, settings.sanity
    for runner in runners:
        for name, method in runner.methods.items():
            scoring = methods.identity(method), precision, method.sampling and runner.reruns
            _take_scores(
                folder.parent / name / digest(1, key, digest(runner.design, 2), scoring), model, runner, name
            )
    for file in tests.files.values():
        if (earlier := file.with_stem(digest(3, tests.runner.run, moving))).exists():
            earlier.replace(file)


def take_search(folder: Path | None, model: LoadedModel, runner: Runner) -> None:
    if folder and (folder.parent / "reliance").is_dir():
        ((name, method),) = runner.methods.items()
        key = digest(1, _key(model), digest(model.seed, runner.texts), (methods.identity(method), "", False))
        _take_scores(folder.parent / "reliance" / key, model, runner, name)


def take_answers(root: Path, model: LoadedModel, rivals: Sequence[LoadedModel], memory: Memory) -> None:
    """It kept outputs, from which a softmax's logits cannot be had. Two rivals may have shared its key."""
    head = model.engine.task.head
    if head == "softmax" or model.untrained or not any(root.glob("reliance/answers-*")):
        return
    folder = root / "reliance" / f"answers-{digest(1, _key(model))}"
    if sum(_key(rival) == _key(model) for rival in rivals) == 1:
        for piece in filter(None, (if_sound(parquet.read, file) for file in folder.glob("*.parquet"))):
            inputs = model.engine.whole_inputs([Text(tuple(text)) for text in piece["segments"].to_pylist()])
            outputs = np.array(piece["outputs"].to_pylist())
            memory.keep(inputs, outputs if head == "identity" else logit(outputs.clip(1e-15, 1 - 1e-15)), 0)
    shutil.rmtree(folder, ignore_errors=True)


def _key(model: LoadedModel) -> str:
    engine, task = model.engine, model.engine.task
    answers: Any = None
    if model.made_by_code is not None:
        logits = engine.predict(engine.encode(model.first_texts))
        answers = logits.round(3).tolist()
        if isinstance(task, Function):
            answers = source_of(model.made_by_code), engine.outputs(logits).round(4).tolist()
    files = [content_digest(folder, nested=False) for folder in model.folders]
    return digest(files, task.settings(), task.classes, answers)


def _take_scores(folder: Path, model: LoadedModel, runner: Runner, name: str) -> None:
    """The scores of the user's own code count only if it still predicts their texts as it did."""
    if not folder.is_dir() or runner.folders[name].exists():
        return
    pieces = (
        if_sound(parquet.read, file) for file in folder.glob("*.parquet") if model.made_by_code is not None
    )
    for piece in filter(None, pieces):
        rows = piece.to_pandas().drop_duplicates("instance").set_index("instance")
        for text in explaining.encode(
            model.engine, [one for one in runner.texts if one.instance in rows.index]
        ):
            target, probability = rows.loc[text.source.instance, ["target", "probability"]]
            if not np.isclose(model.engine.outputs(text.logits)[int(target)], probability):
                return
    runner.folders[name].parent.mkdir(exist_ok=True)
    folder.rename(runner.folders[name])
