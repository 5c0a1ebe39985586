"""The table of the workflow's rules, a class for each, and a study as a list of their steps.

A new rule takes a class here, a recipe, a function under `jobs/`, and its text under `workflow/rules/`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from tokentilt.core.cells import Cell, Run
from tokentilt.methods.reference import reference_method
from tokentilt.store import layout, ledger
from tokentilt.store.keys import Recipe
from tokentilt.study import sources
from tokentilt.study.plan import Plan

Inputs = dict[str, list[str]]

RULES: dict[str, type["Step"]] = {}  # by name, each after those that it needs


@dataclass(frozen=True)
class Step:
    """One file of a study. Files are named as under the results folder.

    Three inputs mean the same in every rule. `after` only has to be finished first, and `downloads` to be
    there. `same_as` is the first seed's file, which is copied if the model has no randomly drawn weights.
    """

    file: str
    recipe: Recipe | None  # a download has none
    subject: Any = None  # a dataset's name, a Run or a Cell
    inputs: Inputs = field(default_factory=dict)

    rule: ClassVar[str]  # the class's name in lower case
    output: ClassVar[str]  # the pattern of its files
    module: ClassVar[str]  # under jobs/. Its function of the rule's name does the work
    resumes_from: ClassVar[tuple[str, ...]] = ()  # folders of saved work, which forcing it empties
    # It costs little, so it follows its inputs, also by date. Any other step goes by its key alone.
    is_reduction: ClassVar[bool] = False
    records_weights: ClassVar[bool] = False  # then it is out of date once its model has others
    ledger_part: ClassVar[str | None] = None  # where it writes more files than its output

    def __init_subclass__(cls) -> None:
        """Name each new class's rule, and enter it in `RULES`."""
        cls.rule = cls.__name__.lower()
        RULES[cls.rule] = cls

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield this rule's steps in a study."""
        raise NotImplementedError

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        """Estimate its work, in forward passes of one text each."""
        return 0

    def users_files(self, plan: Plan) -> list[Path]:
        """Return the files that it reads, and that a rule of the user's may make."""
        return []

    def saved_work(self) -> list[str]:
        """Return the folders that it resumes from. One with a folder for each method stands for them all."""
        return [pattern.format_map({"method": "", **self.subject._asdict()}) for pattern in self.resumes_from]

    @property
    def key(self) -> str | None:
        """What its job stores in the file, to tell later runs what that was made from."""
        return self.recipe.key if self.recipe else None

    @property
    def needs(self) -> list[str]:
        return [file for files in self.inputs.values() for file in files]

    @property
    def run(self) -> Run | None:
        """Whose model the step loads, if it loads one."""
        subject = self.subject.run if isinstance(self.subject, Cell) else self.subject
        return subject if isinstance(subject, Run) else None

    @property
    def label(self) -> str:
        """The rule and its subject, as messages name the step."""
        if self.run:
            return " ".join(map(str, [self.rule, *self.subject]))
        return f"{self.rule} {self.subject}" if self.subject else self.rule

    @property
    def topic(self) -> str:
        """What a reason for it is about."""
        return self.rule


class Download(Step):
    output = layout.DOWNLOAD
    module = "fetching"

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each file that a dataset or a model needs from elsewhere."""
        for name in plan.datasets:
            yield from (cls(file, None) for file in sources.downloads(plan.dataset(name)))
        for name in plan.models:
            yield from (cls(file, None) for file in _model_downloads(plan, name))


class Prepare(Step):
    output = layout.DATASET
    module = "fetching"

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each dataset."""
        for name in plan.datasets:
            downloads = list(sources.downloads(plan.dataset(name)))
            yield cls(_dataset(name), plan.recipes.dataset(name), name, {"downloads": downloads})

    def users_files(self, plan: Plan) -> list[Path]:
        return sources.local_files(plan.dataset(self.subject))

    @property
    def topic(self) -> str:
        return str(self.subject)


