"""tokentilt audit"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import invocation, model_options
from tokentilt.cli.running import check_early, check_methods, read_texts, running, saved
from tokentilt.core import conditions


def audit(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    out: options.Out,
    text: options.TextColumn = None,
    text_pair: options.PairColumn = None,
    label: options.LabelColumn = None,
    id_column: options.IdColumn = None,
    methods: options.Methods = None,
    instances: Annotated[
        int | None, typer.Option(metavar="N", help="Texts for every method, in place of a budget.")
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="The time to spend on the decision.")] = 8,
    passes: Annotated[
        int | None, typer.Option(metavar="N", help="The forward passes to spend, in place of --minutes.")
    ] = None,
    target: options.Target = "predicted",
    swap: Annotated[
        bool,
        typer.Option(
            "--swap", help="Test a judge: exchanging a pair's texts should exchange the first two classes."
        ),
    ] = False,
    top_k: options.TopK = 1,
    by_word: options.ByWord = None,
    absolute: options.Absolute = False,
    fail_on: Annotated[
        list[str] | None, options.fail_on("no-advice, finding, a kind of finding, or changed:FOLDER")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Test a model for faults, and find which method to use on it. Run it again to resume."""
    from tokentilt.config.audit import AuditOptions

    check_early(context, table)
    analysis = {"top_k": top_k, "by_word": by_word, "absolute": absolute}
    AuditOptions.parse({"instances": instances, "minutes": minutes, "passes": passes, "analysis": analysis})
    for condition in conditions.split(fail_on):
        conditions.of_audit(condition)
    check_methods(methods)
    from tokentilt import api
    from tokentilt.auditing.gate import gate
    from tokentilt.cli import verdicts
    from tokentilt.run.resuming import ForVerdict
    from tokentilt.store import layout, ownership

    ownership.check(out)
    gates = {condition: gate(condition, out) for condition in conditions.split(fail_on)}
    texts, labels = read_texts(context, table, text, text_pair, label, id_column)
    with running(for_json=as_json):
        result = api.audit(
            model,
            texts,
            methods,
            labels=labels,
            instances=instances,
            minutes=minutes,
            passes=passes,
            target=target,
            swap=swap,
            analysis=analysis,
            # With gates, a server or the user's code is asked afresh, and not answered from earlier runs.
            work_folder=ForVerdict(out / layout.WORK) if gates else out / layout.WORK,
            **model_options(context),
        )
        result.metadata.title = f"{model} on {table.name}"
        result.metadata.invocation = invocation(context)
        result.metadata.file = table.name
        has_answers = bool({"generate", "answer"} & set(result.metadata.options))
        command = _follow_up_command(context, model, out, has_answers, has_pairs=bool(text_pair))
        summary = saved(result, out, command)
    verdicts.conclude(result, summary, out / "report.html", gates, verdicts.of_audit if as_json else None)


def _follow_up_command(
    context: typer.Context, model: str, out: Path, has_answers: bool, has_pairs: bool
) -> str:
    """Return the `explain` or `cite` command line that applies the advice of the audit in `out`.

    `cite` is for a model whose answers were explained. Flags that `--like` does not take over, such as a
    server's address or a pair's columns, are named in a shell comment at the end.
    """
    arguments = ["cite", model, "TABLE"] if has_answers else ["explain", model, "TEXT_OR_FILE"]
    command = shlex.join(["tokentilt", *arguments, "--like", str(out)])
    repeated = [name for name in ("base_url", "api_key_env", "tokenizer") if model_options(context)[name]]
    if has_pairs:
        repeated += ["text", "text_pair"]
    if not repeated:
        return command
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in repeated)
    return f"{command}  # and the same {flags}"
