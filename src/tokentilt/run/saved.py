"""What `explain`, `audit` and `reliance` keep of their work, and the one rule for when it still counts.

Stored work counts if it is of a model with the same identity. The user's own code can change its answers
with no change that we can see, so there a sample of the stored answers must also come out the same again.
"""

import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tokentilt import methods
from tokentilt.core.cells import Run
from tokentilt.core.errors import ModelError
from tokentilt.core.progress import say
from tokentilt.core.texts import Design, Text
from tokentilt.engine.memory import Memory
from tokentilt.methods.base import Method
from tokentilt.run import version_2
from tokentilt.run.clock import Clock
from tokentilt.run.opening import LoadedModel
from tokentilt.run.recheck import recheck
from tokentilt.run.runner import Runner
from tokentilt.store import ownership
from tokentilt.store.files import digest, if_sound, read_record, write_record
from tokentilt.store.keys import REVISIONS, scores_key

_RECORD, _ANSWERS = "model.json", "answers.sqlite"
# Without a folder, the functions of the last call that failed keep their answers here, for one more try.
_interrupted: list[tuple[tuple[Any, ...], Memory]] = []


class SavedWork:
    """One model's answers, scores, tests and clocks. Without a `folder`, they stay in memory."""

    def __init__(self, model: LoadedModel, folder: Path | None) -> None:
        self.model, self.folder = model, folder

    def runner(
        self,
        texts: Sequence[Text],
        chosen: Mapping[str, Method],
        run: Run,
        design: Design = "natural",
        reruns: int = 0,
        drawn_from: Sequence[Text] | None = None,
    ) -> Runner:
        """Where `texts` are a sample that a later run may extend, `drawn_from` is what stays the same."""
        folders = {}
        if self.folder:
            data = digest(drawn_from or texts, run.seed, design, REVISIONS["probe"])
            for name, method in chosen.items():
                key = scores_key(
                    self.folder.name, data, methods.identity(method), "", method.sampling and reruns
                )
                folders[name] = self.folder / name / key
        return Runner(lambda: self.model.engine, texts, chosen, run, design, reruns, folders)

    def clock(self, minutes: float | None, *plan: Any) -> Clock:
        """`plan` is all that decides which steps a run takes."""
        return Clock(minutes, self.folder and self.folder / f"clock-{digest(*plan)}.json")


@contextmanager
def resuming(models: Sequence[LoadedModel], work_folder: str | Path | None) -> Iterator[list[SavedWork]]:
    """Each model's work under `work_folder`, as far as it still counts. No other run may write there."""
    root = None if work_folder is None else Path(work_folder)
    if root and not all(model.is_named for model in models):
        say(f"Nothing is kept in {root}, as the model or its tokenizer is an object. Give it by name.")
        root = None
    with ExitStack() as stack:
        if root:
            stack.enter_context(ownership.writing_to(root, root / "lock"))
            saved = [_from_folder(model, root, models, stack) for model in models]
        else:
            saved = [_from_failed_call(model) for model in models]
        _interrupted.clear()
        try:
            yield saved
        except BaseException as error:
            if not root:
                _interrupted.extend(
                    (_as_called(one), one.engine.memory) for one in models if one.made_by_code is not None
                )
            if not isinstance(error, ModelError):
                raise
            kept = (
                f"The finished work is kept in {root}, and counts as long as the model's file is the same."
                if root
                else "Its answers end with this process; --out (`work_folder` in Python) stores them."
            )
            raise ModelError(f"{error} {kept}") from error.__cause__


def _as_called(model: LoadedModel) -> tuple[Any, ...]:
    return model.made_by_code, model.engine.task.settings(), model.engine.task.classes


def _from_failed_call(model: LoadedModel) -> SavedWork:
    for called, memory in _interrupted:
        if called == _as_called(model) and _still_counts(model, memory):
            _go_on_with(model, memory)
    return SavedWork(model, None)


def _from_folder(
    model: LoadedModel, root: Path, rivals: Sequence[LoadedModel], stack: ExitStack
) -> SavedWork:
    identity = model.identity()
    folder = root / digest(identity)
    if not folder.exists():
        _say_what_differs(model, identity, root)
    memory = _open_memory(folder)
    version_2.take_answers(root, model, rivals, memory)
    if not _still_counts(model, memory):
        memory.close()
        discarded = folder.with_suffix(".stale")  # renamed first, so that a kill leaves no part that counts
        shutil.rmtree(discarded, ignore_errors=True)
        shutil.rmtree(folder.rename(discarded))
        memory = _open_memory(folder)
    write_record(folder / _RECORD, {"name": model.name, "identity": identity})
    stack.callback(setattr, model.engine, "memory", model.engine.memory)
    stack.callback(memory.close)
    _go_on_with(model, memory)
    return SavedWork(model, folder)


def _open_memory(folder: Path) -> Memory:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return Memory(folder / _ANSWERS)
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError):  # the disk failed, and the file may be sound
            raise
    say(f"{folder / _ANSWERS} is damaged, so what rests on it is computed again.")
    (folder / _ANSWERS).unlink()
    return Memory(folder / _ANSWERS)


def _still_counts(model: LoadedModel, memory: Memory) -> bool:
    """It says what is reused, or why nothing is."""
    reused = f"Resuming {model.name} from {len(memory):,} stored answers."
    if model.made_by_code is None:
        if len(memory):
            say(reused)
        return True
    asked, change = recheck(model.engine, model.first_texts, memory)
    if change:
        say(f"Starting afresh: {model.name} now answers stored texts differently, by up to {change:.2g}.")
    elif asked:
        say(f"{reused} {asked} of them were asked again, and agree.")
    elif len(memory):
        say(f"Starting afresh: {model.name} has too few stored answers to tell whether it has changed.")
    return asked > 0 and not change


def _go_on_with(model: LoadedModel, memory: Memory) -> None:
    memory.take_over(model.engine.memory)
    model.engine.memory = memory


def _say_what_differs(model: LoadedModel, identity: dict[str, str], root: Path) -> None:
    with suppress(ValueError):  # there is no other model's work
        latest = max(root.glob(f"*/{_RECORD}"), key=lambda file: file.stat().st_mtime)
        if (record := if_sound(read_record, latest)) and record["name"] == model.name:
            changed = [part for part, value in identity.items() if record["identity"].get(part) != value]
            say(f"Starting afresh: {model.name} has other {changed[0]} than when {root} was written.")
