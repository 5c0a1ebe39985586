"""The jobs that train a model, or take one as it is, and measure its accuracy."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.datasets.planting import lacking_one
from tokentilt.datasets.splits import Splits
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.readers import labels
from tokentilt.report.notes import in_words
from tokentilt.run import swapping
from tokentilt.run.instances import find_instances
from tokentilt.run.serving import announce
from tokentilt.store.files import read_record, write_record
from tokentilt.study.jobs import fitting, opening
from tokentilt.study.jobs.job import Job
from tokentilt.study.jobs.seeds import same_under_another_seed
from tokentilt.targets.base import Target

log = logging.getLogger(__name__)


def train(job: Job) -> None:
    """Train one run's model if the study asks for that, test it, and write its record to the job's output.

    The record holds the test scores and the digests of the checkpoint's files.
    """
    with same_under_another_seed(job) as same:
        record = _train_and_test(job) if same is None else read_record(same)
        write_record(job.output, record | {"key": job.step.key})


def _train_and_test(job: Job) -> dict[str, Any]:
    """Train the run's model or load it as it is, test it, and return its record."""
    run = job.step.subject
    spec = job.plan.model(run.model)
    splits = Splits.load(job.input("dataset"))
    if spec.swap:  # the model is to be tested as a judge of pairs of texts, in both orders
        swapping.check_pairs(splits.test)
    record: dict[str, Any] = {"history": [], "files": {}, "untrained_head": False}
    if spec.train:
        record |= fitting.trained(job, splits)
        engine = _stored(job)
    elif opening.is_as_given(job.plan, run):
        engine, record["untrained_head"] = _as_given(job, splits)
    else:
        engine, record["untrained_head"] = _altered(job, splits)
    return _test(job, engine, splits) | record


def evaluate(job: Job) -> None:
    """Test a checkpoint that a training kept, and write its record to the job's output."""
    files = job.step.checkpoint_files(job.plan, read_record(job.input("model")))
    opening.check_files(job.output.parent, files)
    splits = Splits.load(job.input("dataset"), only=["test"])
    record = {"files": files, "weights": job.weights, "untrained_head": False}
    write_record(job.output, {"key": job.step.key, **_test(job, _stored(job), splits), **record})


def _stored(job: Job) -> Engine:
    """Load the checkpoint in the job's folder, so that the test measures the very model of the later jobs."""
    run = job.step.subject
    return opening.as_classifier(job, run, *opening.load(job.plan, run, job.output.parent)).engine


def _test(job: Job, engine: Engine, splits: Splits) -> dict[str, Any]:
    """Run a model on the test split, and return its scores and the order of its classes, for its record."""
    run = job.step.subject
    if job.plan.model(run.model).swap:
        swapping.check_judge(engine, splits.test)
    order = _class_order(job, splits.classes, engine.target)
    test = [text for text in engine.read(opening.relabel(splits.test, order)) if len(text)]
    scores = _test_scores(engine, test) if order else {}
    record: dict[str, Any] = {"scores": scores, "class_order": order}
    # The instances are found once, so that all later jobs explain the same ones.
    if found := find_instances(engine.target, splits.test, lambda note: log.info(in_words(note))):
        record["instances"] = [[asdict(focus) for focus in of_text] for of_text in found]
    if scores and getattr(job.plan.dataset(run.dataset), "shortcut", None):
        # Test whether the model needs the whole planted shortcut: remove each of its words in turn, and take
        # the best accuracy that remains.
        variants = lacking_one([text.document for text in test])
        without_one_word = max(_accuracy(engine, documents) for documents in variants)
        record["shortcut"] = {"whole": scores["accuracy"], "lacking_one": without_one_word}
    return record


def _as_given(job: Job, splits: Splits) -> tuple[Engine, bool]:
    """Load a model that the study neither trains nor alters. Return it, and whether its head is untrained.

    Log the backend's warnings. For a server, also log its address and the estimated number of requests.
    """
    model = opening.open_as_given(job, job.step.subject)
    engine = model.engine
    for remark in engine.backend.remarks(splits.test):
        log.warning(in_words(remark))
    if model.server:
        log.warning("Texts go to %s.", model.server.address)
        outputs = opening.estimated_outputs(job, engine, splits.test)
        announce(engine, splits.test, outputs, show=log.warning)
    return engine, model.origin.untrained


def _altered(job: Job, splits: Splits) -> tuple[Engine, bool]:
    """Build a model that is altered but not trained. Return it, and whether its head is untrained."""
    from tokentilt.models.heads import check_trained

    run = job.step.subject
    network, tokenizer, missing = opening.build(job.plan, run, splits)
    is_untrained = check_trained(network, missing, allow_untrained=True)
    return opening.as_classifier(job, run, network, tokenizer).engine, is_untrained


def _test_scores(engine: Engine, test: list[Features]) -> dict[str, Any]:
    """Return the model's accuracy and its other scores on the test texts, and log them."""
    from tokentilt.analysis.accuracy import classification_scores
    from tokentilt.core.documents import family

    gold = np.array([text.document.label for text in test])
    families = [family(text.document) for text in test]
    scores = classification_scores(gold, engine.predicted_classes(test), families)
    if scores:
        log.info("test accuracy %.3f, F1 %.3f", scores["accuracy"], scores["f1"])
    return scores


def _accuracy(engine: Engine, documents: list[Document]) -> float:
    """Return the share of the documents whose label the model predicts."""
    predicted = engine.predicted_classes(engine.encode(documents))
    return float(np.mean(predicted == [document.label for document in documents]))


def _class_order(job: Job, names: list[str], target: Target) -> list[int]:
    """Return, for each of the dataset's class `names`, the index of the model's output for that class.

    The list is empty for a model that gives a single score, and so has no classes. The order is kept if the
    names are the model's, or if the study lists as many `classes` for the dataset. Otherwise each name is
    matched to an output by its spelling or by its number.
    """
    run = job.step.subject
    classes = list(target.classes)
    if not target.takes_labels or (target.gives_scores and len(classes) == 1):
        return []
    dataset_names_classes = getattr(job.plan.dataset(run.dataset), "classes", None)
    if names == classes or (dataset_names_classes and len(names) == len(classes)):
        return list(range(len(names)))
    spec = job.plan.model(run.model)
    # A judge's unnamed outputs stand for the first and the second text, so a label "1" could mean either.
    are_places = spec.swap and not getattr(spec, "classes", None)
    where = f"datasets.{run.dataset} for models.{run.model} under seed {run.seed}"
    first = labels.first_number(names, classes, set(), where, are_places)  # labels count from 0 or from 1
    matched = labels.match(names, classes, set(), [where] * len(names), first)
    return [int(index or 0) for index in matched]
