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

    `inputs` are those that its rule declares. The input `downloads` only has to be there: a step is not
    out of date because that is fetched again.
    """

    file: str
    recipe: Recipe | None  # a download has none
    subject: Any = None  # a dataset's name, a Run or a Cell
    inputs: Inputs = field(default_factory=dict)

    rule: ClassVar[str]  # the class's name in lower case
    output: ClassVar[str]  # the pattern of its files
    module: ClassVar[str]  # under jobs/. Its function of the rule's name does the work
    resumes_from: ClassVar[tuple[str, ...]] = ()  # folders of saved work
    # It costs little, so it follows its inputs, also by date. Any other step goes by its key alone.
    is_reduction: ClassVar[bool] = False
    records_weights: ClassVar[bool] = False  # then it is out of date once its model has others
    ledger_part: ClassVar[str | None] = None  # where it writes more files than its output

    def __init_subclass__(cls) -> None:
        """Register each subclass in `RULES` as a Snakemake rule, whose name is the class's in lower case."""
        cls.rule = cls.__name__.lower()
        RULES[cls.rule] = cls

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each file that this class's Snakemake rule makes in the study."""
        raise NotImplementedError

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        """Estimate this step's work, as a number of forward passes of one text each. The default is none.

        `training_texts` is the size of the training split, and `tokens` the length of a typical text.
        """
        return 0

    def users_files(self, plan: Plan) -> list[Path]:
        """Return the data files that this step reads, which the user's own Snakemake rules may make."""
        return []

    def kept_checkpoints(self, plan: Plan) -> dict[int, Path]:
        """Return the folder of each checkpoint that this step keeps on its way, by the training step."""
        return {}

    def checkpoint_files(self, plan: Plan, model_record: dict[str, Any]) -> dict[str, str]:
        """Return the digests of the files of the model that this step loads, from its input's record."""
        return dict(model_record["files"])

    def saved_work(self) -> list[str]:
        """Return the folders, relative to the results, in which this step keeps partial work to resume from.

        Where a pattern ends in {method} and the step is for a whole run, the result is the parent folder,
        which holds the work of all methods.
        """
        return [pattern.format_map({"method": "", **self.subject._asdict()}) for pattern in self.resumes_from]

    @property
    def key(self) -> str | None:
        """The key of the step's recipe, which is stored in its output file. None for a download."""
        return self.recipe.key if self.recipe else None

    @property
    def sources(self) -> list[str]:
        """The files that this step is made from: all its inputs but the downloads."""
        return [file for name, files in self.inputs.items() if name != "downloads" for file in files]

    @property
    def run(self) -> Run | None:
        """The dataset, model and seed that this step works on, or None if the step loads no model."""
        subject = self.subject.run if isinstance(self.subject, Cell) else self.subject
        return subject if isinstance(subject, Run) else None

    @property
    def label(self) -> str:
        """The step's name in messages and logs, such as "train news bert 0"."""
        if self.run:
            return " ".join(map(str, [self.rule, *self.subject]))
        return f"{self.rule} {self.subject}" if self.subject else self.rule

    @property
    def topic(self) -> str:
        """The name printed before the reason for a rerun, like "lime" in "lime: samples 500 → 200"."""
        return self.rule


class Download(Step):
    output = layout.DOWNLOAD
    module = "fetching"

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each URL and each Hub checkpoint that the study's datasets and models need."""
        for name in plan.datasets:
            yield from (cls(file, None) for file in sources.downloads(plan.dataset(name)))
        for run in plan.trainings:
            yield from (cls(file, None) for file in _model_downloads(plan, run))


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
        """Return the local files that this step's dataset is read from."""
        return sources.local_files(plan.dataset(self.subject))

    @property
    def topic(self) -> str:
        """The dataset's name, which is printed before the reason for a rerun."""
        return str(self.subject)


class Train(Step):
    output = layout.MODEL
    module = "training"
    resumes_from = (layout.EPOCHS, layout.ANSWERS)

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each dataset, model and seed. A shuffled control uses its original's model."""
        for run in plan.trainings:
            if run.model not in plan.kept_steps:
                inputs = {"dataset": [_dataset(run.dataset)], "downloads": _model_downloads(plan, run)}
                yield cls(layout.of(cls.output, run), plan.recipes.training(run), run, inputs)

    def kept_checkpoints(self, plan: Plan) -> dict[int, Path]:
        """Return the folder of each checkpoint that `train.keep_steps` asks for, by the training step."""
        return {
            number: Path(layout.of(self.output, self.subject._replace(model=name))).parent
            for name, number in plan.kept_steps.items()
            if plan.models[name] == self.subject.model
        }

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        """Estimate the work in forward passes: three for each training text in each epoch.

        The backward pass counts as two. A model that is not trained is only tested, on an assumed tenth as
        many texts.
        """
        training = plan.model(self.subject.model).train
        return 3 * training_texts * training.epochs if training else training_texts / 10

    @property
    def topic(self) -> str:
        """The model's name, which is printed before the reason for a rerun."""
        return str(self.subject.model)


