"""Splits of a Hugging Face Hub dataset, through the `datasets` library."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokentilt.config.datasets import Hub, HubSplit
from tokentilt.core.errors import InputError, suggest
from tokentilt.datasets.splits import SPLITS
from tokentilt.readers.sheets import Sheet, from_columns

log = logging.getLogger(__name__)

Pin = Callable[[str, str | None], str | None]  # from a dataset's id and the revision asked for, to a commit


def unpinned(name: str, revision: str | None) -> None:
    """Return no commit, so that the revision is read as it is today."""


def commit_of_dataset(name: str, revision: str | None) -> str | None:
    """Return the commit that a dataset's revision has on the Hub, or None if the Hub does not say."""
    from huggingface_hub import dataset_info

    try:
        return dataset_info(name, revision=revision).sha
    except Exception as error:  # the client raises its own, httpx's and the standard library's errors
        log.warning(
            "The Hub did not give the commit of %s (%s), so it is not pinned.", name, type(error).__name__
        )
        return None


def read_hub(spec: Hub, pin: Pin = unpinned) -> dict[str, Sheet]:
    """Load a Hugging Face dataset, and return a sheet for each of `train`, `validation` and `test`.

    For each, `spec` names a split of this dataset or of another. A split is left out if `spec` has None for
    it, or gives its default name and the dataset has no such split.
    """
    own = _load(str(spec.id), spec.subset, spec.revision, pin)
    sheets = {}
    for split in SPLITS:
        wanted = getattr(spec, split)
        if wanted is None or (wanted == split and split not in own):
            continue
        name = str(spec.id)
        available = own
        if isinstance(wanted, HubSplit):
            name = wanted.id
            available = _load(wanted.id, wanted.subset, None, pin)
            wanted = wanted.split
        if wanted not in available:
            raise InputError(f"`{split}`: {name} has no split '{wanted}'; {suggest(wanted, available)}")
        sheets[split] = _sheet(f"{name} ({wanted})", available[wanted])
    return sheets


def _load(name: str, subset: str | None, revision: str | None, pin: Pin) -> Any:
    """Return all splits of a dataset, which `datasets` downloads or has cached."""
    try:
        import datasets
    except ModuleNotFoundError:
        raise InputError(
            f"Reading {name} needs tokentilt's extra `hub`: run `pip install datasets`."
        ) from None

    commit = None if Path(name).is_dir() else pin(name, revision)
    try:
        return datasets.load_dataset(name, subset, revision=commit or revision)
    except Exception as error:  # the library raises its own, the Hub client's and the standard errors
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot load the dataset {name} ({cause}). Check `id`, `subset` and your connection."
        ) from None


def _sheet(source: str, split: Any) -> Sheet:
    """Return a Hugging Face split as a sheet, with class numbers replaced by the classes' names.

    Two datasets may number the same classes differently. A negative number means no label, and becomes None.
    """
    columns = split.to_dict()
    for column, feature in split.features.items():
        if names := getattr(feature, "names", None):
            columns[column] = [
                None if index is None or index < 0 else names[index] for index in columns[column]
            ]
    return from_columns(source, columns)
