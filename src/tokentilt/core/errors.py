"""The one error that users are meant to see, and help with its wording."""

from collections.abc import Iterable
from difflib import get_close_matches

from tokentilt.core.escaping import spelled_out


class InputError(ValueError):
    """Bad input. The message names the file, row or key, and the remedy."""

    def __str__(self) -> str:
        return spelled_out(super().__str__())


class ModelError(InputError):
    """The user's function or server failed or gave a wrong answer, perhaps after much work."""


class OutOfRequestsError(ModelError):
    """A server has had all the requests that the user allows."""


def suggest(word: object, valid: Iterable[str]) -> str:
    """Name the valid word nearest to a mistyped one, or list them all where none is near."""
    choices = list(valid)
    nearest = get_close_matches(str(word).lower(), choices, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices)}"


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote within a message of ours."""
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line:.200}".removesuffix(": ")
