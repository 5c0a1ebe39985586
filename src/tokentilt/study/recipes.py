"""Filling in the recipe of each of a study's files, from its grid."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tokentilt import methods
from tokentilt.config.models import Function, Served, Transformer
from tokentilt.config.serving import ACCESS
from tokentilt.core.cells import Cell, Run
from tokentilt.methods.reference import reference_method
from tokentilt.report.notes import in_words
from tokentilt.store.files import code_digest, content_digest
from tokentilt.store.keys import Section
from tokentilt.store.recipes import (
    AnalysisRecipe,
    AttributionRecipe,
    DatasetRecipe,
    EvidenceRecipe,
    FaithfulnessRecipe,
    MethodRecipe,
    ReferenceRecipe,
    RelianceRecipe,
    ReportRecipe,
    ScoresRecipe,
    TrainingRecipe,
)
from tokentilt.study import sources
from tokentilt.study.grid import Grid

# These keys of a model say what is done with it, or how it is reached. They do not change the model.
_NOT_OF_TRAINING = ("twin", "explain", "swap", "allow_pickle", "trust_remote_code", *ACCESS)


class Recipes:
    """The recipes of one study. `digests` are those of its files by path, and gain each that is missing."""

    def __init__(self, grid: Grid, digests: dict[str, str]) -> None:
        self._grid = grid
        self._study = grid.study
        self._digests = digests  # of the input files, by path. `_digest` adds those that are missing
        self._methods = {name: methods.recipe(method, grid.unit) for name, method in grid.methods.items()}
        self.evidence = EvidenceRecipe.of(grid.study.analysis)
        # Cached versions of the methods below. Many recipes take the same ones as inputs, so each is built
        # and hashed only once.
        self.dataset = cache(self._dataset)
        self.training = cache(self._training)
        self.attribution = cache(self._attribution)
        self.faithfulness = cache(self._faithfulness)
        self.analysis = cache(self._analysis)

    def _dataset(self, name: str) -> DatasetRecipe:
        """Return the recipe of a dataset, or of its shuffled control."""
        grid = self._grid
        settings = grid.dataset(name)
        is_shuffled = name not in self._study.datasets
        return DatasetRecipe(
            source=self._section(settings, ignored=("instances", "shuffle")),
            shuffle=settings.shuffle if is_shuffled else None,
            passages=grid.unit == "passage",
            columns=grid.field_names or None,
            only_answers=grid.only_answers,
        )

    def _training(self, run: Run) -> TrainingRecipe:
        """Return the recipe of the model that a run explains."""
        grid = self._grid
        model = grid.model(run.model, run.seed)
        if model.train:  # keeping checkpoints does not change a training
            model = model.model_copy(update={"train": model.train.model_copy(update={"keep_steps": []})})
        return TrainingRecipe(
            dataset=self.dataset(grid.trained(run).dataset),
            model=self._section(model, ignored=_NOT_OF_TRAINING),
            seed=run.seed,
            order_blind=run.model in grid.roles.twins,
            step=grid.kept_steps.get(run.model),
        )

    def _attribution(self, cell: Cell) -> AttributionRecipe:
        """Return the recipe of a cell's attribution file."""
        is_sampling = self._grid.methods[cell.method].sampling
        stability = self._study.explain.stability if is_sampling else None
        scores = self._scores(
            cell.run, self._methods[cell.method], stability=stability, **self._explain_settings()
        )
        return AttributionRecipe(scores=scores, cell=cell, instances=self._grid.instances(cell))

    def reference(self, run: Run) -> ReferenceRecipe:
        """Return the recipe of the Shapley values that a run's position bias is judged against."""
        shuffled, count = self._grid.referenced(run)
        method = methods.recipe(reference_method(self._study.explain.target, self._grid.unit))
        scores = self._scores(shuffled, method, **self._explain_settings())
        return ReferenceRecipe(scores=scores, run=shuffled, reference=count)

    def _faithfulness(self, run: Run) -> FaithfulnessRecipe:
        """Return the recipe of a run's deletion tests, sanity tests and diagnostics."""
        grid = self._grid
        model = grid.model(run.model)
        return FaithfulnessRecipe(
            attributions=_by_name(self.attribution, grid.cells_of(run)),
            evidence=self.evidence,
            reference=self.reference(run),
            swap=model.swap,
            answered=grid.explained(run.dataset) if getattr(model, "has_answers", False) else None,
        )

    def reliance(self, run: Run) -> RelianceRecipe:
        """Return the recipe of the search for the phrases that a run's model relies on.

        The scores that propose the phrases are always by token, whatever unit the study explains.
        """
        assert self._study.reliance
        finders = {
            name: self._scores(run, methods.recipe(method)) for name, method in self._grid.finders.items()
        }
        search = self._section(self._study.reliance)
        return RelianceRecipe(model=self.training(run), finders=finders, search=search, run=run)

    def _analysis(self) -> AnalysisRecipe:
        """Return the recipe of the study's tables."""
        grid = self._grid
        return AnalysisRecipe(
            models=_by_name(self.training, grid.trainings),
            attributions=_by_name(self.attribution, grid.cells),
            tests=_by_name(self.faithfulness, grid.deletions),
            phrases=_by_name(self.reliance, grid.reliances),
            analysis=self._section(self._study.analysis),
            left_out=[in_words(note) for note in grid.left_out()],
            judges=sorted(name for name, model in self._study.models.items() if model.swap),
        )

    def report(self) -> ReportRecipe:
        """Return the recipe of the study's page and summary."""
        return ReportRecipe(tables=self.analysis())

    def _scores(self, run: Run, method: MethodRecipe, **settings: Any) -> ScoresRecipe:
        """Return the recipe of a method's scores on a run's texts.

        `settings` are further fields of `ScoresRecipe`, such as the unit.
        """
        return ScoresRecipe(
            texts=self.dataset(run.dataset),
            model=self.training(run),
            method=method,
            precision=self._precision(run),
            takes_strings=isinstance(self._grid.model(run.model), Function | Served),
            generates=getattr(self._grid.model(run.model), "generate", False),
            **settings,
        )

    def _precision(self, run: Run) -> str | None:
        """Return the precision in which a run's model is explained, or None if its size decides that."""
        spec = self._grid.model(run.model)
        is_by_size = isinstance(spec, Transformer) and not spec.train
        return self._study.explain.precision or (None if is_by_size else "float32")

    def _explain_settings(self) -> dict[str, Any]:
        """Return the study's `unit`, `windows` and `foil` settings, as keywords for a `ScoresRecipe`."""
        explain = self._study.explain
        return {"unit": self._grid.unit, "windows": explain.windows, "foil": explain.foil}

    def _section(self, settings: BaseModel, ignored: tuple[str, ...] = ()) -> Section:
        """Return a section of the study file for a recipe, with the digests of the files that it names.

        The `ignored` settings do not enter the recipe's key.
        """
        return Section(
            settings, {file: self._digest(file, settings) for file in sources.local_files(settings)}, ignored
        )

    def _digest(self, file: Path, settings: BaseModel) -> str:
        """Return the digest of a file or a folder that `settings` name. It is read only once in a run."""
        if str(file) not in self._digests:
            if isinstance(settings, Function) and file == settings.function.file:
                self._digests[str(file)] = code_digest(file)
            elif file == getattr(settings, "checkpoint", None):
                self._digests[str(file)] = sources.checkpoint_digest(file)
            else:
                self._digests[str(file)] = content_digest(file)
        return self._digests[str(file)]


def _by_name(recipe_of: Callable[[Any], Any], subjects: Iterable[Run] | Iterable[Cell]) -> dict[str, Any]:
    """Return `recipe_of(subject)` for each run or cell in `subjects`, under a name such as "news/bert/0"."""
    return {"/".join(map(str, subject)): recipe_of(subject) for subject in subjects}
