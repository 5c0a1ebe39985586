"""Reading the conditions of --fail-on. Each reader refuses a condition that its command does not have."""

import re

from tokentilt.core.diagnostics import KINDS, KINDS_OF_JUDGES
from tokentilt.core.errors import InputError, suggest


def split(flags: list[str] | None) -> list[str]:
    """Split the values of all --fail-on flags at their commas, and return the conditions.

    `changed:FOLDER` takes the rest of its value, since a path may have commas. An empty value gives an empty
    condition, so that it is refused later and not ignored.
    """
    return [one.strip() for flag in flags or () for one in re.findall(r"\s*changed:.*|[^,]+|^$", flag)]


def of_audit(condition: str) -> tuple[str, str]:
    """Return "no-advice", "finding", "changed" or a kind of fault; and the folder of "changed", or ""."""
    name, _, folder = condition.partition(":")
    if (name == "changed" and folder) or condition in ("no-advice", "finding"):
        return name, folder
    if _kind(condition) not in KINDS:
        hint = suggest(condition, ["no-advice", "finding", "changed:FOLDER", *KINDS])
        raise InputError(f"--fail-on {condition} is not a condition of `audit`; {hint}")
    return _kind(condition), ""


def of_judge(condition: str) -> str:
    """Return "finding" or a kind of fault."""
    if _kind(condition) not in ("finding", *KINDS_OF_JUDGES):
        hint = suggest(condition, ["finding", *KINDS_OF_JUDGES])
        raise InputError(f"--fail-on {condition} is not a condition of `judge`; {hint}")
    return _kind(condition)


def of_reliance(condition: str, scores: bool) -> float:
    """Return the limit in a condition such as "effect>0.05".

    `scores` says that the model outputs plain scores, for which a limit of 1 or more makes sense.
    """
    match = re.fullmatch(r"\s*effect\s*>\s*(\d*\.?\d+(?:[eE]-?\d+)?)\s*", condition)
    if not match or not float(match[1]):
        raise InputError(
            f"--fail-on {condition}: `reliance` takes a limit above 0, such as 'effect>0.05'. Put it in "
            "quotes, or the shell takes the > for itself."
        )
    if float(match[1]) >= 1 and not scores:
        raise InputError(
            f"--fail-on {condition}: an effect on a probability is at most 1. Write 5 points as 0.05; for a "
            "model that gives scores, add --score."
        )
    return float(match[1])


def _kind(condition: str) -> str:
    """Return the kind of fault in any of its spellings, such as "finding:one-class"."""
    return condition.removeprefix("finding:").replace("-", "_")
