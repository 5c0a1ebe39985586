"""Writing files whole, and naming content by its digest."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from typing import Any, TypeVar

from tokentilt.core.errors import InputError
from tokentilt.core.importing import imported_files
from tokentilt.store import layout

T = TypeVar("T")

# Stamped on everything stored. A change to any stored layout raises it and brings a migration.
FORMAT_VERSION = 2


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has finished and the disk has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".{escape(path.name)}.*.part"):
        leftover.unlink(missing_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1, default=str) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    return check_version(path, record)


class DamagedFileError(InputError):
    """A stored file that cannot be read, or that tokentilt did not write."""


def damaged(path: Path, cause: object) -> DamagedFileError:
    reason = str(cause).partition("\n")[0]
    return DamagedFileError(f"{path} is damaged ({reason}). Delete it and run again to recompute it.")


def if_sound(read: Callable[[Path], T], path: Path | None) -> T | None:
    """What `read` gives for a file that only saves work; None if that is damaged, or not there yet."""
    try:
        return read(path) if path else None
    except DamagedFileError:
        return None


def check_version(path: Path, record: Any) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise damaged(path, "it has no format version")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {record['format_version']}, and this tokentilt reads up to "
            f"{FORMAT_VERSION}. Upgrade tokentilt."
        )
    return record


def is_full_disk(error: BaseException | None) -> bool:
    """torch raises another error on top of the system's, and Rust libraries give only its number."""
    while error is not None:
        number = re.search(r"\(os error (\d+)\)", str(error))
        code = int(number[1]) if number else getattr(error, "errno", None)
        in_sqlite = getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
        if in_sqlite or code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        error = error.__cause__ or error.__context__
    return False


def full_disk_message(folder: Path) -> str:
    return f"no room left under {folder}. Free some and run again; finished work is kept."


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def own_digest(path: Path) -> str | None:
    """Return what `file_digest` gives, if the Hugging Face cache has named the file by it; or else None."""
    blob = path.resolve()
    return blob.name if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name) else None


def code_digest(file: Path) -> str:
    """Return the digest of a user's Python file, together with the user's own modules that it imports."""
    helpers = [file_digest(helper) for helper in imported_files(file)]
    return digest(file_digest(file), helpers) if helpers else file_digest(file)


def content_digest(path: Path, nested: bool = True) -> str:
    """The digest of a file, or of the files in a folder, whatever their dates and the folder's place.

    Hidden files are left out, and so is a results folder that lies inside.
    """
    if path.is_file():
        return file_digest(path)
    files = {}
    for parent, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if nested and _is_content(Path(parent, name))]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            if file.is_file():
                files[file.relative_to(path).as_posix()] = own_digest(file) or file_digest(file)
    return digest(files)


def _is_content(folder: Path) -> bool:
    return not folder.name.startswith((".", "__pycache__")) and not (folder / layout.MARKER).exists()


def digest(*values: Any) -> str:
    """A short digest of JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]
