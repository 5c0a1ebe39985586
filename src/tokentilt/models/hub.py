"""Downloading into the Hugging Face cache the files that transformers reads, and no others.

No repository is listed: each file is asked for by name, as transformers does. So what is in the cache opens
without a connection or a token, and the Hub's limit on listings does not matter.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError, first_line
from tokentilt.models.sizes import StoredSize
from tokentilt.store.files import full_disk_message, is_full_disk

CONFIG, ADAPTER_CONFIG, SETFIT_CONFIG = "config.json", "adapter_config.json", "config_setfit.json"
CROSS_ENCODER_FILES = ("config_sentence_transformers.json", "modules.json", "sentence_bert_config.json")
_SAFE = ("model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors")
_PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin")
_CHAT_TEMPLATE = "chat_template.jinja"
_TOKENIZER_FILES = ("tokenizer*", "vocab.*", "*.model", "*.spm")

SizeCheck = Callable[[StoredSize], None]


class Repository:
    """The first file that arrives fixes the commit, so that all are of one."""

    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        self._name, self._asked, self._trust = name, revision, trust_remote_code
        self._commit: str | None = None
        self._failure: BaseException | None = None  # after which only the cache is asked

    def model(self, allow_pickle: bool, check_size: SizeCheck | None = None) -> Path:
        """Return the folder of the model with its tokenizer. It has no weights if they may not be loaded.

        `check_size` may refuse the model, before its weights are downloaded.
        """
        config = self._first_of(CONFIG, ADAPTER_CONFIG)
        self._tokenizer(config.parent)
        stated = read_json(config)
        named = [stated["transformers_weights"]] if "transformers_weights" in stated else []
        weights = None
        for file in (*named, *_SAFE, *_PICKLED * allow_pickle):
            if check_size:
                check_size(StoredSize.estimated(self._bytes_to_download(file), stated))
            if weights := self._file(file):
                break
        if not all(map(self._file, _shards(weights))) or (self._failure and not weights):
            raise self._not_supplied()
        for file in ("generation_config.json", ADAPTER_CONFIG, SETFIT_CONFIG, *CROSS_ENCODER_FILES):
            self._file(file)
        for file in _module_files(config.parent, allow_pickle):
            self._file(file)
        if self._trust:
            self._code(stated.get("auto_map", {}))
        return config.parent

    def tokenizer(self) -> Path:
        folder = self._first_of("tokenizer_config.json", CONFIG, "tokenizer.json").parent
        self._tokenizer(folder)
        return folder

    def _bytes_to_download(self, file: str) -> int:
        """Return the size of a file of weights that is not in the cache, or of an index's shards.

        Return 0 if it is not known. Asking for the file itself then tells why.
        """
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

        if file.endswith(".json"):
            index = self._file(file)
            return int(read_json(index).get("metadata", {}).get("total_size", 0)) if index else 0
        if self._failure or try_to_load_from_cache(self._name, file, revision=self._commit):
            return 0
        with suppress(Exception):  # the client raises its own, httpx's and the standard library's errors
            return get_hf_file_metadata(hf_hub_url(self._name, file, revision=self._commit)).size or 0
        return 0

    def _first_of(self, *files: str) -> Path:
        if file := next(filter(None, map(self._file, files)), None):
            return file
        if self._failure:
            raise self._not_supplied()
        raise InputError(
            f"'{self._name}' on the Hugging Face Hub holds no model or tokenizer. Check its name."
        )

    def _file(self, file: str) -> Path | None:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.utils import tqdm

        class Bars(tqdm):
            """Shown only where a download takes a while, not on every use of a cached model."""

            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **{**options, "leave": False, "delay": 2})

        try:
            known = self._commit and try_to_load_from_cache(self._name, file, revision=self._commit)
            if known and not isinstance(known, str):  # the cache knows that this commit lacks it
                return None
            path = Path(hf_hub_download(self._name, file, tqdm_class=Bars, **self._options()))
        except Exception as error:  # the client raises its own, httpx's and the standard library's errors
            self._note(error)
            return None
        self._commit = path.parents[file.count("/")].name
        return path

    def _note(self, error: Exception) -> None:
        from huggingface_hub import constants
        from huggingface_hub.errors import EntryNotFoundError

        if is_full_disk(error):
            raise InputError(full_disk_message(Path(constants.HF_HUB_CACHE))) from None
        # The client wraps a mirror's 404, which lacks the Hub's own headers, like a lost connection.
        if not (isinstance(error, EntryNotFoundError) and _status(error) == HTTPStatus.NOT_FOUND):
            self._failure = self._failure or error

    def _tokenizer(self, folder: Path) -> None:
        """Only its class knows its files. Any fault of theirs is told when it is loaded from the folder.

        The weights come after them, so a folder with both is whole, but for code that is trusted only now.
        """
        self._file(_CHAT_TEMPLATE)  # which a cache that another tool has filled may lack
        if has_tokenizer(folder) and has_weights(folder) and not self._trust:
            return
        from transformers import AutoTokenizer

        from tokentilt.models.quieting import quiet

        try:
            with quiet():
                AutoTokenizer.from_pretrained(self._name, **self._options(), trust_remote_code=self._trust)
        except Exception as error:
            self._note(error)
            if _status(error) not in (None, HTTPStatus.NOT_FOUND):
                raise self._not_supplied() from None

    def _code(self, auto_map: dict[str, Any]) -> None:
        """Each module comes with those that it imports. One of another repository is fetched at loading."""
        from transformers.dynamic_module_utils import get_cached_module_file

        for reference in auto_map.values():
            if isinstance(reference, str) and "--" not in reference:
                try:
                    get_cached_module_file(
                        self._name, f"{reference.rpartition('.')[0]}.py", **self._options()
                    )
                except Exception as error:
                    self._note(error)

    def _options(self) -> dict[str, Any]:
        return {"revision": self._commit or self._asked, "local_files_only": self._failure is not None}

    def _not_supplied(self) -> InputError:
        wanted = f"its revision {self._asked}" if self._asked else "it"
        status = self._failure and _status(self._failure)
        remedy = "Check its spelling and your connection; a private or gated model needs `hf auth login`."
        if status and (status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR):
            remedy = "It is busy or down; try again in a while."
        cause = type(self._failure).__name__ if self._failure else "some of its weights are missing"
        return InputError(
            f"'{self._name}' is no folder, and the Hugging Face Hub did not supply {wanted} ({cause}). "
            f"{remedy}"
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    responses = (getattr(one, "response", None) for one in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES)


def has_weights(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (*_SAFE, *_PICKLED))


def weight_files(folder: Path) -> list[Path]:
    """Return the files from which transformers or peft loads the weights in a folder."""
    first = next((folder / name for name in (*_SAFE, *_PICKLED) if (folder / name).is_file()), None)
    if first is None:
        return sorted(folder.glob("*.safetensors"))
    return [folder / shard for shard in _shards(first)] or [first]


def _module_files(folder: Path, allow_pickle: bool) -> list[str]:
    """Return the files that a sentence-transformers model may have for its pooling and later modules."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.is_file() else []
    names = ["config.json", "model.safetensors", *(["pytorch_model.bin"] if allow_pickle else [])]
    return [f"{module['path']}/{name}" for module in modules if module.get("path") for name in names]


def _shards(weights: Path | None) -> list[str]:
    """Return the names of the files that an index lists, or none for any other file."""
    is_index = weights is not None and weights.suffix == ".json"
    return sorted(set(read_json(weights).get("weight_map", {}).values())) if weights and is_index else []


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged ({first_line(error)}). Save or download it again.") from None
