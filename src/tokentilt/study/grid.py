"""The grid of a study: its datasets, models and methods, and the runs and cells that they make."""

from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from tokentilt import methods
from tokentilt.config.fields import SEED, folder_or_id
from tokentilt.config.models import BiLSTM, Function, Served, Transformer
from tokentilt.config.question import Question
from tokentilt.config.reliance import FINDERS
from tokentilt.config.request import KINDS_OF_TARGET, RUNNER_UP
from tokentilt.config.study import Study
from tokentilt.core.cells import Cell, Run
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.notes import Note
from tokentilt.core.roles import Roles
from tokentilt.core.texts import PROBE, STEP, TWIN
from tokentilt.methods.base import Method
from tokentilt.study import capabilities

Spec = Transformer | BiLSTM | Function | Served


class Grid:
    """What a study computes. `folder` is where the files of its plug-ins are looked for."""

    def __init__(self, study: Study, folder: Path) -> None:
        self.study = study
        self.unit = study.explain.chosen_unit
        self.methods = methods.resolve(study.methods, study.explain.target, folder)
        self.finders = self._finders()  # the methods that propose phrases for `reliance` to test
        # The models that have the options for a prompt or an answer.
        questions = [one.question if isinstance(one, Function) else one for one in study.models.values()]
        asked = [question for question in questions if isinstance(question, Question)]
        # The extra dataset columns that those models read, each with the option that names it.
        self.field_names = {name: option for model in asked for name, option in model.field_names().items()}
        # Whether every model writes answers, so that no model needs class labels.
        self.only_answers = sum(model.has_answers for model in asked) == len(study.models)
        # These map each name, controls included, to the name of its entry in the study file.
        self.datasets = _with_controls("datasets", study.datasets, "shuffle", PROBE)
        self.models = _with_controls("models", study.models, "twin", TWIN)
        self.kept_steps: dict[str, int] = {}  # the models that are checkpoints of a training, with their step
        self._add_kept_steps()
        self._of_seed = {
            name: _by_seed(name, spec, study.seeds, folder) for name, spec in study.models.items()
        }

    def _add_kept_steps(self) -> None:
        """Add a model such as `bert-step50` for each checkpoint that `train.keep_steps` asks for."""
        for source, spec in self.study.models.items():
            for step in spec.train.keep_steps if spec.train else ():
                name = f"{source}{STEP}{step}"
                if name in self.models:
                    raise InputError(f"models.{name}: `keep_steps` on '{source}' takes this name; rename it")
                self.models[name] = source
                self.kept_steps[name] = step

    def _finders(self) -> dict[str, Method]:
        """Return, by name, the attribution methods whose scores may propose phrases for `reliance` to test.

        That is the method named in `reliance.method`, or else the default methods. The dict is empty if the
        study has no `reliance` section.
        """
        if self.study.reliance is None:
            return {}
        name = self.study.reliance.method
        if name in self.methods:
            return {name: self.methods[name]}
        if name is not None and name not in methods.METHODS:
            hint = suggest(name, {**self.methods, **methods.METHODS})
            raise InputError(f"reliance.method: unknown method '{name}'; {hint}")
        return methods.resolve(name or FINDERS)

    def dataset(self, name: str) -> Any:
        """Return the settings of a dataset. A shuffled control has those of its original."""
        return self.study.datasets[self.datasets[name]]

    def model(self, name: str, seed: int | None = None) -> Spec:
        """Return the settings of a model. An order-blind control or a kept checkpoint has its original's.

        Any `{seed}` in its `checkpoint` is filled in with `seed`, by default the first.
        """
        return self._of_seed[self.models[name]][self.study.seeds[0] if seed is None else seed]

    @property
    def roles(self) -> Roles:
        """The shuffled controls, the order-blind controls and the kept checkpoints."""
        shuffled = {name: original for name, original in self.datasets.items() if name != original}
        order_blind = {name: original for name, original in self.models.items() if name == original + TWIN}
        return Roles(shuffled, order_blind, self.kept_steps)

    def trained(self, run: Run) -> Run:
        """Return the run under which this run's model is trained and stored.

        That is the run itself, except that a shuffled control uses the model of its original dataset.
        """
        return run._replace(dataset=self.datasets[run.dataset])

    @cached_property
    def trainings(self) -> list[Run]:
        """The runs that have a stored model: every dataset, model and seed, except the shuffled controls."""
        grid = product(sorted(self.study.datasets), sorted(self.models), self.study.seeds)
        return [Run(*names) for names in grid]

    @cached_property
    def cells(self) -> list[Cell]:
        """Each dataset, model, seed and method that gets an attribution file."""
        return [
            Cell(dataset, model, seed, name)
            for dataset in sorted(self.datasets)
            for model in sorted(self.models)
            for seed in self.study.seeds
            for name in self.methods_of(dataset, model)
        ]

    @cached_property
    def deletions(self) -> list[Run]:
        """The runs that get deletion (faithfulness) tests: all explained runs but the shuffled controls.

        The list is empty if `analysis.faithfulness.instances` is 0.
        """
        runs = dict.fromkeys(cell.run for cell in self.cells if cell.dataset in self.study.datasets)
        return list(runs) if self.study.analysis.faithfulness.instances else []

    @cached_property
    def reliances(self) -> list[Run]:
        """The runs in which `reliance` looks for phrases that the model relies on. Empty if it is not set."""
        return [run for run in self.trainings if self.study.reliance and self.model(run.model).explain]

    def cells_of(self, run: Run) -> list[Cell]:
        """Return a run's cell for each method that applies to it."""
        return [Cell(*run, method) for method in self.methods_of(run.dataset, run.model)]

    def methods_of(self, dataset: str, model: str) -> list[str]:
        """Return the names of the methods that explain this model on this dataset.

        A method is left out if the model cannot support it, or if the method's own `datasets` or `models`
        list has neither this name nor, for a control, its original's. A model with `explain: false` gets no
        method.
        """
        return [
            name
            for name, method in sorted(self.methods.items())
            if self.model(model).explain
            and self._why_not(name, model) is None
            and (method.datasets is None or {dataset, self.datasets[dataset]} & set(method.datasets))
            and (method.models is None or {model, self.models[model]} & set(method.models))
        ]

    def _why_not(self, method: str, model: str) -> str | None:
        """Return why a method cannot explain a model, or None if it can."""
        return self.methods[method].why_not(lambda need: capabilities.lacks(self.model(model), need))

    def left_out(self) -> list[Note]:
        """Return a note on each method that cannot explain one of the models."""
        return [
            Note("method_left_out_for_model", method=method, model=model, reason=reason)
            for model in sorted(self.study.models)
            for method in sorted(self.methods)
            if self.model(model).explain and (reason := self._why_not(method, model))
        ]

    def target_classes(self, dataset: str) -> set[str]:
        """Return the class names that are set as a target or a foil for models trained on this dataset.

        Keywords such as `predicted` and `gold` are not class names, and are left out.
        """
        trained = (model for model in self.models if self.model(model).train)
        explaining = [self.methods[name] for model in trained for name in self.methods_of(dataset, model)]
        named = {str(method.target) for method in explaining} - set(KINDS_OF_TARGET)
        foil = self.study.explain.foil
        if explaining and foil and foil != RUNNER_UP:
            named.add(foil)
        return named

    def explained(self, dataset: str) -> int:
        """Return how many of a dataset's texts are to be explained: its own `instances`, or the study's.

        A method with a lower `instances` of its own explains fewer.
        """
        return int(self.dataset(dataset).instances or self.study.explain.instances)

    def instances(self, cell: Cell) -> int:
        """Return how many texts a cell explains."""
        wanted = self.explained(cell.dataset)
        return min(wanted, self.methods[cell.method].instances or wanted)

    def referenced(self, run: Run) -> tuple[Run, int]:
        """Return the run on which this run's reference is computed, and the number of texts that get it.

        The reference is the model's own Shapley values. It uses the dataset's shuffled control if there is
        one, and else the dataset itself. The number is the lowest of the study's limits on explained texts,
        on deletion tests and on the reference.
        """
        shuffled = run._replace(dataset=self.roles.shuffled_control_of(run.dataset) or run.dataset)
        analysis = self.study.analysis
        limits = [self.explained(run.dataset), analysis.faithfulness.instances, analysis.reference]
        return shuffled, min(limit for limit in limits if limit is not None)


