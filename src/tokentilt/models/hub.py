"""Downloading a repository's files into the Hugging Face cache. Nothing here imports torch."""

from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError

_WEIGHTS = (".safetensors", ".bin")


def download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """The cache's folder with the repository's files that match; without a connection, as it stands."""
    from huggingface_hub import model_info

    try:
        listed = [file.rfilename for file in model_info(name, revision=revision).siblings or []]
    except Exception as error:  # the client raises its own, httpx's and the standard library's errors
        return _cached(name, revision, patterns, error)
    # Exports and training states live in subfolders.
    wanted = [file for file in listed if "/" not in file and any(fnmatchcase(file, one) for one in patterns)]
    try:
        folder = _one_by_one(name, revision, wanted)
    except Exception as error:
        raise _not_supplied(name, revision, error) from None
    if folder is None:
        raise InputError(f"'{name}' on the Hugging Face Hub holds no model or tokenizer. Check its name.")
    return folder


def _one_by_one(name: str, revision: str | None, files: list[str]) -> Path | None:
    """As transformers does. `snapshot_download` needs a listing of the tree, which some mirrors lack."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError
    from huggingface_hub.utils import tqdm

    class Bars(tqdm):
        """Shown only where a download takes a while, not on every use of a cached model."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "leave": False, "delay": 2})

    folder = None
    # Weights come last, so that a download that was cut off is never taken for a whole model.
    for file in sorted(files, key=lambda file: file.endswith(_WEIGHTS)):
        try:
            folder = Path(hf_hub_download(name, file, revision=revision, tqdm_class=Bars)).parent
        except EntryNotFoundError as error:
            if _is_absent(error):  # a mirror may list more than it holds
                continue
            raise
        revision = folder.name  # the commit, so that all files are of one
    return folder


def _is_absent(error: Exception) -> bool:
    """The client wraps a 404 that lacks the Hub's own headers like a lost connection."""
    from huggingface_hub.errors import HfHubHTTPError

    return any(
        isinstance(one, HfHubHTTPError) and one.response.status_code == HTTPStatus.NOT_FOUND
        for one in (error, error.__cause__)
    )


def _cached(name: str, revision: str | None, patterns: list[str], cause: Exception) -> Path:
    from huggingface_hub import snapshot_download

    wanted: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}
    try:
        return Path(snapshot_download(name, revision=revision, local_files_only=True, **wanted))
    except (OSError, ValueError):
        raise _not_supplied(name, revision, cause) from None


def _not_supplied(name: str, revision: str | None, cause: Exception) -> InputError:
    wanted = f"its revision {revision}" if revision else "it"
    return InputError(
        f"'{name}' is no folder, and the Hugging Face Hub did not supply {wanted} ({type(cause).__name__}). "
        "Check its spelling and your connection; a private model needs `hf auth login`."
    )
