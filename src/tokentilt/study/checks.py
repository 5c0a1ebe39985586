"""Refusing a study whose sections do not go together, before any work starts."""

from difflib import get_close_matches

from tokentilt.config.datasets import Corpus, Table
from tokentilt.config.models import Function
from tokentilt.config.question import Question
from tokentilt.config.request import KINDS_OF_TARGET
from tokentilt.config.study import Study
from tokentilt.core.errors import InputError, suggest
from tokentilt.readers.phrases import read_phrases
from tokentilt.study.grid import Grid


def check(grid: Grid) -> None:
    """Check that the sections of a study file fit together, before any work starts.

    The first problem raises an `InputError` that names the setting at fault.
    """
    study = grid.study
    _check_scopes(grid)
    _check_targets(grid)
    if study.reliance and study.reliance.phrases is not None:
        # Called only for its errors, so that a bad list of phrases is refused now.
        read_phrases(study.reliance.phrases, [])
    _check_memory(study)
    study.analysis.check_unit(grid.unit)
    _check_datasets(grid)
    _check_models(study)
    if not grid.cells:
        raise InputError("methods: none applies to a model that is explained; add one that does")


def _check_scopes(grid: Grid) -> None:
    """Check that each name in a method's own `datasets` and `models` lists exists in the study."""
    for name, method in grid.methods.items():
        for section in ("datasets", "models"):
            known = getattr(grid, section)
            for wanted in getattr(method, section) or ():
                if wanted not in known:
                    hint = suggest(wanted, known)
                    raise InputError(f"methods.{name}.{section}: '{wanted}' is not in this study; {hint}")


def _check_targets(grid: Grid) -> None:
    """Check that no `target` setting is a misspelling of `predicted` or `gold`.

    Any other unknown target passes here, since it may be a class name, and most of those are known only once
    the data has been read.
    """
    study = grid.study
    valid = set(KINDS_OF_TARGET)
    for settings in (*study.datasets.values(), *study.models.values()):
        valid.update(getattr(settings, "classes", None) or ())
    targets = {f"methods.{name}": method.target for name, method in grid.methods.items()}
    for key, target in ({"explain": study.explain.target} | targets).items():
        if target not in valid and get_close_matches(str(target), KINDS_OF_TARGET, cutoff=0.8):
            raise InputError(
                f"{key}.target: '{target}' is not valid; {suggest(target, KINDS_OF_TARGET)} "
                "If it is a class, list it under `classes`."
            )


def _check_memory(study: Study) -> None:
    """Check that `compute.memory_mb`, if it is given for each model, names only models of the study."""
    if isinstance(memory := study.compute.memory_mb, dict):
        for name in memory:
            if name not in study.models:
                raise InputError(f"compute.memory_mb: '{name}' is no model; {suggest(name, study.models)}")


def _check_datasets(grid: Grid) -> None:
    """Check that each dataset has what the study needs from it.

    A model that is trained needs training texts. Explaining by passage, or a model that reads extra columns,
    needs a dataset that is read from a table and has no planted shortcut.
    """
    trained = [name for name, model in grid.study.models.items() if model.train]
    for name, dataset in grid.study.datasets.items():
        if trained and isinstance(dataset, Table) and dataset.train is None:
            raise InputError(
                f"datasets.{name}.train: model '{trained[0]}' needs training texts; add them, or set "
                f"models.{trained[0]}.train to false"
            )
        is_plain_table = isinstance(dataset, Corpus) and not dataset.shortcut
        if grid.unit == "passage" and not is_plain_table:
            raise InputError(
                f"datasets.{name}: `explain.unit: passage` needs a table whose texts are lists, with no "
                "`shortcut`; choose another unit"
            )
        if grid.field_names and not is_plain_table:
            raise InputError(
                f"datasets.{name}: a model needs the column `{next(iter(grid.field_names))}`; give a "
                "table that has it, with no `shortcut`"
            )


def _check_models(study: Study) -> None:
    """Check that no model's options conflict with the study's `reliance` or `explain` settings.

    The search for phrases cannot take a model that writes answers or reads extra columns. A model that writes
    answers cannot be explained with windows or against a foil.
    """
    for name, model in study.models.items():
        question = model.question if isinstance(model, Function) else model
        if isinstance(question, Question) and study.reliance and model.explain:
            question.check_for_reliance()
        has_answers = isinstance(model, Question) and model.has_answers
        if has_answers and study.explain.windows:
            raise InputError(f"models.{name}: an answer is written from one input; remove `explain.windows`")
        if has_answers and study.explain.foil:
            raise InputError(f"models.{name}: an answer has no other class; remove `explain.foil`")
