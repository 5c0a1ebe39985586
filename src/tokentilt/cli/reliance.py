"""tokentilt reliance"""

from pathlib import Path
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import model_options
from tokentilt.cli.running import read_texts, running
from tokentilt.core.progress import tell


def reliance(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the page and the tables go.")],
    against: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A second model, or ID@REVISION, to set beside the first."),
    ] = None,
    text: options.TextColumn = None,
    text_pair: options.PairColumn = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="A label column, for accuracy.")] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="The time that the search may take.")] = 4,
    candidates: Annotated[int, typer.Option(metavar="N", help="The most phrases to test.")] = 40,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="The attribution method that finds phrases.")
    ] = None,
) -> None:
    """Find the phrases that a model relies on, and test them. Run it again to resume."""
    from tokentilt import api
    from tokentilt.store import layout, ownership

    ownership.check(out)
    texts, labels = read_texts(context, table, text, text_pair, label)
    with running():
        result = api.reliance(
            model,
            texts,
            against,
            labels=labels,
            method=method,
            candidates=candidates,
            minutes=minutes,
            work_folder=out / layout.WORK,
            **model_options(context),
        )
        result.about["title"] = f"{model} on {table.name}"
        page = result.save(out)
    tell(f"\n{result!r}\n\nPage: {page}")
