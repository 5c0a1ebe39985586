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
from tokentilt.store import layout
from tokentilt.store.files import content_digest, digest


def local_files(settings: BaseModel) -> list[Path]:
    """Return each file or folder of the user's that a section of the study file names."""
    return list(dict.fromkeys(value for value in _values(settings) if isinstance(value, Path)))


def downloads(settings: BaseModel) -> dict[str, Download]:
    """Return each download that a section names, by its file under the results folder."""
    return {download_file(value): value for value in _values(settings) if isinstance(value, Download)}


def download_file(source: Download) -> str:
    """Return where a download is kept, under the results folder."""
    name = re.sub(r"[^\w.-]", "_", Path(urlparse(source.url).path).name) or "file"
    return f"downloads/files/{(source.sha256 or digest(source.url))[:16]}/{name}"


def checkpoint_file(model: BaseModel) -> str | None:
    """Return the record of where a Hub checkpoint was downloaded to. Other models have none."""
    if not isinstance(model, Transformer) or isinstance(model.checkpoint, Path):
        return None
    source = digest(model.checkpoint, model.revision, model.allow_pickle, model.trust_remote_code)
    return f"{layout.CHECKPOINTS}{model.checkpoint.replace('/', '--')}-{source[:8]}.json"


def checkpoint_digest(folder: Path) -> str:
    """Return the digest of a local checkpoint, followed by that of its base if it is an adapter.

    Its subfolders hold exports and training states, which are never loaded.
    """
    own = content_digest(folder, nested=False)
    base = checkpoints.local_base(folder)
    return own + content_digest(base, nested=False) if base else own


def _values(value: Any) -> Iterator[Any]:
    """Yield a value, and all that it holds at any depth."""
    yield value
    if isinstance(value, BaseModel):
        for _, part in value:
            yield from _values(part)
    elif isinstance(value, list):
        for part in value:
            yield from _values(part)
