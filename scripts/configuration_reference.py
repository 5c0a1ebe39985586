"""Write docs/configuration.md from the schema: python scripts/configuration_reference.py"""

import json
from collections.abc import Iterator
from inspect import cleandoc
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from tokentilt.config import datasets, fields, models, study
from tokentilt.core.settings import Settings
from tokentilt.methods import METHODS
from tokentilt.methods.base import Method

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
_INTRODUCTION = """# Configuration

<!-- Written by scripts/configuration_reference.py. Change the schema, and run that. -->

Every key of a study file. [Running a study](studies.md) has examples. An unknown key is an
error. Wherever a file is asked for, a path or a [URL](#a-file-by-url) will do.
"""

# Each section's title, its settings, and the base whose keys an earlier section has listed.
_SECTIONS: list[tuple[str, type[Settings], type[Settings]]] = [
    ("## The study", study.Study, Settings),
    ("## `datasets`", datasets.BaseDataset, Settings),
    ("### `sizes`", datasets.Sizes, Settings),
    ("### `kind: artificial`", datasets.Artificial, datasets.BaseDataset),
    ("### `kind: cue`", datasets.Cue, datasets.BaseDataset),
    ("### Reading tables", datasets.Columns, datasets.BaseDataset),
    ("### `kind: triples`", datasets.Triples, datasets.Columns),
    ("### Corpora", datasets.Corpus, datasets.Columns),
    ("### `shortcut`", datasets.Shortcut, Settings),
    ("### `kind: table`", datasets.Table, datasets.Corpus),
    ("### `kind: hub`", datasets.Hub, datasets.Corpus),
    ("### A file by URL", fields.Download, Settings),
    ("### Line-aligned files", datasets.Lines, Settings),
    ("### Another Hub split", datasets.HubSplit, Settings),
    ("## `models`", models.BaseModel, Settings),
    ("### `kind: transformer`, the default", models.Transformer, models.BaseModel),
    ("### `kind: bilstm`", models.BiLSTM, models.BaseModel),
    ("### `kind: function`", models.Function, models.BaseModel),
    ("### `kind: served`", models.Served, models.Transformer),
    ("### `train`", models.Training, Settings),
    ("## `explain`", study.Explain, Settings),
    ("## `analysis`", study.Analysis, Settings),
    ("### `faithfulness`", study.Faithfulness, Settings),
    ("## `reliance`", study.Reliance, Settings),
    ("## `compute`", study.Compute, Settings),
]


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return [value for value in get_args(annotation) if isinstance(value, str)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default is None or isinstance(field.default, Settings):
        return ""
    return f"`{json.dumps(field.default, default=str)}`".replace('"', "")


def _meaning(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    choices = [f"`{choice}`" for choice in _choices(field.annotation)]
    unnamed = len(choices) > 1 and not all(choice in text for choice in choices)
    return f"{text} One of {', '.join(choices)}." if unnamed else text


def _table(settings: type[Settings], base: type[Settings]) -> Iterator[str]:
    yield "| key | default | meaning |\n|---|---|---|"
    for name, field in settings.model_fields.items():
        if (name != "kind" or len(_choices(field.annotation)) > 1) and name not in base.model_fields:
            yield f"| `{name}` | {_default(field)} | {_meaning(field)} |"


def _method_options() -> Iterator[str]:
    """One row for each option, default and meaning, with the methods that share them."""
    users: dict[tuple[str, str, str], list[str]] = {}
    for method, kind in METHODS.items():
        for name, field in kind.model_fields.items():
            if name not in Method.model_fields:
                users.setdefault((name, _default(field), _meaning(field)), []).append(f"`{method}`")
    yield "| key | methods | default | meaning |\n|---|---|---|---|"
    for (name, default, meaning), methods in sorted(users.items(), key=lambda item: item[0][0]):
        yield f"| `{name}` | {', '.join(methods)} | {default} | {meaning} |"


def page() -> str:
    parts = [_INTRODUCTION.strip()]
    for title, settings, base in _SECTIONS:
        parts += [title, cleandoc(settings.__doc__ or ""), "\n".join(_table(settings, base))]
    parts += [
        "## `methods`",
        "Keys of every [method](methods.md). `method` names the algorithm or the import path, where that "
        "differs from the entry's name.",
        "\n".join(_table(Method, Settings)),
        "The options of particular methods:",
        "\n".join(_method_options()),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
