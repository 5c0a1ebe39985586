"""tokentilt cite"""

from pathlib import Path
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import MODEL, model_options
from tokentilt.cli.like import advised_methods
from tokentilt.cli.running import read_texts, running
from tokentilt.core.progress import tell


def cite(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    methods: Annotated[
        str | None, typer.Option(metavar="NAME", help="The method that proposes sources. Default: lasso.")
    ] = None,
    like: options.Like = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page (.html) or the table (.csv, .parquet).")
    ] = None,
    text: options.TextColumn = None,
    id_column: options.IdColumn = None,
) -> None:
    """Show which sources each sentence of an answer rests on. Without --answer, the model writes it."""
    from tokentilt import api
    from tokentilt.report import exporting
    from tokentilt.run.resuming import remove_unless_paid_for
    from tokentilt.store import layout, ownership

    if out:
        exporting.check(out, "cite")
    chosen = advised_methods(like, methods, "predicted", model, context) if like else methods
    context.meta[MODEL]["generate"] |= not context.meta[MODEL]["answer"]
    texts, _ = read_texts(context, table, text, None, None, id_column)
    work_folder = out.with_name(f".{out.name}{layout.WORK}") if out else None
    with running(resumes=out is not None):
        citations = api.cite(model, texts, chosen, work_folder=work_folder, **model_options(context))
        if out:
            with ownership.room_in(out.absolute().parent):
                citations.save(out)
    if work_folder:
        remove_unless_paid_for(work_folder)
    if out:
        tell(f"Wrote {out}")
    else:
        print(citations)
