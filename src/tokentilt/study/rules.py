"""What the Snakefile's rules take from a study.

Snakemake judges a file by its date, and a study judges it by the key that is stored in it. Two input
functions join them: `recipe` makes an outdated file look old, and `by_key` keeps a current one from doing so.
"""

import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import ancient, local

from tokentilt.config.study import Study
from tokentilt.core.errors import InputError
from tokentilt.store import layout, ledger, ownership
from tokentilt.store.files import digest, read_record
from tokentilt.study.launch import workflow_root
from tokentilt.study.machine import cores
from tokentilt.study.plan import Plan
from tokentilt.study.resources import Resources
from tokentilt.study.session import Session
from tokentilt.study.snakemake_settings import SnakemakeSettings
from tokentilt.study.steps import RULES, Step, steps_of
from tokentilt.study.studyfile import check_yaml, short
from tokentilt.study.table_files import table_files

# A cluster's nodes read the Snakefile again. This variable tells them where the study is kept as it was when
# the run began, so that editing its file meanwhile changes no job, and no node digests its data again.
_HANDED_ON = "TOKENTILT_STUDY"
_RECIPE_FILES = Path(".snakemake/tokentilt")  # not in the results folder, where a dry run writes nothing
LOADED: dict[str | None, "Rules"] = {}  # by module. Snakemake reads a module again for each `use rule`

InputFunction = Callable[[Any], list[str]]


def load(workflow: Any, config: dict[str, Any], module: str | None = None) -> "Rules":
    """Parse and check the study in `config`, and return what the rules take from it.

    `module` is the study's name as a module in a user's own workflow, or None if it runs alone.
    """
    if module not in LOADED or LOADED[module].workflow is not workflow:
        with _exiting_on_bad_input():
            LOADED[module] = _load(workflow, config, module)
    return LOADED[module]


@contextmanager
def _exiting_on_bad_input() -> Iterator[None]:
    """End the process with one line, where Snakemake would print a traceback."""
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


def _load(workflow: Any, config: dict[str, Any], module: str | None) -> "Rules":
    """Return the `Rules` of the study in `config`; on a cluster's node, of the study that was handed on."""
    settings = SnakemakeSettings(workflow)
    variable = _variable(module)
    if not settings.is_main and variable in os.environ:
        results, declared = json.loads(os.environ[variable])
        return Rules(Plan.handed_on(read_record(Path(results) / layout.RUN)), workflow, declared)
    if module:
        plan, declared = _of_module(settings, config, module)
        for other, earlier in LOADED.items():
            if earlier.workflow is workflow and earlier.plan.study.results == plan.study.results:
                where = short(plan.study.results)
                raise InputError(
                    f"The modules {other} and {module} both write to {where}. Set `results` in one."
                )
    else:
        plan = _of_file(settings, config)
        declared = str(short(plan.study.results))
    ownership.check(plan.study.results, plan.file)
    return Rules(plan, workflow, declared)


def _variable(module: str | None) -> str:
    """Return the name of the environment variable that hands a study on."""
    return f"{_HANDED_ON}_{digest(module)}"


def _of_file(settings: SnakemakeSettings, config: dict[str, Any]) -> Plan:
    """Return the plan of a study that has its own file. Under --directory, `results` starts there."""
    file = Path(settings.given_config or settings.root / "config.yaml")
    try:
        check_yaml(file)
        results = config.get("results", Study.model_fields["results"].default)
        if settings.has_directory and isinstance(results, str | Path):
            config = config | {"results": str(Path(results).expanduser().absolute())}
        return Plan(config, file)
    except InputError as error:
        raise InputError(f"{short(file)}: {error}") from None


def _of_module(settings: SnakemakeSettings, config: dict[str, Any], module: str) -> tuple[Plan, str]:
    """Return the plan of a study that is a Snakemake module, and the results path for its rules to declare.

    Snakemake puts a module's `prefix` before every declared path. So the plan has the results folder with
    that prefix, and the returned path has none. Such a study has no file of its own: the module's name stands
    in for one, and relative paths start at the working folder.
    """
    try:
        declared = str(short(Plan(config, Path(module), is_module=True).study.results))
        plan = Plan({**config, "results": settings.with_prefix(declared)}, Path(module), is_module=True)
    except InputError as error:
        message = f"module {module}: {error}"
        if not config or not config.keys() <= Study.model_fields.keys():
            message += (
                f'\nIts `config` must hold a study and nothing else, as in `config: config["{module}"]`.'
            )
        raise InputError(message) from None
    return plan, declared


