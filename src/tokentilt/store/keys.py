"""How a recipe gives a key, and the reason for a rerun.

A recipe lists all that decides the content of a stored file: settings, the content of the user's files, the
recipes of earlier stages, and revisions. Its `contents` are those of its entries that differ from their
defaults, so a release may add a setting without outdating anything. The key is their digest, and the reason
for a rerun is how they differ from the stored file's. Neither depends on a date or a path.

`recipes.py` has the recipe of each stage.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tokentilt.config.fields import Download
from tokentilt.store.files import digest

# A release that corrects a stage's numbers raises its revision, which recomputes that stage onward.
# A new name starts at 1, which changes no key. Each method has a revision of its own as well.
REVISIONS = {
    "data": 1,
    "probe": 2,  # only for shuffled controls
    "train": 1,
    "prompt": 2,  # in place of "train", for a model that is asked by a prompt
    "attribute": 1,
    "strings": 2,  # only for scores of sentences and larger units, of functions and of servers
    "faithfulness": 4,
    "examine": 3,  # the diagnostics, and the reference
    "analyse": 5,
    "report": 4,
    "reliance": 2,
}

CORRECTED = "this release corrects its numbers"
IS_SET = "set"  # the value of a setting that holds a file or further settings, which have their own entries
_MOST_CHANGES = 4

Contents = dict[str, Any]  # the value of each entry that is not at its default, by the entry's name


class Kind(IntEnum):
    """What an entry of a recipe is. Where several have changed, the first kind is given as the reason."""

    SETTING = 1
    FILE = 2
    REVISION = 3
    INPUT = 4
    CODE = 5


class Entry(NamedTuple):
    """One value that decides a stored file."""

    kind: Kind
    words: str  # a setting's name as the user knows it; for other kinds, the sentence that tells of a change
    value: Any
    default: Any = None


Entries = Iterator[tuple[str, Entry]]  # each under a dotted name that is unique in its recipe


def setting(name: str, value: Any, default: Any = None) -> Entry:
    """Return the entry of a setting, with its values as JSON would give them back."""
    value, default = to_jsonable_python([value, default], fallback=str)
    return Entry(Kind.SETTING, name, value, default)


def made_from(words: str) -> Any:
    """Declare a field that holds an earlier stage's recipe, or several by name. `words` tell of a change."""
    return field(metadata={"input": words})


def derived(default: Any) -> Any:
    """Declare a field that follows from the others. It is no entry, and only chooses among the revisions."""
    return field(default=default, metadata={"derived": True})


class Part:
    """Something whose entries become those of the recipe that holds it."""

    def list_entries(self) -> Entries:
        """Yield all its entries, also those that are at their defaults."""
        raise NotImplementedError


@dataclass(frozen=True)
class Section(Part):
    """A section of a study file. Its files count by their content."""

    settings: BaseModel
    digests: Mapping[Path, str]  # of each file or folder that it names
    ignored: tuple[str, ...] = ()  # the settings that do not decide this stage

    def list_entries(self) -> Entries:
        """Yield an entry for each setting and file, named as in the study file."""
        for name, value in self.settings:
            if name not in self.ignored:
                yield from self._entries_of(name, value, _default_of(self.settings, name))

    def _entries_of(self, name: str, value: Any, default: Any) -> Entries:
        """Yield the entries of one setting, which may hold files or further settings."""
        if isinstance(value, Path | BaseModel):
            yield name, setting(name, IS_SET, IS_SET if isinstance(default, BaseModel) else default)
        if isinstance(value, Path):
            words = f"the content of {value.name} changed"
            yield f"{name}.content", Entry(Kind.FILE, words, self.digests[value])
        elif isinstance(value, Download):
            yield f"{name}.content", Entry(Kind.FILE, f"`{name}` is another file", value.sha256 or value.url)
        elif isinstance(value, BaseModel):
            for inner, part in value:
                yield from self._entries_of(f"{name}.{inner}", part, _default_of(value, inner))
        elif isinstance(value, list) and any(isinstance(part, Path) for part in value):
            for number, part in enumerate(value, 1):
                yield from self._entries_of(f"{name}.{number}", part, None)
        else:
            yield name, setting(name, value, default)


def _default_of(settings: BaseModel, name: str) -> Any:
    """Return a setting's default, or None if it is required."""
    declared = type(settings).model_fields[name]
    return None if declared.is_required() else declared.default


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe(Part):
    """All that decides one stage's result. A subclass only declares its fields and its revisions."""

    stage: ClassVar[str]

    def revisions(self) -> list[str]:
        """Return the names in `REVISIONS` that apply to this result."""
        return []

    def list_entries(self) -> Entries:
        """Yield the entries of each field, and then the revisions."""
        for declared in fields(self):
            name = declared.name
            value = getattr(self, name)
            if declared.metadata.get("derived"):
                continue
            if words := declared.metadata.get("input"):
                yield name, Entry(Kind.INPUT, words, _key_of_input(value))
            elif isinstance(value, Part):
                yield from ((f"{name}.{inner}", entry) for inner, entry in value.list_entries())
            else:
                yield name, setting(name, value, None if declared.default is MISSING else declared.default)
        for name in self.revisions():
            yield f"revision.{name}", Entry(Kind.REVISION, CORRECTED, REVISIONS[name], default=1)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """All its entries, by name."""
        return dict(self.list_entries())

    @cached_property
    def contents(self) -> Contents:
        """What its key is the digest of. It can be stored as JSON."""
        return {name: entry.value for name, entry in self.entries.items() if entry.value != entry.default}

    @cached_property
    def key(self) -> str:
        """Such as "train-0f3a…". A stored file that carries another key is out of date."""
        return f"{self.stage}-{digest(self.contents)}"

    def changes_since(self, old: Contents) -> str:
        """Say how it differs from an earlier recipe, as in "samples 500 → 200". Return "" if nothing does."""
        settings = []
        others = []
        for name, entry in self.entries.items():
            before = old.get(name, entry.default)
            if before == entry.value:
                continue
            if entry.kind is Kind.SETTING:
                settings.append(f"{entry.words} {_shown(before)} → {_shown(entry.value)}")
            else:
                others.append(entry)
        if len(settings) > _MOST_CHANGES:
            settings[_MOST_CHANGES:] = [f"and {len(settings) - _MOST_CHANGES} more"]
        if settings:
            return ", ".join(settings)
        return min(others, key=lambda entry: entry.kind).words if others else ""

    def contents_with(self, settings: Mapping[str, Any]) -> Contents:
        """Return its contents, with other values for the settings that are named, as users name them."""
        replaced = {
            name: settings[entry.words]
            for name, entry in self.entries.items()
            if entry.kind is Kind.SETTING and entry.words in settings
        }
        return self.contents | replaced


def _key_of_input(value: Recipe | Mapping[str, Recipe] | None) -> str | None:
    """Return the key of a recipe, or one digest of several. No input at all is the default, None."""
    if isinstance(value, Recipe):
        return value.key
    return digest({name: recipe.key for name, recipe in value.items()}) if value else None


def _shown(value: Any) -> str:
    """Return a setting's value as a user would write it."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
