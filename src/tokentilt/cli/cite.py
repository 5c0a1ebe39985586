"""tokentilt cite"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import invocation, model_options
from tokentilt.cli.like import advised_methods
from tokentilt.cli.running import check_early, check_methods, read_texts, running
from tokentilt.core.errors import InputError
from tokentilt.core.progress import tell


def cite(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    methods: Annotated[
        str | None, typer.Option(metavar="NAME", help="The method that proposes sources. Default: greedy.")
    ] = None,
    like: options.Like = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page (.html) or the table (.csv, .parquet).")
    ] = None,
    spans: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write which words come from which source, as a table."),
    ] = None,
    changes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the replies without the cited sources, as a table."),
    ] = None,
    text: options.TextColumn = None,
    id_column: options.IdColumn = None,
) -> None:
    """Show which sources an answer rests on, word by word. Without --answer, the model writes it."""
    check_early(context, table, cites=True)
    check_methods(methods)
    from tokentilt import api
    from tokentilt.config.request import CitingRequest
    from tokentilt.run.resuming import remove_unless_paid_for
    from tokentilt.store import layout, ownership

    files = _files_to_write({"citations": out, "spans": spans, "changes": changes})
    chosen = advised_methods(like, methods, "predicted", model, context) if like else methods
    texts, _ = read_texts(context, table, text, None, None, id_column, CitingRequest)
    work_folder = next((file.with_name(f".{file.name}{layout.WORK}") for file in files.values()), None)
    with running(resumes=bool(files)):
        citations = api.cite(model, texts, chosen, work_folder=work_folder, **model_options(context))
        for rows in (citations.citations, citations.spans, citations.changes):
            rows.attrs["tokentilt"]["invocation"] = invocation(context)
        for name, file in files.items():
            with ownership.room_in(file.absolute().parent):
                citations.save(file, name)
    if work_folder:
        remove_unless_paid_for(work_folder)
    print(citations.summary if out else citations)
    for file in files.values():
        tell(f"Wrote {file}")


def _files_to_write(named: dict[Any, Path | None]) -> dict[Any, Path]:
    """Return the file of each table that has one, after checking that all can be written."""
    from tokentilt.report import exporting

    files = {name: file for name, file in named.items() if file}
    for name, file in files.items():
        exporting.check(file, "cite", "--out" if name == "citations" else f"--{name}")
    if len({file.resolve() for file in files.values()}) < len(files):
        raise InputError("Two of --out, --spans and --changes name the same file. Give each its own.")
    return files
