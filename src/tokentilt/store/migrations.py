"""Upgrading what earlier releases stored, once and on reading. Nothing on disk is changed.

All code above sees today's shape alone, and only the migrations may parse an old sentence. This module
upgrades the records, and `table_migrations.py` the tables. Attributions, datasets and checkpoints of format
version 1 need no migration, as version 2 only adds columns.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from tokentilt.core.caveats import UNFINISHED, UNLIKELY
from tokentilt.core.diagnostics import Status
from tokentilt.core.notes import Note
from tokentilt.core.roles import Roles

Stored = dict[str, Any]

_ORDERS_OF_A_TRIPLE = 6
_CAVEAT_NOTES = {
    UNLIKELY: re.compile(r"(?P<model>.+): The model finds (?P<count>\d+) of (?P<total>\d+) given answers"),
    UNFINISHED: re.compile(r"(?P<model>.+): The model had not finished (?P<count>\d+) of (?P<total>\d+) "),
}
_MISSPELT = re.compile(r"No text has “(.+)”\. Did you mean “(.+)”\?", re.DOTALL)

# The options of each method in format version 1, with their defaults.
_MASKING = {"output": "probability", "filler": "mask"}
_GRADIENT = {"output": "logit", "layer": "word", "reduce": "sum"}
_FROM_BASELINE = _GRADIENT | {"baseline": "pad", "mask_special": False}
_LIME = {"samples": None, "max_samples": 5000, "sampler": "lime", "kernel": "lime", "layer": "word"}
_DEFAULTS_OF_VERSION_1: dict[str, Stored] = {
    "occlusion": _MASKING | {"mask_special": False},
    "lime": _MASKING | _LIME | {"mask_special": False},
    "kernel_shap": _MASKING | {"samples": 500},
    "partition_shap": _MASKING | {"evaluations": 500},
    "vanilla_grad": _GRADIENT | {"reduce": "l1"},
    "grad_x_input": _GRADIENT,
    "smooth_grad": _GRADIENT | {"reduce": "l1", "samples": 25, "noise": 0.15},
    "int_grad": _FROM_BASELINE | {"reduce": "l2", "steps": 50},
    "int_grad_x_input": _FROM_BASELINE | {"steps": 50},
    "deeplift": _FROM_BASELINE,
    "grad_shap": _FROM_BASELINE | {"samples": 5},
    "deep_shap": _FROM_BASELINE | {"baseline": "random", "samples": 10},
    "attention_flow": {"max_tokens": 128},
}


def upgrade_cell(stored: Stored) -> Stored:
    """Return the record of one method's scores with its `traits` and its `argument`."""
    settings = stored.get("settings")
    if not settings:
        return stored
    return {"traits": _traits(settings), "argument": _argument(settings)} | stored


def _traits(settings: Stored) -> Stored:
    """Return the traits of a model, from the one word by which releases up to 0567889 named its kind."""
    task = settings.get("task", "classifier")
    return {
        "has_answers": task == "answer",
        "has_head": task in ("classifier", "zero-shot"),
        "is_prompted": task in ("prompted", "served"),
        "is_served": task == "served",
        "is_opaque": task in ("served", "function"),
    }


def _argument(settings: Stored) -> Stored:
    """Return the entry of a `methods` argument that gives a method of format version 1 again."""
    of_method = _DEFAULTS_OF_VERSION_1.get(settings.get("method", ""), {})
    defaults = {"method": None, "target": "predicted"} | of_method
    return {key: value for key, value in settings.items() if key in defaults and value != defaults[key]}


def with_coded_notes(stored: Stored) -> Stored:
    """Return a record whose `notes` are codes with values.

    In a stored record, `notes` has the sentences, for its readers, and `coded_notes` has what they were
    worded from. Releases up to 0567889 stored only the sentences.
    """
    upgraded = dict(stored)
    if "coded_notes" in stored:
        upgraded["notes"] = upgraded.pop("coded_notes")
    elif "notes" in stored:
        upgraded["notes"] = [_released_note(sentence) for sentence in stored["notes"]]
    return upgraded


