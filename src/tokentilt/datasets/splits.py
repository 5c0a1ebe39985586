"""A prepared dataset, its stored form, and the order in which its test texts are explained."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tokentilt.core.documents import Document, Shuffle
from tokentilt.core.grouping import grouped
from tokentilt.core.notes import Note
from tokentilt.core.texts import Design
from tokentilt.store import migrations, parquet

T = TypeVar("T")
SPLITS = ("train", "validation", "test")

_SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "segments": pa.list_(pa.string()),
        "instance": pa.int64(),
        "label": pa.int32(),
        "group": pa.int64(),
        "sentences": pa.list_(pa.int32()),
        "rationale": pa.list_(pa.list_(pa.int32())),
        "shuffle": pa.string(),
        "shuffle_seed": pa.int64(),
        "passages": pa.list_(pa.int32()),
        "fields": pa.list_(pa.list_(pa.string())),
        "id": pa.string(),
    }
)


@dataclass
class Splits:
    """A dataset's three splits. `test` is in sampling order: its first n texts are the sample of size n."""

    train: list[Document]
    validation: list[Document]
    test: list[Document]
    classes: list[str]
    design: Design = "natural"
    notes: list[Note] = field(default_factory=list)  # what was dropped, and what a reader should know

    def save(self, path: Path, key: str) -> None:
        """Write all splits to one parquet file, with the key of the recipe that made them."""
        rows = [{"split": split, **_as_row(text)} for split in SPLITS for text in getattr(self, split)]
        record = {
            "key": key,
            "classes": self.classes,
            "design": self.design,
            "coded_notes": [asdict(note) for note in self.notes],
            "sizes": {split: len(getattr(self, split)) for split in SPLITS},
            "pairs": len(self.test[0].segments) == 2,
        }
        parquet.write(path, pa.Table.from_pylist(rows, _SCHEMA), record)

    @classmethod
    def load(cls, path: Path, only: Sequence[str] = SPLITS) -> "Splits":
        """Read the splits that `save` wrote. Those that are not in `only` are left empty."""
        record = parquet.read_record(path)
        texts: dict[str, list[Document]] = {split: [] for split in SPLITS}
        for row in parquet.read(path, filters=[("split", "in", list(only))]).to_pylist():
            texts[row["split"]].append(_from_row(row))
        train, validation, test = texts.values()
        return cls(
            train, validation, test, record["classes"], record["design"], migrations.notes_of_dataset(record)
        )


def _as_row(document: Document) -> dict[str, Any]:
    """Return a document as a row of `_SCHEMA`."""
    return {
        "segments": document.segments,
        "instance": document.instance,
        "label": document.label,
        "group": document.group,
        "sentences": document.parts[0].sentences,
        "rationale": document.rationale or None,
        "shuffle": document.shuffle.by if document.shuffle else None,
        "shuffle_seed": document.shuffle.seed if document.shuffle else 0,
        "passages": document.parts[0].passages,
        "fields": document.fields,
        "id": document.id,
    }


def _from_row(row: dict[str, Any]) -> Document:
    """Return the document in a stored row. Files of format 1 lack `shuffle` and the columns after it."""
    document = Document.of(*row["segments"], instance=row["instance"], label=row["label"], group=row["group"])
    for bounds in ("sentences", "passages"):
        if row.get(bounds):
            document = document.with_part(0, **{bounds: tuple(row[bounds])})
    if row["rationale"]:
        document = document.with_rationale(row["rationale"])
    shuffle = Shuffle(row["shuffle"], row["shuffle_seed"]) if row.get("shuffle") else None
    return replace(document.with_fields(row.get("fields") or ()), shuffle=shuffle, id=row.get("id"))


def sampling_order(texts: Sequence[Document], seed: int) -> list[Document]:
    """Return the texts shuffled so that the first n are a stratified sample, for any n.

    The classes keep their proportions throughout, and the texts of a group stay next to each other.
    """
    rng = np.random.default_rng(seed)
    groups = grouped(texts, lambda text: ("text", text.instance) if text.group is None else text.group)
    placed: list[tuple[float, list[Document]]] = []
    for of_class in grouped(groups, lambda group: group[0].label):
        # Each class is spread evenly between 0 and 1.
        places = (rng.permutation(len(of_class)) + 0.5) / len(of_class)
        placed += zip(places, of_class, strict=True)
    placed.sort(key=lambda pair: pair[0])
    return [text for _, group in placed for text in group]


def sample_size(ordered: Sequence[Document], wanted: int) -> int:
    """Return how many of the first `ordered` texts to take: at most `wanted`, without splitting a group.

    If even the first group is larger than `wanted`, its size is returned.
    """
    ends = [
        index
        for index in range(1, len(ordered) + 1)
        if index == len(ordered)
        or ordered[index].group is None
        or ordered[index].group != ordered[index - 1].group
    ]
    return max((end for end in ends if end <= wanted), default=ends[0])
