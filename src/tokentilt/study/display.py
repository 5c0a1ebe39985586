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
        self._board = board
        self._warnings: set[str] = set()
        self._causes: set[str] = set()
        self._failed: set[str] = set()
        self._stopping = threading.Event()
        self._drawing: threading.Thread | None = None

    def begin(self, steps: list[Step], out_of_date: dict[str, str], weights: dict[str, float]) -> None:
        """Say which jobs will run and why, and start the bar."""
        counts = Counter(step.rule for step in steps)
        say(f"To do: {', '.join(f'{count} {rule}' for rule, count in counts.items())}.")
        changed = [step for step in steps if step.key and out_of_date.get(step.file, NEW) != NEW]
        causes = [step for step in changed if not step.is_reduction] or changed[:1]
        reasons = list(dict.fromkeys(explained(step, out_of_date[step.file]) for step in causes))
        for reason in reasons[:_MOST_REASONS]:
            say(f"  {reason}")
        if len(reasons) > _MOST_REASONS:
            say(f"  and {len(reasons) - _MOST_REASONS} more changes, which a dry run (-n) lists")
        with open(os.devnull, "w") as nowhere:  # jobs repeat their logs on the standard output
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        self._drawing = threading.Thread(target=self._draw, args=(weights,), daemon=True)
        self._drawing.start()

    def _draw(self, weights: dict[str, float]) -> None:
        """Update the bar each second. A job counts by its weight, which is its estimated work."""
        with Progress(show_line=say) as progress, suppress(OSError):
            done = 0
            last = False
            while done < len(weights) and not last:
                last = self._stopping.wait(1)
                shares = self._board.shares_done(weights)
                share = sum(weights[file] * shares[file] for file in weights) / sum(weights.values())
                done = sum(one == 1 for one in shares.values())
                progress("Jobs", done, len(weights), share)

    def stop(self) -> None:
        """Stop the bar, and wait until it is drawn for the last time."""
        self._stopping.set()
        if self._drawing:
            self._drawing.join()

    def once(self, warning: str) -> None:
        """Show a warning, unless another job gave it already or too many were shown."""
        if warning not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(warning)
            say(warning)

    def finished(self, step: Step, log: Path) -> None:
        """Pass on the warnings in a finished job's log, and what it says of a dataset."""
        if step.file in self._failed:
            self._failed.remove(step.file)
            self.once(f"Done on a retry: {step.label}")
        for line in _lines(log):
            if step.rule == "prepare" and _LABEL.match(line):  # what was read, before long work on it
                say(f"{step.subject}: {_LABEL.sub('', line)}")
            elif (words := _LABEL.sub("", line)).startswith("Warning: "):
                self.once(words)

    def failed(self, step: Step, log: Path, message: str) -> None:
        """Show why a job failed and where its log is, unless another failed for the same cause."""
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
        """Say that the run ended early. Snakemake's own `errors` are shown only where no job failed."""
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