def notes_of_dataset(stored: Stored) -> list[Note]:
    """Return the notes in a dataset's record. Releases up to 0567889 stored sentences without a full stop."""
    if "coded_notes" in stored:
        return [Note(note["code"], **note["values"]) for note in stored["coded_notes"]]
    return [_released_note(f"{sentence}.") for sentence in stored["notes"]]


def _released_note(sentence: str) -> Note:
    """Return a note that holds an earlier release's sentence as it was."""
    return Note("released_sentence", sentence=sentence)


def upgrade_metadata(stored: Stored) -> Stored:
    """Return the record of an audit, a study or an analysis with the keys of today's `Metadata`."""
    upgraded = {"date": "not recorded", "unit": "token"} | with_coded_notes(stored)
    if "roles" not in stored:
        models = {cell["model"] for cell in stored["cells"]}
        upgraded["roles"] = Roles.from_names(stored["designs"], models)
    if "units" not in stored:
        upgraded["units"] = {dataset: _independent_texts(stored, dataset) for dataset in stored["designs"]}
    if "record" not in stored:
        upgraded["options_without_values"] = stored.get("options", [])
    if "caveats" not in stored:
        upgraded["caveats"] = dict.fromkeys(stored["designs"], _caveats_by_model(stored["notes"]))
    return upgraded


def _independent_texts(stored: Stored, dataset: str) -> int:
    """Return how many independent texts of a dataset were explained. A study drew whole triples."""
    texts = max((cell.get("texts", 0) for cell in stored["cells"] if cell["dataset"] == dataset), default=0)
    if stored["designs"][dataset] == "triples" and "study" in stored:
        return math.ceil(texts / _ORDERS_OF_A_TRIPLE)
    return int(texts)


def _caveats_by_model(notes: list[str]) -> dict[str, list[Stored]]:
    """Return the caveats on each model's answers. They were stored only as notes, which name no dataset."""
    caveats: dict[str, list[Stored]] = {}
    for note in dict.fromkeys(notes):
        for kind, pattern in _CAVEAT_NOTES.items():
            if match := pattern.match(note):
                caveat = {"kind": kind, "count": int(match["count"]), "total": int(match["total"])}
                caveats.setdefault(match["model"], []).append(caveat)
    return caveats


def upgrade_reliance_metadata(stored: Stored) -> Stored:
    """Return the record of a `reliance` result with the keys of today's `RelianceMetadata`."""
    upgraded = with_coded_notes(stored)
    upgraded["models"] = [{"blockers": list(_blockers(model))} | model for model in stored["models"]]
    if "lookalikes" not in stored:
        matches = [_MISSPELT.fullmatch(sentence) for sentence in stored.get("misspelt", ())]
        upgraded["lookalikes"] = {match[1]: match[2] for match in matches if match}
    return upgraded


def upgrade_reliance_file(stored: Stored) -> tuple[Stored, list[str]]:
    """Return the content of reliance.json in today's shape, and the tables that its release did not write."""
    unwritten = [] if "highlights" in stored else ["effects"]
    upgraded: Stored = {"highlights": []} | stored | {"about": upgrade_reliance_metadata(stored["about"])}
    return upgraded, unwritten


def _blockers(model: Stored) -> Iterator[Stored]:
    """Yield the faults of a model that were stored as flags, before there were diagnostics."""
    if model["untrained_head"]:
        reason = "Its classification head was never trained."
        yield {"kind": "untrained", "status": Status.FOUND, "reason": reason, "remedy": "Fine-tune it."}
    if ignored := model.get("ignored"):
        reason = f"It ignores all {ignored} texts that were tried."
        remedy = "Check that the text reaches the model."
        yield {"kind": "constant", "status": Status.FOUND, "reason": reason, "remedy": remedy}
