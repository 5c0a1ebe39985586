"""The one rule for when the work that `explain`, `audit` or `reliance` stored still counts.

It counts if it is of a model with the same identity. The user's own code can change its answers with no
change that we can see, and so can a server. There a sample of the stored answers must also come out the same.
"""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

from tokentilt.core.errors import InputError, ModelError
from tokentilt.core.progress import Show, say
from tokentilt.engine.memory import Memory
from tokentilt.run.model import LoadedModel
from tokentilt.run.recheck import recheck
from tokentilt.run.serving import try_server
from tokentilt.store import ownership
from tokentilt.store.files import digest, if_sound, read_record, write_record
from tokentilt.store.tally import tally_in

_RECORD, _ANSWERS = "model.json", "answers.sqlite"
# The functions and servers of the last call, if it failed and had no folder.
_interrupted: list[LoadedModel] = []


WorkFolder = str | PathLike[str] | None


@dataclass(frozen=True)
class ForVerdict:
    """The work folder of a gate, or of a test of named phrases."""

    folder: str | PathLike[str]

    def __fspath__(self) -> str:
        return fspath(self.folder)


@contextmanager
def resuming(models: Sequence[LoadedModel], work_folder: WorkFolder, note: Show) -> Iterator[None]:
    """Give each model its work under `work_folder`, as far as that counts. No other run may write there.

    A server is first asked here, and `note` gets what a reader must know of its answers.
    """
    models = [model for model in models if not model.work_folder]  # a study gives a served one its own
    root = None if work_folder is None else Path(work_folder)
    if root and not all(model.is_named for model in models):
        say(f"Nothing is kept in {root}, as the model or its tokenizer is an object. Give it by name.")
        root = None
    with ExitStack() as stack:
        if root:
            stack.enter_context(ownership.writing_to(root, root / "lock"))
        for model in models:
            if model.server:
                if root:
                    model.server.tally = tally_in(root, model.server.model, model.server.options)
                try_server(model.engine, model.first_texts, note)
            memory = _from_folder(model, root) if root else _from_failed_call(model)
            if root:  # the file is closed before the lock ends
                stack.callback(setattr, model.engine, "memory", model.engine.memory)
                stack.callback(memory.close)
            memory.take_over(model.engine.memory)
            model.engine.memory = memory
        _interrupted[:] = [model for model in models if not root and model.may_change]
        try:
            yield
        except ModelError as error:
            kept = "Its answers end with this process; --out (`work_folder` in Python) stores them."
            if root:
                kept = f"The finished work is kept in {root}."
                if any(model.made_by_code is not None for model in models):
                    kept += " If you edit the model's file, it starts afresh."
            raise ModelError(f"{error} {kept}") from error.__cause__
        _interrupted.clear()
        for model in models:
            if model.server and (incomplete := model.server.tally.note()):
                note(f"{model.name}: {incomplete}")


def _from_failed_call(model: LoadedModel) -> Memory:
    for earlier in _interrupted:
        same = earlier.made_by_code == model.made_by_code and earlier.identity() == model.identity()
        if same and _still_counts(model, earlier.engine.memory):
            return earlier.engine.memory
    return Memory()


def _from_folder(model: LoadedModel, root: Path) -> Memory:
    identity = model.identity()
    folder = model.work_folder = root / digest(identity)
    records = [if_sound(read_record, file) for file in root.glob(f"*/{_RECORD}")]
    if not folder.exists() and (others := [one for one in records if one and one["name"] == model.name]):
        changed = next((part for part in identity if others[0][part] != identity[part]), "options")
        say(f"Starting afresh: the work in {root} is that of {model.name} with other {changed}.")
    memory = open_memory(folder)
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
    if model.may_change:
        asked, change = recheck(model.engine, model.first_texts, memory)
        why = f"now answers stored texts differently, by up to {change:.2g}"
        if change and model.server and model.work_folder:  # what was paid for is never thrown away
            memory.close()
            raise InputError(
                f"{model.title} {why}. If the server has another model now, delete {model.work_folder} or "
                "choose another folder. If it is only noisy, run this again."
            )
        if change or not (asked or model.server):
            say(f"Starting afresh: {model.name} {why if asked else 'has too few stored answers to check'}.")
            return False
        reused += f" {asked} of them were asked again, and agree." if asked else ""
    say(reused)
    return True
