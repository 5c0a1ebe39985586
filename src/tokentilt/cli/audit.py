"""tokentilt audit"""

import shlex
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.flags import model_options
from tokentilt.cli.running import finish, read_texts, running


def audit(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    out: options.Out,
    text: options.TextColumn = None,
    text_pair: options.PairColumn = None,
    label: options.LabelColumn = None,
    methods: options.Methods = None,
    instances: Annotated[
        int | None, typer.Option(metavar="N", help="Texts for every method, in place of --minutes.")
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="The time to spend on the decision.")] = 8,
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
) -> None:
    """Audit the explainers of one model on one file. Run it again to resume."""
    from tokentilt import api
    from tokentilt.analysis.recommending import cutting
    from tokentilt.store import layout, ownership

    ownership.check(out)
    texts, labels = read_texts(context, table, text, text_pair, label)
    analysis = {"top_k": top_k, "by_word": by_word, "absolute": absolute}
    with running():
        result = api.audit(
            model,
            texts,
            methods,
            labels=labels,
            instances=instances,
            minutes=minutes,
            target=target,
            swap=swap,
            analysis=analysis,
            work_folder=out / layout.WORK,
            **model_options(context),
        )
        result.about |= {"title": f"{model} on {table.name}", "file": table.name}
        has_answers = {"generate", "answer"} & set(result.about["options"])
        command = ["cite", model, "TABLE"] if has_answers else ["explain", model, "TEXT_OR_FILE"]
        apply = shlex.join(["tokentilt", *command, "--like", str(out)])
        same = [name for name in result.about["options"] if name not in cutting(result)]
        flags = ", ".join(
            f"--{name.replace('_', '-')}" for name in [*same, *["text", "text_pair"] * bool(text_pair)]
        )
        finish(result, out, apply + (f"  # and the same {flags}" if flags else ""))
