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
    "generate": 2,  # only for scores of generated answers
    "faithfulness": 5,
    "examine": 3,  # the diagnostics, and the reference
    "analyse": 7,
    "report": 6,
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
    """Return the recipe entry for one setting, with its value and its default converted to JSON types.

    The conversion lets them compare equal to values that are read back from a stored file.
    """
    value, default = to_jsonable_python([value, default], fallback=str)
    return Entry(Kind.SETTING, name, value, default)


def made_from(words: str) -> Any:
    """Return a dataclass field that marks an input of a recipe: an earlier stage's recipe, or a dict of them.

    `words` is the reason that the user is given when that input changes, such as "its dataset changed".
    """
    return field(metadata={"input": words})


def derived(default: Any) -> Any:
    """Return a dataclass field for a value that follows from a recipe's other fields.

    Such a field is not hashed into the key. The recipe uses it only to decide which revision numbers apply.
    """
    return field(default=default, metadata={"derived": True})


class Part:
    """Something whose entries become those of the recipe that holds it."""

    def list_entries(self) -> Entries:
        """Yield (name, entry) for each value of this object that decides a stored file, defaults included."""
        raise NotImplementedError


@dataclass(frozen=True)
class Section(Part):
    """A section of a study file. Its files count by their content."""

    settings: BaseModel
    digests: Mapping[Path, str]  # of each file or folder that it names
    ignored: tuple[str, ...] = ()  # the settings that do not decide this stage

    def list_entries(self) -> Entries:
        """Yield (name, entry) for each setting and file in this section, unless it is `ignored`."""
        for name, value in self.settings:
            if name not in self.ignored:
                yield from self._entries_of(name, value, _default_of(self.settings, name))

    def _entries_of(self, name: str, value: Any, default: Any) -> Entries:
        """Yield (dotted name, recipe entry) for one setting, and recursively for what it holds.

        A plain value gives one entry. A file, a download or a subsection gives an entry which says only that
        it is set, followed by an entry for the file's digest, or by the entries of the subsection's fields.
        So a file's path never enters the key. The items of a list of files are numbered from 1.
        """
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
        """Return the names of the revision numbers in `REVISIONS` that are part of this recipe's key.

        A release raises such a number when it corrects a computation, which outdates the stored results.
        """
        return []

    def list_entries(self) -> Entries:
        """Yield (name, entry) for each value that decides this recipe's result, defaults included.

        An input from an earlier stage gives one entry with that stage's key. A nested section or recipe gives
        all its own entries, under dotted names. A field that is marked as derived gives none, and any other
        field gives a setting. The revision numbers, which a release raises to correct results, come last.
        """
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
        """Every setting, file digest, input and revision number of this recipe, by its dotted name."""
        return dict(self.list_entries())

    @cached_property
    def contents(self) -> Contents:
        """The values of the entries that are not at their defaults, by name, as data that JSON can store.

        The recipe's key is the digest of this dict.
        """
        return {name: entry.value for name, entry in self.entries.items() if entry.value != entry.default}

    @cached_property
    def key(self) -> str:
        """The stage's name and a digest of the recipe, such as "train-0f3a…".

        A stored file that carries another key is out of date.
        """
        return f"{self.stage}-{digest(self.contents)}"

    def changed_settings(self) -> Contents:
        """Return the settings among the `contents`, without the digests of files and inputs."""
        return {
            name: value for name, value in self.contents.items() if self.entries[name].kind is Kind.SETTING
        }

    def changes_since(self, old: Contents) -> str:
        """Return a message on how this recipe differs from `old`, the `contents` of an earlier recipe.

        Changed settings are listed, as in "samples 500 → 200". If no setting changed, the message names one
        other change, such as "its dataset changed": the one whose `Kind` comes first. If nothing changed, it
        is "".
        """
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
        """Return a copy of this recipe's `contents`, in which the values of some settings are replaced.

        `settings` has the new values, under the names that users know, such as "samples". Names that are no
        setting of this recipe are ignored.
        """
        replaced = {
            name: settings[entry.words]
            for name, entry in self.entries.items()
            if entry.kind is Kind.SETTING and entry.words in settings
        }
        return self.contents | replaced


def _key_of_input(value: Recipe | Mapping[str, Recipe] | None) -> str | None:
    """Return the key of an input's recipe, or one digest of the keys of several. Return None for no input."""
    if isinstance(value, Recipe):
        return value.key
    return digest({name: recipe.key for name, recipe in value.items()}) if value else None


def _shown(value: Any) -> str:
    """Return a setting's value as a user would write it."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
