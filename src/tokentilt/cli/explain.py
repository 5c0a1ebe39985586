"""tokentilt explain"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import MODEL, invocation, model_options
from tokentilt.cli.like import advised_methods
from tokentilt.cli.running import check_early, check_methods, read_texts, running
from tokentilt.core.errors import InputError
from tokentilt.core.progress import tell
from tokentilt.readers.names import looks_like_a_path

DEFAULT_METHOD = "greedy"  # the most faithful on the benches, and every kind of model serves it


def explain(
    context: typer.Context,
    model: options.Model,
    source: Annotated[
        str,
        typer.Argument(metavar="TEXT_OR_FILE", help="One text, a table of texts, or a folder of documents."),
    ],
    methods: options.Methods = None,
    like: options.Like = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write scores (.parquet, .csv) or a page (.html).")
    ] = None,
    text: options.TextColumn = None,
    text_pair: Annotated[
        str | None,
        typer.Option(metavar="COL|TEXT", help="A pair's second text, or a table's column."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COL|NAME", help="The text's label, or a table's column.")
    ] = None,
    id_column: options.IdColumn = None,
    target: options.Target = "predicted",
    by_word: Annotated[
        str | None, typer.Option(metavar="sum|mean|max", help="Pool tokens into words.")
    ] = None,
) -> None:
    """Show which words a prediction rests on. Without --methods or --like, by `greedy`."""
    from tokentilt.config.study import Analysis

    is_file = _names_a_file(source, text or id_column)
    check_early(context)
    settings = Analysis.parse({"by_word": by_word})
    check_methods(methods)
    from tokentilt import api
    from tokentilt.analysis import words
    from tokentilt.config.request import Cutting
    from tokentilt.config.serving import is_served
    from tokentilt.report import exporting
    from tokentilt.report.highlights import show
    from tokentilt.run.resuming import remove_unless_paid_for
    from tokentilt.store import layout, ownership

    if out:
        exporting.check(out)
    chosen = DEFAULT_METHOD if methods is None else methods
    if like:
        chosen = advised_methods(like, methods, target, model, context)
    # Refuse --by-word with sentences or larger units now, before the model is loaded.
    cutting = Cutting.parse({key: context.meta[MODEL][key] for key in Cutting.model_fields})
    settings.check_unit(cutting.chosen_unit)
    texts: Any = [source if text_pair is None else (source, text_pair)]
    labels = None if label is None else [label]
    if is_file:
        texts, labels = read_texts(context, Path(source), text, text_pair, label, id_column)
    # A run that may be long or cost money keeps its work in a hidden folder, so that it can be resumed.
    work_folder = None
    if out and (is_file or is_served(model)):
        work_folder = out.with_name(f".{out.name}{layout.WORK}")
    is_shown = not (out and is_file) or out.suffix.lower() == ".html"
    with running(resumes=work_folder is not None, quiet=not is_file):
        keywords = {"labels": labels, "target": target, "work_folder": work_folder, **model_options(context)}
        rows = api.explain(model, texts, chosen, evidence=True if is_shown else None, **keywords)
        if by_word:
            rows = words.by_word(rows, by_word)
        rows.attrs["tokentilt"]["invocation"] = invocation(context)
        if is_file:
            rows.attrs["tokentilt"]["title"] += f" on {Path(source).name}"
        if out:
            with ownership.room_in(out.absolute().parent):
                exporting.write(rows, out)
    if work_folder:
        remove_unless_paid_for(work_folder)  # a server's replies are kept
    if not (out and is_file):
        print(show(rows))
    if out:
        tell(f"Wrote {out}")


def _names_a_file(source: str, column: str | None) -> bool:
    """Return whether `source` is an existing file or folder, as opposed to a text to explain.

    Raise an error if it does not exist, but looks like a path or comes with the name of a `column`.
    """
    if os.path.exists(source):
        return True
    if column or looks_like_a_path(source):
        raise InputError(
            f"There is no file {source}. Check the path; to explain it as a text, add a space at its end."
        )
    return False
