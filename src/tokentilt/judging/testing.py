"""One test of a judge, from the user's arguments to its tables."""

from typing import Any

from tokentilt.config.audit import JudgeOptions
from tokentilt.config.request import ModelRequest
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note, distinct
from tokentilt.core.progress import Progress
from tokentilt.judging import recorded
from tokentilt.judging.asking import Asking
from tokentilt.judging.concluding import DATASET, RECORDED, conclude
from tokentilt.readers import objects
from tokentilt.readers.columns import Wanted
from tokentilt.readers.verdicts import HEADERS, Recorded, read_recorded
from tokentilt.run.record import record_of_test
from tokentilt.run.resuming import WorkFolder
from tokentilt.store.metadata import RunMetadata, TextCounts
from tokentilt.store.results import Tables

_FOR_EXPLAINING = ("generate", "answer", "unit", "windows", "foil", "samples")


def run_tests(
    request: ModelRequest,
    texts: Any,
    labels: Any,
    instances: int,
    progress: Progress,
    work_folder: WorkFolder,
) -> Tables:
    """Ask the request's model for its verdicts, or read the recorded ones, and return the tables."""
    for option in _FOR_EXPLAINING:
        if getattr(request, option):
            raise InputError(
                f"`judge` takes single verdicts and explains none, so it has no `{option}`. Remove it."
            )
    instances = JudgeOptions.parse({"instances": instances}).instances
    if request.model is None:
        return _of_recorded(request, texts, labels, progress)
    asking = Asking(
        request.model_copy(update={"samples": 1 if request.outcome else None}),
        texts,
        labels,
        instances,
        progress,
    )
    seen = asking.observe(work_folder)
    model = asking.model
    run = RunMetadata(
        record=record_of_test(model, asking.given, work_folder, instances=instances),
        texts=TextCounts(given=asking.distinct_count),
        options=list(model.options),
        titles={model.name: model.title},
        notes=distinct(progress.notes),
        requests={model.name: model.server.sent} if model.server else {},
    )
    result = conclude(seen, model.name, run)
    if judge := result.metadata.judge_of(DATASET, model.name):
        judge.describe_pairs(asking.given)
    return result


def _of_recorded(request: ModelRequest, texts: Any, labels: Any, progress: Progress) -> Tables:
    """Return the tables for recorded verdicts, which a command has read already."""
    if not isinstance(texts, Recorded):
        texts = read_recorded(objects.from_object(texts, HEADERS, lists_are_passages=False), Wanted())
    notes: list[Note] = []
    seen = recorded.observe(texts, request, labels, notes)
    for note in notes:
        progress.note(note)
    return conclude(seen, RECORDED, RunMetadata(notes=notes))
