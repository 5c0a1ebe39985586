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
    """Return whether the study uses a run's model exactly as the user gave it.

    It does not if it trains the model, makes its attention uniform, or makes it an order-blind control.
    """
    spec = plan.model(run.model)
    return not (spec.train or spec.attention == "uniform" or run.model in plan.roles.twins)


def open_as_given(job: Job, run: Run, precision: Precision | None = None) -> LoadedModel:
    """Load a model that the study neither trains nor alters, as `explain` would, and try it on test texts.

    For a model behind a server, also refuse a large study that sets no limit on requests, and wait until no
    other job is using that model.
    """
    request = _request(job, run, precision)
    documents = Splits.load(job.input("dataset"), only=["test"]).test
    opened = loading.open_model(request, documents)
    if opened.server:
        # Checked in every job, since the user may enlarge the study after its first job has run.
        if opened.server.needs_limit:
            outputs = estimated_outputs(job, opened.engine, documents)
            require_limit(opened.server, outputs * opened.server.most_per_output)
        _take_turn(job, run, opened)
    return opened


def _request(job: Job, run: Run, precision: Precision | None) -> ModelRequest:
    """Return a study's model with its options, as a `ModelRequest`.

    The model is a served model's name, "file.py:function", or the folder of a checkpoint.
    """
    spec = job.plan.model(run.model, run.seed)
    options = spec.model_dump(include=set(ModelRequest.model_fields))
    options |= {"precision": precision, "revision": None, "seed": run.seed}
    options["allow_untrained"] = not isinstance(spec, Served)
    if isinstance(spec, Served):
        model = spec.checkpoint
        options["precision"] = None
    elif isinstance(spec, Function):
        model = f"{spec.function.file}:{spec.function.name}"
    else:
        model = str(_checkpoint(job.plan, run))
        options["device"] = job.device
        if base := _download(job.plan, run).get("base"):
            options["base_revision"] = Path(base).name  # the commit that the study has pinned
    return ModelRequest.parse(options | {"model": model}, f"models.{run.model}")


def estimated_outputs(job: Job, engine: Engine, documents: list[Document]) -> float:
    """Estimate how many outputs the whole study will ask of the server of this job's model.

    That is one for each test text to measure accuracy, plus the forward passes of all later steps.
    Every dataset is assumed to have as many texts as `documents`, of the same mean length.
    """
    plan = job.plan
    model = job.step.subject.model
    engine = engine.with_options(unit=plan.unit, windows=plan.study.explain.windows)
    mean_units = round(fmean(length.units for length in lengths(engine, documents)))
    steps = [step for step in steps_of(plan).values() if step.run and step.run.model == model]
    for_accuracy = len(documents) * len(plan.study.datasets)
    return for_accuracy + sum(step.passes(plan, 0, mean_units) for step in steps if step.rule != "train")


def _take_turn(job: Job, run: Run, model: LoadedModel) -> None:
    """Wait until no other job uses this served model, then attach its stored outputs and request count.

    All jobs on one served model run one after another, and share that cache and that count. The job holds
    the lock until it ends.
    """
    folder = job.saved_work(layout.SERVED, run)
    folder.mkdir(parents=True, exist_ok=True)
    job.resources.enter_context(locked(folder / "turn", timeout=-1))
    # `resuming` attaches both. As every job does so, it checks only a few stored outputs.
    job.resources.enter_context(resuming([model], folder, job.progress.note, check_briefly=True))


def _download(plan: Plan, run: Run) -> dict[str, Any]:
    """Return the record of what was downloaded for a run's model. It is empty for a local model."""
    file = plan.checkpoint_file(run.model, run.seed)
    return read_record(plan.study.results / file) if file else {}


def _checkpoint(plan: Plan, run: Run) -> Path:
    """Return the folder of the checkpoint that a run starts from: the study's download, or a local one."""
    spec = plan.model(run.model, run.seed)
    assert isinstance(spec, Transformer)
    folder = spec.checkpoint if isinstance(spec.checkpoint, Path) else _download(plan, run)["folder"]
    return checkpoints.fetch(folder, allow_pickle=spec.allow_pickle)


