"""What is explained of each text: its target class, and the foil that it is set against."""

from dataclasses import replace

import numpy as np

from tokentilt.config.request import KINDS_OF_TARGET, RUNNER_UP
from tokentilt.core.errors import InputError, suggest
from tokentilt.engine.core import Engine
from tokentilt.models.tokens import Tokens
from tokentilt.readers import labels
from tokentilt.tasks.base import Task


def class_index(name: str, task: Task, option: str = "target") -> int:
    """The class that `target` or `foil` names."""
    if len(task.classes) == 1 and name in ("0", "1", "score"):
        return 0
    try:
        index = labels.match([name], task.classes, set(), [option])[0]
    except InputError:
        index = None
    if index is None:
        others = KINDS_OF_TARGET if option == "target" else [RUNNER_UP]
        raise InputError(f"{option}: '{name}' is not valid; {suggest(name, [*others, *task.classes])}")
    return index


def check_aim(engine: Engine, target: str | None) -> None:
    task, foil = engine.task, engine.foil
    named = None if target in (None, *KINDS_OF_TARGET) else class_index(str(target), task)
    if foil and (task.has_answers or len(task.classes) < 2):
        raise InputError("`foil` sets one class against another, and this model has one output. Remove it.")
    if foil and foil != RUNNER_UP and class_index(foil, task, "foil") == named:
        raise InputError(f"`target` and `foil` are both '{foil}'. Name two different classes.")


def aimed(engine: Engine, text: Tokens, target: str | None) -> Tokens:
    """The text, once it is classified, with its target and its foil."""
    index = text.source.label if target == "gold" else text.predicted
    if target not in (None, *KINDS_OF_TARGET):
        index = class_index(str(target), engine.task)
    if index is None:
        raise InputError(
            f"Text {text.source.instance} has no label, which `target: gold` needs. Give labels."
        )
    return replace(text, target=index, foil=_foil(engine, text, index))


def _foil(engine: Engine, text: Tokens, target: int) -> int | None:
    """Where the named foil is this text's own target, the runner-up stands in."""
    if engine.foil is None:
        return None
    named = target if engine.foil == RUNNER_UP else class_index(engine.foil, engine.task, "foil")
    return runner_up(text, target) if named == target else named


def runner_up(text: Tokens, beside: int) -> int:
    """The likeliest class but this one."""
    return next(int(index) for index in np.argsort(-text.logits, kind="stable") if index != beside)
