"""Which of a study's files are out of date, and why: missing, damaged, or made from something else."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tokentilt.models import checkpoints
from tokentilt.store import key_migrations, layout, ledger, parquet
from tokentilt.store.files import digest, if_sound, read_record
from tokentilt.study import reasons
from tokentilt.study.plan import Plan
from tokentilt.study.steps import Step

NEW = "not computed yet"


class Staleness:
    """Judges a study's stored files by the keys in them, and never by their dates. Each is read once."""

    def __init__(self, plan: Plan, steps: dict[str, Step]) -> None:
        self._plan = plan
        self._steps = steps
        self._results = plan.study.results
        self.record = cache(self._record)
        self.reason = cache(self._reason)

    @cached_property
    def out_of_date(self) -> dict[str, str]:
        """The file of each step that must run, with the reason."""
        return {file: self.reason(file) for file in self._steps if self.reason(file)}

    def _record(self, file: str) -> dict[str, Any] | None:
        """Return the metadata that is stored in a step's file, or None if the file is missing or damaged."""
        read = parquet.read_record if file.endswith(".parquet") else read_record
        return if_sound(read, self._results / file)

    def _reason(self, file: str) -> str:
        """Return why a step's file must be made again, or "" if it is up to date."""
        step = self._steps[file]
        if step.recipe is None:
            return "" if self._is_downloaded(file) else "not downloaded yet"
        record = self.record(file)
        if record is None:
            return f"{file} is damaged" if (self._results / file).exists() else NEW
        if not key_migrations.is_current(record.get("key"), step.recipe, self._results):
            return reasons.what_changed(step.recipe, record, self._notes)
        return self._lacking(step, record) or self._outdated_by_inputs(step, record)

    @cached_property
    def _notes(self) -> dict[str, Any]:
        """The contents of earlier runs' recipes, by key."""
        return reasons.read_notes(self._results)

    def _lacking(self, step: Step, record: dict[str, Any]) -> str:
        """Return which of the files that a step writes beside its record are damaged or missing, or ""."""
        if part := step.ledger_part:  # tables or figures, whose checksums are on record
            edited, missing = ledger.verify(self._results, part)
            if not ledger.checksums(self._results, part):
                missing = ["the list of its checksums"]
            if edited or missing:
                return f"{_some(edited)} damaged" if edited else f"{_some(missing)} missing"
        for number, folder in step.kept_checkpoints(self._plan).items():
            files = record.get("kept", {}).get(str(number))
            if not files or not all((self._results / folder / name).exists() for name in files):
                return f"the checkpoint of step {number} is not stored"
        return ""

    def _outdated_by_inputs(self, step: Step, record: dict[str, Any]) -> str:
        """Return why a step whose file has the right key must run anyway, or "" if it need not.

        What was computed on a model is outdated when that model is made again, or has other weights by now.
        A step that summarises other files (`is_reduction`) is outdated when any of those is made again.
        """
        if step.records_weights:
            (model,) = step.inputs["model"]
            if self.reason(model):
                return "the `train` job of its model runs again"
            if record.get("weights") != digest(step.checkpoint_files(self._plan, self.record(model) or {})):
                return "it was made from other weights than the stored model has"
        made_again = [file for file in step.sources if step.is_reduction and self.reason(file)]
        return f"{_some(made_again)} made again" if made_again else ""

    def _is_downloaded(self, file: str) -> bool:
        """Return whether a download is there. For a Hub checkpoint, `file` names the cache's folders."""
        if not file.startswith(layout.CHECKPOINTS):
            return (self._results / file).exists()
        record = self.record(file)
        if record is None or not Path(record["folder"]).is_dir():  # the cache may have been emptied
            return False
        if checkpoints.hub_base(Path(record["folder"])):
            return "base" in record and Path(record["base"]).is_dir()
        return True


def _some(files: list[str]) -> str:
    """Return the start of a sentence about these files, such as "a.csv and 2 more are"."""
    return f"{files[0]} is" if len(files) == 1 else f"{files[0]} and {len(files) - 1} more are"


def explained(step: Step, reason: str) -> str:
    """Return the reason for a rerun, prefixed by the step's topic, as in "lime: samples 500 → 200"."""
    return f"{step.topic}: {reason}"
