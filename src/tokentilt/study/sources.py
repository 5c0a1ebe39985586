"""The files that a study's datasets and models come from: the user's own, and downloads."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from pydantic import BaseModel

from tokentilt.config.fields import Download
from tokentilt.config.models import Transformer
from tokentilt.models import checkpoints
from tokentilt.models.hub import ADAPTER_CONFIG
from tokentilt.store import layout
from tokentilt.store.files import content_digest, digest, file_digest


def local_files(settings: BaseModel) -> list[Path]:
    """Return the paths of the local files and folders that a section of the study file names."""
    return list(dict.fromkeys(value for value in _values(settings) if isinstance(value, Path)))


def downloads(settings: BaseModel) -> dict[str, Download]:
    """Return the URLs that a section of the study file names, by the relative path that each is saved to."""
    return {download_file(value): value for value in _values(settings) if isinstance(value, Download)}


def download_file(source: Download) -> str:
    """Return the path at which a downloaded file is kept, relative to the results folder."""
    name = re.sub(r"[^\w.-]", "_", Path(urlparse(source.url).path).name) or "file"
    return f"downloads/files/{(source.sha256 or digest(source.url))[:16]}/{name}"


def checkpoint_file(model: BaseModel) -> str | None:
    """Return the relative path of the JSON file that says where a model's Hub checkpoint was downloaded.

    A local adapter has such a file for its base model. Return None if nothing comes from the Hub.
    """
    if not isinstance(model, Transformer):
        return None
    name = checkpoints.hub_base(model.checkpoint) if isinstance(model.checkpoint, Path) else model.checkpoint
    if name is None:
        return None
    choices = [model.checkpoint, model.revision, model.allow_pickle, model.trust_remote_code]
    if isinstance(model.checkpoint, Path):  # by its content, since a study's folder may move
        choices[0] = file_digest(model.checkpoint / ADAPTER_CONFIG)
    source = digest(*choices, *filter(None, [model.base_revision]))
    return f"{layout.CHECKPOINTS}{name.replace('/', '--')}-{source[:8]}.json"


def checkpoint_digest(folder: Path) -> str:
    """Return the digest of a local checkpoint's files. For an adapter, append that of its local base model.

    Subfolders are left out: they hold exports and training states, which are never loaded.
    """
    own = content_digest(folder, nested=False)
    base = checkpoints.local_base(folder)
    return own + content_digest(base, nested=False) if base else own


def _values(value: Any) -> Iterator[Any]:
    """Yield a value and, recursively, every field of a pydantic model and every item of a list within it."""
    yield value
    if isinstance(value, BaseModel):
        for _, part in value:
            yield from _values(part)
    elif isinstance(value, list):
        for part in value:
            yield from _values(part)
