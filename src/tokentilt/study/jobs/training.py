"""The job that trains a model, or takes one as it is, and measures its accuracy."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from tokentilt.config.models import BiLSTM
from tokentilt.core.documents import Document
from tokentilt.datasets.planting import lacking_one
from tokentilt.datasets.splits import Splits
from tokentilt.engine.core import Engine
from tokentilt.readers import labels
from tokentilt.report.notes import in_words
from tokentilt.run import swapping
from tokentilt.run.serving import announce
from tokentilt.store import layout
from tokentilt.store.files import file_digest, if_sound, read_record, write_record
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job

log = logging.getLogger(__name__)

# What `save_pretrained` may have left of another architecture. Any other file is the user's, and stays.
_CHECKPOINT_FILES = (
    *("model*.safetensors", "model.safetensors.index.json", "config.json", "generation_config.json"),
    *("tokenizer.*", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.*", "merges.txt", "sp*.model", "sentencepiece*.model", "chat_template.jinja"),
)


def train(job: Job) -> None:
    saved = job.saved_work(layout.EPOCHS, job.step.subject)
    # Snakemake deletes the output of a job that is stopped while it works ahead, so a copy is kept.
    copy = saved / f"{job.step.key}.json"
    record = _of_first_seed(job) or _finished_before(job, copy) or _train(job, saved)
    if record["files"]:
        write_record(copy, record)
    write_record(job.output, record)  # last, so that a checkpoint without it counts as absent
    for state in set(saved.glob("*")) - {copy}:
        state.unlink()


def _of_first_seed(job: Job) -> dict[str, Any] | None:
    for file in job.inputs["same_as"]:
        if not (record := read_record(file)).get("seed_matters", True):
            return record | {"key": job.step.key}
    return None


def _finished_before(job: Job, copy: Path) -> dict[str, Any] | None:
    record = if_sound(read_record, copy)
    return None if record is None or opening.damaged_file(job.output.parent, record) else record


def _train(job: Job, saved: Path) -> dict[str, Any]:
    _ = job.process.device  # before torch is imported
    from tokentilt.analysis.accuracy import classification_scores

    plan, run = job.plan, job.step.subject
    spec, splits = plan.model(run.model), Splits.load(job.input("dataset"))
    history, files, untrained = [], {}, False
    if spec.swap:
        swapping.check_pairs(splits.test)
    if opening.is_as_given(plan, run):
        model = opening.open_as_given(job, run)
        engine, untrained = model.engine, model.origin.untrained
        for remark in engine.backend.remarks(splits.test):
            log.warning(in_words(remark))
        if model.server:
            log.warning("Texts go to %s.", model.server.address)
            announce(
                engine, splits.test, opening.estimated_requests(job, engine, splits.test), show=log.warning
            )
    else:
        from tokentilt.models.heads import warn_if_untrained

        network, tokenizer, missing = opening.build(plan, run, splits)
        if spec.train:
            history = _fit(job, network, tokenizer, splits, saved / f"{job.step.key}.pt")
            files = _save(network, tokenizer, job.output.parent)
            network, _ = opening.load(plan, run, job.output.parent)
        else:
            untrained = warn_if_untrained(network, missing)
        engine = opening.as_classifier(job, run, network, tokenizer).engine

    if spec.swap:
        swapping.check_classes(engine.target)
    dataset, where = plan.dataset(run.dataset), f"datasets.{run.dataset} for models.{run.model}"
    gives_score = engine.target.gives_scores and len(engine.target.classes) == 1
    are_places = spec.swap and not getattr(spec, "classes", None)
    order = (
        []
        if gives_score
        else _class_order(splits.classes, list(engine.target.classes), dataset, where, are_places)
    )
    test = [text for text in engine.read(opening.relabel(splits.test, order)) if len(text)]
    gold = np.array([text.document.label for text in test])
    scores = classification_scores(gold, engine.predict(test).argmax(1)) if order else {}
    if scores:
        log.info("test accuracy %.3f, F1 %.3f", scores["accuracy"], scores["f1"])
    record = {
        "key": job.step.key,
        "scores": scores,
        "history": history,
        "class_order": order,
        "untrained_head": untrained,
        "seed_matters": bool(spec.train or untrained),
        "files": files,
    }
    if getattr(dataset, "shortcut", None):
        without_one = [_accuracy(engine, texts) for texts in lacking_one([text.document for text in test])]
        record["shortcut"] = {"whole": scores["accuracy"], "lacking_one": max(without_one)}
    return record


def _accuracy(engine: Engine, texts: list[Document]) -> float:
    return float(np.mean(engine.predict(engine.encode(texts)).argmax(1) == [text.label for text in texts]))


def _fit(job: Job, network: Any, tokenizer: Any, splits: Splits, state: Path) -> list[dict[str, float]]:
    from tokentilt.models import training
    from tokentilt.models.encoding import Encoder

    run = job.step.subject
    spec, pairs = job.plan.model(run.model), len(splits.test[0].segments) == 2
    assert spec.train
    settings = training.resolve(spec.train, isinstance(spec, BiLSTM), pairs)
    encoder = Encoder(tokenizer, network.config, spec.max_length)
    network.to(job.process.device)
    return training.fit(
        network, encoder, splits.train, splits.validation, settings, run.seed, state, job.progress
    )


def _save(network: Any, tokenizer: Any, folder: Path) -> dict[str, str]:
    """Write the checkpoint, and return its files' digests."""
    from tokentilt.models.quieting import quiet

    scratch = folder / ".checkpoint.part"
    shutil.rmtree(scratch, ignore_errors=True)
    for earlier in [file for pattern in _CHECKPOINT_FILES for file in folder.glob(pattern)]:
        earlier.unlink(missing_ok=True)
    try:
        with quiet():
            network.save_pretrained(scratch)
            tokenizer.save_pretrained(scratch)
        files = [file.replace(folder / file.name) for file in sorted(scratch.iterdir()) if file.is_file()]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return {file.name: file_digest(file) for file in files}


def _class_order(names: list[str], classes: list[str], spec: Any, where: str, are_places: bool) -> list[int]:
    """The model's output for each of the dataset's classes."""
    if names == classes or (getattr(spec, "classes", None) and len(names) == len(classes)):
        return list(range(len(names)))
    first = labels.first_number(names, classes, set(), where, are_places)
    return [int(index or 0) for index in labels.match(names, classes, set(), [where] * len(names), first)]
