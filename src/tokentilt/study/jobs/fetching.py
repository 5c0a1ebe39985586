"""The jobs that may use the network. They run on the submitting machine."""

import logging
from functools import partial
from typing import TYPE_CHECKING

from tokentilt.config.fields import Download
from tokentilt.config.models import Transformer
from tokentilt.config.request import KINDS_OF_TARGET
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.notes import Note
from tokentilt.readers import labels
from tokentilt.readers.texts import expected_passages
from tokentilt.report.notes import in_words
from tokentilt.store.files import write_record
from tokentilt.study import sources
from tokentilt.study.jobs.job import Job, log_note
from tokentilt.study.pins import commit_of, pin, pinned
from tokentilt.study.plan import Plan

if TYPE_CHECKING:
    from tokentilt.datasets.splits import Splits

log = logging.getLogger(__name__)


def download(job: Job) -> None:
    """Download the file or the Hub checkpoint that this job's step stands for.

    The first download is pinned: its checksum or commit is recorded. Any later download must match that pin.
    """
    from tokentilt.datasets import download as files

    study = job.plan.study
    first = pin(study.results, job.step.file)  # None if it was never downloaded
    source = _source_of(job.plan, job.step.file)
    if source:
        files.download(source.model_copy(update={"sha256": source.sha256 or first}), job.output)
    else:
        _download_checkpoint(job, first)
    pin(study.results, job.step.file)  # records the checksum or the commit of a first download


def _source_of(plan: Plan, file: str) -> Download | None:
    """Return the URL and checksum of the download that is saved as `file`, or None for a Hub checkpoint."""
    for spec in (*plan.study.datasets.values(), *plan.study.models.values()):
        if source := sources.downloads(spec).get(file):
            return source
    return None


def _download_checkpoint(job: Job, commit: str | None) -> None:
    """Download a checkpoint into the Hub's cache, and write its folder's path to the job's output file.

    `commit` is what an earlier download got, which is then fetched again. It is None the first time. The
    base model of an adapter is downloaded and pinned in the same way.
    """
    from tokentilt.models import checkpoints

    plan = job.plan
    file = job.step.file
    run = next(run for run in plan.trainings if plan.checkpoint_file(run.model, run.seed) == file)
    spec = plan.model(run.model, run.seed)
    assert isinstance(spec, Transformer)
    trust = (spec.allow_pickle, spec.trust_remote_code)
    folder = checkpoints.fetch(spec.checkpoint, commit or spec.revision, *trust)
    record = {"checkpoint": spec.checkpoint, "folder": folder}
    if checkpoints.hub_base(folder):
        name = f"the base model of {file}"
        _, base = checkpoints.with_base(
            folder, pinned(plan.study.results, name) or spec.base_revision, *trust
        )
        pinned(plan.study.results, name, lambda: commit_of(base))
        record["base"] = base
    write_record(job.output, record)


def prepare(job: Job) -> None:
    """Build and store the splits of a dataset, or of its shuffled control."""
    from tokentilt.datasets.shuffle import shuffle
    from tokentilt.datasets.splits import Splits

    plan = job.plan
    dataset = job.step.subject
    splits = _build(plan, dataset)
    _check_targets(plan, dataset, splits.classes)
    is_shuffled_control = dataset not in plan.study.datasets
    if is_shuffled_control:
        spec = plan.dataset(dataset)
        test, design = shuffle(splits.test, spec.shuffle, spec.seed)
        splits = Splits([], [], test, splits.classes, design)
    for note in splits.notes:
        log.info("%s", _as_clause(note))
    splits.save(job.output, plan.recipes.dataset(dataset).key)


def _build(plan: Plan, dataset: str) -> "Splits":
    """Read or generate a dataset, and return its splits. Errors get the prefix "datasets.NAME: "."""
    from tokentilt.datasets.building import build
    from tokentilt.datasets.corpus import NoRowLeftError, Reading

    key = f"datasets.{plan.datasets[dataset]}"
    try:
        passages = expected_passages(plan.unit, plan.only_answers)
        reading = Reading(passages, plan.field_names, plan.only_answers, log_note)
        return build(plan.dataset(dataset), plan.locate, reading, partial(_pinned_commit, plan))
    except NoRowLeftError as error:
        causes = "; ".join(map(_as_clause, error.notes))
        raise InputError(f"{key}: {error} ({causes}). Check `text` and `max_words`.") from None
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _pinned_commit(plan: Plan, name: str, revision: str | None) -> str | None:
    """Return the commit that a Hub dataset's `revision` had when this study first read it."""
    from tokentilt.datasets.hub import commit_of_dataset

    return pinned(
        plan.study.results, f"the dataset {name}@{revision}", lambda: commit_of_dataset(name, revision)
    )


def _check_targets(plan: Plan, dataset: str, classes: list[str]) -> None:
    """Check, before any training, that a dataset has what the study's `target` and `foil` settings name.

    `target: gold` needs labels, and a class name must be one of the dataset's `classes`.
    """
    if not classes and any(method.target == "gold" for method in plan.methods.values()):
        raise InputError(f"datasets.{dataset} has no labels, which `target: gold` needs. Set `label`.")
    for target in plan.target_classes(dataset):
        try:
            # Called only for its error, which it raises if the target matches no class.
            labels.match([target], classes, set(), ["target"])
        except InputError:
            hint = suggest(target, [*KINDS_OF_TARGET, *classes])
            key = "foil" if target == plan.study.explain.foil else "target"
            raise InputError(f"{key}: '{target}' is no class of datasets.{dataset}; {hint}") from None


def _as_clause(note: Note) -> str:
    """Return a note's sentence without its full stop."""
    return in_words(note).rstrip(".")
