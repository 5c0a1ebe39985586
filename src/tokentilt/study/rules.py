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
from tokentilt.core.errors import InputError
from tokentilt.store import layout, ledger, ownership
from tokentilt.study.board import Board
from tokentilt.study.bridge import Bridge
from tokentilt.study.machine import cores
from tokentilt.study.plan import Plan
from tokentilt.study.resources import Resources
from tokentilt.study.session import Session
from tokentilt.study.staleness import REDUCTIONS
from tokentilt.study.steps import steps_of
from tokentilt.study.studyfile import check_yaml, short

# A cluster's nodes read the Snakefile again. They take the study from here, as it was when the run
# began, so that editing its file meanwhile changes no job, and no node digests its data again.
_HANDED_ON = "TOKENTILT_STUDY"


def load(workflow: Any, config: dict[str, Any]) -> "Rules":
    """Bad input ends the run with one line."""
    bridge = Bridge(workflow)
    try:
        if not bridge.is_main and _HANDED_ON in os.environ:
            study = json.loads(os.environ[_HANDED_ON])
            return Rules(Plan(study["config"], Path(study["file"]), study["digests"]), bridge, study["run"])
        try:
            check_yaml(bridge.study_file)
            plan = Plan(config, bridge.study_file)
        except InputError as error:
            raise InputError(f"{short(bridge.study_file)}: {error}") from None
        ownership.check(plan.study.results, plan.file)
        return Rules(plan, bridge, run=os.urandom(4).hex())
    except InputError as error:
        sys.exit(f"Error: {error}")


class Rules:
    name = NAME

    def __init__(self, plan: Plan, bridge: Bridge, run: str) -> None:
        self._plan, self._bridge, self._run = plan, bridge, run
        self._steps, self._results = steps_of(plan), short(plan.study.results)
        board = Board(plan.study.results / layout.BOARDS / run)
        self.resources = Resources(plan, self._steps, board, bridge)
        self._session = None
        if bridge.is_main:
            self._session = Session(plan, self._steps, board, bridge, self.resources)
            bridge.add_pool("real_cores", cores())
            os.environ[_HANDED_ON] = json.dumps(self._study, default=str)

    def path(self, template: str) -> str:
        """A file under the results folder, or a pattern with wildcards."""
        return str(self._results / template)

    def input(self, rule: str, name: str) -> Callable[[Any], list[str]]:
        """The input function for one of the inputs that steps.py gives a rule."""

        def files(wildcards: Any) -> list[str]:
            file = layout.OUTPUTS[rule].format(**wildcards)
            if file not in self._steps:
                raise InputError(f"{self.path(file)} is no file of this study. Run without naming it.")
            needed = self._steps[file].inputs.get(name, [])
            if self._session is None:
                return [self.path(need) for need in needed]
            due = self._session.staleness.due
            if file in due or (rule in REDUCTIONS and name != "downloads"):
                return [self.path(need) for need in needed]
            return [self._bridge.only_orders(self.path(need)) for need in needed if need not in due]

        return files

    def figures(self) -> list[str]:
        """Those that exist, for Snakemake's own report. They are no output: it would delete their folder."""
        names = [] if self._bridge.schedules_jobs else ledger.checksums(self._results, ledger.REPORT)
        return [self.path(name) for name in names if name.endswith(".png") and Path(self.path(name)).exists()]

    def command(self, script: str) -> str:
        """Under conda, the environment's Python runs this package."""
        file = str(self._bridge.root / "workflow" / "scripts" / script)
        if self._bridge.uses_conda:
            package = str((self._results / layout.PACKAGE).absolute())
            return f"PYTHONPATH={shlex.quote(package)} python {shlex.quote(file)}"
        return shlex.join([sys.executable, file])

    def settings(self, wildcards: Any, output: Any) -> str:
        """The study, as a job gets it. Taking `output` tells Snakemake not to compare this between runs."""
        place = {"results": str(self._results), "on_cluster": self._bridge.on_cluster}
        return json.dumps(self._study | place, default=str)

    @cached_property
    def _study(self) -> dict[str, Any]:
        plan = self._plan
        return {"file": str(plan.file), "config": plan.config, "digests": plan.digests, "run": self._run}
