"""Taking over the work that format version 2 left beside an audit or a search, by that version's keys."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from tokentilt import methods
from tokentilt.core.texts import Text
from tokentilt.engine.memory import Memory
from tokentilt.models.functions import source_of
from tokentilt.run import explaining
from tokentilt.run.evidence import Evidence
from tokentilt.run.model import LoadedModel
from tokentilt.run.runner import Runner
from tokentilt.store import parquet
from tokentilt.store.files import digest, if_sound


def take_audit(model: LoadedModel, given: list[Text], probe: Runner, tests: Evidence) -> None:
    if (
        model.engine.foil
        or not model.work_folder
        or not any((root := model.work_folder.parent).glob("journal-*.json"))
    ):
        return
    key, precision = digest(_key(model), model.seed, given), model.engine.task.settings().get("precision", "")
    settings = tests.settings
    moving = settings.faithfulness.cutoffs, settings.top_k[0], settings.absolute, settings.sanity
    for name, method in probe.methods.items():
        for runner in (tests.runner, probe):
            scoring = methods.identity(method), precision, method.sampling and runner.reruns
            _take_scores(root / name / digest(1, key, digest(runner.design, 2), scoring), model, runner, name)
        if (earlier := tests.files[name].with_stem(digest(3, tests.runner.run, moving))).exists():
            earlier.replace(tests.files[name])


def take_search(model: LoadedModel, runner: Runner) -> None:
    if model.work_folder and (root := model.work_folder.parent / "reliance").is_dir():
        ((name, method),) = runner.methods.items()
        key = digest(1, _key(model), digest(model.seed, runner.texts), (methods.identity(method), "", False))
        _take_scores(root / key, model, runner, name)


def take_answers(model: LoadedModel, rivals: Sequence[LoadedModel], memory: Memory) -> None:
    """It kept outputs, from which a softmax's logits cannot be had. Two rivals may have shared its key."""
    head, root = model.engine.task.head, (model.work_folder or Path()).parent / "reliance"
    if head == "softmax" or model.untrained or not any(root.glob("answers-*")):
        return
    folder = root / f"answers-{digest(1, _key(model))}"
    for piece in _pieces(folder) if [*map(_key, rivals)].count(_key(model)) == 1 else ():
        inputs = model.engine.whole_inputs([Text(tuple(segments)) for segments in piece["segments"]])
        outputs = np.stack(piece["outputs"])
        memory.keep(inputs, outputs if head == "identity" else logit(outputs.clip(1e-15, 1 - 1e-15)), 0)
    shutil.rmtree(folder, ignore_errors=True)


def _key(model: LoadedModel) -> str:
    engine, task, answers = model.engine, model.engine.task, None
    if model.made_by_code is not None:
        logits = engine.predict(engine.encode(model.first_texts))
        of_function = source_of(model.made_by_code), engine.outputs(logits).round(4).tolist()
        answers = of_function if task.settings().get("task") == "function" else logits.round(3).tolist()
    return digest(model.identity()["files"], engine.settings(), task.classes, answers)


def _pieces(folder: Path) -> list[Any]:
    tables = (if_sound(parquet.read, file) for file in folder.glob("*.parquet"))
    return [table.to_pandas() for table in tables if table]


def _take_scores(folder: Path, model: LoadedModel, runner: Runner, name: str) -> None:
    """The scores of the user's own code count only if it still predicts their texts as it did."""
    if not folder.is_dir() or runner.folders[name].exists():
        return
    for piece in _pieces(folder) if model.made_by_code is not None else ():
        first = piece.groupby("instance")[["target", "probability"]].first()
        texts = [text for text in runner.texts if text.instance in first.index]
        for text in explaining.encode(model.engine, texts):
            target, probability = first.loc[text.source.instance]
            if not np.isclose(model.engine.outputs(text.logits)[int(target)], probability):
                return
    runner.folders[name].parent.mkdir(exist_ok=True)
    folder.rename(runner.folders[name])
