"""tokentilt explain"""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from tokentilt.cli import options
from tokentilt.cli.output import say
from tokentilt.core.errors import InputError

DEFAULT_METHOD = "occlusion"  # cheap, signed, and every kind of model serves it
_FILE_NAME = re.compile(r"\S+\.(csv|tsv|tab|txt|jsonl?|ndjson|parquet|pq|xlsx?)(\.gz)?", re.IGNORECASE)


def explain(
    context: typer.Context,
    model: options.Model,
    source: Annotated[
        str, typer.Argument(metavar="TEXT_OR_FILE", help="One text, or a table of texts as `audit` reads it.")
    ],
    methods: options.Methods = None,
    like: Annotated[
        Path | None, typer.Option(metavar="AUDIT_DIR", help="Use the method that this audit advised.")
    ] = None,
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
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    chat_template: options.ChatTemplate = True,
    hypothesis: options.Hypothesis = None,
    multi_label: options.MultiLabel = False,
    score: options.Score = False,
    fixed: options.Fixed = None,
    target: options.Target = "predicted",
    seed: options.Seed = 0,
    by_word: Annotated[
        str | None, typer.Option(metavar="sum|mean|max", help="Pool tokens into words.")
    ] = None,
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
    """Show which words a prediction rests on. Without --methods or --like, by occlusion."""
    from tokentilt.analysis import words
    from tokentilt.auditing.audit import AuditOptions
    from tokentilt.config.study import Analysis
    from tokentilt.core.progress import terminal_progress
    from tokentilt.readers.tables import Format
    from tokentilt.readers.texts import from_table
    from tokentilt.report import exporting
    from tokentilt.report.highlights import show
    from tokentilt.run import inputs
    from tokentilt.run.scoring import score_texts

    AuditOptions.parse({"seed": seed})
    Analysis.parse({"by_word": by_word})
    if out:
        exporting.check(out)
    chosen = _chosen(methods, like, target)
    notes: list[str] = []
    texts: list[tuple[str, ...]] = [(source,) if text_pair is None else (source, text_pair)]
    labels, places = None if label is None else [label], ["--label"]
    if is_file := _names_a_file(source, text):
        form = Format(header, separator, encoding, sheet)
        texts, labels, places = from_table(Path(source), form, text, text_pair, label, notes)
    prepared = inputs.prepare(
        model, texts, chosen, tokenizer, labels, seed, target, options.model_options(context), notes, places
    )
    for note in notes:
        say(note)
    with terminal_progress(quiet=not is_file) as progress:
        rows = score_texts(*prepared, seed, notes, progress)
    if by_word:
        records, rows = rows.attrs, words.by_word(rows, by_word)
        rows.attrs = records
    if out:
        exporting.write(rows, out)
    if not (out and is_file):
        print(show(rows))
    if out:
        print(f"Wrote {out}")


def _names_a_file(source: str, text_column: str | None) -> bool:
    """A mistyped file name must not be explained as if it were the text."""
    if os.path.exists(source) and not os.path.isdir(source):
        return True
    if text_column or _FILE_NAME.fullmatch(source):
        raise InputError(f"There is no file {source}. Check the path; to explain it as a text, add a space.")
    return False


def _chosen(methods: str | None, like: Path | None, target: str) -> Any:
    """With both, the named methods stand beside the advised one."""
    if like is None:
        return DEFAULT_METHOD if methods is None else methods
    from tokentilt.analysis.recommending import recommended
    from tokentilt.methods import resolve
    from tokentilt.report.verdict import findings
    from tokentilt.store.results import read_tables

    audit = read_tables(like)
    advised = recommended(audit)
    if advised is None:
        reasons = [finding.use for finding in findings(audit)]
        reason = reasons[0] if len(reasons) == 1 else f"It covers {len(reasons)} datasets or models."
        raise InputError(f"{like} advises no one method. {reason} Name one with --methods.")
    say(f"Using {', '.join(advised)}, as {like} advises.")
    named = resolve(methods, target) if methods else {}
    return {**advised, **{name: method for name, method in named.items() if name not in advised}}
