"""The one rule for when the work that `explain`, `audit` or `reliance` stored still counts.

It counts if it is of a model with the same identity. The user's own code can change its outputs with no
change that we can see, and so can a server. There a sample of the stored outputs must also come out the same.
No sample can show that nothing changed, so a verdict on such a model rests on no finished run at all.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

from tokentilt.core.errors import InputError, ModelError
from tokentilt.core.notes import ShowNote
from tokentilt.core.progress import say
from tokentilt.engine.cache import OutputCache
from tokentilt.run.model import LoadedModel
from tokentilt.run.recheck import OF_LATEST_STEP, recheck
from tokentilt.run.serving import try_server
from tokentilt.store import ownership
from tokentilt.store.files import digest, if_sound, read_record, write_record
from tokentilt.store.request_counter import counter_in, has_counts, move_counts

_RECORD = "model.json"
_CACHE = "answers.sqlite"
_UNFINISHED = "unfinished"  # a file in a verdict's folder, from the start of its work to the end
# The functions and servers of the last call, if it failed and had no folder.
_interrupted: list[LoadedModel] = []


WorkFolder = str | PathLike[str] | None


@dataclass(frozen=True)
class ForVerdict:
    """The work folder of a gate, or of a test of named phrases.

    A server or a user's code then works apart from the folder's other runs, with its own count of requests.
    Only a verdict that was interrupted is resumed.
    """

    folder: str | PathLike[str]

    def __fspath__(self) -> str:
        return fspath(self.folder)


@contextmanager
def resuming(
    models: Sequence[LoadedModel], work_folder: WorkFolder, show_note: ShowNote, check_briefly: bool = False
) -> Iterator[None]:
    """Within the block, let the models reuse the valid work stored in `work_folder`, and add to it.

    The folder is locked, and each model gets a subfolder and that subfolder's cache of outputs. Without a
    folder, the cache stays in memory, and is reused only after a call that failed. If `work_folder` is a
    `ForVerdict`, as for a gate, a model that can change unnoticed reuses no finished run.

    A server gets its first requests here, and `show_note` gets what a reader must know of its replies.
    `check_briefly` checks fewer stored outputs. It is for a study, each of whose jobs resumes the same work.
    """
    # Skip a model that already has a work folder, as a study gives one to each served model.
    models = [model for model in models if not model.work_folder]
    root = None if work_folder is None else Path(work_folder)
    if root and not all(model.origin.is_named for model in models):
        say(f"Nothing is kept in {root}, as the model or its tokenizer is an object. Give it by name.")
        root = None
    with ExitStack() as stack:
        if root:
            stack.enter_context(ownership.writing_to(root, root / "lock"))
        for_verdict = isinstance(work_folder, ForVerdict)
        for model in models:
            stack.callback(model.engine.backend.release)
            if root is None:
                cache = _from_failed_call(model, show_note)
            else:
                # Put the present cache back at the end, when the folder's cache is closed.
                stack.callback(setattr, model.engine, "cache", model.engine.cache)
                if model.may_change and for_verdict:
                    cache = _from_verdict_folder(model, root, stack, show_note)
                else:
                    cache = _from_folder(model, root, stack, show_note, check_briefly)
            cache.take_over(model.engine.cache)  # keep the outputs computed so far
            model.engine.cache = cache
        # If the block fails, these models stay listed, and the next call can reuse their caches.
        _interrupted[:] = [model for model in models if not root and model.may_change]
        try:
            yield
        except ModelError as error:
            raise ModelError(f"{error} {_what_is_kept(models, root)}") from error.__cause__
        _interrupted.clear()
        for model in models:
            _finish(model, show_note)


def _finish(model: LoadedModel, show_note: ShowNote) -> None:
    """Mark a model's work as finished, and show the notes on any replies and texts that were of no use."""
    if model.work_folder:
        (model.work_folder / _UNFINISHED).unlink(missing_ok=True)
    for note in model.engine.evaluator.notes():
        show_note(note.about(model.name))