class Rules:
    """The Snakefile's `study`. `results` is the results folder as the rules declare it."""

    def __init__(self, plan: Plan, workflow: Any, results: str) -> None:
        """Set up a study's steps, and in the main process also their recipe files and the local pools."""
        self.plan = plan
        self.workflow = workflow
        self.folder = Path.cwd()  # Snakemake's working directory, which it leaves at the end
        self.results = Path(results)
        self.snakemake = settings = SnakemakeSettings(workflow)
        self._steps = steps_of(plan)
        self.needs = Resources(plan, self.step, settings)
        if settings.is_main:
            # Snakemake lists a folder only once, so all recipe files must exist before it looks for one.
            for step in self._steps.values():
                if not self._recipe_file(step).exists():
                    self._write_recipe(step)
            settings.add_pool("real_cores", cores())
            if plan.study.compute.jobs_per_gpu > 1:
                settings.add_pool("gpu_slots", settings.cards * plan.study.compute.jobs_per_gpu)

    @cached_property
    def session(self) -> Session:
        """What must run. Only the main process may ask, and only once the rules are defined."""
        with _exiting_on_bad_input():
            session = Session(self.plan, self._steps, self.snakemake)
        if self.snakemake.runs_jobs:
            module = self.plan.file.name if self.plan.is_module else None
            os.environ[_variable(module)] = json.dumps([str(self.plan.study.results), str(self.results)])
        return session

    def step(self, rule: str, wildcards: Any) -> Step:
        """Return the step that a rule makes for these wildcards. Exit if the study has none."""
        file = RULES[rule].output.format(**wildcards)
        if file not in self._steps:
            sys.exit(
                f"Error: {self.results / file} is no file of this study. A dry run (-n) lists its files."
            )
        return self._steps[file]

    def recipe(self, rule: str) -> InputFunction:
        """Return the input function for a job's recipe file, which is newer than a stale output."""

        def recipe_file(wildcards: Any) -> list[str]:
            step = self.step(rule, wildcards)
            file = self._recipe_file(step)
            if not (self.snakemake.is_main and self.session.staleness.reason(step.file)):
                return [ancient(local(str(file)))]
            self._write_recipe(step)
            _make_older(self.plan.study.results / step.file, than=file)
            return [local(str(file))]

        return recipe_file

    def _recipe_file(self, step: Step) -> Path:
        """Return the path of a step's recipe file."""
        return _RECIPE_FILES / digest(self.results, self.plan.file.name)[:8] / f"{step.file}.recipe"

    def _write_recipe(self, step: Step) -> None:
        """Write a step's recipe file, with the time, since Snakemake overlooks one with unchanged content."""
        recipe = {"time": time.time(), "recipe": step.recipe.contents if step.recipe else None}
        file = self._recipe_file(step)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(recipe, indent=1), encoding="utf-8")

    def by_key(self, rule: str, paths: Path | Callable[[Any], list[Path]]) -> InputFunction:
        """Return an input function for `paths`, whose dates do not rerun a job that is up to date.

        `paths` is a pattern with the job's wildcards, or a function of them. Such an input is `ancient` where
        it is newer than the output, as in a copied folder. It is left out where it is a missing download.
        """

        def inputs(wildcards: Any) -> list[str]:
            files = [*map(str, paths(wildcards))] if callable(paths) else [str(paths).format(**wildcards)]
            step = self.step(rule, wildcards)
            if not self.snakemake.is_main or step.file in self.session.may_run:
                return files
            results = self.plan.study.results
            made = (results / step.file).stat().st_mtime
            names = {file: Path(file).relative_to(self.results).as_posix() for file in files}
            return [
                ancient(file) if (results / name).stat().st_mtime > made else file
                for file, name in names.items()
                if name not in self.session.may_run
            ]

        return inputs

    def downloads(self, rule: str) -> InputFunction:
        """Return the input function for the files and checkpoints that must be downloaded for a job."""

        def files(wildcards: Any) -> list[Path]:
            return [self.results / file for file in self.step(rule, wildcards).inputs["downloads"]]

        return self.by_key(rule, files)

    def made_by_users_rules(self, wildcards: Any) -> list[str]:
        """Return those of a dataset's files that the user's own rules make, where the study is a module."""
        step = self.step("prepare", wildcards)
        return [*map(local, self.session.made_by_users_rules[step.file])] if self.snakemake.is_main else []

    def settings(self, rule: str) -> Callable[[Any], dict[str, Any]]:
        """Return the `params` function for the settings that decide a job's output, apart from defaults."""

        def of_job(wildcards: Any) -> dict[str, Any]:
            recipe = self.step(rule, wildcards).recipe
            return recipe.changed_settings() if recipe else {}

        return of_job

    def job(self, wildcards: Any, output: Any, threads: int) -> str:
        """Return a job's shell command. Since it takes `output`, Snakemake reruns nothing when it changes.

        Under conda, the environment's Python runs it, and finds this package through a link on PYTHONPATH.
        """
        results = self.plan.study.results
        script = workflow_root() / "workflow" / "scripts" / "job.py"
        command = [str(script), str(short(results)), output[0], "--threads", str(threads)]
        if self.snakemake.uses_conda:
            return f"PYTHONPATH={shlex.quote(str(results / layout.PACKAGE))} python {shlex.join(command)}"
        return shlex.join([sys.executable, *command])

    def earlier_tables(self) -> list[str]:
        """Return the names of the stored tables that the study's present settings no longer make."""
        stored = {Path(file).name for file in ledger.checksums(self.plan.study.results, ledger.TABLES)}
        return sorted(stored - {*table_files(self.plan), Path(layout.ANALYSIS).name})

    def refuse_table(self, wildcards: Any) -> list[str]:
        """Exit with an error, as the input function of a table that the study no longer makes."""
        table = self.results / "tables" / wildcards.table
        sys.exit(
            f"Error: {table} is left from earlier settings, and the study no "
            f"longer makes it. Ask for one of these: {', '.join(table_files(self.plan))}."
        )

    def figures(self) -> list[str]:
        """Return the paths of the study's existing figures, for `snakemake --report` to include.

        Which figures there are depends on the findings, so no rule can declare them, and the list is empty
        when Snakemake schedules jobs.
        """
        results = self.plan.study.results
        names = [] if self.snakemake.schedules_jobs else ledger.checksums(results, ledger.REPORT)
        return [
            str(self.results / name) for name in names if name.endswith(".png") and (results / name).exists()
        ]


def _make_older(output: Path, than: Path) -> None:
    """Date an outdated `output` back if need be, as when it comes from a machine whose clock is ahead."""
    written = than.stat().st_mtime
    if output.exists() and output.stat().st_mtime >= written:
        os.utime(output, (written - 2, written - 2))