def _by_seed(name: str, spec: Spec, seeds: list[int], folder: Path) -> dict[int, Spec]:
    """Return a model's settings for each seed, which differ where its `checkpoint` holds `{seed}`."""
    if not isinstance(spec, Transformer) or SEED not in str(spec.checkpoint):
        return dict.fromkeys(seeds, spec)
    named = {seed: str(spec.checkpoint).replace(SEED, str(seed)) for seed in seeds}
    try:
        found = {seed: folder_or_id(checkpoint, folder) for seed, checkpoint in named.items()}
    except ValueError as error:
        raise InputError(f"models.{name}.checkpoint: {error}") from None
    # A path such as runs/seed-2 has the form of a Hub id too.
    no_folder = [seed for seed, checkpoint in found.items() if not isinstance(checkpoint, Path)]
    if 0 < len(no_folder) < len(seeds):
        raise InputError(
            f"models.{name}.checkpoint: there is no folder {named[no_folder[0]]}. Add it, or take "
            f"{no_folder[0]} out of `seeds`."
        )
    return {seed: spec.model_copy(update={"checkpoint": checkpoint}) for seed, checkpoint in found.items()}


def _with_controls(section: str, entries: dict[str, Any], option: str, suffix: str) -> dict[str, str]:
    """Map the name of each dataset or model, and the name of its control, to its name in the study file.

    An entry that sets `option` gets a control, which is named by the entry's name plus `suffix`. The result
    is then {name: name, name + suffix: name}. `section` serves only for the error on a clash of names.
    """
    names = {name: name for name in entries}
    for name, entry in entries.items():
        if getattr(entry, option, None):
            if name + suffix in entries:
                raise InputError(
                    f"{section}.{name}{suffix}: `{option}` on '{name}' takes this name; rename it"
                )
            names[name + suffix] = name
    return names
