"""The job that trains a model, or takes one as it is, and measures its accuracy."""

import logging
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokentilt.config.models import BiLSTM
from tokentilt.core.documents import Document
from tokentilt.datasets.planting import lacking_one
from tokentilt.datasets.splits import Splits
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.readers import labels
from tokentilt.report.notes import in_words
from tokentilt.run import swapping
from tokentilt.run.serving import announce
from tokentilt.store import layout
from tokentilt.store.files import file_digest, if_sound, read_record, write_record
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job
from tokentilt.targets.base import Target

log = logging.getLogger(__name__)

# What `save_pretrained` may have left of another architecture. Any other file is the user's, and stays.
_CHECKPOINT_FILES = (
    *("model*.safetensors", "model.safetensors.index.json", "config.json", "generation_config.json"),
    *("tokenizer.*", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.*", "merges.txt", "sp*.model", "sentencepiece*.model", "chat_template.jinja"),
)


class _Ready(NamedTuple):
    """A model that is ready to be tested, and what its record says of its making."""

    engine: Engine
    has_untrained_head: bool
    history: list[dict[str, float]]  # each epoch's scores, if it was trained here
    files: dict[str, str]  # the digests of that training's checkpoint


def train(job: Job) -> None:
    """Train one run's model if the study asks for that, test it, and write its record to the job's output.

    The record holds the test scores and the digests of the checkpoint's files. An existing record is reused
    if the model is the same as the first seed's, or if an earlier job finished this training.
    """
    saved = job.saved_work(layout.EPOCHS, job.step.subject)
    # After training, this job goes on to other steps. If it is stopped then, Snakemake deletes its output,
    # so a copy of the record is kept.
    copy = saved / f"{job.step.key}.json"
    record = _of_first_seed(job) or _finished_before(job, copy) or _train_and_test(job, saved)
    if record["files"]:  # only a model that was trained here has files
        write_record(copy, record)
    write_record(job.output, record)  # last, so that a checkpoint without it counts as absent
    for state in set(saved.glob("*")) - {copy}:  # the saved training states are no longer needed
        state.unlink()


def _of_first_seed(job: Job) -> dict[str, Any] | None:
    """Return the first seed's model record, with this job's key, if the model is the same for every seed.

    Return None if this is the first seed, or if the model has trained or randomly drawn weights.
    """
    for file in job.inputs["same_as"]:
        record = read_record(file)
        if not record.get("seed_matters", True):
            return record | {"key": job.step.key}
    return None


def _finished_before(job: Job, copy: Path) -> dict[str, Any] | None:
    """Return the model record that an earlier job saved at the path `copy`, if that training can be reused.

    Return None if the record is missing or damaged, or if the checkpoint's files no longer match it.
    """
    record = if_sound(read_record, copy)
    if record is None or opening.damaged_file(job.output.parent, record):
        return None
    return record


def _train_and_test(job: Job, saved: Path) -> dict[str, Any]:
    """Train the run's model or load it as it is, evaluate it on the test split, and return its record.

    `saved` is the folder for the training state, from which an interrupted training resumes.
    """
    _ = job.process.device  # claims a GPU, which must happen before torch is imported
    run = job.step.subject
    spec = job.plan.model(run.model)
    splits = Splits.load(job.input("dataset"))
    if spec.swap:  # the model is to be tested as a judge of pairs of texts, in both orders
        swapping.check_pairs(splits.test)
    ready = _take_as_given(job, splits) if opening.is_as_given(job.plan, run) else _build(job, splits, saved)
    engine = ready.engine
    if spec.swap:
        swapping.check_classes(engine.target)

    order = _class_order(job, splits.classes, engine.target)
    test = [text for text in engine.read(opening.relabel(splits.test, order)) if len(text)]
    scores = _test_scores(engine, test) if order else {}
    record = {
        "key": job.step.key,
        "scores": scores,
        "history": ready.history,
        "class_order": order,
        "untrained_head": ready.has_untrained_head,
        "seed_matters": bool(spec.train or ready.has_untrained_head),
        "files": ready.files,
    }
    if scores and getattr(job.plan.dataset(run.dataset), "shortcut", None):
        # Test whether the model needs the whole planted shortcut: remove each of its words in turn, and take
        # the best accuracy that remains.
        variants = lacking_one([text.document for text in test])
        without_one_word = max(_accuracy(engine, documents) for documents in variants)
        record["shortcut"] = {"whole": scores["accuracy"], "lacking_one": without_one_word}
    return record


def _take_as_given(job: Job, splits: Splits) -> _Ready:
    """Load a model that the study neither trains nor alters, and return it ready for testing.

    Log the backend's warnings. For a server, also log its address and the estimated number of requests.
    """
    model = opening.open_as_given(job, job.step.subject)
    engine = model.engine
    for remark in engine.backend.remarks(splits.test):
        log.warning(in_words(remark))
    if model.server:
        log.warning("Texts go to %s.", model.server.address)
        requests = opening.estimated_requests(job, engine, splits.test)
        announce(engine, splits.test, requests, show=log.warning)
    return _Ready(engine, model.origin.untrained, history=[], files={})


def _build(job: Job, splits: Splits, saved: Path) -> _Ready:
    """Build a run's network, train and save it if the study says so, and return it ready for testing.

    `saved` is the folder for the training state, from which an interrupted training resumes.
    """
    from tokentilt.models.heads import warn_if_untrained

    run = job.step.subject
    network, tokenizer, missing = opening.build(job.plan, run, splits)
    history = []
    files = {}
    has_untrained_head = False
    if job.plan.model(run.model).train:
        history = _fit(job, network, tokenizer, splits, saved / f"{job.step.key}.pt")
        files = _save(network, tokenizer, job.output.parent)
        # Reload the checkpoint, so that the test measures the very model that later jobs will load.
        network, _ = opening.load(job.plan, run, job.output.parent)
    else:
        has_untrained_head = warn_if_untrained(network, missing)
    engine = opening.as_classifier(job, run, network, tokenizer).engine
    return _Ready(engine, has_untrained_head, history, files)


def _test_scores(engine: Engine, test: list[Features]) -> dict[str, Any]:
    """Return the model's accuracy and its other scores on the test texts, and log them."""
    from tokentilt.analysis.accuracy import classification_scores

    gold = np.array([text.document.label for text in test])
    scores = classification_scores(gold, engine.predict(test).argmax(1))
    if scores:
        log.info("test accuracy %.3f, F1 %.3f", scores["accuracy"], scores["f1"])
    return scores


def _accuracy(engine: Engine, documents: list[Document]) -> float:
    """Return the share of the documents whose label the model predicts."""
    predicted = engine.predict(engine.encode(documents)).argmax(1)
    return float(np.mean(predicted == [document.label for document in documents]))


def _fit(job: Job, network: Any, tokenizer: Any, splits: Splits, state: Path) -> list[dict[str, float]]:
    """Train the network in place, going on from any saved `state`, and return each epoch's scores."""
    from tokentilt.models import training
    from tokentilt.models.encoding import Encoder

    run = job.step.subject
    spec = job.plan.model(run.model)
    assert spec.train
    pairs = len(splits.test[0].segments) == 2
    settings = training.resolve(spec.train, isinstance(spec, BiLSTM), pairs)
    encoder = Encoder(tokenizer, network.config, spec.max_length)
    network.to(job.process.device)
    return training.fit(
        network, encoder, splits.train, splits.validation, settings, run.seed, state, job.progress
    )


def _save(network: Any, tokenizer: Any, folder: Path) -> dict[str, str]:
    """Save the network and the tokenizer in `folder`, and return the digests of their files by name.

    The files of any earlier checkpoint are removed first. The new ones are written to a scratch folder and
    then moved, so that none is ever half written.
    """
    from tokentilt.models.quieting import quiet

    scratch = folder / ".checkpoint.part"
    shutil.rmtree(scratch, ignore_errors=True)
    for pattern in _CHECKPOINT_FILES:
        for earlier in list(folder.glob(pattern)):
            earlier.unlink(missing_ok=True)
    try:
        with quiet():
            network.save_pretrained(scratch)
            tokenizer.save_pretrained(scratch)
        files = [file.replace(folder / file.name) for file in sorted(scratch.iterdir()) if file.is_file()]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return {file.name: file_digest(file) for file in files}


def _class_order(job: Job, names: list[str], target: Target) -> list[int]:
    """Return, for each of the dataset's class `names`, the index of the model's output for that class.

    The list is empty for a model that gives a single score, and so has no classes. The order is kept if the
    names are the model's, or if the study lists as many `classes` for the dataset. Otherwise each name is
    matched to an output by its spelling or by its number.
    """
    run = job.step.subject
    classes = list(target.classes)
    if target.gives_scores and len(classes) == 1:
        return []
    dataset_names_classes = getattr(job.plan.dataset(run.dataset), "classes", None)
    if names == classes or (dataset_names_classes and len(names) == len(classes)):
        return list(range(len(names)))
    spec = job.plan.model(run.model)
    # A judge's unnamed outputs stand for the first and the second text, so a label "1" could mean either.
    are_places = spec.swap and not getattr(spec, "classes", None)
    where = f"datasets.{run.dataset} for models.{run.model}"
    first = labels.first_number(names, classes, set(), where, are_places)  # labels count from 0 or from 1
    matched = labels.match(names, classes, set(), [where] * len(names), first)
    return [int(index or 0) for index in matched]
