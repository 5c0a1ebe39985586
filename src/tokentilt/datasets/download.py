"""Fetching a file by URL, once, against its checksum."""

import logging
import os
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pooch
import tenacity

from tokentilt.config.fields import Download
from tokentilt.core.errors import InputError
from tokentilt.store.files import atomic, file_digest, is_full_disk

log = logging.getLogger(__name__)


def download(source: Download, target: Path) -> None:
    """Where TOKENTILT_MIRROR names a folder, a file in it with the right checksum is used instead."""
    local = _mirrored(source)
    if not local and source.url.startswith("file:"):
        local = Path(url2pathname(urlsplit(source.url).path))
    with atomic(target) as scratch:
        try:
            if local:
                shutil.copyfile(local, scratch)
            else:
                _fetch(source.url, scratch)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot download {source.url} ({error}). Check the URL, or fetch the file another way and "
                "give its path, or put it in a folder that TOKENTILT_MIRROR names."
            ) from None
        found = file_digest(scratch)
        if source.sha256 is None:
            log.warning("%s has no checksum. To pin it, add `sha256: %s`.", source.url, found)
        elif found != source.sha256:
            raise InputError(
                f"{source.url} has the checksum {found}, not {source.sha256}. "
                "If you trust the file as it is now, set `sha256` to its checksum."
            )


def _may_pass(error: BaseException) -> bool:
    """A lost connection, or a server that is busy. An answer such as 404 is final."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return (
        isinstance(error, OSError)
        and not is_full_disk(error)
        and status in (None, 408, 429, 500, 502, 503, 504)
    )


@tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(),
    reraise=True,
)
def _fetch(url: str, file: Path) -> None:
    hooks = {"response": _keep_packed} if urlsplit(url).path.lower().endswith((".gz", ".tgz")) else {}
    headers = {"Accept-Encoding": "identity"}
    pooch.HTTPDownloader(chunk_size=2**20, timeout=60, headers=headers, hooks=hooks)(url, file, None)


def _keep_packed(response: Any, **_: Any) -> None:
    """Some servers mark a .gz file as packed for transport. A browser saves it packed all the same."""
    response.raw.headers.discard("Content-Encoding")


def _mirrored(source: Download) -> Path | None:
    folder = os.environ.get("TOKENTILT_MIRROR")
    files = Path(folder).rglob("*") if folder and source.sha256 else ()
    return next((file for file in files if file.is_file() and file_digest(file) == source.sha256), None)
