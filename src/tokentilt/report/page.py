"""report.html: one file, with no script and nothing to fetch."""

from functools import partial
from pathlib import Path
from typing import Any

from tokentilt.analysis.agreement import CAVEAT
from tokentilt.analysis.checks import MODEL_CHECKS
from tokentilt.core.units import FEW, LARGE, worded
from tokentilt.report import glossary, record, templating, terms
from tokentilt.report.figures.canvas import Picture
from tokentilt.report.figures.catalogue import pictures
from tokentilt.report.naming import dataset_title
from tokentilt.report.papers import paper_tables
from tokentilt.report.run_record import RunRecord, without_folders
from tokentilt.report.sections import Section
from tokentilt.report.summary import Summary, summaries
from tokentilt.store.files import atomic, write_text
from tokentilt.store.results import Tables


def write_report(result: Tables, folder: Path) -> list[Path]:
    """Write the figures and report.html, and return their paths, the page's last. Nothing is deleted."""
    runs = summaries(result)
    drawn = pictures(result, runs)
    (folder / "figures").mkdir(exist_ok=True)
    written = []
    for picture in drawn:
        png, svg = (folder / "figures" / f"{picture.name}.{suffix}" for suffix in ("png", "svg"))
        with atomic(png) as scratch:
            scratch.write_bytes(picture.png())
        write_text(svg, picture.svg)
        written += [png, svg]
    write_text(folder / "report.html", _page(result, runs, drawn, beside_files=True))
    return [*written, folder / "report.html"]


def render(result: Tables, drawn: list[Picture] | None = None) -> str:
    """Return the report as HTML that links to no other file. `drawn` are its figures; None means all."""
    runs = summaries(result)
    return _page(result, runs, pictures(result, runs) if drawn is None else drawn, beside_files=False)


def _page(result: Tables, runs: list[Summary], drawn: list[Picture], beside_files: bool) -> str:
    """Return the report's HTML, with a section for each summary in `runs`, and the figures in `drawn`.

    With `beside_files`, it links to the tables and figures that are saved beside it.
    """
    metadata = result.metadata
    unit = metadata.unit
    roles = metadata.roles

    def place(run: Summary) -> tuple[int, bool, bool]:
        """Put kept checkpoints last, and before them order-blind controls. Else advice comes first."""
        return roles.steps.get(run.model, -1), run.model in roles.twins, run.advised is None

    ordered = enumerate(sorted(runs, key=place), 1)
    # The analysis of variance of the bias, without the axes of the first and the last token.
    causes = result.causes[~result.causes["axis"].str.contains("_token")]
    shares = causes.pivot(index=["dataset", "axis"], columns="source", values="share")
    return templating.render(
        "report.html",
        run=RunRecord.of(metadata.invocation, [metadata.record], metadata.notes),
        metadata=metadata,
        title=without_folders(metadata.title),
        sections=[Section(result, summary, drawn, f"run{number}") for number, summary in ordered],
        dataset_title=partial(dataset_title, metadata),
        define_terms=partial(terms.definitions, unit=unit),
        unit=unit,
        few_units=FEW,
        large_units=unit in LARGE,
        beside_files=beside_files,
        consistency=[picture for picture in drawn if picture.kind == "consistency"],
        training=[picture for picture in drawn if picture.kind == "training"],
        causes=shares.assign(n=causes.groupby(["dataset", "axis"])["n"].max())
        .reset_index()
        .to_dict("records"),
        means=_distinct_means(result),
        tables=[table for table in paper_tables(result) if len(table.cells)],
        caveat=CAVEAT,
        gain_interval=glossary.GAIN_INTERVAL,
        model_checks=MODEL_CHECKS,
        questions={name: worded(question, unit) for name, question in glossary.CHECKS.items()},
        cells=record.cell_table(result).to_dict("records"),
        left_out=record.left_out(result),
        settings=record.settings(metadata),
    )


def _distinct_means(result: Tables) -> list[dict[str, Any]]:
    """Return the rows of `agreement_means`, without an overall mean that repeats a more specific one.

    With a single model, for example, the mean over "all" models equals that model's mean, and is dropped.
    """
    means = result.agreement_means
    breadth = (means[["model", "task", "pairs"]] == "all").sum(axis=1)
    narrow_first = means.loc[breadth.sort_values(kind="stable").index]
    return list(narrow_first.drop_duplicates(["value", "n"]).sort_index().to_dict("records"))
