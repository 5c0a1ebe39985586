"""Kinds of value that several sections of a study file use."""

import re
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, ValidationInfo
from pydantic_core import PydanticCustomError

from tokentilt.core.errors import suggest
from tokentilt.core.settings import Settings

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"
SEED = "{seed}"  # in a model's `checkpoint`
# Set while the study of a module is read, whose files a rule of the user's may have yet to make.
MAY_BE_MADE = ContextVar("MAY_BE_MADE", default=False)


def _name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("a name becomes a file name; use only letters, digits and _ . + -")
    return name


def beside_study(path: Path, info: ValidationInfo) -> Path:
    return _starting_at(info.context, path)


def _starting_at(study_folder: Path | None, path: Path) -> Path:
    """Return a path of the study file as an absolute one."""
    return ((study_folder or Path()) / path.expanduser()).absolute()


def _existing(path: Path) -> Path:
    if not path.is_file() and not (MAY_BE_MADE.get() and not path.exists()):
        raise ValueError(f"there is no file {path}; paths are relative to the study file")
    return path


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range) else [value]


def with_kind(default: str | None, *kinds: str) -> BeforeValidator:
    def check(values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError(f"expected keys and values, not {values!r}")
        kind = values.get("kind", default)
        if kind is None:
            stray = next((key for key in values if suggest(key, ["kind"]).startswith("did")), None)
            cause = f"unknown key '{stray}'; did you mean 'kind'?" if stray else "add `kind`, one of:"
            raise PydanticCustomError("kind", f"{cause} {'' if stray else ', '.join(kinds)}".strip())
        if kind not in kinds:
            raise PydanticCustomError("kind", f"kind {kind!r} is not valid; {suggest(kind, kinds)}")
        return {**values, "kind": kind}

    return BeforeValidator(check)


Name = Annotated[str, AfterValidator(_name)]
Share = Annotated[float, Field(gt=0, lt=1)]
LocalFile = Annotated[Path, AfterValidator(beside_study), AfterValidator(_existing)]
BY_KIND = Discriminator(lambda value: f"<{value['kind'] if isinstance(value, dict) else value.kind}>")


class Download(Settings):
    """A file by URL, in place of a path."""

    url: Annotated[str, Field(pattern=r"^(https?|file)://")]
    """Where the file is."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = None
    """Its checksum. Without one, the first download is trusted and its checksum is logged."""


File = Annotated[
    Annotated[LocalFile, Tag("<path>")] | Annotated[Download, Tag("<url>")],
    Discriminator(lambda value: "<url>" if isinstance(value, dict | Download) else "<path>"),
]


def folder_or_id(value: Any, study_folder: Path | None) -> Path | str:
    """Return the folder that `value` names, starting at the study file's; or else `value` as a Hub id."""
    path = _starting_at(study_folder, Path(str(value)))
    if path.is_dir():
        return path
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(value)):
        raise ValueError(f"there is no folder {path}, and {value!r} is no Hub id")
    return str(value)


def _checkpoint(value: Any, info: ValidationInfo) -> Path | str:
    """Return a checkpoint's folder or Hub id. One that holds `{seed}` is looked for later, for each seed."""
    return str(value) if SEED in str(value) else folder_or_id(value, info.context)


FolderOrId = Annotated[Path | str, AfterValidator(lambda value, info: folder_or_id(value, info.context))]
Checkpoint = Annotated[Path | str, AfterValidator(_checkpoint)]
