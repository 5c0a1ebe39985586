"""Whose results folder this is, and which run may write to it. Output that is not ours is left alone."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from tokentilt.core.errors import InputError
from tokentilt.store import layout, ledger
from tokentilt.store.files import full_disk_message, is_full_disk, read_record, write_record
from tokentilt.store.layout import MARKER
from tokentilt.store.locks import locked

_IN_USE = "Another run is writing to {folder}. Let it finish, or choose another folder."
_OUTPUTS = ("attributions", "tables", "figures", "report.html")
_STUDY_OUTPUTS = (
    *_OUTPUTS,
    "datasets",
    "models",
    "deletions",
    "reliance",
    "downloads",
    "logs",
    "summary.json",
)


def check(folder: Path, study: Path | None = None) -> None:
    """Refuse a folder that a study, or else an audit or analysis, may not write to."""
    remedy = f"Set `results` in {study} to another folder" if study else "Choose another folder with --out"
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, not a folder. {remedy}.")
    if not (folder / MARKER).exists():
        for name in _STUDY_OUTPUTS if study else _OUTPUTS:
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists, and tokentilt did not write it. {remedy}.")
        return
    try:
        owner = read_record(folder / MARKER)["study"]
    except (InputError, KeyError) as error:
        raise InputError(f"{folder / MARKER} is not readable as ours ({error}). {remedy}.") from None
    if owner is None and study is None:
        if in_use(folder):
            raise InputError(_IN_USE.format(folder=folder))
        return
    if owner is None:
        raise InputError(f"{folder} holds an audit or an analysis. {remedy}.")
    recorded = (folder / owner).resolve()
    # Where the folder was moved away from its study file, only the file's name can still be compared.
    if study is None or not (
        recorded == study.resolve() or (not recorded.exists() and recorded.name == study.name)
    ):
        renamed = f", or if you renamed that file, correct `study` in {folder / MARKER}" if study else ""
        raise InputError(f"{folder} belongs to the study {recorded}. {remedy}{renamed}.")


def claim(folder: Path, study: Path | None = None) -> None:
    check(folder, study)
    marker = folder / MARKER
    stored = read_record(marker) if marker.exists() else {"files": {}}
    files = stored.get("files")
    if files is None:
        files = ledger.of_version_1(folder, is_study=study is not None)
    owner = study and os.path.relpath(study.resolve(), folder.resolve())
    claimed = {"study": owner, "files": files}
    if not claimed.items() <= stored.items():
        write_record(marker, claimed)


@contextmanager
def held(folder: Path, study: Path | None = None) -> Iterator[None]:
    """Claim the folder, and keep every other run out of it. The lock ends with its process."""
    check(folder, study)
    with writing_to(folder, folder / layout.LOCK):
        claim(folder, study)
        yield


@contextmanager
def writing_to(folder: Path, lock: Path) -> Iterator[None]:
    with room_in(folder), ExitStack() as stack:
        try:
            stack.enter_context(locked(lock))
        except Timeout:
            raise InputError(_IN_USE.format(folder=folder)) from None
        yield


def in_use(folder: Path) -> bool:
    """Whether another run holds the folder. Nothing is created."""
    if not (folder / layout.LOCK).exists():
        return False
    try:
        with locked(folder / layout.LOCK):
            return False
    except Timeout:
        return True
    except OSError:  # such as a folder that we may only read
        return False


@contextmanager
def room_in(folder: Path) -> Iterator[None]:
    """Turn a full disk into one line, however the library that met it words it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not is_full_disk(error):
            raise
        raise InputError(full_disk_message(folder)) from None


def keep_deletion_tests(folder: Path) -> None:
    """Call this before writing a result that has none, and so would leave an audit with fewer tables."""
    table = folder / "tables" / "faithfulness.csv"
    if table.is_file() and len(table.read_bytes().splitlines()) > 1:
        raise InputError(
            f"{folder} holds an audit, whose tests of the methods this command cannot make again. "
            "Choose another folder with --out."
        )
