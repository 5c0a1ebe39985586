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
    """Return the study's rules for a Snakefile. Bad input ends the run with one line.

    `module` is the workflow's name within a user's own.
    """
    if (id(workflow), module) not in _LOADED:
        try:
            _LOADED[id(workflow), module] = _load(Bridge(workflow), config, module)
        except InputError as error:
            sys.exit(f"Error: {error}")
    return _LOADED[id(workflow), module]


def _load(bridge: Bridge, config: dict[str, Any], module: str | None) -> "Rules":
    """Read and check the study, or on a cluster's node take over the one that the main process read."""
    variable = f"{_HANDED_ON}_{digest(module)}"
    if not bridge.is_main and variable in os.environ:
        study = json.loads(os.environ[variable])
        return Rules(Plan.handed_on(study), bridge, study["run"], study["declared"])
    if module:
        plan, declared = _of_module(bridge, config, module)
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
        declared = str(short(plan.study.results))
    ownership.check(plan.study.results, plan.file)
    rules = Rules(plan, bridge, os.urandom(4).hex(), declared)
    os.environ[variable] = json.dumps(rules.handed_on, default=str)
    return rules


def _of_module(bridge: Bridge, config: dict[str, Any], module: str) -> tuple[Plan, str]:
    """Return a module's plan, and its results folder as the rules must name it: without the `prefix`.

    The study has no file of its own. It goes by the module's name, and its paths start at the working folder.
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
        self._plan = plan
        self._bridge = bridge
        self._declared = Path(declared)
        self._steps = steps_of(plan)
        self.results = short(plan.study.results)
        self._board = Board(plan.study.results / layout.BOARDS / run)
        self.handed_on = {**plan.to_hand_on(), "run": run, "declared": declared}
        self._cards = bridge.pool("gpu") or len(local_gpus()) or 1
        self._session = None
        if bridge.is_main:
            self._session = Session(plan, self._steps, self._board, bridge)
            bridge.add_pool("real_cores", cores())
            if plan.study.compute.jobs_per_gpu > 1:
                bridge.add_pool("gpu_slots", self._cards * plan.study.compute.jobs_per_gpu)

    def path(self, template: str) -> str:
        """Return the path of a file under the results folder, or of a pattern with wildcards."""
        return str(self._declared / template)

    def _step(self, rule: str, wildcards: Any) -> Step:
        """Return the step that a rule has for these wildcards."""
        file = RULES[rule].output.format(**wildcards)
        if file not in self._steps:
            raise InputError(f"{self.results / file} is no file of this study. Run without naming it.")
        return self._steps[file]

    def needs(self, rule: str) -> Resources:
        """Return what gives a rule's jobs their threads, memory and other resources."""
        return Resources(self._plan, lambda wildcards: self._step(rule, wildcards), self._board, self._bridge)

    def input(self, rule: str, name: str) -> Callable[[Any], list[str]]:
        """Return the input function for one of the inputs that steps.py gives a rule."""

        def files(wildcards: Any) -> list[str]:
            """Return a job's input files. Those of an up-to-date step must not make it run by their dates."""
            step = self._step(rule, wildcards)
            needed = step.inputs.get(name, [])
            if self._session is None:
                return [self.path(need) for need in needed]
            fed = self._fed_by_users_rules
            out_of_date = self._session.staleness.out_of_date
            if step.file in out_of_date or (step.is_reduction and name != "downloads"):
                return [self.path(need) for need in needed]
            followed = fed if name not in _ONLY_ORDER else ()
            return [
                self.path(need) if need in followed else self._bridge.only_orders(self.path(need))
                for need in needed
                if need in followed or need not in out_of_date
            ]

        return files

    def users_files(self, rule: str) -> Callable[[Any], list[str]]:
        """Return the input function for those files of a step that a rule of the user's makes."""
        return lambda wildcards: [
            *map(self._bridge.without_prefix, self._made_by_users_rules(self._step(rule, wildcards)))
        ]

    def _made_by_users_rules(self, step: Step) -> list[str]:
        """Return the files of a step that the user's rules make. Exit if any other is missing."""
        files = [str(short(file)) for file in step.users_files(self._plan)] if self._plan.is_module else []
        made = [*filter(self._bridge.is_made_by_a_rule, files)]
        if missing := [file for file in files if file not in made and not os.path.exists(file)]:
            sys.exit(f"Error: datasets.{step.subject}: there is no file {missing[0]}, and no rule makes it.")
        return made

    @cached_property
    def _fed_by_users_rules(self) -> set[str]:
        """The steps that rest on a file of a user's rule. They follow its date, as no key foresees it."""
        fed = set[str]()
        for file, step in self._steps.items():
            sources = (
                need for name, needs in step.inputs.items() if name not in _ONLY_ORDER for need in needs
            )
            if self._made_by_users_rules(step) or not fed.isdisjoint(sources):
                fed.add(file)
        return fed

    def figures(self) -> list[str]:
        """Return the figures that exist, for Snakemake's own report.

        They are no output of a rule, since Snakemake would delete their folder.
        """
        names = [] if self._bridge.schedules_jobs else ledger.checksums(self.results, ledger.REPORT)
        return [self.path(name) for name in names if name.endswith(".png") and (self.results / name).exists()]

    @property
    def job(self) -> str:
        """The command of every job. Under conda, the environment's Python runs this package."""
        file = str(workflow_root() / "workflow" / "scripts" / "job.py")
        if self._bridge.uses_conda:
            package = str((self.results / layout.PACKAGE).absolute())
            return f"PYTHONPATH={shlex.quote(package)} python {shlex.quote(file)}"
        return shlex.join([sys.executable, file])

    def settings(self, wildcards: Any, output: Any) -> str:
        """Return the study as JSON, as a job gets it.

        Taking `output` tells Snakemake not to compare this between runs.
        """
        place = {"results": str(self.results), "on_cluster": self._bridge.on_cluster, "cards": self._cards}
        return json.dumps(self.handed_on | place, default=str)
