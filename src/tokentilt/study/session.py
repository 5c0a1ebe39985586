"""One invocation of Snakemake, as its main process sees it: what must run, and what the jobs are told."""

import atexit
import os
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.core.progress import say
from tokentilt.report.notes import say_note
from tokentilt.report.templating import counted
from tokentilt.store import layout, ownership
from tokentilt.store.files import write_record
from tokentilt.study import estimates, reasons
from tokentilt.study.plan import Plan
from tokentilt.study.snakemake_settings import SnakemakeSettings
from tokentilt.study.staleness import NEW, Staleness, explained
from tokentilt.study.steps import Step, steps_of
from tokentilt.study.studyfile import short

FORCED = "forced from the command line"
_MOST_REASONS = 3  # that a run prints. A dry run prints all


class Session:
    """What is about to happen to a study's files. It is made once Snakemake first asks for a job's inputs."""

    def __init__(self, plan: Plan, steps: dict[str, Step], settings: SnakemakeSettings) -> None:
        """Find what must run and say why. If jobs really run, lock the results folder until Python exits."""
        self.plan = plan
        self.steps = steps
        self._settings = settings
        self._results = short(plan.study.results)
        self.staleness = Staleness(plan, steps)
        self.forced = self._forced()
        self.made_by_users_rules = {file: self._made_by_users_rules(step) for file, step in steps.items()}
        self.on_gpus = plan.uses_gpus(settings.on_cluster)
        self._held = ExitStack()  # at the end, unlocks the results folder and removes the sockets' folder
        if settings.schedules_jobs:
            self._introduce()
            self._say_reasons()
        # A finished study may lie in a folder that this user can only read.
        if settings.runs_jobs and (self.may_run or os.access(self._results, os.W_OK)):
            with ownership.room_in(self._results):
                self._set_up()
        if settings.runs_jobs:
            atexit.register(self._end)

    def _forced(self) -> set[str]:
        """Return the steps that must start afresh: the forced ones, and all that use a forced model."""
        paths = self._settings.forced([str(self._results / file) for file in self.steps])
        forced = set[str]()
        for file, step in self.steps.items():
            if str(self._results / file) in paths or not forced.isdisjoint(step.inputs.get("model", ())):
                forced.add(file)
        return forced

    def _made_by_users_rules(self, step: Step) -> list[str]:
        """Return those of a step's data files that the user's own rules make, where the study is a module."""
        files = [str(short(file)) for file in step.users_files(self.plan)] if self.plan.is_module else []
        made = [*filter(self._settings.is_made_by_a_rule, files)]
        if missing := [file for file in files if file not in made and not os.path.exists(file)]:
            raise InputError(f"datasets.{step.subject}: there is no file {missing[0]}, and no rule makes it.")
        return made

    @cached_property
    def may_run(self) -> set[str]:
        """The steps that are out of date, forced or fed by a user's rule, and all made from those."""
        fed = [file for file, data in self.made_by_users_rules.items() if data]
        return self._with_later_steps({*self.staleness.out_of_date, *self.forced, *fed})

    def _with_later_steps(self, files: set[str]) -> set[str]:
        """Return these steps' files, and all that are made from them, directly or not."""
        found = set(files)
        for file, step in self.steps.items():  # each comes after its inputs
            if not found.isdisjoint(step.sources):
                found.add(file)
        return found

    def reason(self, step: Step) -> str:
        """Return why a step must run, such as "lime: samples 500 → 200", or "" if it need not."""
        reason = FORCED if step.file in self.forced else self.staleness.reason(step.file)
        if not reason and step.file in self.may_run and not step.is_reduction:
            reason = "an input is made again. The stored work is kept if that input comes out the same"
        return reason and explained(step, reason)

    def _introduce(self) -> None:
        """Print the methods that are left out, the study's size, and any lock that blocks this run."""
        plan = self.plan
        for note in plan.left_out():
            say_note(note)
        gigabytes = estimates.checkpoint_bytes(plan) / 1e9
        runs = counted(len(plan.trainings), "run")
        files = counted(len(plan.cells), "attribution file")
        disk = f" Checkpoints take about {gigabytes:.2g} GB of disk in {self._results}." if gigabytes else ""
        say(f"Study: {runs} (dataset × model × seed), {files}.{disk}")
        paths = [str(self._results / file) for file in self.steps]
        if not ownership.in_use(self._results) and (command := self._settings.unlock_command(paths)):
            say(
                f"{self._results} is locked. If no other run is going, a killed one left the lock. "
                f"Remove it with:\n  {command}"
            )

    def _say_reasons(self) -> None:
        """Print why stored files are out of date. Snakemake only sees that their recipe files are newer."""
        out_of_date = self.staleness.out_of_date
        stored = [step for step in self.steps.values() if step.key and out_of_date.get(step.file, NEW) != NEW]
        # Later steps such as the report follow any change, so they are named only if nothing else is.
        causes = [step for step in stored if not step.is_reduction] or stored[:1]
        counts = Counter(explained(step, out_of_date[step.file]) for step in causes)
        lines = [f"  {reason} ({counted(count, 'file')})" for reason, count in counts.items()]
        if self._settings.runs_jobs and len(lines) > _MOST_REASONS:
            lines[_MOST_REASONS:] = [f"  and {len(lines) - _MOST_REASONS} more, which a dry run (-n) lists"]
        if lines:
            say("\n".join(["Out of date:", *lines]))
        if lines and self._settings.touches:
            say(
                "--touch cannot make these files current: a study goes by the key stored in a file, and not "
                "by its date. Undo the change, or run the study."
            )

    def _set_up(self) -> None:
        """Lock the results folder, and write what the jobs need to know into it."""
        results = self.plan.study.results
        self._held.enter_context(ownership.held(self._results, self.plan.file))
        _note_recipes(self.plan, self.steps, self.staleness)
        # Local jobs are forked from a process that has imported torch, which only Linux does safely.
        sockets = None
        needs_torch = any(self.steps[file].run for file in self.may_run)
        if needs_torch and sys.platform == "linux" and not self._settings.on_cluster:
            sockets = self._held.enter_context(tempfile.TemporaryDirectory(prefix="tokentilt-"))
        run = {
            "id": os.urandom(4).hex(),
            "forced": sorted(self.forced),
            "redone": sorted(self._with_later_steps(self.forced)),
            "on_cluster": self._settings.on_cluster,
            "cards": self._settings.cards,
            "sockets": sockets,
            "process": os.getpid(),
            "libraries": sorted(
                {name for method in self.plan.methods.values() for name in method.libraries()}
            ),
        }
        write_record(results / layout.RUN, self.plan.to_hand_on() | run)
        if self._settings.uses_conda:
            self._set_up_conda()

    def _set_up_conda(self) -> None:
        """Check that conda is there, and make the link through which its environment finds this package."""
        if not shutil.which("conda"):
            raise InputError(
                "`--sdm conda` needs the program conda on the PATH. Add it, or drop that option."
            )
        link = self.plan.study.results / layout.PACKAGE / "tokentilt"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Path(__file__).parents[1])

    def _end(self) -> None:
        """Unlock the results folder, and print the report's summary if that is up to date."""
        with self._held:
            # In a module, the user's rules may have made the data meanwhile, which changes the keys.
            plan = Plan.handed_on(self.plan.to_hand_on()) if self.plan.is_module else self.plan
            steps = steps_of(plan)
            staleness = Staleness(plan, steps)
            if plan.is_module and self.may_run:
                _note_recipes(plan, steps, staleness)
        if not staleness.reason(layout.REPORT) and (report := staleness.record(layout.REPORT)):
            say(f"\n{report['summary']}\n\nReport: {short(plan.study.results) / 'report.html'}")


def _note_recipes(plan: Plan, steps: dict[str, Step], staleness: Staleness) -> None:
    """Save the steps' recipes by key, so that a later run can say which settings have changed."""
    keyed = [step for step in steps.values() if step.recipe]
    stored_keys = {(staleness.record(step.file) or {}).get("key", "") for step in keyed}
    reasons.write_notes(plan.study.results, [step.recipe for step in keyed if step.recipe], stored_keys)
