"""--like: taking over what an audit advised, and the options that it was made with."""

from pathlib import Path
from typing import Any

import typer

from tokentilt.cli.flags import MODEL, given_options
from tokentilt.core.errors import InputError
from tokentilt.core.progress import say


def advised_methods(like: Path, methods: str | None, target: str, model: str, context: typer.Context) -> Any:
    """Return the `methods` argument for `--like`: the method advised by the audit in the folder `like`.

    Any `methods` that the user named are added to it. The audit's options for the model are written into
    `context.meta`, unless the user gave others. Raise an error if the audit advises no single method.
    """
    from tokentilt.analysis.recommending import recommended
    from tokentilt.methods import resolve
    from tokentilt.report.summary import summaries
    from tokentilt.store.results import read_tables

    audit = read_tables(like)
    advised = recommended(audit)
    if advised is None:
        reasons = [" ".join(summary.use) for summary in summaries(audit)]
        reason = reasons[0] if len(reasons) == 1 else f"It covers {len(reasons)} datasets or models."
        raise InputError(f"--like {like} has no single method to copy. {reason} Name one with --methods.")
    advised.source = str(like)
    given = given_options(context)
    _warn_of_differences(like, advised.options, audit.metadata.options_without_values, given)
    taken = advised.options_to_add(model, given)
    context.meta[MODEL] |= taken
    used = ", ".join(advised)
    if taken:
        used += " with " + " ".join(_as_flag(key, value) for key, value in taken.items())
    advises = "provisionally advises" if audit.scorecard["provisional"].any() else "advises"
    say(f"Using {used}, as {like} {advises}.")
    for name, method in (resolve(methods, target) if methods else {}).items():
        advised.setdefault(name, method)
    return advised


def _warn_of_differences(
    like: Path, audited: dict[str, Any], without_values: list[str], given: dict[str, Any]
) -> None:
    """Warn where an option that was `given` differs from the `audited` one, or where that is not known.

    `without_values` names the options of which an audit of an earlier release stored no value.
    """
    judged = {"unit": "token"} | audited  # an audit that records no unit scored tokens
    # `support` names a column of the user's file, so it may differ without harm.
    for key in judged.keys() & given.keys() - {"support"}:
        if given[key] != judged[key]:
            said = _as_flag(key, judged[key])
            say(f"{like} judged the methods with {said}, so its advice may not hold with yours.")
    lost = [key for key in without_values if key not in audited and key not in given]
    if lost:
        flags = ", ".join(_as_flag(key, True) for key in lost)
        say(f"{like} is of an earlier release, and does not hold its {flags}. Give the same yourself.")


def _as_flag(key: str, value: Any) -> str:
    """Spell an option as it would be written on the command line."""
    from tokentilt.report.templating import shorten

    flag = key.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    spelled = ",".join(value) if isinstance(value, list) else str(value)
    return f"--{flag} {shorten(spelled, 40)!r}" if len(spelled.split()) > 1 else f"--{flag} {spelled}"
