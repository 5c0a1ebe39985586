"""What the Snakefile's rules take from a study: their files, their inputs and their commands."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from tokentilt.config.fields import NAME
from tokentilt.config.study import Study
from tokentilt.core.errors import InputError
from tokentilt.store import layout, ledger, ownership
from tokentilt.store.files import digest
from tokentilt.study.board import Board
from tokentilt.study.bridge import Bridge
from tokentilt.study.launch import workflow_root
from tokentilt.study.machine import cores, local_gpus
from tokentilt.study.plan import Plan
from tokentilt.study.resources import Resources
from tokentilt.study.session import Session
from tokentilt.study.steps import RULES, Step, steps_of
from tokentilt.study.studyfile import check_yaml, short

# A cluster's nodes read the Snakefile again. They take the study from here, as it was when the run
# began, so that editing its file meanwhile changes no job, and no node digests its data again.
_HANDED_ON = "TOKENTILT_STUDY"
_ONLY_ORDER = ("after", "downloads")
_LOADED: dict[tuple[int, str | None], "Rules"] = {}  # Snakemake reads a module again for each `use rule`


def load(workflow: Any, config: dict[str, Any], module: str | None = None) -> "Rules":
    """Return the `Rules` object from which the Snakefile takes a study's paths, inputs and commands.

    It is built once for each Snakemake `workflow` and `module`, and then cached. `module` is the study's name
    as a Snakemake module in a user's own workflow, or None if it runs alone. Bad input exits the process with
    a one-line error.
    """
    if (id(workflow), module) not in _LOADED:
        try:
            _LOADED[id(workflow), module] = _load(Bridge(workflow), config, module)
        except InputError as error:
            sys.exit(f"Error: {error}")
    return _LOADED[id(workflow), module]


def _load(bridge: Bridge, config: dict[str, Any], module: str | None) -> "Rules":
    """Parse and check the study in `config`, and return its `Rules`.

    The main process also puts the study into an environment variable. A cluster's node, which reads the
    Snakefile again, rebuilds the study from that variable, so later edits of the file cannot affect it.
    `module` is the study's name as a Snakemake module, or None if it runs alone.
    """
    variable = f"{_HANDED_ON}_{digest(module)}"
    if not bridge.is_main and variable in os.environ:
        study = json.loads(os.environ[variable])
        return Rules(Plan.handed_on(study), bridge, study["run"], study["declared"])
    if module:
        plan, declared_results = _of_module(bridge, config, module)
        results = short(plan.study.results)
        for (_, other), earlier in _LOADED.items():
            if earlier.results == results:
                raise InputError(
                    f"The modules {other} and {module} both write to {results}. Set `results` in one."
                )
    else:
        file = Path(bridge.given_config or bridge.root / "config.yaml")
        try:
            check_yaml(file)
            plan = Plan(config, file)
        except InputError as error:
            raise InputError(f"{short(file)}: {error}") from None
        declared_results = str(short(plan.study.results))
    ownership.check(plan.study.results, plan.file)
    rules = Rules(plan, bridge, os.urandom(4).hex(), declared_results)  # with a random id for this invocation
    os.environ[variable] = json.dumps(rules.handed_on, default=str)
    return rules


def _of_module(bridge: Bridge, config: dict[str, Any], module: str) -> tuple[Plan, str]:
    """Return the plan of a study that is a Snakemake module, and the results path for its rules to declare.

    Snakemake puts a module's `prefix` before every declared path. So the plan has the results folder with
    that prefix, and the returned path has none. Such a study has no file of its own: the module's name stands
    in for one, and relative paths start at the working folder.
    """
    try:
        declared = str(short(Plan(config, Path(module), is_module=True).study.results))
        plan = Plan({**config, "results": bridge.with_prefix(declared)}, Path(module), is_module=True)
    except InputError as error:
        message = f"module {module}: {error}"
        if not config or not config.keys() <= Study.model_fields.keys():
            message += (
                f'\nIts `config` must hold a study and nothing else, as in `config: config["{module}"]`.'
            )
        raise InputError(message) from None
    return plan, declared


class Rules:
    name = NAME

    def __init__(self, plan: Plan, bridge: Bridge, run: str, declared: str) -> None:
        """Set up a study's steps, and in the main process also the session and Snakemake's resource pools.

        `run` is a random id of this invocation of Snakemake, which names its board. `declared` is the results
        folder as the rules declare it, which is without any module's prefix.
        """
        self._plan = plan
        self._bridge = bridge
        self._declared = Path(declared)
        self._steps = steps_of(plan)
        self.results = short(plan.study.results)
        self._board = Board(plan.study.results / layout.BOARDS / run)
        # What a job or a cluster's node needs to rebuild this study.
        self.handed_on = {**plan.to_hand_on(), "run": run, "declared": declared}
        self._cards = bridge.pool("gpu") or len(local_gpus()) or 1  # how many GPUs the study may use
        self._session = None  # only the main process has one
        if bridge.is_main:
            self._session = Session(plan, self._steps, self._board, bridge)
            bridge.add_pool("real_cores", cores())
            if plan.study.compute.jobs_per_gpu > 1:
                bridge.add_pool("gpu_slots", self._cards * plan.study.compute.jobs_per_gpu)

    def path(self, template: str) -> str:
        """Return the path of a file under the results folder, or of a pattern with wildcards."""
        return str(self._declared / template)

    def _step(self, rule: str, wildcards: Any) -> Step:
        """Return the step (one output file of the study) that a Snakemake rule makes for these wildcards."""
        file = RULES[rule].output.format(**wildcards)
        if file not in self._steps:
            raise InputError(f"{self.results / file} is no file of this study. Run without naming it.")
        return self._steps[file]

    def needs(self, rule: str) -> Resources:
        """Return the object that gives a Snakemake rule's jobs their threads, memory and other resources."""
        return Resources(self._plan, lambda wildcards: self._step(rule, wildcards), self._board, self._bridge)

    def input(self, rule: str, name: str) -> Callable[[Any], list[str]]:
        """Return the Snakemake input function for a rule's input `name`, such as "dataset" or "model".

        Snakemake reruns a job whose inputs are newer than its output, but a study goes by keys. So for a step
        that is up to date, the function hides the inputs' dates from Snakemake.
        """

        def files(wildcards: Any) -> list[str]:
            """Return a job's input files, marked so that Snakemake does not rerun an up-to-date step."""
            step = self._step(rule, wildcards)
            needed = step.inputs.get(name, [])
            if self._session is None:  # on a cluster's node, where the job is already chosen
                return [self.path(need) for need in needed]
            from_users_rules = self._fed_by_users_rules
            out_of_date = self._session.staleness.out_of_date
            # Plain inputs suit a step that runs anyway, and a cheap one that reruns after any newer input.
            if step.file in out_of_date or (step.is_reduction and name != "downloads"):
                return [self.path(need) for need in needed]
            # The step is up to date. Only the dates of inputs that come from the user's own rules count. Any
            # other input is marked so that its date is ignored, or left out if it is about to be remade.
            dated_inputs = from_users_rules if name not in _ONLY_ORDER else ()
            return [
                self.path(need) if need in dated_inputs else self._bridge.only_orders(self.path(need))
                for need in needed
                if need in dated_inputs or need not in out_of_date
            ]

        return files

    def users_files(self, rule: str) -> Callable[[Any], list[str]]:
        """Return a Snakemake input function that lists a job's data files which the user's own rules make."""
        return lambda wildcards: [
            *map(self._bridge.without_prefix, self._made_by_users_rules(self._step(rule, wildcards)))
        ]

    def _made_by_users_rules(self, step: Step) -> list[str]:
        """Return those of a step's data files that are outputs of the user's own Snakemake rules.

        The list is empty unless the study is a module in a user's workflow. In a module, exit with an error
        if a data file neither exists nor has a rule that makes it.
        """
        files = [str(short(file)) for file in step.users_files(self._plan)] if self._plan.is_module else []
        made = [*filter(self._bridge.is_made_by_a_rule, files)]
        if missing := [file for file in files if file not in made and not os.path.exists(file)]:
            sys.exit(f"Error: datasets.{step.subject}: there is no file {missing[0]}, and no rule makes it.")
        return made

    @cached_property
    def _fed_by_users_rules(self) -> set[str]:
        """The output files of the steps that depend, directly or not, on a file made by a user's own rule.

        Those steps are rerun by file dates, since a key cannot foresee what the user's rule will write.
        """
        fed = set[str]()
        # One pass is enough, since each step comes after the steps that it depends on.
        for file, step in self._steps.items():
            sources = (
                need for name, needs in step.inputs.items() if name not in _ONLY_ORDER for need in needs
            )
            if self._made_by_users_rules(step) or not fed.isdisjoint(sources):
                fed.add(file)
        return fed

    def figures(self) -> list[str]:
        """Return the paths of the study's existing figures, for `snakemake --report` to include.

        The list is empty when Snakemake is scheduling jobs. The figures are not declared as a rule's outputs,
        since Snakemake would delete their folder.
        """
        names = [] if self._bridge.schedules_jobs else ledger.checksums(self.results, ledger.REPORT)
        return [self.path(name) for name in names if name.endswith(".png") and (self.results / name).exists()]

    @property
    def job(self) -> str:
        """The start of every job's shell command: a Python interpreter and the script job.py.

        Under conda it is the environment's Python, which finds this package through a link on PYTHONPATH.
        """
        file = str(workflow_root() / "workflow" / "scripts" / "job.py")
        if self._bridge.uses_conda:
            package = str((self.results / layout.PACKAGE).absolute())
            return f"PYTHONPATH={shlex.quote(package)} python {shlex.quote(file)}"
        return shlex.join([sys.executable, file])

    def settings(self, wildcards: Any, output: Any) -> str:
        """Return the study as the JSON string that each job gets in its `--study` argument.

        Snakemake calls this as a rule's `params` function. Both arguments are unused, but taking `output`
        tells Snakemake not to rerun a job when this value changes.
        """
        place = {"results": str(self.results), "on_cluster": self._bridge.on_cluster, "cards": self._cards}
        return json.dumps(self.handed_on | place, default=str)
