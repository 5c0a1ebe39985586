"""Splits of a Hugging Face Hub dataset, through the `datasets` library."""

from typing import Any

from tokentilt.config.datasets import Hub, HubSplit
from tokentilt.core.errors import InputError, suggest
from tokentilt.datasets.splits import SPLITS
from tokentilt.readers.sheets import Sheet, from_columns


def read_hub(spec: Hub) -> dict[str, Sheet]:
    """Load a Hugging Face dataset, and return a sheet for each of `train`, `validation` and `test`.

    For each, `spec` names a split of this dataset or of another. A split is left out if `spec` has None for
    it, or gives its default name and the dataset has no such split.
    """
    own = _load(str(spec.id), spec.subset, spec.revision)
    sheets = {}
    for split in SPLITS:
        wanted = getattr(spec, split)
        if wanted is None or (wanted == split and split not in own):
            continue
        name = str(spec.id)
        available = own
        if isinstance(wanted, HubSplit):
            name = wanted.id
            available = _load(wanted.id, wanted.subset, None)
            wanted = wanted.split
        if wanted not in available:
            raise InputError(f"`{split}`: {name} has no split '{wanted}'; {suggest(wanted, available)}")
        sheets[split] = _sheet(f"{name} ({wanted})", available[wanted])
    return sheets


def _load(name: str, subset: str | None, revision: str | None) -> Any:
    """Return all splits of a dataset, which `datasets` downloads or has cached."""
    try:
        import datasets
    except ModuleNotFoundError:
        raise InputError(
            f"Reading {name} needs tokentilt's extra `hub`: run `pip install datasets`."
        ) from None

    try:
        return datasets.load_dataset(name, subset, revision=revision)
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
