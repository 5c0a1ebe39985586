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
    """Return the stored record of a method's scores, with the two fields added that old releases lacked.

    These are `traits` (the kind of model) and `argument` (the options that reproduce the method). Both are
    derived from the stored `settings`, and are added only where the record lacks them.
    """
    settings = stored.get("settings")
    if not settings:
        return stored
    return {"traits": _traits(settings), "argument": _argument(settings)} | stored


def _traits(settings: Stored) -> Stored:
    """Return the flags that describe a kind of model, derived from an old record's `task` setting.

    Releases up to 0567889 stored only that one word, such as "classifier" or "served".
    """
    task = settings.get("task", "classifier")
    return {
        "has_answers": task == "answer",
        "has_head": task in ("classifier", "zero-shot"),
        "is_prompted": task in ("prompted", "served"),
        "is_served": task == "served",
        "is_opaque": task in ("served", "function"),
    }


def _argument(settings: Stored) -> Stored:
    """Return a method's name and non-default options, from the `settings` that format version 1 stored.

    Passing the result as an entry of the `methods` argument runs the same method again.
    """
    of_method = _DEFAULTS_OF_VERSION_1.get(settings.get("method", ""), {})
    defaults = {"method": None, "target": "predicted"} | of_method
    return {key: value for key, value in settings.items() if key in defaults and value != defaults[key]}


def upgrade_test_scores(stored: Stored, design: str) -> Stored:
    """Return a checkpoint's stored test scores, with the count of independent texts added if they lack it.

    Releases up to 0567889 stored only the number of texts. `design` is that of the model's dataset: in a
    dataset of triples, the six orders of the same three sentences count as one text.
    """
    if "n" not in stored:  # the model was not scored
        return stored
    orders = _ORDERS_OF_A_TRIPLE if design == "triples" else 1
    return {"independent_n": max(1, stored["n"] // orders)} | stored


def with_coded_notes(stored: Stored) -> Stored:
    """Return a copy of a stored record in which `notes` holds each note as a code with values.

    On disk, `notes` holds finished sentences for people to read, and `coded_notes` holds the codes. Releases
    up to 0567889 stored only the sentences, so each of those is wrapped in a note that repeats it.
    """
    upgraded = dict(stored)
    if "coded_notes" in stored:
        upgraded["notes"] = upgraded.pop("coded_notes")
    elif "notes" in stored:
        upgraded["notes"] = [_released_note(sentence) for sentence in stored["notes"]]
    return upgraded


def notes_of_dataset(stored: Stored) -> list[Note]:
    """Return the notes in a dataset's stored record, as `Note` objects.

    Releases up to 0567889 stored each note as a sentence without a full stop, and not as a code with values.
    """
    if "coded_notes" in stored:
        return [Note(note["code"], **note["values"]) for note in stored["coded_notes"]]
    return [_released_note(f"{sentence}.") for sentence in stored["notes"]]


def _released_note(sentence: str) -> Note:
    """Wrap a sentence that an earlier release stored in a `Note`, which is displayed as that sentence."""
    return Note("released_sentence", sentence=sentence)


def upgrade_metadata(stored: Stored) -> Stored:
    """Return the stored record of an audit, a study or an analysis, with the fields added that it lacks.

    An earlier release may not have written every field of today's `Metadata`. Each missing field gets a
    default, or is derived from what the record does have.
    """
    upgraded = {"date": "not recorded", "unit": "token"} | with_coded_notes(stored)
    if "roles" not in stored:
        models = {cell["model"] for cell in stored["cells"]}
        upgraded["roles"] = Roles.from_names(stored["designs"], models)
    if "units" not in stored:
        upgraded["units"] = {dataset: _independent_texts(stored, dataset) for dataset in stored["designs"]}
    if "record" not in stored:  # then only the names of the model's options were stored
        upgraded["options_without_values"] = stored.get("options", [])
    if "caveats" not in stored:
        upgraded["caveats"] = dict.fromkeys(stored["designs"], _caveats_by_model(stored["notes"]))
    return upgraded


def _independent_texts(stored: Stored, dataset: str) -> int:
    """Return how many independent texts of a dataset were explained, from an old result's record.

    In a dataset of triples, the six orders of the same three sentences count as one text. Only a study is
    known to have sampled all six together, so only a study's count is divided.
    """
    texts = max((cell.get("texts", 0) for cell in stored["cells"] if cell["dataset"] == dataset), default=0)
    if stored["designs"][dataset] == "triples" and "study" in stored:
        return math.ceil(texts / _ORDERS_OF_A_TRIPLE)
    return int(texts)


def _caveats_by_model(notes: list[str]) -> dict[str, list[Stored]]:
    """Parse the caveats on each model's answers out of an old result's note sentences, by model name.

    Each caveat has its kind (answers that are unlikely, or unfinished), and the count of such answers out of
    a total. Old releases stored caveats only in these sentences, which name no dataset.
    """
    caveats: dict[str, list[Stored]] = {}
    for note in dict.fromkeys(notes):
        for kind, pattern in _CAVEAT_NOTES.items():
            if match := pattern.match(note):
                caveat = {"kind": kind, "count": int(match["count"]), "total": int(match["total"])}
                caveats.setdefault(match["model"], []).append(caveat)
    return caveats


def upgrade_reliance_metadata(stored: Stored) -> Stored:
    """Return the stored record of a `reliance` result, with the fields added that old releases lacked.

    These are the coded notes; each model's `blockers`, the faults that void its results; and `lookalikes`,
    which maps a phrase that no text has to a similar spelling, and is parsed from the old messages.
    """
    upgraded = with_coded_notes(stored)
    upgraded["models"] = [{"blockers": list(_blockers(model))} | model for model in stored["models"]]
    if "lookalikes" not in stored:
        matches = [_MISSPELT.fullmatch(sentence) for sentence in stored.get("misspelt", ())]
        upgraded["lookalikes"] = {match[1]: match[2] for match in matches if match}
    return upgraded


def upgrade_reliance_file(stored: Stored) -> tuple[Stored, list[str]]:
    """Return the content of reliance.json in today's format, and the names of the tables that it lacks.

    A release that stored no `highlights` did not write the table "effects" either.
    """
    unwritten = [] if "highlights" in stored else ["effects"]
    upgraded: Stored = {"highlights": []} | stored | {"about": upgrade_reliance_metadata(stored["about"])}
    return upgraded, unwritten


def _blockers(model: Stored) -> Iterator[Stored]:
    """Yield the faults that void a model's `reliance` results, from the flags in its old stored record.

    Old releases had two flags: for an untrained head, and for a model that ignores its input text.
    """
    if model["untrained_head"]:
        reason = "Its classification head was never trained."
        yield {"kind": "untrained", "status": Status.FOUND, "reason": reason, "remedy": "Fine-tune it."}
    if ignored := model.get("ignored"):
        reason = f"It ignores all {ignored} texts that were tried."
        remedy = "Check that the text reaches the model."
        yield {"kind": "constant", "status": Status.FOUND, "reason": reason, "remedy": remedy}
