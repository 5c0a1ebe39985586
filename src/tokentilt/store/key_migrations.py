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
    """Return whether a stored file is up to date: whether `stored_key` is a key of this recipe.

    That is today's key, or the key that an earlier release computed for the same recipe. None stands for a
    file without a key. If `results`, the study's results folder, is given, then old scores are also accepted
    where the stored dataset shows that a later correction cannot have changed them.
    """
    if stored_key is None:
        return False
    if stored_key in (recipe.key, released_key(recipe)):
        return True
    return results is not None and _is_unaffected_by_line_break_fix(stored_key, recipe, results)


def _is_unaffected_by_line_break_fix(stored_key: str, recipe: Recipe, results: Path) -> bool:
    """Return whether an earlier release's scores are still valid, despite the "strings" correction.

    That correction (revision 2) changed only what happens to line breaks when a word is deleted from the
    input of a function or a server. So the scores are valid if `stored_key` is the old release's key for this
    recipe without the correction, and no test text of the dataset under `results` has a line break.
    """
    if not isinstance(recipe, AttributionRecipe) or REVISIONS["strings"] != 2:
        return False
    if stored_key != released_key(replace(recipe, scores=replace(recipe.scores, takes_strings=False))):
        return False
    read_texts = partial(parquet.read, columns=["segments"], filters=[("split", "==", "test")])
    texts = if_sound(read_texts, results / layout.of(layout.DATASET, recipe.cell))
    return texts is not None and not any("\n" in "".join(text) for text in texts["segments"].to_pylist())


def released_key(recipe: Recipe) -> str | None:
    """Return the key that the earlier release 0567889 computed for this recipe, by its own formula.

    Return None if the recipe uses a setting or a correction that came later, or if it is not the recipe of a
    dataset, a model or an attribution file.
    """
    if not _old_release_could_make(recipe):
        return None
    if isinstance(recipe, DatasetRecipe):
        return _dataset_key(recipe)
    if isinstance(recipe, TrainingRecipe):
        return _training_key(recipe)
    if isinstance(recipe, AttributionRecipe):
        return digest(_scores_key(recipe.scores), recipe.cell, recipe.instances)
    return None


def why_outdated(stored_key: str, recipe: Recipe) -> str | None:
    """Return "this release corrects its numbers" if that is why a stored file is out of date, or else None.

    That is the reason where an earlier release wrote `stored_key`, and the recipe uses a revision or a
    setting which that release lacked.
    """
    # Only today's keys start with the name of their stage, as in "train-0f3a…".
    is_from_old_release = not stored_key.startswith(f"{recipe.stage}-")
    return CORRECTED if is_from_old_release and not _old_release_could_make(recipe) else None


def upgrade_note(note: Contents | list[dict[str, Any]], recipe: Recipe) -> Contents:
    """Return the settings and digests that a stored file was made from, in the form of `Recipe.contents`.

    `note` is what an earlier run saved about the file's recipe, so that a later run can say what changed.
    Today that is a dict, which is returned as it is. Release 0567889 saved a pair: the settings by name, and
    the digests of files and inputs by a message such as "its dataset changed". Whatever such a pair does not
    record is assumed to be as in `recipe`, the file's present recipe.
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
            # This input has changed, so keep its old digest, which then differs from today's.
            contents[name] = digests.get(entry.words)
    return contents


def _as_named_today(noted: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Convert the settings that release 0567889 saved for a file to the values that today's recipes use.

    Without this, a setting that is only written differently today would be reported as changed.
    """
    # A nested setting such as "train.epochs" implies that its section, "train", is set.
    settings = {name.rpartition(".")[0]: IS_SET for name in noted if "." in name} | noted
    # That release also saved `shuffle` for the unshuffled dataset. Today only the control has it.
    if isinstance(recipe, DatasetRecipe) and not recipe.shuffle:
        settings["shuffle"] = None
    if isinstance(recipe, AttributionRecipe):
        settings["unit"] = settings.get("unit") or ("sentence" if settings.get("windows") else "token")
        # For sentences and larger units, that release saved "mask" even where no filler was given.
        if settings["unit"] in LARGE and settings.get("filler") == "mask":
            del settings["filler"]
    return settings


