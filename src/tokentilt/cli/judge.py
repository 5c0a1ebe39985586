"""tokentilt judge"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import TABLE, invocation, model_options
from tokentilt.cli.running import check_early, read_texts, running
from tokentilt.core import conditions
from tokentilt.core.errors import InputError


def judge(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            metavar="[MODEL]", help="The judge, as for `explain`. Leave it out for recorded verdicts."
        ),
    ],
    table: Annotated[
        Path | None, typer.Argument(metavar="TABLE", help="The pairs or texts, or the recorded verdicts.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the page and the tables go.")] = None,
    text: options.TextColumn = None,
    text_pair: options.PairColumn = None,
    label: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of the right verdicts.")
    ] = None,
    id_column: options.IdColumn = None,
    instances: Annotated[
        int, typer.Option(metavar="N", help="The most pairs or texts that a model gets.")
    ] = 512,
    fail_on: Annotated[list[str] | None, options.fail_on("finding, or a kind of finding")] = None,
    as_json: options.Json = False,
) -> None:
    """Test a judge for the effects of order and length, for consistency, and against labels."""
    from tokentilt.config.audit import JudgeOptions

    if table is None and not Path(model).is_file():
        raise InputError(
            f"{model} is no file of recorded verdicts. If it is the judge, give its TABLE after it."
        )
    check_early(context, table or Path(model))
    JudgeOptions.parse({"instances": instances})
    for condition in conditions.split(fail_on):
        conditions.of_judge(condition)
    from tokentilt import api
    from tokentilt.cli import verdicts
    from tokentilt.judging.gate import gate
    from tokentilt.run.resuming import ForVerdict
    from tokentilt.store import layout, ownership

    gates = {condition: gate(condition) for condition in conditions.split(fail_on)}
    work_folder: Any = None
    if out:
        ownership.check(out)
        ownership.keep_deletion_tests(out)
        work_folder = ForVerdict(out / layout.WORK) if gates else out / layout.WORK
    if table:
        texts, labels = read_texts(context, table, text, text_pair, label, id_column)
    else:
        texts, labels = _recorded(context, Path(model), text, text_pair, label, id_column), None
    with running(resumes=bool(out), for_json=as_json):
        result = api.judge(
            model if table else None,
            texts,
            labels=labels,
            instances=instances,
            work_folder=work_folder,
            **model_options(context),
        )
        result.metadata.invocation = invocation(context)
        page = result.save(out) if out else None
    summary = f"\n{result.verdict}\n\nReport: {page}" if page else f"\n{result.verdict}"
    verdicts.conclude(result, summary, page, gates, verdicts.of_judge if as_json else None)


def _recorded(context: typer.Context, file: Path, *columns: str | None) -> Any:
    """Read a file of recorded verdicts. `columns` name its text, second text, label and id."""
    from tokentilt.config.datasets import Format
    from tokentilt.readers.columns import Wanted
    from tokentilt.readers.tables import read_table
    from tokentilt.readers.verdicts import HEADERS, read_recorded

    wanted = Wanted(*columns)  # type: ignore[arg-type]
    return read_recorded(read_table(file, Format(**context.meta[TABLE]), HEADERS | wanted.headers), wanted)
