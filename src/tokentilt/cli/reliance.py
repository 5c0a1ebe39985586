"""tokentilt reliance"""

from pathlib import Path
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import invocation, model_options
from tokentilt.cli.running import check_early, check_methods, read_texts, running
from tokentilt.core import conditions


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
    id_column: options.IdColumn = None,
    phrases: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B|FILE",
            help="Test these and search for none. 'he|she' is a set to exchange. Repeat it to add more.",
        ),
    ] = None,
    absent: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B|FILE", help="Those of --phrases that are rightly in no text."),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="The time limit. Default: 4, or none with --phrases.")
    ] = None,
    candidates: Annotated[int, typer.Option(metavar="N", help="The most phrases to test.")] = 40,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="The attribution method that finds phrases.")
    ] = None,
    fail_on: Annotated[list[str] | None, options.fail_on("a limit such as 'effect>0.05'")] = None,
    as_json: options.Json = False,
) -> None:
    """Find the phrases that a model relies on, and test them. Run it again to resume."""
    from tokentilt.config.reliance import SearchOptions

    check_early(context, table)
    SearchOptions.parse({"candidates": candidates, "minutes": minutes})
    scores = model_options(context)["score"]
    for condition in conditions.split(fail_on):
        conditions.of_reliance(condition, scores)
    check_methods(method)
    from tokentilt import api
    from tokentilt.cli import verdicts
    from tokentilt.phrases.options import USUAL_MINUTES
    from tokentilt.readers.phrases import PhraseFlags, read_absent
    from tokentilt.relying.gate import gate
    from tokentilt.run.resuming import ForVerdict
    from tokentilt.store import layout, ownership

    ownership.check(out)
    gates = {condition: gate(condition, scores) for condition in conditions.split(fail_on)}
    named = PhraseFlags(phrases) if phrases else None
    known_absent = read_absent(absent, named) if absent else []
    texts, labels = read_texts(context, table, text, text_pair, label, id_column)
    with running(for_json=as_json):
        result = api.reliance(
            model,
            texts,
            against,
            labels=labels,
            method=method,
            candidates=candidates,
            minutes=USUAL_MINUTES if minutes is None else minutes,
            phrases=named,
            work_folder=ForVerdict(out / layout.WORK) if gates else out / layout.WORK,
            **model_options(context),
        )
        result.metadata.title = f"{model} on {table.name}"
        result.metadata.invocation = invocation(context)
        result.metadata.absent = known_absent
        page = result.save(out)
    summary = f"\n{result!r}\n\nPage: {page}"
    verdicts.conclude(result, summary, page, gates, verdicts.of_reliance if as_json else None)
