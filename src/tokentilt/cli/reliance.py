"""tokentilt reliance"""

from pathlib import Path
from typing import Annotated

import typer

from tokentilt.cli import options
from tokentilt.cli.output import say


def reliance(
    context: typer.Context,
    model: options.Model,
    table: options.Table,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the page and the tables go.")],
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A second model, to set beside the first.")
    ] = None,
    text: options.TextColumn = None,
    text_pair: options.PairColumn = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="A label column, for accuracy.")] = None,
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    chat_template: options.ChatTemplate = True,
    hypothesis: options.Hypothesis = None,
    multi_label: options.MultiLabel = False,
    score: options.Score = False,
    fixed: options.Fixed = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="The time that the search may take.")] = 4,
    candidates: Annotated[int, typer.Option(metavar="N", help="The most phrases to test.")] = 40,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="The attribution method that finds phrases.")
    ] = None,
    seed: options.Seed = 0,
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
    """Find the phrases that a model relies on, and test them. Run it again to resume."""
    from tokentilt.config.reliance import Reliance
    from tokentilt.core.progress import terminal_progress
    from tokentilt.phrases.models import line_up
    from tokentilt.phrases.request import Limits, open_models
    from tokentilt.phrases.search import search
    from tokentilt.readers.tables import Format
    from tokentilt.readers.texts import from_table
    from tokentilt.store import layout, ownership

    limits = Limits.parse({"seed": seed, "minutes": minutes})
    settings = Reliance.parse({"candidates": candidates})
    ownership.check(out)
    notes: list[str] = []
    form = Format(header, separator, encoding, sheet)
    texts, labels, places = from_table(table, form, text, text_pair, label, notes)
    say(notes[0])
    models, chosen = [model] if against is None else [model, against], options.model_options(context)
    entries, kept = open_models(models, texts, method, tokenizer, labels, seed, chosen, notes, places)
    work_folder = out / layout.WORK / "reliance"
    compared, names = line_up(entries, notes, work_folder)
    for note in notes[1:]:
        say(note)
    try:
        with ownership.held(out):
            with terminal_progress() as progress:
                found = search(
                    compared,
                    names,
                    kept,
                    settings,
                    **dict(limits),
                    notes=notes,
                    progress=progress,
                    work_folder=work_folder,
                )
            found.about["title"] = f"{model} on {table.name}"
            page = found.save(out)
        print(f"\n{found!r}\n\nPage: {page}")
    except KeyboardInterrupt:
        say("\nStopped. Run the same command again to resume.")
        raise typer.Exit(130) from None