class Train(Step):
    output = layout.MODEL
    module = "training"
    resumes_from = (layout.EPOCHS,)

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each dataset, model and seed that has a model of its own."""
        for run in plan.trainings:
            inputs = {
                "dataset": [_dataset(run.dataset)],
                "downloads": _model_downloads(plan, run.model),
                "same_as": _of_first_seed(plan, cls.output, run),
                "after": [_dataset(name) for name in plan.datasets if name != run.dataset],
            }
            yield cls(layout.of(cls.output, run), plan.recipes.training(run), run, inputs)

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        training = plan.model(self.subject.model).train
        return 3 * training_texts * training.epochs if training else training_texts / 10

    @property
    def topic(self) -> str:
        return str(self.subject.model)


class Attribute(Step):
    output = layout.ATTRIBUTIONS
    module = "explaining"
    records_weights = True
    resumes_from = (layout.SHARDS, layout.DELETION_PARTS)

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each cell. Cells that share their passes wait for the first of them."""
        for cell in plan.cells:
            first = plan.sharers(cell)[0]
            sampling = plan.methods[cell.method].sampling
            inputs = {
                **_model_and_texts(plan, cell.run),
                "same_as": [] if sampling else _of_first_seed(plan, cls.output, cell),
                "after": [] if cell == first else [layout.of(cls.output, first)],
            }
            yield cls(layout.of(cls.output, cell), plan.recipes.attribution(cell), cell, inputs)

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        return plan.instances(self.subject) * plan.methods[self.subject.method].passes(tokens)

    @property
    def topic(self) -> str:
        return str(self.subject.method)


class Faithfulness(Step):
    output = layout.DELETIONS
    module = "explaining"
    is_reduction = True
    resumes_from = (layout.DELETION_PARTS, layout.REFERENCE)

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each run that gets deletion tests."""
        for run in plan.deletions:
            cells = plan.cells_of(run)
            inputs = {**_model_and_texts(plan, run), "attributions": _files(layout.ATTRIBUTIONS, cells)}
            control = plan.roles.shuffled_control_of(run.dataset)
            inputs["probe"] = [_dataset(control)] if control else []
            yield cls(layout.of(cls.output, run), plan.recipes.faithfulness(run), run, inputs)

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        tests = len(plan.methods) * 3 * (len(plan.study.analysis.faithfulness.cutoffs) + 1)
        return plan.referenced(self.subject)[1] * (tests + reference_method(None).passes(tokens))


class Reliance(Step):
    output = layout.RELIANCE
    module = "relying"
    resumes_from = (layout.RELIANCE_PARTS,)
    records_weights = True

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each run whose phrases are searched."""
        for run in plan.reliances:
            yield cls(
                layout.of(cls.output, run), plan.recipes.reliance(run), run, _model_and_texts(plan, run)
            )

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        search = plan.study.reliance
        assert search
        finding = max(method.passes(tokens) for method in plan.finders.values())
        return search.explained * finding + search.candidates * search.trials * 2.5  # a removal takes three


class Analyse(Step):
    output = layout.ANALYSIS
    module = "reducing"
    is_reduction = True
    ledger_part = ledger.TABLES

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield the one step that reduces all other files to the tables."""
        inputs = {
            "datasets": [*map(_dataset, plan.datasets)],
            "models": _files(layout.MODEL, plan.trainings),
            "attributions": _files(layout.ATTRIBUTIONS, plan.cells),
            "deletions": _files(layout.DELETIONS, plan.deletions),
            "phrases": _files(layout.RELIANCE, plan.reliances),
        }
        yield cls(cls.output, plan.recipes.analysis(), None, inputs)


class Report(Step):
    output = layout.REPORT
    module = "reducing"
    is_reduction = True
    ledger_part = ledger.REPORT

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        yield cls(cls.output, plan.recipes.report(), None, {"analysis": [layout.ANALYSIS]})


def steps_of(plan: Plan) -> dict[str, Step]:
    """Return a study's steps by file, each after those that it is made from."""
    return {step.file: step for rule in RULES.values() for step in rule.of(plan)}


def _dataset(name: str) -> str:
    """Return the file of a prepared dataset."""
    return layout.DATASET.format(dataset=name)


def _files(template: str, subjects: list[Run] | list[Cell]) -> list[str]:
    """Return the file of each run or cell, by a pattern of `layout`."""
    return [layout.of(template, subject) for subject in subjects]


def _model_downloads(plan: Plan, model: str) -> list[str]:
    """Return the files that must be downloaded for a model."""
    return [file for file in (*sources.downloads(plan.model(model)), plan.checkpoint_file(model)) if file]


def _model_and_texts(plan: Plan, run: Run) -> Inputs:
    """Return the inputs of a step that loads a run's model and reads its texts."""
    return {
        "dataset": [_dataset(run.dataset)],
        "model": [layout.of(layout.MODEL, plan.trained(run))],
        # A model that is not trained here has its weights where they were downloaded to.
        "downloads": [] if plan.model(run.model).train else _model_downloads(plan, run.model),
    }


def _of_first_seed(plan: Plan, template: str, subject: Run | Cell) -> list[str]:
    """Return the first seed's file, if this one may be a copy of it because its model is not trained."""
    first = plan.study.seeds[0]
    if plan.model(subject.model).train or subject.seed == first:
        return []
    return [layout.of(template, subject._replace(seed=first))]
