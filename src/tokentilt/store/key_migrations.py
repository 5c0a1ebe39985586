"""Recognising the keys that the releases up to 0567889 wrote. Nothing on disk is changed.

They digested each stage's values in an order of their own. Here that digest is made from today's recipe, so a
stored file counts exactly if such a release would have taken it for the study as it is now. Only datasets,
models and attributions are recognised: every later stage has been corrected since.
"""

from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tokentilt.config.fields import Download
from tokentilt.core.units import LARGE
from tokentilt.store import layout, parquet
from tokentilt.store.files import digest, if_sound
from tokentilt.store.keys import CORRECTED, IS_SET, REVISIONS, Contents, Kind, Recipe, Section
from tokentilt.store.recipes import (
    AttributionRecipe,
    DatasetRecipe,
    MethodRecipe,
    ScoresRecipe,
    TrainingRecipe,
)

# What 0567889 knew. These tables never change: a later field or revision rules its keys out.
_REVISIONS = {"data": 1, "probe": 2, "train": 1, "prompt": 2, "attribute": 1}
_FIELDS: dict[type[Recipe], str] = {
    DatasetRecipe: "source shuffle passages columns only_answers",
    TrainingRecipe: "dataset model seed order_blind",
    MethodRecipe: "algorithm options defaults revision sources wrapped",
    ScoresRecipe: "texts model method precision unit windows foil stability",
    AttributionRecipe: "scores cell instances",
}


def is_current(stored_key: str | None, recipe: Recipe, results: Path | None = None) -> bool:
    """Return whether a file with this key was made from this recipe, by this release or an earlier one.

    `results` is the study's folder, whose datasets may show that a correction does not touch the file.
    """
    if stored_key is None:
        return False
    if stored_key in (recipe.key, released_key(recipe)):
        return True
    return results is not None and _are_words_of_single_lines(stored_key, recipe, results)


def _are_words_of_single_lines(stored_key: str, recipe: Recipe, results: Path) -> bool:
    """Return whether this is a released key of scores by word, on texts without a line break.

    Since then, deleting a word from a string has changed only in what it leaves of line breaks.
    """
    if not isinstance(recipe, AttributionRecipe) or REVISIONS["strings"] != 2:
        return False
    if stored_key != released_key(replace(recipe, scores=replace(recipe.scores, takes_strings=False))):
        return False
    read_texts = partial(parquet.read, columns=["segments"], filters=[("split", "==", "test")])
    texts = if_sound(read_texts, results / layout.of(layout.DATASET, recipe.cell))
    return texts is not None and not any("\n" in "".join(text) for text in texts["segments"].to_pylist())


def released_key(recipe: Recipe) -> str | None:
    """Return the key that 0567889 gave to this recipe, or None if it could not have made the same file."""
    if not _was_possible(recipe):
        return None
    if isinstance(recipe, DatasetRecipe):
        return _dataset_key(recipe)
    if isinstance(recipe, TrainingRecipe):
        return _training_key(recipe)
    if isinstance(recipe, AttributionRecipe):
        return digest(_scores_key(recipe.scores), recipe.cell, recipe.instances)
    return None


def why_outdated(stored_key: str, recipe: Recipe) -> str | None:
    """Return the reason for a rerun, if the key is a released one and its stage was corrected since."""
    is_released = not stored_key.startswith(f"{recipe.stage}-")
    return CORRECTED if is_released and not _was_possible(recipe) else None


def upgrade_note(note: Contents | list[dict[str, Any]], recipe: Recipe) -> Contents:
    """Return the contents of a stored file's recipe, from the note that a run left of it.

    A released note is a pair: the settings by name, and digests under the words for their change. What it
    does not tell is taken to be as in `recipe`.
    """
    if isinstance(note, dict):
        return note
    settings, digests = note
    contents = recipe.contents_with(_as_named_today(settings, recipe))
    inputs = _released_inputs(recipe)
    for name, entry in recipe.entries.items():
        if entry.kind is Kind.FILE:
            contents[name] = digests.get(entry.words, entry.value)
        elif entry.words in inputs and digests.get(entry.words) != inputs[entry.words]:
            contents[name] = digests.get(entry.words)
    return contents


