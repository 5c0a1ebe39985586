"""A prepared dataset, its stored form, and the order in which its test texts are explained."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tokentilt.core.texts import Design, Text
from tokentilt.store import parquet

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
    """`test` is in sampling order: the first n texts are the sample of size n."""

    train: list[Text]
    validation: list[Text]
    test: list[Text]
    classes: list[str]
    design: Design = "natural"
    notes: list[str] = field(default_factory=list)  # what was dropped, and what a reader should know

    def save(self, path: Path, key: str) -> None:
        rows = [{"split": split, **vars(text)} for split in SPLITS for text in getattr(self, split)]
        record = {
            "key": key,
            "classes": self.classes,
            "design": self.design,
            "notes": self.notes,
            "sizes": {split: len(getattr(self, split)) for split in SPLITS},
            "pairs": len(self.test[0].segments) == 2,
        }
        parquet.write(path, pa.Table.from_pylist(rows, _SCHEMA), record)

    @classmethod
    def load(cls, path: Path, only: Sequence[str] = SPLITS) -> "Splits":
        record = parquet.read_record(path)
        texts: dict[str, list[Text]] = {split: [] for split in SPLITS}
        for row in parquet.read(path, filters=[("split", "in", list(only))]).to_pylist():
            split = row.pop("split")
            texts[split].append(Text(**{name: _frozen(value) for name, value in row.items()}))
        train, validation, test = texts.values()
        return cls(train, validation, test, record["classes"], record["design"], record["notes"])


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def grouped(items: Sequence[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def sampling_order(texts: Sequence[Text], seed: int) -> list[Text]:
    """A seeded order in which groups stay together, and every prefix has the classes in proportion."""
    rng = np.random.default_rng(seed)
    units = grouped(texts, lambda text: ("text", text.instance) if text.group is None else text.group)
    keyed: list[Any] = []
    for members in grouped(units, lambda unit: unit[0].label):
        places = (rng.permutation(len(members)) + 0.5) / len(members)
        keyed += zip(places, members, strict=True)
    return [text for _, unit in sorted(keyed, key=lambda pair: pair[0]) for text in unit]


def sample_size(ordered: Sequence[Text], wanted: int) -> int:
    """The size of the largest sample of whole groups within `wanted`; one group at least."""
    ends = [
        index
        for index in range(1, len(ordered) + 1)
        if index == len(ordered)
        or ordered[index].group is None
        or ordered[index].group != ordered[index - 1].group
    ]
    return max((end for end in ends if end <= wanted), default=ends[0])
