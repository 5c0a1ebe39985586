"""The one rule for when the work that `explain`, `audit` or `reliance` stored still counts.

It counts if it is of a model with the same identity. The user's own code can change its answers with no
change that we can see, so there a sample of the stored answers must also come out the same again.
"""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tokentilt.core.errors import ModelError
from tokentilt.core.progress import say
from tokentilt.engine.memory import Memory
from tokentilt.run import version_2
from tokentilt.run.model import LoadedModel
from tokentilt.run.recheck import recheck
from tokentilt.store import ownership
from tokentilt.store.files import digest, if_sound, read_record, write_record

_RECORD, _ANSWERS = "model.json", "answers.sqlite"
_interrupted: list[LoadedModel] = []  # the functions of the last call, if it failed and had no folder


@contextmanager
def resuming(models: Sequence[LoadedModel], work_folder: str | Path | None) -> Iterator[None]:
    """Give each model its work under `work_folder`, as far as that counts. No other run may write there."""
    root = None if work_folder is None else Path(work_folder)
    if root and not all(model.is_named for model in models):
        say(f"Nothing is kept in {root}, as the model or its tokenizer is an object. Give it by name.")
        root = None
    with ExitStack() as stack:
        if root:
            stack.enter_context(ownership.writing_to(root, root / "lock"))
        for model in models:
            memory = _from_folder(model, root, models) if root else _from_failed_call(model)
            if root:  # the file is closed before the lock ends
                stack.callback(setattr, model.engine, "memory", model.engine.memory)
                stack.callback(memory.close)
            memory.take_over(model.engine.memory)
            model.engine.memory = memory
        _interrupted[:] = [model for model in models if not root and model.made_by_code is not None]
        try:
            yield
        except ModelError as error:
            kept = "Its answers end with this process; --out (`work_folder` in Python) stores them."
            if root:
                kept = f"The finished work is kept in {root}. If you edit the model's file, it starts afresh."
            raise ModelError(f"{error} {kept}") from error.__cause__
        _interrupted.clear()


def _from_failed_call(model: LoadedModel) -> Memory:
    for earlier in _interrupted:
        same = earlier.made_by_code == model.made_by_code and earlier.identity() == model.identity()
        if same and _still_counts(model, earlier.engine.memory):
            return earlier.engine.memory
    return Memory()


def _from_folder(model: LoadedModel, root: Path, rivals: Sequence[LoadedModel]) -> Memory:
    identity = model.identity()
    folder = model.work_folder = root / digest(identity)
    records = [if_sound(read_record, file) for file in root.glob(f"*/{_RECORD}")]
    if not folder.exists() and (others := [one for one in records if one and one["name"] == model.name]):
        changed = next((part for part in identity if others[0][part] != identity[part]), "options")
        say(f"Starting afresh: the work in {root} is that of {model.name} with other {changed}.")
    memory = open_memory(folder)
    version_2.take_answers(model, rivals, memory)
    if not _still_counts(model, memory):
        memory.close()
        (folder / _ANSWERS).unlink()  # first, so that a kill leaves nothing that could pass the check
        shutil.rmtree(folder)
        memory = open_memory(folder)
    write_record(folder / _RECORD, {"name": model.name, **identity})
    return memory


def open_memory(folder: Path) -> Memory:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return Memory(folder / _ANSWERS)
    except sqlite3.OperationalError:  # the disk failed, and the file may be sound
        raise
    except sqlite3.DatabaseError:
        say(f"{folder / _ANSWERS} is damaged, so what rests on it is computed again.")
    (folder / _ANSWERS).unlink()
    return Memory(folder / _ANSWERS)


def _still_counts(model: LoadedModel, memory: Memory) -> bool:
    """It says what is reused, or why nothing is."""
    if not (stored := len(memory)):
        return model.made_by_code is None
    reused = f"Resuming {model.name} from {stored:,} stored answers."
    if model.made_by_code is not None:
        asked, change = recheck(model.engine, model.first_texts, memory)
        if change or not asked:
            why = f"now answers stored texts differently, by up to {change:.2g}"
            say(f"Starting afresh: {model.name} {why if asked else 'has too few stored answers to check'}.")
            return False
        reused += f" {asked} of them were asked again, and agree."
    say(reused)
    return True
