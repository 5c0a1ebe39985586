"""Which of a study's files are out of date, and why: missing, damaged, forced, or with another key."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokentilt.store import key_migrations, layout, ledger, parquet
from tokentilt.store.files import DamagedFileError, digest, if_sound, read_record
from tokentilt.study import reasons
from tokentilt.study.plan import Plan
from tokentilt.study.steps import Step

NEW = "not computed yet"
FORCED = "forced from the command line"


@dataclass
class Staleness:
    out_of_date: dict[str, str] = field(default_factory=dict)  # each step's file, and the reason
    forced: set[str] = field(default_factory=set)
    damaged: dict[str, list[str]] = field(default_factory=dict)  # each step's files that are to be kept aside
    records: dict[str, dict[str, Any]] = field(default_factory=dict)  # of the files that can be read


def find_stale(plan: Plan, steps: dict[str, Step], forced: set[str]) -> Staleness:
    """Return which of a study's steps must run, each with the reason, and which stored files are damaged.

    A step must run if its file is missing or damaged, has another key than its recipe, or depends on a file
    that has changed. `forced` has the names of the rules and files that the user wants rerun in any case.
    """
    found = Staleness()
    results = plan.study.results
    notes = reasons.read_notes(results)
    for file, step in steps.items():
        damage = _inspect_files(step, results, found)
        record = found.records.get(file)
        if {step.rule, file} & forced:
            found.forced.add(file)
            found.out_of_date[file] = FORCED
        elif step.recipe is None:  # a download
            if not _is_downloaded(plan, file):
                found.out_of_date[file] = "not downloaded yet"
        elif record is None:
            found.out_of_date[file] = damage if file in found.damaged else NEW
        elif not key_migrations.is_current(record.get("key"), step.recipe, results):
            found.out_of_date[file] = reasons.what_changed(step.recipe, record, notes)
        elif reason := damage or _outdated_by_inputs(step, found):
            found.out_of_date[file] = reason
    return found


def _inspect_files(step: Step, results: Path, found: Staleness) -> str:
    """Check a step's stored files, and return a message on any that are damaged or missing, or else "".

    The metadata of the step's output file, if that is readable, is added to `found.records`. The paths of
    damaged files are added to `found.damaged`. An output file that does not exist yet gives no message.
    """
    path = results / step.file
    damaged: list[str] = []
    missing: list[str] = []
    if step.key and path.exists():
        read = parquet.read_record if path.suffix == ".parquet" else read_record
        try:
            found.records[step.file] = read(path)
        except DamagedFileError:
            damaged = [step.file]
    if part := step.ledger_part:  # it also writes tables or figures, whose checksums are on record
        edited, missing = ledger.verify(results, part)
        damaged = sorted({*damaged, *edited})
        if not ledger.checksums(results, part):
            missing = ["the list of its checksums"]
    if damaged:
        found.damaged[step.file] = damaged
        return f"{_some(damaged)} damaged"
    return f"{_some(missing)} missing" if missing else ""


def _some(files: list[str]) -> str:
    """Return the start of a sentence about these files, such as "a.csv and 2 more are"."""
    return f"{files[0]} is" if len(files) == 1 else f"{files[0]} and {len(files) - 1} more are"


def _outdated_by_inputs(step: Step, found: Staleness) -> str:
    """Return why a step whose file has the right key must run anyway, or "" if it need not.

    Scores and phrases are outdated when their model is retrained, or has other weights than they were
    computed with. A step that summarises other files (`is_reduction`) is outdated when any of those is
    remade.
    """
    if step.records_weights:
        (model,) = step.inputs["model"]
        if model in found.out_of_date:
            return "its model is made again"
        if found.records[step.file].get("weights") != digest(found.records[model]["files"]):
            return "it explains other weights than the stored model has"
    elif step.is_reduction:
        inputs = [file for name, files in step.inputs.items() if name != "downloads" for file in files]
        made_again = [file for file in inputs if file in found.out_of_date]
        if made_again:
            return f"{_some(made_again)} made again"
    return ""


def _is_downloaded(plan: Plan, file: str) -> bool:
    """Return whether a downloaded file exists.

    For a Hub checkpoint, `file` is a JSON file that names a folder in the Hub's cache, and that folder must
    exist.
    """
    path = plan.study.results / file
    if not file.startswith(layout.CHECKPOINTS):
        return path.exists()
    record = if_sound(read_record, path)
    return record is not None and Path(record["folder"]).is_dir()  # the Hub's cache may have been emptied


def explained(step: Step, reason: str) -> str:
    """Return the reason for a rerun, prefixed by the step's topic, as in "lime: samples 500 → 200"."""
    return f"{step.topic}: {reason}"