def build(plan: Plan, run: Run, splits: Splits | None) -> tuple[Any, Any, list[str]]:
    """Return a run's network before the study trains it, its tokenizer, and the names of missing weights.

    Missing weights are those that a checkpoint lacks, such as a new head, and they are drawn at random. A
    BiLSTM takes its vocabulary from `splits`, which may be None only for a transformer that is not trained.
    """
    from tokentilt.models import building

    spec = plan.model(run.model)
    if isinstance(spec, BiLSTM):
        assert splits is not None
        vectors = plan.locate(spec.vectors) if spec.vectors else None
        network, tokenizer = building.build_bilstm(spec, vectors, run.seed, splits.train, splits.classes)
        return network, tokenizer, []
    assert isinstance(spec, Transformer)
    folder = _checkpoint(plan, run)
    classes = splits.classes if splits and spec.train else None
    is_order_blind = run.model in plan.roles.twins
    return building.build_transformer(spec, folder, run.seed, is_order_blind, classes)


def load(plan: Plan, run: Run, folder: Path) -> tuple[Any, Any]:
    """Load the network and the tokenizer that the study trained for this run, and saved in `folder`."""
    from tokentilt.models.loading import load_model, load_tokenizer

    trusted = getattr(plan.model(run.model), "trust_remote_code", False)
    network = load_model(folder, trust_remote_code=trusted)[0]
    return network, load_tokenizer(folder, trusted)


def as_classifier(
    job: Job, run: Run, network: Any, tokenizer: Any, precision: Precision | None = None
) -> LoadedModel:
    """Return a network and its tokenizer as a classifier that can be explained, on the job's device."""
    limit = job.plan.model(run.model).max_length
    device = job.device
    backend = classifier_backend(
        network, tokenizer, max_length=limit, precision=precision or "float32", device=device
    )
    return LoadedModel(Engine(backend), run.model, run.seed)


def open_model(job: Job) -> LoadedModel:
    """Return the model of the job's `model` input. It is opened only once."""
    run = job.step.run
    assert run is not None
    if job.model is None:
        if is_as_given(job.plan, run):
            job.model = open_as_given(job, run, job.plan.study.explain.precision)
        else:
            job.model = _open_trained_or_altered(job, run)
    return dataclasses.replace(job.model, name=run.model)


def _open_trained_or_altered(job: Job, run: Run) -> LoadedModel:
    """Return a run's model as a classifier, where the study has trained it or changes its architecture.

    A trained model is loaded from its checkpoint, once the files' digests are verified. An untrained one,
    such as an order-blind control, has no saved files and is built again.
    """
    plan = job.plan
    folder = job.input("model").parent
    check_files(folder, read_record(job.input("model"))["files"])
    if plan.model(run.model).train:
        network, tokenizer = load(plan, run, folder)
    else:
        network, tokenizer, _missing = build(plan, run, None)
    return as_classifier(job, run, network, tokenizer, plan.study.explain.precision)


def check_files(folder: Path, files: dict[str, str]) -> None:
    """Raise an error if one of a checkpoint's files is missing, or has another digest than in `files`."""
    if file := damaged_file(folder, files):
        raise InputError(f"{file} is damaged or missing. Delete {folder} and run again to retrain it.")


def damaged_file(folder: Path, files: dict[str, str]) -> Path | None:
    """Return the first checkpoint file that is missing or has another digest than in `files`, or None."""
    for name, expected in files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != expected:
            return folder / name
    return None


def relabel(documents: list[Document], order: list[int]) -> list[Document]:
    """Return the documents with their labels converted from the dataset's class numbers to the model's.

    `order[i]` is the model's output for the dataset's class i. An empty `order` means that the model has no
    such classes, and removes the labels.
    """
    relabelled = []
    for document in documents:
        if document.label is not None:
            document = dataclasses.replace(document, label=order[document.label] if order else None)
        relabelled.append(document)
    return relabelled