def open_cache(folder: Path, keeps_all: bool = False) -> OutputCache:
    """Open the cache of model outputs in `folder`, and create the folder if it is missing.

    With `keeps_all`, the cache has no size limit, and never evicts an output.
    """
    folder.mkdir(parents=True, exist_ok=True)
    return OutputCache(folder / _CACHE, keeps_all)


def remove_unless_paid_for(work_folder: Path) -> None:
    """Delete a finished run's work folder, unless any run in it has sent requests to a server.

    A server's replies may have cost money, so they are kept.
    """
    if not has_counts(work_folder):
        shutil.rmtree(work_folder, ignore_errors=True)


def _what_is_kept(models: Sequence[LoadedModel], root: Path | None) -> str:
    """Return a sentence, for the error of a failed model, on whether and where the work so far is kept.

    `root` is the work folder, or None if the run has none.
    """
    if root is None:
        return "Its outputs end with this process; --out (`work_folder` in Python) stores them."
    if any(model.origin.code is not None for model in models):
        return f"The finished work is kept in {root}. If you edit the model's file, it starts from scratch."
    return f"The finished work is kept in {root}."


def _from_failed_call(model: LoadedModel, show_note: ShowNote) -> OutputCache:
    """Return the in-memory cache of outputs for a run that has no work folder.

    If the previous call in this process failed on the same model, and its outputs are still valid, return
    that call's cache. Otherwise return an empty one. A server is first sent a few trial texts.
    """
    if model.server:
        try_server(model.engine, model.first_documents, show_note)
    for earlier in _interrupted:
        is_same = earlier.origin.code == model.origin.code and earlier.identity() == model.identity()
        if is_same and _is_still_valid(model, earlier.engine.cache):
            return earlier.engine.cache
    return OutputCache(keeps_all=model.server is not None)


def _from_folder(
    model: LoadedModel, root: Path, stack: ExitStack, show_note: ShowNote, briefly: bool
) -> OutputCache:
    """Open and return the model's stored cache under `root`, and set `model.work_folder`.

    The subfolder is named by the model's identity. Stored work that is no longer valid is discarded, except
    that a server which has changed is an error. A server also gets its request counter and a few trial texts.
    `stack` will close the cache, and `briefly` checks fewer stored outputs.
    """
    identity = model.identity()
    folder = root / digest(identity)
    model.work_folder = folder
    if not folder.exists():
        _take_over_verdict(_verdict_folder(root, identity), folder)
    if not folder.exists():  # there was no finished gate's work to take over either
        _say_what_changed(model.name, identity, root)
    cache = open_cache(folder, keeps_all=model.server is not None)
    stack.callback(cache.close)  # before the folder's lock is released
    if model.may_change and cache.was_damaged:  # scores whose outputs are lost cannot be checked
        _remove_scores(folder)
    if model.server:
        model.server.counter = counter_in(root, model.server.model, model.server.options)
        model.server.counter.repair(len(cache))
        try_server(model.engine, model.first_documents, show_note)
    if not _is_still_valid(model, cache, briefly, refuses_change=model.server is not None):
        _discard(folder, cache)
    write_record(folder / _RECORD, {"name": model.name, **identity})
    return cache


