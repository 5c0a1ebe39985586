"""tokentilt audit"""

from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.output import finish, say


def audit(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    out: options.Out,
    text: options.TextColumn = None,
    text_pair: options.PairColumn = None,
    label: options.LabelColumn = None,
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    chat_template: options.ChatTemplate = True,
    hypothesis: options.Hypothesis = None,
    multi_label: options.MultiLabel = False,
    score: options.Score = False,
    fixed: options.Fixed = None,
    methods: options.Methods = None,
    instances: Annotated[
        int | None, typer.Option(metavar="N", help="Texts for every method, in place of --minutes.")
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="The time to spend on the decision.")] = 8,
    target: options.Target = "predicted",
    seed: options.Seed = 0,
    top_k: options.TopK = 1,
    by_word: options.ByWord = None,
    absolute: options.Absolute = False,
    header: options.Header = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    sheet: options.SheetName = None,
    tokenizer: options.Tokenizer = None,
    max_length: options.MaxLength = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    allow_pickle: options.AllowPickle = False,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    """Audit the explainers of one classifier on one file. Run it again to resume."""
    from tokentilt.auditing.audit import AUDIT_METHODS, AuditOptions, run_audit
    from tokentilt.config.study import Analysis
    from tokentilt.core.progress import terminal_progress
    from tokentilt.readers.tables import Format
    from tokentilt.readers.texts import from_table
    from tokentilt.run import inputs
    from tokentilt.store import ownership

    amounts = AuditOptions.parse({"seed": seed, "instances": instances, "minutes": minutes})
    settings = Analysis.parse({"top_k": top_k, "by_word": by_word, "absolute": absolute})
    ownership.check(out)
    notes: list[str] = []
    texts, labels, places = from_table(
        table, Format(header, separator, encoding, sheet), text, text_pair, label, notes
    )
    say(notes[0])
    chosen = AUDIT_METHODS if methods is None else methods
    prepared = inputs.prepare(
        model, texts, chosen, tokenizer, labels, seed, target, options.model_options(context), notes, places
    )
    for note in notes[1:]:
        say(note)

    try:
        with ownership.held(out):
            with terminal_progress() as progress:
                result = run_audit(
                    *prepared,
                    settings,
                    **dict(amounts),
                    notes=notes,
                    say=say,
                    progress=progress,
                    work_folder=out / ".work",
                )
            result.about |= {"title": f"{model} on {table.name}", "file": table.name}
            finish(result, out)
    except KeyboardInterrupt:
        say("\nStopped. Run the same command again to resume.")
        raise typer.Exit(130) from None
