"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from tokentilt.files import atomic, write_text
from tokentilt.metrics.agreement import CAVEAT
from tokentilt.metrics.checks import failures
from tokentilt.report import figures
from tokentilt.report.papers import paper_tables
from tokentilt.report.verdict import findings
from tokentilt.texts import PROBE

if TYPE_CHECKING:
    from tokentilt.result import Result

_POSITIVE, _NEGATIVE = "230,159,0", "86,180,233"  # orange and sky blue


def write_report(result: Result, folder: Path) -> Path:
    pictures = figures.draw(result)
    (folder / "figures").mkdir(exist_ok=True)
    for kind in figures.KINDS:
        for earlier in (folder / "figures").glob(f"{kind}_*.png"):
            earlier.unlink()
    for picture in pictures:
        with atomic(folder / "figures" / picture.file_name) as scratch:
            scratch.write_bytes(picture.png)
    write_text(folder / "report.html", render(result, pictures))
    return folder / "report.html"


def render(result: Result, pictures: list[figures.Picture] | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tokentilt.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "png": lambda data: base64.b64encode(data).decode()}
    pictures = figures.draw(result) if pictures is None else pictures
    cells = pd.DataFrame(result.about.get("cells", []))
    agg = result.bias[(result.bias["metric"] == "agg") & (result.bias["subset"] == "all")]
    stability = result.agreement[
        (result.agreement["pair"] == "stability") & (result.agreement["measure"] == "kendall_tau")
    ]
    sections = []
    for finding in findings(result):
        own = {(finding.dataset, finding.model), (finding.dataset + PROBE, finding.model)}

        def of(table: pd.DataFrame, own: set[tuple[str, str]] = own) -> pd.DataFrame:
            return table.loc[[key in own for key in zip(table["dataset"], table["model"], strict=True)]]

        timed = of(cells) if "seconds_per_text" in cells else None
        sections.append(
            {
                "finding": finding,
                "cost": {} if timed is None else timed.groupby("method")["seconds_per_text"].mean().to_dict(),
                "pictures": [picture for picture in pictures if picture.key[:2] in own],
                "examples": _examples(of(result.examples), finding.dataset),
                "failed": failures(of(result.checks)).to_dict("records"),
                "unmeasured": _unmeasured(of(result.checks)),
                **{
                    name: of(table).to_dict("records")
                    for name, table in (
                        ("bias", agg),
                        ("checks", result.checks),
                        ("quality", result.faithfulness),
                        ("stability", stability),
                    )
                },
            }
        )
    causes = result.causes[
        result.causes["axis"].isin(["position", "lexical", "word_class", "sentence", "segment"])
    ]
    return environment.get_template("page.html").render(
        about=result.about,
        sections=sections,
        consistency=[picture for picture in pictures if picture.kind == "consistency"],
        causes=causes.pivot(index=["dataset", "axis"], columns="source", values="share")
        .reset_index()
        .to_dict("records"),
        means=result.agreement_means.to_dict("records"),
        models=result.models.dropna(subset="accuracy").to_dict("records"),
        tables={
            name: (table.caption, *table.grid()) for name, table in paper_tables(result) if len(table.cells)
        },
        caveat=CAVEAT,
        exclusions=_exclusions(result),
        settings=_settings(result.about),
    )


def _number(value: Any, form: str = "z.2f") -> str:
    return "n/a" if value is None or math.isnan(value) else format(value, form)


def _unmeasured(checks: pd.DataFrame) -> list[str]:
    measured = set(checks.loc[checks["check"] == "numerical_noise", "method"])
    return sorted(set(checks["method"]) - measured - {"random"})


def _examples(table: pd.DataFrame, dataset: str) -> list[dict[str, Any]]:
    texts = []
    for (instance, subset), part in table[table["dataset"] == dataset].groupby(
        ["instance", "subset"], sort=False
    ):
        methods = []
        for method, own in part.groupby("method"):
            largest = own["score"].abs().max() or 1
            tokens = []
            for surface, score in zip(own["surface"], own["score"], strict=True):
                if surface or not tokens:
                    tokens.append([surface, score])
                elif abs(score) > abs(tokens[-1][1]):  # a character of several tokens shows its strongest
                    tokens[-1][1] = score
            coloured = [
                (
                    surface,
                    f"{score:.3g}",
                    f"{_POSITIVE if score > 0 else _NEGATIVE},{abs(score) / largest:.2f}",
                )
                for surface, score in tokens
            ]
            methods.append(
                {"method": method, "failed_checks": own["failed_checks"].iloc[0], "tokens": coloured}
            )
        texts.append({"instance": instance, "subset": subset, "methods": methods})
    return texts


def _exclusions(result: Result) -> list[str]:
    lines = list(result.about["notes"])
    for cell in result.about.get("cells", []):
        where = f"{cell['model']} on {cell['dataset']}"
        if cell.get("skipped"):
            lines.append(
                f"{where}: {cell['method']} skipped {cell['skipped']} texts, as empty or beyond its length limit."
            )
        if cell.get("truncated"):
            lines.append(
                f"{where}: {cell['truncated']} of {cell['texts']} texts were cut to the model's length limit."
            )
    return list(dict.fromkeys(lines))


def _settings(about: dict[str, Any]) -> list[tuple[str, str]]:
    found = [("analysis", about["analysis"]), *about.get("study", {}).items()]
    for cell in about.get("cells", []):
        if "settings" in cell:
            found += [
                (f"{cell['method']} on {cell['model']}", cell["settings"]),
                ("versions", cell["versions"]),
            ]
            found.append(("device", cell["device"]))
    return sorted({(name, json.dumps(value, ensure_ascii=False, default=str)) for name, value in found})
