"""A run that a person can follow: the plan, a bar with the time left, and any failure with its log."""

import os
import re
import shutil
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tokentilt.core.progress import Progress, say
from tokentilt.study.board import Board
from tokentilt.study.staleness import NEW, explained
from tokentilt.study.steps import Step

_MOST_REASONS = 3
_MOST_FAILURES = 3
_MOST_WARNINGS = 5
_LABEL = re.compile(r"^\[[^]]*\] ")  # what a job's log lines start with


class Display:
    def __init__(self, board: Board) -> None:
        self._board = board  # where the jobs report their progress
        self._warnings: set[str] = set()  # the warnings shown so far, so that none is repeated
        self._causes: set[str] = set()  # the last line of each failure shown so far, for the same purpose
        self._failed: set[str] = set()  # the output files of the jobs that failed
        self._stopping = threading.Event()  # set to make the progress bar stop
        self._drawing: threading.Thread | None = None  # the thread that redraws the progress bar

    def begin(self, steps: list[Step], out_of_date: dict[str, str], weights: dict[str, float]) -> None:
        """Print how many jobs will run and why existing files are recomputed, then start the progress bar.

        By output file, `out_of_date` has the reason why a step must run, and `weights` its estimated work.
        """
        counts = Counter(step.rule for step in steps)
        say(f"To do: {', '.join(f'{count} {rule}' for rule, count in counts.items())}.")
        changed = [step for step in steps if step.key and out_of_date.get(step.file, NEW) != NEW]
        # Later steps such as the report rerun after any change, so they are named only if nothing else is.
        causes = [step for step in changed if not step.is_reduction] or changed[:1]
        reasons = list(dict.fromkeys(explained(step, out_of_date[step.file]) for step in causes))
        for reason in reasons[:_MOST_REASONS]:
            say(f"  {reason}")
        if len(reasons) > _MOST_REASONS:
            say(f"  and {len(reasons) - _MOST_REASONS} more changes, which a dry run (-n) lists")
        # Silence the standard output, where the jobs would echo their logs over the progress bar.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        self._drawing = threading.Thread(target=self._draw, args=(weights,), daemon=True)
        self._drawing.start()

    def _draw(self, weights: dict[str, float]) -> None:
        """Redraw the progress bar each second, until all jobs are done or `stop` is called.

        `weights` has each job's estimated work, by its output file. The bar shows the weighted share done.
        """
        with Progress(show_line=say) as progress, suppress(OSError):
            done = 0
            is_stopping = False
            while done < len(weights) and not is_stopping:
                is_stopping = self._stopping.wait(1)
                shares = self._board.shares_done(weights)
                share = sum(weights[file] * shares[file] for file in weights) / sum(weights.values())
                done = sum(job_share == 1 for job_share in shares.values())
                progress("Jobs", done, len(weights), share)

    def stop(self) -> None:
        """Stop the bar, and wait until it is drawn for the last time."""
        self._stopping.set()
        if self._drawing:
            self._drawing.join()

    def once(self, warning: str) -> None:
        """Print a warning, unless the same text was printed before or the limit on warnings is reached."""
        if warning not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(warning)
            say(warning)

    def finished(self, step: Step, log: Path) -> None:
        """Print the warnings in a finished job's log, and say so if the job had failed before a retry.

        For a job that prepared a dataset, print all of our log lines, which say what was read. The user then
        sees them before long work on that dataset starts.
        """
        if step.file in self._failed:
            self._failed.remove(step.file)
            self.once(f"Done on a retry: {step.label}")
        for line in _lines(log):
            if step.rule == "prepare" and _LABEL.match(line):
                say(f"{step.subject}: {_LABEL.sub('', line)}")
            elif (message := _LABEL.sub("", line)).startswith("Warning: "):
                self.once(message)

    def failed(self, step: Step, log: Path, message: str) -> None:
        """Record that a job failed, and print the cause and the path of its log.

        The cause is the last error in the log. Without one, it is a full disk, or else Snakemake's `message`
        and the log's last lines. Nothing is printed if the same cause, or too many others, were shown before.
        """
        self._failed.add(step.file)
        lines = _lines(log)
        errors = [index for index, line in enumerate(lines) if _LABEL.sub("", line).startswith("Error: ")]
        if errors:
            cause = [_LABEL.sub("", line) for line in lines[errors[-1] :]]
        elif shutil.disk_usage(self._board.folder.parents[2]).free < 1e6:  # not even the log could be written
            cause = ["Error: no room left on the disk. Free some and run again; finished work is kept."]
        else:  # it was killed, or never started
            cause = [*message.strip().splitlines()[:1], *lines[-2:]] or ["It ended without a message."]
        if cause[-1] not in self._causes and len(self._causes) < _MOST_FAILURES:
            self._causes.add(cause[-1])
            say("\n  ".join([f"Failed: {step.label}", *cause[:4], f"Log: {log.absolute()}"]))

    def broke_off(self, left: int, errors: list[str], log_file: str) -> None:
        """Tell the user that the run ended with `left` jobs unfinished, and how to resume it.

        Snakemake's own `errors` are shown only if no job failed. `log_file` is the path of Snakemake's log.
        """
        if self._failed:
            say(f"\nFailed jobs: {len(self._failed)}. Not started: {max(left - len(self._failed), 0)}.")
        else:
            say("\n".join([*errors[:2], f"\nStopped. Jobs left: {left}."]))
        say(f"Finished work is kept, and the same command goes on from it.\nSnakemake's log: {log_file}")


def _lines(log: Path) -> list[str]:
    """Return the lines of a job's log that are not blank, and none if it cannot be read."""
    try:
        return [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    except OSError:
        return []
