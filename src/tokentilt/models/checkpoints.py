"""Finding a checkpoint's files. A wrong name is told before torch is imported."""

from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.models.hub import (
    ADAPTER_CONFIG,
    CONFIG,
    SETFIT_CONFIG,
    Repository,
    SizeCheck,
    has_weights,
    read_json,
)


def fetch(
    checkpoint: str | Path,
    revision: str | None = None,
    allow_pickle: bool = False,
    trust_remote_code: bool = False,
    check_size: SizeCheck | None = None,
) -> Path:
    """Return the folder that holds a checkpoint, downloaded into the Hugging Face cache if it is a Hub id.

    `check_size` may refuse it before the download.
    """
    folder = Path(checkpoint).expanduser()
    if not folder.is_dir():
        folder = Repository(str(checkpoint), revision, trust_remote_code).model(allow_pickle, check_size)
    if any((folder / name).is_file() for name in (SETFIT_CONFIG, "model_head.pkl")):
        raise InputError(
            f"{checkpoint} is a SetFit model, whose head transformers cannot load. Pass the object that "
            "`SetFitModel.from_pretrained` gives, or file.py:name for a file that makes it."
        )
    if not (folder / "config.json").is_file() and not (folder / ADAPTER_CONFIG).is_file():
        raise InputError(f"{checkpoint} has no config.json. Give a folder written by `save_pretrained`.")
    if not allow_pickle and not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{checkpoint} has no safetensors weights, and a pickle can run code when it is loaded. "
            "If you trust it, pass --allow-pickle (`allow_pickle` in a study or in Python)."
        )
    return folder


def with_base(
    folder: Path,
    revision: str | None = None,
    allow_pickle: bool = False,
    trust_remote_code: bool = False,
    check_size: SizeCheck | None = None,
) -> list[Path]:
    """Return the checkpoint's folder and, if it is an adapter, that of its base model at `revision`."""
    if not is_adapter(folder):
        return [folder]
    adapter = read_json(folder / ADAPTER_CONFIG)
    base = adapter.get("base_model_name_or_path")
    remedy = f"Correct `base_model_name_or_path` in its {ADAPTER_CONFIG}."
    if not base:
        raise InputError(f"The adapter {folder} names no base model. {remedy}")
    try:
        return [
            folder,
            fetch(base, revision or adapter.get("revision"), allow_pickle, trust_remote_code, check_size),
        ]
    except InputError as error:
        raise InputError(f"The adapter {folder} needs its base model. {error} Or: {remedy}") from None


def is_adapter(folder: Path) -> bool:
    """And not a merged model with its adapter's files left beside it."""
    whole = any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    return (folder / ADAPTER_CONFIG).is_file() and not whole


def local_base(folder: Path) -> Path | None:
    """An adapter's base model, where that is a folder."""
    base = _named_base(folder)
    return Path(base) if base and Path(base).is_dir() else None


def hub_base(folder: Path) -> str | None:
    """Return the Hub id of an adapter's base model. Return None for a local base, and for any other model."""
    base = _named_base(folder)
    return base if base and not Path(base).is_dir() else None


def _named_base(folder: Path) -> str | None:
    """Return the folder or Hub id that an adapter names as its base model, or None for any other model."""
    return read_json(folder / ADAPTER_CONFIG).get("base_model_name_or_path") if is_adapter(folder) else None


def is_the_only_model(folder: Path) -> bool:
    """Whether a model that was loaded by this folder's or its repository's name must be the one in it."""
    others = list(folder.glob(f"*/{CONFIG}"))
    if folder.parent.name != "snapshots":
        return not others
    others += set(folder.parent.glob(f"*/{CONFIG}")) - {folder / CONFIG}
    return not others and has_weights(folder)


def fetch_tokenizer(source: str | Path, trust_remote_code: bool = False) -> Path:
    folder = Path(source).expanduser()
    return folder if folder.is_dir() else Repository(str(source), None, trust_remote_code).tokenizer()