def _released_inputs(recipe: Recipe) -> dict[str, str | None]:
    """Return the keys that release 0567889 would compute for a recipe's inputs: dataset, model and method.

    Each key is listed under the message that reports a change of that input, as that release saved them.
    """
    if isinstance(recipe, TrainingRecipe):
        return {"its dataset changed": released_key(recipe.dataset)}
    if isinstance(recipe, AttributionRecipe) and (model := recipe.scores.model):
        return {
            "its dataset changed": released_key(recipe.scores.texts),
            "its model changed": released_key(model),
            "the method's code changed": _method_key(recipe.scores.method, recipe.scores.unit),
        }
    return {}


def _old_release_could_make(recipe: Recipe) -> bool:
    """Return whether release 0567889 could have computed the same file as this recipe describes.

    It could not if it lacked this kind of recipe, if the stage's numbers were corrected since, or if a field
    that was added later is not at its default. The recipes of the inputs are checked in the same way.
    """
    if type(recipe) not in _FIELDS:
        return False
    if any(REVISIONS[name] != _REVISIONS.get(name, 1) for name in recipe.revisions()):
        return False
    for declared in fields(recipe):
        value = getattr(recipe, declared.name)
        is_new = declared.name not in _FIELDS[type(recipe)].split() and not declared.metadata.get("derived")
        if is_new and value != declared.default:
            return False
        if isinstance(value, Recipe) and not _old_release_could_make(value):
            return False
    return True


def _dataset_key(recipe: DatasetRecipe) -> str:
    """Return the key of a prepared dataset, computed by the formula of release 0567889."""
    shuffle = (recipe.shuffle, _REVISIONS["probe"]) if recipe.shuffle else None
    reading_options = ["passages" if recipe.passages else None, recipe.columns, recipe.only_answers]
    return digest(_REVISIONS["data"], _section(recipe.source), shuffle, *filter(None, reading_options))


def _training_key(recipe: TrainingRecipe) -> str:
    """Return the key of a study's model, computed by the formula of release 0567889."""
    model = _section(recipe.model)
    revision = _REVISIONS["prompt" if "prompt" in model else "train"]
    return digest(revision, _dataset_key(recipe.dataset), model, recipe.order_blind, recipe.seed)


def _scores_key(recipe: ScoresRecipe) -> str:
    """Return the digest of all that decides a cell's scores, computed by the formula of release 0567889.

    That release made the key of an attribution file from this digest.
    """
    assert recipe.model and isinstance(recipe.texts, DatasetRecipe)
    model_options = recipe.precision or "float32"
    if recipe.unit != "token":
        model_options = digest(model_options, recipe.unit, recipe.windows)
    if recipe.foil:
        model_options = digest(model_options, recipe.foil)
    stability = False if recipe.stability is None else recipe.stability
    method = (_method_key(recipe.method, recipe.unit), model_options, stability)
    return digest(_REVISIONS["attribute"], _training_key(recipe.model), _dataset_key(recipe.texts), method)


def _method_key(recipe: MethodRecipe, unit: str) -> str:
    """Return the digest of a method and its options, computed by the formula of release 0567889.

    For tokens and words, that release left `filler: mask` out of the digest where it was the default.
    """
    options = dict(recipe.options)
    if options.get("filler") == "mask" == recipe.defaults.get("filler") and unit not in LARGE:
        del options["filler"]
    wrapped = [_method_key(inner, unit) for inner in recipe.wrapped]
    sources: list[Any] = recipe.sources or [None]
    return digest(recipe.algorithm, options, recipe.revision, *sources, *wrapped)


def _section(section: Section) -> dict[str, Any]:
    """Return a section of the study file as the nested dict that release 0567889 hashed into its keys.

    Settings that are at their defaults are left out, and a file is represented by the digest of its content.
    """

    def content(value: Any) -> Any:
        """Return a value as it is hashed: a file as its digest, a subsection as its non-default fields."""
        if isinstance(value, Path):
            return section.digests[value]
        if isinstance(value, Download):
            return value.sha256 or value.url
        if isinstance(value, list | tuple):
            return [content(part) for part in value]
        return changed(value) if isinstance(value, BaseModel) else value

    def changed(settings: BaseModel, ignored: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return the fields of `settings` that differ from their defaults, except the `ignored` ones."""
        declared = type(settings).model_fields
        return {
            name: content(value)
            for name, value in settings
            if name not in ignored and value != declared[name].default
        }

    return changed(section.settings, section.ignored)
