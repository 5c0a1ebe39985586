"""What was run: how many texts, what was left out, and under which settings."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tokentilt.report.naming import run_title
from tokentilt.report.templating import counted
from tokentilt.store.attributions import CELL
from tokentilt.store.results import Tables

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:/(?=\S)[^,'"]*/|[A-Z]:\\[^,'"]*\\)""")
_OF_MODEL = (
    "head",
    "max_length",
    "precision",
    "unit",
    "windows",
    "foil",
)  # stored with each method, and the same for all


def without_folders(text: str) -> str:
    """A page is passed on, and an absolute path tells of its author's machine."""
    return _FOLDERS.sub("", text)


def cell_table(result: Tables) -> pd.DataFrame:
    """One row for each dataset, model and method. Counts are those of the seed with the fewest texts."""
    cells = pd.DataFrame(result.about["cells"])
    cells = cells.reindex(columns=[*CELL, "texts", "skipped", "truncated", "seconds_per_text"])
    table = cells.groupby(["dataset", "model", "method"]).agg(
        seeds=("seed", "nunique"),
        texts=("texts", "min"),
        skipped=("skipped", "max"),
        cut=("truncated", "max"),
        seconds_per_text=("seconds_per_text", "mean"),
    )
    return table.fillna({"skipped": 0, "cut": 0}).reset_index()


def explained(result: Tables, dataset: str, model: str) -> str:
    """How many of a dataset's texts were explained, and why not all."""
    about, cells = result.about, cell_table(result)
    own = cells[(cells["dataset"] == dataset) & (cells["model"] == model)].dropna(subset="texts")
    controls = result.scorecard.loc[result.scorecard["verdict"] == "control", "method"]
    own = own[~own["method"].isin(controls)]  # random scores explain nothing
    if own.empty:
        return "No method explained any of them."
    fewest, most = int(own["texts"].min()), int(own["texts"].max())
    available, kind = about.get("texts", {}).get("given", 0), "text"
    if "study" in about:
        available, kind = result.models.loc[result.models["dataset"] == dataset, "n"].max(), "test text"
    sentence = f"Explained {counted(most, 'text')}"
    if available >= most:
        sentence = f"Explained {most:,} of {counted(available, kind)}"
    if available > most:
        why = "the decision needed and the time allowed" if "budget" in about else "`instances` asks for"
        sentence += f", drawn at random: as many as {why}"
    sentences = [sentence + "."]
    triples = about["designs"][dataset] == "triples"
    # Format version 1 records no units, but a study draws whole triples.
    units = about.get("units", {}).get(dataset, -(-most // 6) if triples and "study" in about else most)
    if triples and units < most:
        sentences.append(f"These are {counted(units, 'triple')}, and intervals count each triple once.")
    elif units < most:
        sentences.append(f"Copies and related texts count once in intervals, which leaves {units:,}.")
    if fewest < most:
        sentences.append(f"Some methods got as few as {fewest:,} of them.")
    if cut := int(own["cut"].max()):
        sentences.append(f"{cut:,} of {most:,} texts were cut to the model's length limit.")
    return " ".join(sentences)


def left_out(result: Tables) -> list[str]:
    lines = [without_folders(note) for note in result.about["notes"]]
    for cell in cell_table(result).itertuples():
        if cell.skipped:
            skipped = counted(int(cell.skipped), "text")
            where = run_title(result.about, cell.dataset, cell.model)
            lines.append(f"{where}: {cell.method} skipped {skipped} as empty or too long for it.")
    return lines


def settings(about: Mapping[str, Any]) -> list[tuple[str, list[tuple[str, str]]]]:
    """Groups of (name, value)."""
    cells = about["cells"]
    described = [cell for cell in cells if "settings" in cell]
    run: dict[str, Any] = {
        "date": about.get("date", "not recorded"),
        "input": about.get("file") or about.get("title") or "given in Python",
        "--minutes": about.get("minutes"),
        "what ended the comparison": about.get("ended"),
        "seed": list(dict.fromkeys(cell["seed"] for cell in cells)),
        "device": list(dict.fromkeys(cell["device"] for cell in described)) or None,
    }
    made = about.get("record", {})
    run |= {f"digest of the {part}": made.get(part) for part in ("weights", "code", "data")}
    groups: list[tuple[str, Mapping[str, Any]]] = [("run", run)]
    study = about.get("study", {})
    for model in dict.fromkeys(cell["model"] for cell in cells):
        own: dict[str, Any] = next((cell["settings"] for cell in described if cell["model"] == model), {})
        specified = study.get("models", {}).get(model, {})
        revision = about.get("revisions", {}).get(model) or specified.get("revision")
        run[f"revision of {model}"] = revision or "none recorded"
        options = {name: own.get(name) for name in _OF_MODEL}
        groups.append((f"model {model}", {**specified, **options}))
    groups += [(f"dataset {name}", options) for name, options in study.get("datasets", {}).items()]
    for cell in described:
        options = {name: value for name, value in cell["settings"].items() if name not in _OF_MODEL}
        groups.append((f"method {cell['method']}", options))
    groups += [("explain", study.get("explain", {})), ("analysis", about["analysis"])]
    groups += [("versions", cell["versions"]) for cell in described]
    distinct = dict.fromkeys((name, tuple(_flat(options))) for name, options in groups if options)
    return [(name, list(options)) for name, options in distinct]


def _flat(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            yield prefix + name, _spelled(value)


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_spelled, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return without_folders(str(value))
