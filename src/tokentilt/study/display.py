"""What `tokentilt run` shows in place of Snakemake's log: a bar with the time left, and any failure.

Our logger plug-in calls it with Snakemake's events.
"""

import re
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from tokentilt.core.progress import Progress, say
from tokentilt.study import estimates
from tokentilt.study.session import Session
from tokentilt.study.steps import RULES, Step

NOTHING_TO_DO = "Nothing to be done: every file asked for is up to date."
_MOST_FAILURES = 3
_MOST_WARNINGS = 5
_MOST_LINES = 30  # of one failure's cause
_SECONDS_BETWEEN_LOOKS = 3  # at the logs of the running jobs
_LABEL = re.compile(r"^\[[^]]*\] ")  # what a job's log lines start with
_PERCENT = re.compile(r": (\d+)%  \d+/\d+")  # in a job's line of progress
_RETRY = "Each retry (--retries) doubles that, and goes on from the saved work."
_STOPPED = "It was stopped without an error of its own, as by Ctrl-C or for lack of memory."
_SLURM_REMEDIES = {
    "TIMEOUT": f"SLURM stopped it at its time limit. {_RETRY} The most is `compute.max_minutes`.",
    "OUT_OF_MEMORY": f"It needed more memory than it asked for. {_RETRY} Or raise `compute.memory_mb`.",
    "CANCELLED": "It was cancelled on the cluster. A retry (--retries) goes on from the saved work.",
}


class Display:
    """Follows one run from its first job to its last."""

    def __init__(self, session: Session, counts: Mapping[str, int]) -> None:
        """Print how many jobs of each rule will run, from `counts`, and start the bar."""
        self._session = session
        self._counts = {rule: counts[rule] for rule in RULES if counts.get(rule)}
        self._running: dict[int, tuple[Step, Path]] = {}  # by Snakemake's job id, with the job's log
        self._finished: list[Step] = []
        self._failed: set[str] = set()  # the files of the jobs that failed, until a retry succeeds
        self._warnings: set[str] = set()  # that were shown, so that none is repeated
        self._causes: set[str] = set()  # the last line of each failure that was shown
        self._stopping = threading.Event()
        self._drawing = threading.Thread(target=self._draw, daemon=True)
        if not self._counts:
            say(NOTHING_TO_DO)
        else:
            say(f"To do: {', '.join(f'{count} {rule}' for rule, count in self._counts.items())}.")
            self._drawing.start()

    def _effort(self, step: Step) -> float:
        """Return a step's estimated work."""
        return estimates.effort(self._session.plan, step, self._session.on_gpus)

    def _total_effort(self) -> float:
        """Return the estimated work of all jobs. Snakemake says only how many each rule has."""
        total = 0.0
        for rule, count in self._counts.items():
            of_rule = [step for step in self._session.steps.values() if step.rule == rule]
            expected = [step for step in of_rule if step.file in self._session.may_run]
            total += count * fmean(map(self._effort, expected or of_rule))
        return total

    def _draw(self) -> None:
        """Redraw the bar every few seconds, until `stop` is called."""
        jobs = sum(self._counts.values())
        total = self._total_effort()
        share = 0.0
        with Progress(show_line=say) as progress:
            progress("Jobs", 0, jobs)
            done = 0
            is_stopping = False
            while done < jobs and not is_stopping:
                is_stopping = self._stopping.wait(_SECONDS_BETWEEN_LOOKS)
                finished = list(self._finished)
                work = sum(map(self._effort, finished))
                work += sum(self._effort(step) * _share(log) for step, log in list(self._running.values()))
                done = len(finished)
                share = 1 if done == jobs else max(share, min(work / total, 0.99))
                progress("Jobs", done, jobs, share)

    def once(self, warning: str) -> None:
        """Print a warning, unless the same text was printed before or the limit on warnings is reached."""
        if warning not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(warning)
            say(warning)

    def started(self, job: int, step: Step, log: Path) -> None:
        """Record that Snakemake has started or submitted a job."""
        self._running[job] = step, log

    def finished(self, job: int) -> None:
        """Print the warnings in a finished job's log, and say so if the job had failed before a retry.

        For a job that prepared a dataset, print all of our log lines, which say what was read. The user then
        sees them before long work on that dataset starts.
        """
        if job not in self._running:  # the rule `all`
            return
        step, log = self._running.pop(job)
        self._finished.append(step)
        if step.file in self._failed:
            self._failed.remove(step.file)
            say(f"Done on a retry: {step.label}")
        for line in _lines(log):
            if step.rule == "prepare" and _LABEL.match(line):
                say(f"{step.subject}: {_LABEL.sub('', line)}")
            elif (message := _LABEL.sub("", line)).startswith("Warning: "):
                self.once(message)

    def failed(self, job: int, message: str) -> None:
        """Print why a job failed, unless the same cause or too many others were shown before.

        `message` is what Snakemake or the cluster says of it.
        """
        if job not in self._running:
            return
        step, log = self._running.pop(job)
        self._failed.add(step.file)
        cause = self._cause(_lines(log), message)
        if cause[-1] not in self._causes and len(self._causes) < _MOST_FAILURES:
            self._causes.add(cause[-1])
            where = [f"Log: {log}"] if log.exists() else []
            say("\n  ".join([f"Failed: {step.label}", *cause[:_MOST_LINES], *where]))

    def _cause(self, log: list[str], message: str) -> list[str]:
        """Return the lines that say why a job failed: from SLURM's status, its log or the `message`."""
        for status, remedy in _SLURM_REMEDIES.items():
            if f"status is: '{status}'" in message:
                return [remedy]
        lines = [_LABEL.sub("", line) for line in log]
        if errors := [index for index, line in enumerate(lines) if line.startswith("Error: ")]:
            return lines[errors[-1] :]
        if shutil.disk_usage(self._session.plan.study.results).free < 1e6:  # not even the log was written
            return ["Error: no room left on the disk. Free some and run again; finished work is kept."]
        return [*message.strip().splitlines(), *lines[-2:]] if message.strip() else [_STOPPED]

    def stop(self, errors: list[str]) -> None:
        """Stop the bar. If jobs are left, say so, with Snakemake's own `errors` unless a job failed."""
        self._stopping.set()
        if self._counts:
            self._drawing.join()
        left = sum(self._counts.values()) - len(self._finished)
        if not left:
            return
        if self._failed:
            say(f"\nFailed jobs: {len(self._failed)}. Not started: {max(left - len(self._failed), 0)}.")
        else:
            say("\n".join([*errors[:2], f"\nStopped. Jobs left: {left}."]))
        say("Finished work is kept, and the same command goes on from it.")


def _share(log: Path) -> float:
    """Return how far a running job is, from 0 to 1, by the last line of progress in its log."""
    percents = _PERCENT.findall("\n".join(_lines(log)))
    return int(percents[-1]) / 100 if percents else 0


def _lines(log: Path) -> list[str]:
    """Return the lines of a job's log that are not blank, and none if it cannot be read."""
    try:
        return [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    except OSError:
        return []
