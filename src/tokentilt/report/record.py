"""What was run: how many texts, what was left out, and under which settings."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tokentilt.report.naming import run_title
from tokentilt.report.notes import for_users
from tokentilt.report.run_record import without_folders
from tokentilt.report.templating import counted
from tokentilt.store.attributions import CELL
from tokentilt.store.metadata import Metadata, StudyRecord
from tokentilt.store.results import Tables

_WORDINGS = ("prompt", "system", "hypothesis", "outcome", "classes")  # settings that are text, and no path
# The model's settings, which are stored with each method and are the same for all.
_OF_MODEL = ("head", "max_length", "precision", "unit", "windows", "foil")


def about(metadata: Metadata) -> dict[str, Any]:
    """Return a result's metadata and notes as plain data, as tables/analysis.json has them."""
    return metadata.as_json() | for_users(metadata.notes)


def cell_table(result: Tables) -> pd.DataFrame:
    """Return a row for each dataset, model and method, with its counts of texts and its seconds per text.

    Over several seeds, the counts are the worst case: the fewest texts explained, and the most skipped or
    cut.
    """
    numbers = ["texts", "skipped", "truncated", "seconds_per_text"]
    cells = pd.DataFrame([dict(cell) for cell in result.metadata.cells], columns=[*CELL, *numbers])
    cells = cells.astype({"seconds_per_text": float})
    table = cells.groupby(["dataset", "model", "method"]).agg(
        seeds=("seed", "nunique"),
        texts=("texts", "min"),
        skipped=("skipped", "max"),
        cut=("truncated", "max"),
        seconds_per_text=("seconds_per_text", "mean"),
    )
    return table.reset_index()


def explained(result: Tables, dataset: str, model: str) -> str:
    """Say how many of a dataset's texts were explained, and why not all."""
    cells = cell_table(result)
    own = cells[(cells["dataset"] == dataset) & (cells["model"] == model)].dropna(subset="texts")
    controls = result.scorecard.loc[result.scorecard["verdict"] == "control", "method"]
    own = own[~own["method"].isin(controls)]  # random scores explain nothing
    if own.empty:
        return "No method explained any of them."
    fewest = int(own["texts"].min())
    most = int(own["texts"].max())
    sentences = [_share_explained(result, dataset, most)]
    # In a dataset of triples, the six orders of the same three sentences are one group.
    independent = result.metadata.units[dataset]
    if independent < most and result.metadata.designs[dataset] == "triples":
        sentences.append(f"These are {counted(independent, 'triple')}, and intervals count each triple once.")
    elif independent < most:
        sentences.append(f"Copies and related texts count once in intervals, which leaves {independent:,}.")
    if fewest < most:
        sentences.append(f"Some methods got as few as {fewest:,} of them.")
    if cut := int(own["cut"].max()):
        sentences.append(f"{cut:,} of {most:,} texts were cut to the model's length limit.")
    return " ".join(sentences)


def _share_explained(result: Tables, dataset: str, count: int) -> str:
    """Return a sentence saying that `count` texts were explained, out of how many, and why not all."""
    metadata = result.metadata
    if metadata.is_study:
        available = result.models.loc[result.models["dataset"] == dataset, "n"].max()
        noun = "test text"
    else:
        available = metadata.texts.given
        noun = "text"
    if available > count:
        why = (
            "`instances` asks for"
            if metadata.budget is None
            else "the decision needed and the budget allowed"
        )
        return f"Explained {count:,} of {counted(available, noun)}, drawn at random: as many as {why}."
    if available == count:
        return f"Explained {count:,} of {counted(available, noun)}."
    # The number of available texts is not known: it is 0 or NaN where none was recorded.
    return f"Explained {counted(count, 'text')}."


def left_out(result: Tables) -> list[str]:
    """Return a line for each method that skipped texts."""
    lines = []
    for cell in cell_table(result).itertuples():
        if cell.skipped:
            skipped = counted(int(cell.skipped), "text")
            where = run_title(result.metadata, cell.dataset, cell.model)
            lines.append(f"{where}: {cell.method} skipped {skipped} as empty or too long for it.")
    return lines


def settings(metadata: Metadata) -> list[tuple[str, list[tuple[str, str]]]]:
    """Return the report's table of settings, as sections that each have a title and (name, value) rows.

    There are sections for the run, each model, dataset and method, the analysis and the library versions.
    Empty and repeated sections are left out.
    """
    study = metadata.study or StudyRecord()
    groups: list[tuple[str, Mapping[str, Any]]] = [("run", _settings_of_run(metadata, study))]
    for model in dict.fromkeys(cell.model for cell in metadata.cells):
        stored = next((cell.settings for cell in metadata.cells if cell.model == model and cell.settings), {})
        options = {name: stored.get(name) for name in _OF_MODEL}
        groups.append((f"model {model}", study.models.get(model, {}) | options))
    groups += [(f"dataset {name}", options) for name, options in study.datasets.items()]
    for cell in metadata.cells:
        options = {name: value for name, value in cell.settings.items() if name not in _OF_MODEL}
        groups.append((f"method {cell.method}", options))
    groups += [("explain", study.explain), ("analysis", metadata.analysis.model_dump())]
    groups += [("versions", cell.versions) for cell in metadata.cells]
    distinct = dict.fromkeys((name, tuple(_flat(options))) for name, options in groups if options)
    return [(name, list(options)) for name, options in distinct]


def _settings_of_run(metadata: Metadata, study: StudyRecord) -> dict[str, Any]:
    """Return the first section of the report's settings: the date, input, seeds and device."""
    run: dict[str, Any] = {
        "date": metadata.date,
        "input": metadata.file or metadata.title or "given in Python",
        "--minutes": metadata.minutes,
        "--passes": metadata.passes,
        "what ended the comparison": metadata.ended,
        "seed": list(dict.fromkeys(cell.seed for cell in metadata.cells)),
        "device": list(dict.fromkeys(cell.device for cell in metadata.cells if cell.device)),
    }
    for model in dict.fromkeys(cell.model for cell in metadata.cells):
        revision = metadata.revisions.get(model) or study.models.get(model, {}).get("revision")
        run[f"revision of {model}"] = revision or "none recorded"
    return run


def _flat(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Flatten nested options into pairs such as ("train.epochs", "3"), without None and empty lists."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            spelled = _spelled(value)
            yield prefix + name, spelled if name in _WORDINGS else without_folders(spelled)


def _spelled(value: Any) -> str:
    """Return the value of a setting as the page shows it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_spelled, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)
