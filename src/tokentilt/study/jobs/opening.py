"""A study's models and texts, as its jobs open them. torch is imported only once a model is."""

import dataclasses
from pathlib import Path
from statistics import fmean
from typing import Any

from tokentilt.backends.catalogue import classifier_backend
from tokentilt.config.models import BiLSTM, Function, Served, Transformer
from tokentilt.config.request import ModelRequest, Precision
from tokentilt.core.cells import Run
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.datasets.splits import Splits
from tokentilt.engine.core import Engine
from tokentilt.models import checkpoints
from tokentilt.run import loading
from tokentilt.run.lengths import lengths
from tokentilt.run.model import LoadedModel
from tokentilt.run.resuming import resuming
from tokentilt.run.serving import require_limit
from tokentilt.store import layout
from tokentilt.store.files import file_digest, read_record
from tokentilt.store.locks import locked
from tokentilt.study.jobs.job import Job
from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of


def is_as_given(plan: Plan, run: Run) -> bool:
    """Whether the model is explained as `explain` would take it: neither trained nor altered."""
    spec = plan.model(run.model)
    return not (spec.train or spec.attention == "uniform" or run.model in plan.roles.twins)


def open_as_given(job: Job, run: Run, precision: Precision = "float32") -> LoadedModel:
    spec = job.plan.model(run.model)
    options = spec.model_dump(include=set(ModelRequest.model_fields)) | {"precision": precision}
    if isinstance(spec, Served):
        model, options["precision"] = spec.checkpoint, "float32"
    elif isinstance(spec, Function):
        model = f"{spec.function.file}:{spec.function.name}"
    else:
        model, options["device"] = str(_checkpoint(job.plan, run)), job.process.device
    request = ModelRequest.parse(options | {"model": None, "seed": run.seed}, f"models.{run.model}")
    texts = Splits.load(job.input("dataset"), only=["test"]).test
    opened = loading.open_model(request.for_model(model), texts)
    if opened.server:
        if opened.server.needs_limit:  # in every job, since a study can grow after its first
            require_limit(opened.server, estimated_requests(job, opened.engine, texts))
        _take_turn(job, run, opened)
    return opened


def estimated_requests(job: Job, engine: Engine, texts: list[Document]) -> float:
    """Estimate what the whole study sends to this job's server, if all datasets' texts are like these."""
    plan = job.plan
    model = job.step.subject.model
    engine = engine.with_options(unit=plan.unit, windows=plan.study.explain.windows)
    size = round(fmean(length.units for length in lengths(engine, texts)))
    steps = [step for step in steps_of(plan).values() if step.run and step.run.model == model]
    for_accuracy = len(texts) * len(plan.study.datasets)
    return for_accuracy + sum(step.passes(plan, 0, size) for step in steps if step.rule != "train")


def _take_turn(job: Job, run: Run, model: LoadedModel) -> None:
    """A served model's jobs run one after another, on one memory of its answers and one count of requests."""
    folder, holding = job.saved_work(layout.SERVED, run), job.process.holding
    folder.mkdir(parents=True, exist_ok=True)
    holding.enter_context(locked(folder / "turn", timeout=-1))
    holding.enter_context(resuming([model], folder, job.progress.note, check_briefly=True))
    job.process.model = model


def _checkpoint(plan: Plan, run: Run) -> Path:
    spec, record = plan.model(run.model), plan.checkpoint_file(run.model)
    assert isinstance(spec, Transformer)
    source = read_record(plan.study.results / record)["folder"] if record else spec.checkpoint
    return checkpoints.fetch(source, allow_pickle=spec.allow_pickle)


def build(plan: Plan, run: Run, splits: Splits | None) -> tuple[Any, Any, list[str]]:
    """The model before any training here, its tokenizer, and the weights that were drawn at random."""
    from tokentilt.models import building

    spec = plan.model(run.model)
    if isinstance(spec, BiLSTM):
        assert splits is not None
        vectors = plan.locate(spec.vectors) if spec.vectors else None
        return (*building.build_bilstm(spec, vectors, run.seed, splits.train, splits.classes), [])
    assert isinstance(spec, Transformer)
    folder = _checkpoint(plan, run)
    classes = splits.classes if splits and spec.train else None
    return building.build_transformer(spec, folder, run.seed, run.model in plan.roles.twins, classes)


def load(plan: Plan, run: Run, folder: Path) -> tuple[Any, Any]:
    """A model that was trained here, and its tokenizer."""
    from tokentilt.models.loading import load_model, load_tokenizer

    trusted = getattr(plan.model(run.model), "trust_remote_code", False)
    return load_model(folder, trust_remote_code=trusted)[0], load_tokenizer(folder, trusted)


def as_classifier(
    job: Job, run: Run, network: Any, tokenizer: Any, precision: Precision = "float32"
) -> LoadedModel:
    limit, device = job.plan.model(run.model).max_length, job.process.device
    backend = classifier_backend(network, tokenizer, max_length=limit, precision=precision, device=device)
    return LoadedModel(Engine(backend), run.model, run.seed)


def open_model(job: Job) -> LoadedModel:
    """The job's `model` input. The steps of one process share it."""
    plan, run, process = job.plan, job.step.run, job.process
    assert run is not None
    if process.model is None and is_as_given(plan, run):
        process.model = open_as_given(job, run, plan.study.explain.precision)
    elif process.model is None:
        _ = process.device  # before torch is imported
        folder = job.input("model").parent
        if file := damaged_file(folder, read_record(job.input("model"))):
            raise InputError(f"{file} is damaged or missing. Delete {folder} and run again to retrain it.")
        parts = load(plan, run, folder) if plan.model(run.model).train else build(plan, run, None)[:2]
        process.model = as_classifier(job, run, *parts, plan.study.explain.precision)
    return dataclasses.replace(process.model, name=run.model)


def damaged_file(folder: Path, record: dict[str, Any]) -> Path | None:
    """The first of a checkpoint's files that is not as its record says."""
    for name, expected in record["files"].items():
        if not (folder / name).is_file() or file_digest(folder / name) != expected:
            return folder / name
    return None


def relabel(texts: list[Document], order: list[int]) -> list[Document]:
    """From the dataset's class numbers to the model's. With no `order`, the model has no such classes."""
    return [
        text if text.label is None else dataclasses.replace(text, label=order[text.label] if order else None)
        for text in texts
    ]
