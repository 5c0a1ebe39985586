"""Saying in words why a stored file no longer has the study's key.

A key cannot be read back, so each run notes what its keys were made from. Without that note, the
settings stored with an attribution file still tell.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from tokentilt.store import layout
from tokentilt.store.files import FORMAT_VERSION, if_sound, read_record, write_record
from tokentilt.study.plan import Plan

CORRECTED = "this release corrects its numbers"
_MOST_CHANGES = 4


class Recipe(NamedTuple):
    settings: dict[str, Any]  # by dotted name
    sources: dict[str, Any]  # a digest or a revision, under the words for its change; causes before effects


def flat(plan: Plan, section: pydantic.BaseModel, *ignored: str) -> tuple[dict[str, Any], dict[str, str]]:
    """A section's settings, and the digests of its files."""
    settings: dict[str, Any] = {}
    files: dict[str, str] = {}
    for name, value in section:
        if name in ignored:
            continue
        if isinstance(value, Path):
            files[f"the content of {value.name} changed"] = plan.content(value)
        elif isinstance(value, pydantic.BaseModel):
            inner, inner_files = flat(plan, value)
            settings |= {f"{name}.{key}": part for key, part in inner.items()}
            files |= inner_files
        else:
            settings[name] = value
    return settings, files


def what_changed(new: Recipe, old: Recipe | None, record: dict[str, Any]) -> str:
    """Such as "samples 500 → 200". `record` is the stored file's."""
    if old is None and record["format_version"] < FORMAT_VERSION:
        otherwise = "an earlier release made it, from other settings, inputs or code"
    else:
        otherwise = "it was made from other settings, inputs or code"
    old = old or Recipe(record.get("settings", {}), {})
    changes = [
        f"{name} {_shown(old.settings[name])} → {_shown(value)}"
        for name, value in new.settings.items()
        if name in old.settings and _shown(old.settings[name]) != _shown(value)
    ]
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES:] = [f"and {len(changes) - _MOST_CHANGES} more"]
    sources = [words for words, value in new.sources.items() if old.sources.get(words, value) != value]
    return ", ".join(changes or sources[:1]) or otherwise


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def read_recipes(results: Path) -> dict[str, Recipe]:
    """By key."""
    record = if_sound(read_record, results / layout.RECIPES) or {}
    return {key: Recipe(*parts) for key, parts in record.get("keys", {}).items()}


def write_recipes(plan: Plan, current: dict[str, Recipe], stored_keys: set[str]) -> None:
    """Note the study's recipes, beside those of the files that are still on disk."""
    kept = {key: old for key, old in read_recipes(plan.study.results).items() if key in stored_keys}
    write_record(plan.study.results / layout.RECIPES, {"keys": kept | current})
