"""What the commands do around their call of an entry point."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tokentilt.cli.flags import TABLE, model_options
from tokentilt.core.errors import InputError
from tokentilt.core.progress import log, say, tell

if TYPE_CHECKING:
    from tokentilt.readers.texts import TextFile
    from tokentilt.result import Result


def read_texts(
    context: typer.Context, path: Path, text: str | None, text_pair: str | None, label: str | None
) -> tuple[TextFile, list[str] | None]:
    """A table's texts and labels, from these columns."""
    from tokentilt.config.datasets import Format
    from tokentilt.config.request import ModelRequest
    from tokentilt.readers.texts import TextFile, from_table

    notes: list[str] = []
    form, request = (
        Format(**context.meta[TABLE]),
        ModelRequest.parse({**model_options(context), "model": None}),
    )
    lists = None if request.has_answers and request.unit != "passage" else request.unit == "passage"
    texts, labels, places = from_table(
        path, form, text, text_pair, label, notes, lists, request.field_names()
    )
    for note in notes:
        say(note)
    return TextFile(texts, places, notes), labels


@contextmanager
def running(resumes: bool = True, quiet: bool = False) -> Iterator[None]:
    """Log progress where there is no terminal for bars, and say so if the work ends before it is done."""
    handler, level = logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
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


def finish(result: Result, out: Path, command: str = "") -> None:
    from tokentilt.report.summary import as_text

    report = result.save(out)
    tell(f"\n{as_text(result, brief=True, command=command)}\n\nReport: {report}")