def _as_named_today(noted: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Return the settings of a released note, with the values that today's recipes would hold."""
    settings = {name.rpartition(".")[0]: IS_SET for name in noted if "." in name} | noted
    if isinstance(recipe, DatasetRecipe) and not recipe.shuffle:  # it was noted for the original too
        settings["shuffle"] = None
    if isinstance(recipe, AttributionRecipe):
        settings["unit"] = settings.get("unit") or ("sentence" if settings.get("windows") else "token")
        if settings["unit"] in LARGE and settings.get("filler") == "mask":  # also noted where none was given
            del settings["filler"]
    return settings


def _released_inputs(recipe: Recipe) -> dict[str, str | None]:
    """Return the keys that a released note holds of a recipe's inputs, by the words for their change."""
    if isinstance(recipe, TrainingRecipe):
        return {"its dataset changed": released_key(recipe.dataset)}
    if isinstance(recipe, AttributionRecipe) and (model := recipe.scores.model):
        return {
            "its dataset changed": released_key(recipe.scores.texts),
            "its model changed": released_key(model),
            "the method's code changed": _method_key(recipe.scores.method, recipe.scores.unit),
        }
    return {}


def _was_possible(recipe: Recipe) -> bool:
    """Return whether 0567889 had every revision and field that this recipe and its inputs use."""
    if type(recipe) not in _FIELDS:
        return False
    if any(REVISIONS[name] != _REVISIONS.get(name, 1) for name in recipe.revisions()):
        return False
    for declared in fields(recipe):
        value = getattr(recipe, declared.name)
        is_new = declared.name not in _FIELDS[type(recipe)].split() and not declared.metadata.get("derived")
        if is_new and value != declared.default:
            return False
        if isinstance(value, Recipe) and not _was_possible(value):
            return False
    return True


def _dataset_key(recipe: DatasetRecipe) -> str:
    """Return the released key of a dataset."""
    shuffle = (recipe.shuffle, _REVISIONS["probe"]) if recipe.shuffle else None
    reading = ["passages" if recipe.passages else None, recipe.columns, recipe.only_answers]
    return digest(_REVISIONS["data"], _section(recipe.source), shuffle, *filter(None, reading))


def _training_key(recipe: TrainingRecipe) -> str:
    """Return the released key of a model."""
    model = _section(recipe.model)
    revision = _REVISIONS["prompt" if "prompt" in model else "train"]
    return digest(revision, _dataset_key(recipe.dataset), model, recipe.order_blind, recipe.seed)


def _scores_key(recipe: ScoresRecipe) -> str:
    """Return the released digest of a cell's scores, which its key was made from."""
    assert recipe.model and isinstance(recipe.texts, DatasetRecipe)
    reading = recipe.precision
    if recipe.unit != "token":
        reading = digest(reading, recipe.unit, recipe.windows)
    if recipe.foil:
        reading = digest(reading, recipe.foil)
    stability = False if recipe.stability is None else recipe.stability
    method = (_method_key(recipe.method, recipe.unit), reading, stability)
    return digest(_REVISIONS["attribute"], _training_key(recipe.model), _dataset_key(recipe.texts), method)


def _method_key(recipe: MethodRecipe, unit: str) -> str:
    """Return the released digest of a method, for which `filler: mask` on small units was no option."""
    options = dict(recipe.options)
    if options.get("filler") == "mask" == recipe.defaults.get("filler") and unit not in LARGE:
        del options["filler"]
    wrapped = [_method_key(inner, unit) for inner in recipe.wrapped]
    sources: list[Any] = recipe.sources or [None]
    return digest(recipe.algorithm, options, recipe.revision, *sources, *wrapped)


def _section(section: Section) -> dict[str, Any]:
    """Return a section as those keys digested it: nested, without defaults, and with files by content."""

    def content(value: Any) -> Any:
        """Return a value as it was digested: a file by its content, and a section by what it changes."""
        if isinstance(value, Path):
            return section.digests[value]
        if isinstance(value, Download):
            return value.sha256 or value.url
        if isinstance(value, list | tuple):
            return [content(part) for part in value]
        return changed(value) if isinstance(value, BaseModel) else value

    def changed(settings: BaseModel, ignored: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return the fields of a section that differ from their defaults."""
        declared = type(settings).model_fields
        return {
            name: content(value)
            for name, value in settings
            if name not in ignored and value != declared[name].default
        }

    return changed(section.settings, section.ignored)
