"""What the commands do around their call of an entry point."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from tokentilt.cli.flags import MODEL, TABLE, model_options
from tokentilt.core.errors import InputError
from tokentilt.core.method_names import check_name
from tokentilt.core.progress import log, say

if TYPE_CHECKING:
    from tokentilt.config.request import ModelRequest
    from tokentilt.readers.texts import Texts
    from tokentilt.result import Result


def check_early(context: typer.Context, *files: Path, cites: bool = False) -> None:
    """Refuse a missing file or a bad option of the model, before the slow imports."""
    for file in files:
        if not file.exists():
            raise InputError(f"There is no file {file}. Check the path.")
    if MODEL in context.meta:
        from tokentilt.config.request import CitingRequest, ModelRequest

        (CitingRequest if cites else ModelRequest).parse({**model_options(context), "model": None})


def check_methods(names: str | None) -> None:
    """Refuse an unknown method among these comma-separated `names`."""
    for name in (names or "").split(","):
        if name.strip():
            check_name(name.strip())


def read_texts(
    context: typer.Context,
    path: Path,
    text: str | None,
    text_pair: str | None,
    label: str | None,
    id_column: str | None,
    kind: type[ModelRequest] | None = None,
) -> tuple[Texts, list[Any] | None]:
    """Return the texts and the labels (or None) in these columns of a table, and print what was read.

    A column that is None is found by the reader, if there is one. The prompts in `context.meta` are changed
    too: a slot that is named after a text's column, such as `{review}`, becomes `{text}` or `{text_pair}`.
    `kind` is the command's class of request, if that is not the usual one.
    """
    from tokentilt.config.datasets import Format
    from tokentilt.config.request import ModelRequest
    from tokentilt.core.slots import with_text_slots
    from tokentilt.readers.columns import Wanted
    from tokentilt.readers.texts import expected_passages, from_file
    from tokentilt.report.notes import say_note

    options = context.meta[MODEL]
    for key, other in (("prompt", "system"), ("system", "prompt")):
        if options[key]:
            options[key] = with_text_slots(options[key], text, text_pair, options[other])
    request = (kind or ModelRequest).parse({**model_options(context), "model": None})
    wanted = Wanted(
        text,
        text_pair,
        label,
        id_column,
        request.field_names(),
        request.braced_names(),
        seeks_query=request.task == "similarity",
        seeks_conversation=request.may_take_conversations,
    )
    passages = expected_passages(request.unit, request.has_answers)
    texts = from_file(path, Format(**context.meta[TABLE]), wanted, passages)
    for note in texts.shown_notes:
        say_note(note)
    return texts, texts.labels


@contextmanager
def running(resumes: bool = True, quiet: bool = False, for_json: bool = False) -> Iterator[None]:
    """Wrap a command's work: log its progress, and report a Ctrl-C or a `sys.exit` in the user's code.

    `resumes` says whether the message after Ctrl-C may promise that the work is kept. `quiet` logs only
    warnings. `for_json` sends all that is printed to the standard error, to keep the standard output for
    JSON.
    """
    handler = logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with redirect_stdout(sys.stderr) if for_json else nullcontext():
            yield
    except KeyboardInterrupt:
        say(f"\nStopped. {'Run the same command again to resume.' if resumes else 'Nothing is kept.'}")
        raise typer.Exit(130) from None
    except SystemExit as error:
        raise InputError(
            f"The code of the model or of a method called sys.exit({error.code!r}) before the work was done. "
            "Remove that call."
        ) from None
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def saved(result: Result, out: Path, command: str = "") -> str:
    """Save the result in `out`, and return the brief summary to print, with the report's path.

    `command` is the command line that applies the advice. Without it, the summary shows a line of Python.
    """
    from tokentilt.report.text import as_text

    report = result.save(out)
    return f"\n{as_text(result, brief=True, command=command)}\n\nReport: {report}"
