"""Saying in words why a stored file no longer has the study's key.

A key cannot be read back, so each run notes the contents of its recipes. Without that note, the settings that
are stored with an attribution file still tell.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokentilt.store import key_migrations, layout
from tokentilt.store.files import if_sound, read_record, write_record
from tokentilt.store.keys import Recipe

_UNKNOWN = "it was made from other settings, inputs or code"


def what_changed(recipe: Recipe, record: dict[str, Any], notes: dict[str, Any]) -> str:
    """Return why a stored file is out of date, such as "samples 500 → 200".

    `recipe` is what the file should be made from now, and `record` is the metadata stored in the file.
    `notes` has the contents of earlier runs' recipes, by key. If the file's key is not among those, the
    settings in its record are compared instead.
    """
    stored_key = record.get("key") or ""
    if stored_key in notes:
        old = key_migrations.upgrade_note(notes[stored_key], recipe)
    else:
        settings = dict(record.get("settings", {}))
        if any(entry.words == "precision" and entry.value is None for entry in recipe.entries.values()):
            settings.pop("precision", None)  # the file has the one that the model's size decided
        old = recipe.contents_with(settings)
    return recipe.changes_since(old) or key_migrations.why_outdated(stored_key, recipe) or _UNKNOWN


def read_notes(results: Path) -> dict[str, Any]:
    """Return the contents of the recipes that earlier runs saved in a results folder, by each recipe's key.

    The dict is empty if their file is missing or damaged.
    """
    record = if_sound(read_record, results / layout.RECIPES) or {}
    return dict(record.get("keys", {}))


def write_notes(results: Path, recipes: Iterable[Recipe], stored_keys: set[str]) -> None:
    """Save the contents of a study's recipes by key, so that a later run can say which settings changed.

    `stored_keys` are the keys of the result files that are on disk now. What was saved earlier for those keys
    is kept, and the rest is dropped.
    """
    notes = {key: note for key, note in read_notes(results).items() if key in stored_keys}
    for recipe in recipes:
        notes[recipe.key] = recipe.contents
        # A file from an earlier release carries that release's key for the same recipe.
        if (released_key := key_migrations.released_key(recipe)) in stored_keys:
            notes[released_key] = recipe.contents
    write_record(results / layout.RECIPES, {"keys": notes})
