"""Training a run's network and storing its checkpoints, unless the very same training is stored already."""

import logging
import shutil
from pathlib import Path
from typing import Any

from tokentilt.config.models import BiLSTM
from tokentilt.datasets.splits import Splits
from tokentilt.store import layout
from tokentilt.store.files import digest, file_digest, if_sound, read_record, write_record
from tokentilt.study.jobs import opening
from tokentilt.study.jobs.job import Job

log = logging.getLogger(__name__)

# What `save_pretrained` may have left of another architecture. Any other file is the user's, and stays.
_CHECKPOINT_FILES = (
    *("model*.safetensors", "model.safetensors.index.json", "config.json", "generation_config.json"),
    *("tokenizer.*", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.*", "merges.txt", "sp*.model", "sentencepiece*.model", "chat_template.jinja"),
)
_OF_A_TRAINING = ("training", "history", "files", "kept")  # entries of a model's record


def trained(job: Job, splits: Splits) -> dict[str, Any]:
    """Make sure that the job's folder holds the run's trained model, and return its entries of the record.

    These are `training`, a digest of all that the training read; `history`, with each epoch's scores;
    `files`, the digests of the checkpoint's files; and `kept`, the same for each of `train.keep_steps`.
    """
    saved = job.saved_work(layout.EPOCHS, job.step.subject)
    training = _digest_of_training(job, splits)
    # The second is left by a job that was stopped after training, while it tested the model.
    for file in (job.output, saved / "trained.json"):
        record = if_sound(read_record, file) or {}
        if record.get("training") == training and _is_whole(job, record):
            log.info("the training texts and settings are as before, so the weights are kept")
            return {name: record[name] for name in _OF_A_TRAINING}
    record = {"training": training, **_train(job, splits, saved / digest(training, [*_kept_folders(job)]))}
    write_record(saved / "trained.json", record)
    for state in filter(Path.is_dir, saved.iterdir()):
        shutil.rmtree(state)
    return record


def _digest_of_training(job: Job, splits: Splits) -> str:
    """Return a digest of what a training reads: its settings, and the texts and labels that it learns from.

    Unlike the key, it stays the same when only test texts change, or columns that another model needs.
    """
    recipe = job.plan.recipes.training(job.step.subject)
    settings = {name: value for name, value in recipe.contents.items() if name != "dataset"}
    texts = [[(text.segments, text.label) for text in split] for split in (splits.train, splits.validation)]
    return digest(settings, splits.classes, texts)


def _kept_folders(job: Job) -> dict[int, Path]:
    """Return the folder of each checkpoint that `train.keep_steps` asks for, by its step."""
    return {step: job.plan.study.results / path for step, path in job.step.kept_checkpoints(job.plan).items()}


def _is_whole(job: Job, record: dict[str, Any]) -> bool:
    """Return whether every checkpoint that the study asks for is stored as a training's `record` lists it."""
    checkpoints = {folder: record["kept"].get(str(step)) for step, folder in _kept_folders(job).items()}
    checkpoints[job.output.parent] = record["files"]
    return all(files and not opening.damaged_file(folder, files) for folder, files in checkpoints.items())


def _train(job: Job, splits: Splits, work: Path) -> dict[str, Any]:
    """Train the run's network, store its checkpoints, and return its `history`, `files` and `kept`.

    `work` is the folder from which an interrupted training resumes. The checkpoints wait there until the
    training is finished, so that an earlier model stays whole.
    """
    from tokentilt.models import training
    from tokentilt.models.encoding import Encoder
    from tokentilt.models.quieting import quiet

    run = job.step.subject
    spec = job.plan.model(run.model)
    assert spec.train
    folders = _kept_folders(job)
    settings = training.resolve(spec.train, isinstance(spec, BiLSTM), len(splits.train[0].segments) == 2)
    settings = settings.model_copy(update={"keep_steps": [*folders]})  # an order-blind control keeps none
    network, tokenizer, _ = opening.build(job.plan, run, splits)
    encoder = Encoder(tokenizer, network.config, spec.max_length)
    network.to(job.device)

    def save(name: int | str) -> None:
        with quiet():
            network.save_pretrained(work / str(name))
            tokenizer.save_pretrained(work / str(name))

    state = work / "state.pt"
    history = training.fit(
        network, encoder, splits.train, splits.validation, settings, run.seed, state, job.progress, save
    )
    save("final")
    state.unlink(missing_ok=True)  # resuming from it would not bring back the checkpoints that move now
    return {
        "history": history,
        "files": _move(work / "final", job.output.parent),
        "kept": {str(step): _move(work / str(step), folder) for step, folder in folders.items()},
    }


def _move(checkpoint: Path, folder: Path) -> dict[str, str]:
    """Move a checkpoint's files into `folder`, in place of any earlier one's, and return their digests."""
    folder.mkdir(parents=True, exist_ok=True)
    for pattern in _CHECKPOINT_FILES:
        for earlier in list(folder.glob(pattern)):
            earlier.unlink(missing_ok=True)
    names = [file.name for file in sorted(checkpoint.iterdir()) if file.is_file()]
    return {name: file_digest(Path(shutil.move(checkpoint / name, folder / name))) for name in names}
