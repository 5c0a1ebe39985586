"""The names of classes in a whole reply, which show whether its first token is its verdict."""

import re
from collections.abc import Sequence

from tokentilt.core.errors import InputError

# A name ends where no letter or digit follows. Scripts without spaces have no such boundary.
_ENDS = r"(?![^\W_])"
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]\Z")


def _as_word(name: str) -> str:
    """Return a regular expression for a class's name as a whole word."""
    name = name.strip()
    return re.escape(name) if _UNSPACED.search(name) else rf"(?<![^\W_]){re.escape(name)}{_ENDS}"


def opening_class(reply: str, classes: Sequence[str]) -> str | None:
    """Return the class whose name opens a reply, in any case, or None."""
    opening = [name for name in classes if re.match(rf"\s*{_as_word(name)}", reply, re.IGNORECASE)]
    return max(opening, key=len, default=None)


def _goes_on_to_another(reply: str, first: str, classes: Sequence[str]) -> bool:
    """Return whether a reply names another class than `first` in a way that may be its verdict.

    After an opening such as "A, because", the other class must open a line, follow a colon or end the reply.
    After any other opening, such as "A is wrong", it may stand anywhere.
    """
    own = rf"\s*(?i:{_as_word(first)})"
    is_verdict_first = re.match(rf"{own}\s*(?:[,.!;\n，。]|\Z)", reply)
    rest = re.sub(rf"\A{own}", "", reply)
    for other in (_as_word(name) for name in classes if name != first):
        as_a_verdict = rf"[:\n]\W*{other}\s*(?:[^\w\s]|\n|\Z)|{other}\W*\Z"
        if re.search(as_a_verdict if is_verdict_first else other, rest):
            return True
    return False


def check_first_token_is_verdict(reply: str, first: str, classes: Sequence[str]) -> None:
    """Refuse a model whose whole `reply` may end in another class than the `first` token speaks for."""
    if _goes_on_to_another(reply, first, classes):
        raise InputError(
            f"The model's first token speaks for {first!r}, but its whole reply goes on to another class: "
            f"{reply!r:.240}. So that token may not be its verdict. {read_whole_replies(classes)}"
        )


def read_whole_replies(classes: Sequence[str]) -> str:
    """Return the advice to give an `outcome`, with an example for these classes."""
    choices = "|".join(re.escape(name).replace("\\ ", " ") for name in classes)
    return (
        f"To read whole replies, give --outcome (`outcome` in a study or in Python), such as "
        f'"Verdict: ({choices})" if the prompt asks for that form.'
    )