class Evaluate(Step):
    """Measures the accuracy of a checkpoint that a training kept (`train.keep_steps`)."""

    output = layout.MODEL
    module = "training"
    records_weights = True

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each dataset, kept checkpoint and seed."""
        for run in plan.trainings:
            if run.model in plan.kept_steps:
                training = layout.of(layout.MODEL, run._replace(model=plan.models[run.model]))
                inputs = {"dataset": [_dataset(run.dataset)], "model": [training]}
                yield cls(layout.of(cls.output, run), plan.recipes.training(run), run, inputs)

    def checkpoint_files(self, plan: Plan, model_record: dict[str, Any]) -> dict[str, str]:
        """Return the digests of the kept checkpoint's files, from the record of the whole training."""
        return dict(model_record["kept"][str(plan.kept_steps[self.subject.model])])

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        """Estimate the forward passes, for test texts that are a tenth as many as the training texts."""
        return training_texts / 10

    @property
    def topic(self) -> str:
        """The model's name, which is printed before the reason for a rerun."""
        return str(self.subject.model)


class Attribute(Step):
    output = layout.ATTRIBUTIONS
    module = "explaining"
    records_weights = True
    resumes_from = (layout.SHARDS, layout.DELETION_PARTS)

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each cell, which makes that cell's attribution file."""
        for cell in plan.cells:
            inputs = _model_and_texts(plan, cell.run)
            yield cls(layout.of(cls.output, cell), plan.recipes.attribution(cell), cell, inputs)

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        """Estimate the forward passes: the cell's texts, times the method's passes for a text of `tokens`."""
        return plan.instances(self.subject) * plan.methods[self.subject.method].passes(tokens)

    @property
    def topic(self) -> str:
        """The method's name, which is printed before the reason for a rerun."""
        return str(self.subject.method)


class Faithfulness(Step):
    output = layout.DELETIONS
    module = "explaining"
    is_reduction = True
    resumes_from = (layout.DELETION_PARTS, layout.REFERENCE, layout.BEST_RANKINGS)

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
        """Estimate the passes of the deletion tests and of the reference, on texts of `tokens` tokens."""
        faithfulness = plan.study.analysis.faithfulness
        tested = min(plan.explained(self.subject.dataset), faithfulness.instances)
        passes_of_tests = len(plan.methods) * 3 * (len(faithfulness.cutoffs) + 1)
        _, referenced = plan.referenced(self.subject)
        return tested * passes_of_tests + referenced * reference_method(None).passes(tokens)


class Reliance(Step):
    output = layout.RELIANCE
    module = "relying"
    resumes_from = (layout.RELIANCE_PARTS,)
    records_weights = True

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield a step for each run in which `reliance` looks for the phrases that the model relies on."""
        for run in plan.reliances:
            yield cls(
                layout.of(cls.output, run), plan.recipes.reliance(run), run, _model_and_texts(plan, run)
            )

    def passes(self, plan: Plan, training_texts: float, tokens: int) -> float:
        """Estimate the forward passes of explaining texts to find candidate phrases, and of testing those."""
        search = plan.study.reliance
        assert search
        passes_per_text = max(method.passes(tokens) for method in plan.finders.values())
        # A trial removes or inserts a phrase. That takes 2.5 passes on average, as a removal takes three.
        return search.explained * passes_per_text + search.candidates * search.trials * 2.5


class Analyse(Step):
    output = layout.ANALYSIS
    module = "reducing"
    is_reduction = True
    ledger_part = ledger.TABLES

    @classmethod
    def of(cls, plan: Plan) -> Iterator[Self]:
        """Yield the study's single analysis step, which computes the result tables from all earlier files."""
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
        """Yield the study's single report step, which makes the page and the summary from the tables."""
        yield cls(cls.output, plan.recipes.report(), None, {"analysis": [layout.ANALYSIS]})


def steps_of(plan: Plan) -> dict[str, Step]:
    """Return all steps of a study by their output files, ordered so that each follows its inputs."""
    return {step.file: step for rule in RULES.values() for step in rule.of(plan)}


def _dataset(name: str) -> str:
    """Return the file of a prepared dataset."""
    return layout.DATASET.format(dataset=name)


def _files(template: str, subjects: list[Run] | list[Cell]) -> list[str]:
    """Return the path of each run or cell in `subjects`, by filling in a path template from `layout`."""
    return [layout.of(template, subject) for subject in subjects]


def _model_downloads(plan: Plan, run: Run) -> list[str]:
    """Return the files that must be downloaded for a run's model."""
    checkpoint = plan.checkpoint_file(run.model, run.seed)
    return [file for file in (*sources.downloads(plan.model(run.model)), checkpoint) if file]


def _model_and_texts(plan: Plan, run: Run) -> Inputs:
    """Return the inputs of a step that loads a run's model and reads its texts."""
    return {
        "dataset": [_dataset(run.dataset)],
        "model": [layout.of(layout.MODEL, plan.trained(run))],
        # A model that is not trained here has its weights where they were downloaded to.
        "downloads": [] if plan.model(run.model).train else _model_downloads(plan, run),
    }
