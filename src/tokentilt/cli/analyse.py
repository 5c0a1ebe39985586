"""tokentilt analyse"""

from pathlib import Path
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import TABLE, invocation
from tokentilt.cli.running import check_early, saved
from tokentilt.core.errors import InputError
from tokentilt.core.progress import say, tell


def analyse(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Parquet or CSV: method, instance, position, token, score."),
    ],
    out: options.Out,
    top_k: options.TopK = 1,
    js_base: options.JsBase = "2",
    baseline: Annotated[
        str, typer.Option(metavar="texts|uniform", help="What Bias-agg is measured against.")
    ] = "texts",
    by_word: options.ByWord = None,
    absolute: options.Absolute = False,
    special: Annotated[bool, typer.Option("--special", help="Count boundary tokens.")] = False,
) -> None:
    """Analyse attributions that were computed anywhere."""
    from tokentilt.config.study import Analysis

    check_early(context, *files)
    ranking = {"top_k": top_k, "by_word": by_word, "absolute": absolute, "special": special}
    settings = Analysis.parse({**ranking, "js_base": js_base, "baseline": baseline})
    from tokentilt import api
    from tokentilt.readers.importing import describe_scores, read_attributions
    from tokentilt.readers.tables import Format
    from tokentilt.report.notes import in_words
    from tokentilt.store import ownership
    from tokentilt.store.records import RowsMetadata

    # Refuse, before any work, a folder that has the user's own files or an audit that would be lost.
    ownership.check(out)
    ownership.keep_deletion_tests(out)
    for file in files:
        if file.resolve().is_relative_to((out / "attributions").resolve()):
            raise InputError(
                f"{file} is among the files that --out {out} would replace. Choose another folder."
            )
    rows = read_attributions(files, Format(**context.meta[TABLE]))
    notes = [in_words(note) for note in RowsMetadata.of(rows).notes]
    say(" ".join([describe_scores(rows), *notes]))
    names = ", ".join(map(str, files[:3]))
    if len(files) > 3:
        names += f" and {len(files) - 3} more"
    try:
        result = api.analyse(rows, **dict(settings))
    except InputError as error:
        raise InputError(f"{names}: {error}") from None
    result.metadata.title = names
    result.metadata.invocation = invocation(context)
    result.metadata.file = f"{files[0].name} and others" if len(files) > 1 else files[0].name
    tell(saved(result, out))