def _from_verdict_folder(
    model: LoadedModel, root: Path, stack: ExitStack, show_note: ShowNote
) -> OutputCache:
    """Open and return the cache for a gate, or a test of named phrases, and set `model.work_folder`.

    This is for a server or a function, which can change unnoticed. Such a run has a subfolder of `root` to
    itself, and starts empty, unless it resumes an interrupted run whose outputs are undamaged and still
    valid. A server also gets its request counter and a few trial texts. `stack` will close the cache.
    """
    identity = model.identity()
    folder = _verdict_folder(root, identity)
    model.work_folder = folder
    if not (folder / _UNFINISHED).exists():
        if folder.exists() or (root / digest(identity)).exists():
            say(
                f"Starting from scratch: {model.name} may have changed unseen, so a verdict reuses no "
                "finished run."
            )
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    cache = open_cache(folder, keeps_all=True)
    stack.callback(cache.close)  # before the folder's lock is released
    (folder / _UNFINISHED).touch()
    is_whole = not cache.was_damaged  # lost outputs could hide a change from the check below
    own_counter = None
    if model.server:
        if model.server.counter.file is None:  # a study has one count for all its jobs
            own_counter = counter_in(folder, model.server.model, model.server.options)
            model.server.counter = own_counter
            if own_counter.repair(len(cache)):  # true if the count of requests was damaged
                is_whole = False
        try_server(model.engine, model.first_documents, show_note)
    if not (is_whole and _is_still_valid(model, cache)):
        _discard(folder, cache)
        if own_counter:
            own_counter.forget_earlier_runs()
    # Mark outputs of the interrupted step for later checks too, in case this run also ends early.
    cache.cite(cache.latest(OF_LATEST_STEP))
    write_record(folder / _RECORD, {"name": model.name, **identity})
    return cache


def _verdict_folder(root: Path, identity: dict[str, object]) -> Path:
    """Return the separate work folder that gates and tests of named phrases use for this model."""
    return root / f"verdict-{digest(identity)}"


def _take_over_verdict(verdict: Path, folder: Path) -> None:
    """Rename the work folder of a finished gate or test of named phrases, `verdict`, to `folder`.

    An ordinary run can then reuse the server's replies, and not pay for them again. The counts of requests
    move to the parent folder. Nothing happens if `verdict` is missing or unfinished.
    """
    if verdict.exists() and not (verdict / _UNFINISHED).exists():
        move_counts(verdict, folder.parent)
        verdict.rename(folder)


def _say_what_changed(name: str, identity: dict[str, object], root: Path) -> None:
    """Tell the user why the work starts anew, if `root` has work on a model with the same `name`.

    The message names the first part of the `identity` that differs: the files, the code or the options.
    """
    for file in root.glob(f"*/{_RECORD}"):
        record = if_sound(read_record, file) or {}
        changed = [part for part in identity if record.get(part) != identity[part]]
        if record.get("name") == name and changed:
            say(f"Starting from scratch: the work in {root} is that of {name} with other {changed[0]}.")
            return


def _remove_scores(folder: Path) -> None:
    """Delete the subfolders of a model's work folder, which hold each method's scores and tests.

    The cached outputs stay, and the scores are computed again from them.
    """
    for path in list(folder.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)


def _discard(folder: Path, cache: OutputCache) -> None:
    """Empty the cache of outputs, and delete the scores, tests and saved clocks in `folder`."""
    cache.clear()  # first: if the process is killed here, no later run takes the rest for valid
    _remove_scores(folder)
    for clock in list(folder.glob("clock-*.json")):
        clock.unlink()


def _is_still_valid(
    model: LoadedModel, cache: OutputCache, briefly: bool = False, refuses_change: bool = False
) -> bool:
    """Return whether the work stored with `cache` can be reused, and tell the user so, or why not.

    A model that can change unnoticed (a server or a function) is asked again for a sample of the cached
    outputs, or a smaller sample with `briefly`. With `refuses_change`, a model that has changed is an error,
    so that paid replies are not thrown away.
    """
    stored = len(cache)
    if not stored:
        return not model.may_change  # with no outputs to compare, a change cannot be ruled out
    reused = f"Resuming {model.name} from {stored:,} stored outputs."
    if not model.may_change:
        say(reused)
        return True
    asked, change = recheck(model.engine, model.first_documents, cache, briefly)
    why = f"now gives other outputs for stored texts, by up to {change:.2g}"
    if change and refuses_change:
        raise InputError(
            f"{model.title} {why}. If the server has another model now, delete {model.work_folder} or "
            "choose another folder. If it is only noisy, run this again."
        )
    if change:
        say(f"Starting from scratch: {model.name} {why}.")
    elif not asked:
        say(f"Starting from scratch: {model.name} has too few stored outputs to check.")
    else:
        say(f"{reused} {asked} of them were asked again, and agree.")
    return bool(asked) and not change
