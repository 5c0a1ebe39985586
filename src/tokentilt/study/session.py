"""One run of a study, as its main process sees it: what must run, what is set up first, and how it ended."""

import atexit
import os
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.core.progress import say
from tokentilt.report.notes import say_note
from tokentilt.report.templating import counted
from tokentilt.store import layout, ledger, ownership
from tokentilt.store.files import read_record
from tokentilt.study import estimates, reasons
from tokentilt.study.board import Board
from tokentilt.study.bridge import Bridge
from tokentilt.study.display import Display
from tokentilt.study.launch import BRIEF
from tokentilt.study.pins import pin
from tokentilt.study.plan import Plan
from tokentilt.study.resources import uses_gpus
from tokentilt.study.staleness import Staleness, explained, find_stale
from tokentilt.study.steps import RULES, Step, steps_of
from tokentilt.study.studyfile import short


class Session:
    """Follows one run from its first job to its summary. It is the `Watcher` of the bridge."""

    def __init__(self, plan: Plan, steps: dict[str, Step], board: Board, bridge: Bridge) -> None:
        """Print the study's size, subscribe to Snakemake's events, and have `_end` called at exit."""
        self._plan = plan
        self._steps = steps
        self._board = board
        self._bridge = bridge
        self._results = short(plan.study.results)
        self._by_path = {str(self._results / file): step for file, step in steps.items()}
        self._held = ExitStack()  # at the end, unlocks the results folder and removes the board
        self._scheduled: set[str] = set()  # the output files of this run's jobs
        self._unfinished: set[str] = set()  # the scheduled files that are not made yet
        self._log_file = ""  # the path of Snakemake's own log
        # The progress bar, if `tokentilt run` asked for one through the environment.
        self._display = Display(board) if os.environ.pop(BRIEF, None) else None
        self._introduce()
        bridge.watch(self)
        atexit.register(self._end)

    def _introduce(self) -> None:
        """Print the methods that are left out, the study's size, and any lock that blocks this run."""
        plan = self._plan
        for note in plan.left_out():
            say_note(note)
        gigabytes = estimates.checkpoint_bytes(plan) / 1e9
        models = counted(len(plan.trainings), "model")
        files = counted(len(plan.cells), "attribution file")
        say(
            f"Study: {models}, {files}. Checkpoints take about {gigabytes:.2g} GB of disk in {self._results}."
        )
        if self._display and self._bridge.uses_conda:
            say("Jobs run under conda. The first run takes some minutes to create their environment.")
        if ownership.in_use(self._results):
            say(f"Another run is writing to {self._results}. Let it finish, or stop it.")
        elif command := self._bridge.unlock_command(self._by_path):
            say(
                f"{self._results} is locked. If no other run is going, a killed one left the lock. "
                f"Remove it with:\n  {command}"
            )

    @cached_property
    def staleness(self) -> Staleness:
        """Find the steps that are out of date, tell Snakemake to run them, and return them with the reasons.

        This is first evaluated from an input function, since only then does Snakemake know which rules and
        files the command line forces. In a dry run, it also prints the damaged files.
        """
        # Snakemake names a forced rule by its output pattern, and a forced file by its path. Map those to our
        # rule names and step files. The one file of `analyse` or `report` is its rule's pattern already.
        our_names = {str(self._results / kind.output): rule for rule, kind in RULES.items()}
        our_names |= {path: step.file for path, step in self._by_path.items() if step.subject or not step.key}
        forced = {
            our_names[path_or_pattern]
            for path_or_pattern in self._bridge.forced()
            if path_or_pattern in our_names
        }
        found = find_stale(self._plan, self._steps, forced)
        self._bridge.force(str(self._results / file) for file in found.out_of_date)
        # As a module, we run under the user's profile, where Snakemake's own metadata could make it rerun
        # steps that are up to date. So that metadata is dropped.
        if self._plan.is_module and self._bridge.schedules_jobs:
            self._bridge.forget(
                path for path, step in self._by_path.items() if step.file not in found.out_of_date
            )
        if not self._bridge.runs_jobs:
            for file in (file for files in found.damaged.values() for file in files):
                say(f"{self._results / file} is damaged, or was edited. A run would make it again.")
        return found

    def _step(self, outputs: list[str]) -> Step | None:
        """Return the study's step that makes one of these files, or None if a user's own rule makes them."""
        return next((self._by_path[path] for path in outputs if path in self._by_path), None)

    def reason(self, outputs: list[str]) -> str | None:
        """Return why the job with these outputs must run, or None if it is up to date or not the study's."""
        step = self._step(outputs)
        if step is None or step.file not in self.staleness.out_of_date:
            return None
        return explained(step, self.staleness.out_of_date[step.file])

    def begin(self, outputs: list[str]) -> None:
        """Lock and prepare the results folder, and start any progress bar, just before the first job starts.

        `outputs` are the output files of all the jobs that Snakemake is about to run.
        """
        wanted = set(outputs)
        steps = [step for path, step in self._by_path.items() if path in wanted]
        if not steps:  # every job belongs to the user's own rules
            return
        self._check_datasets(steps)
        self._held.enter_context(ownership.held(self._results, self._plan.file))
        with ownership.room_in(self._results):
            self._set_up(steps)
        self._scheduled = {step.file for step in steps}
        self._unfinished = set(self._scheduled)
        self._log_file = self._bridge.log_file
        if self._display:
            gpu = uses_gpus(self._plan, self._bridge)
            weights = {step.file: estimates.effort(self._plan, step, gpu) for step in steps}
            self._display.begin(steps, self.staleness.out_of_date, weights)

    def _check_datasets(self, steps: list[Step]) -> None:
        """Raise an error if `steps` need an out-of-date dataset whose source file is missing.

        Snakemake would not complain: if a rule's input cannot be made but its old output exists, Snakemake
        schedules no job for the rule, and the stale dataset would be used.
        """
        needed = {need for step in steps for need in step.needs} - {step.file for step in steps}
        for step in (self._steps[file] for file in sorted(needed & self.staleness.out_of_date.keys())):
            if missing := [file for file in step.users_files(self._plan) if not file.exists()]:
                raise InputError(
                    f"datasets.{step.subject}: {short(missing[0])} is missing, and cannot be made."
                )

    def _note_recipes(self, plan: Plan, steps: dict[str, Step]) -> None:
        """Save the steps' recipes by key, so that a later run can say which settings have changed."""
        recipes = [step.recipe for step in steps.values() if step.recipe]
        stored_keys = {record.get("key", "") for record in self.staleness.records.values()}
        reasons.write_notes(plan.study.results, recipes, stored_keys)

    def _set_up(self, steps: list[Step]) -> None:
        """Prepare the results folder for the `steps` that are about to run.

        This records the version of each existing download, renames damaged files, deletes the partial work of
        steps that the user forced, saves the recipes, and lists the steps on a new board.
        """
        results = self._results
        found = self.staleness
        for step in self._steps.values():
            # Record each download's checksum or commit now: an earlier release recorded none, and
            # Snakemake deletes a file before it downloads it again.
            if step.rule == "download":
                pin(results, step.file)
        for step in steps:
            for file in found.damaged.get(step.file, []):
                kept = ledger.set_aside(results / file)
                say(f"{results / file} is damaged, or was edited. It is kept as {kept.name}, and made again.")
            if step.file in found.forced:
                for folder in step.saved_work():
                    shutil.rmtree(results / folder, ignore_errors=True)
        self._note_recipes(self._plan, self._steps)
        shutil.rmtree(results / layout.BOARDS, ignore_errors=True)  # left by runs that were killed
        self._board.post(step.file for step in steps)
        self._held.callback(shutil.rmtree, self._board.folder, ignore_errors=True)
        if self._bridge.uses_conda:  # jobs in the conda environment import this package through a link
            link = results / layout.PACKAGE / "tokentilt"
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(Path(__file__).parents[1])

    def job_finished(self, outputs: list[str], log: str) -> None:
        """Record that a job is done, and pass on the warnings in its log."""
        if step := self._step(outputs):
            self._unfinished.discard(step.file)
            if self._display:
                self._display.finished(step, Path(log))

    def job_failed(self, outputs: list[str], log: str, message: str) -> None:
        """Show why one of our jobs failed."""
        step = self._step(outputs)
        if step and self._display:
            self._display.failed(step, Path(log), message)

    def _end(self) -> None:
        """At exit, unlock the results folder, and print the report's summary or how many jobs are left."""
        if self._display:
            self._display.stop()
        # In a Snakemake module, the user's rules may have made the data during the run, which changes the
        # keys. So the plan is rebuilt from the files as they are now, and its recipes are saved.
        if self._plan.is_module and self._scheduled:
            plan = Plan.handed_on(self._plan.to_hand_on())
            self._note_recipes(plan, steps_of(plan))
        self._held.close()
        if self._unfinished:
            if self._display:
                self._display.broke_off(len(self._unfinished), self._bridge.errors, self._log_file)
        elif self._scheduled:
            self._show_verdict()
        elif self._bridge.found_nothing_to_do and self._bridge.runs_jobs:
            if self._display:
                say("Nothing to be done: every file asked for is up to date.")
            self._show_verdict()

    def _show_verdict(self) -> None:
        """Print the report's summary and its path, unless the report is out of date."""
        if "staleness" not in vars(self):  # never computed: the user's workflow needed none of our files
            return
        # In a Snakemake module the keys may have changed during the run, so any job may outdate the report.
        is_outdated = layout.REPORT in self.staleness.out_of_date or (
            self._plan.is_module and self._scheduled
        )
        if is_outdated and layout.REPORT not in self._scheduled:
            return
        results = self._plan.study.results  # by now, Snakemake is back in the folder that it was started in
        summary = read_record(results / layout.REPORT)["summary"]
        say(f"\n{summary}\n\nReport: {short(results) / 'report.html'}")
