"""The jobs that may use the network. They run on the submitting machine."""

import logging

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
from tokentilt.study.pins import pin

log = logging.getLogger(__name__)


def download(job: Job) -> None:
    from tokentilt.datasets import download as files
    from tokentilt.models import checkpoints

    plan, wanted = job.plan, job.step.file
    pinned = pin(plan.study.results, wanted)
    for spec in (*plan.study.datasets.values(), *plan.study.models.values()):
        if source := sources.downloads(spec).get(wanted):
            files.download(source.model_copy(update={"sha256": source.sha256 or pinned}), job.output)
            break
    else:
        spec = next(plan.model(name) for name in plan.models if plan.checkpoint_file(name) == wanted)
        assert isinstance(spec, Transformer)
        revision, trust = pinned or spec.revision, (spec.allow_pickle, spec.trust_remote_code)
        folder = checkpoints.fetch(spec.checkpoint, revision, *trust)
        write_record(job.output, {"checkpoint": spec.checkpoint, "folder": str(folder)})
    pin(plan.study.results, wanted)


def prepare(job: Job) -> None:
    from tokentilt.datasets.building import build
    from tokentilt.datasets.corpus import NoRowLeftError, Reading
    from tokentilt.datasets.shuffle import shuffle
    from tokentilt.datasets.splits import Splits

    plan, dataset = job.plan, job.step.subject
    spec = plan.dataset(dataset)
    try:
        splits = build(
            spec,
            plan.locate,
            Reading(
                expected_passages(plan.unit, plan.only_answers), plan.field_names, plan.only_answers, log_note
            ),
        )
    except NoRowLeftError as error:
        causes = "; ".join(map(_as_clause, error.notes))
        raise InputError(
            f"datasets.{plan.datasets[dataset]}: {error} ({causes}). Check `text` and `max_words`."
        ) from None
    except InputError as error:
        raise InputError(f"datasets.{plan.datasets[dataset]}: {error}") from None
    if not splits.classes and any(method.target == "gold" for method in plan.methods.values()):
        raise InputError(f"datasets.{dataset} has no labels, which `target: gold` needs. Set `label`.")
    for target in plan.target_classes(dataset):  # before anything is trained
        try:
            labels.match([target], splits.classes, set(), ["target"])
        except InputError:
            hint = suggest(target, [*KINDS_OF_TARGET, *splits.classes])
            key = "foil" if target == plan.study.explain.foil else "target"
            raise InputError(f"{key}: '{target}' is no class of datasets.{dataset}; {hint}") from None
    if dataset not in plan.study.datasets:
        test, design = shuffle(splits.test, spec.shuffle, spec.seed)
        splits = Splits([], [], test, splits.classes, design)
    for note in splits.notes:
        log.info("%s", _as_clause(note))
    splits.save(job.output, plan.recipes.dataset(dataset).key)


def _as_clause(note: Note) -> str:
    """Return a note's sentence without its full stop."""
    return in_words(note).rstrip(".")
