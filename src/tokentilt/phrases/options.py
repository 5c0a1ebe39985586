"""What a caller asks of `reliance`, beside the model."""

from collections.abc import Mapping
from typing import Any

from tokentilt import methods
from tokentilt.config.reliance import FINDERS, SearchOptions
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.phrases import read_phrases


class UnlessNamed(float):
    """A default time limit, which does not hold for named phrases: a gate must not depend on the machine."""


USUAL_MINUTES = UnlessNamed(4)


def search_options(given: dict[str, Any], notes: list[Note]) -> SearchOptions:
    """Validate the options `given` to `reliance`, and read the phrases if the caller named any.

    Each phrase, or set of phrases to exchange, becomes a list of strings. Named phrases have no time limit
    unless the caller set one. Notes on reading a file of phrases are appended to `notes`.
    """
    if given.get("phrases") is not None:
        phrases = [list(members) for members in read_phrases(given["phrases"], notes)]
        minutes = None if isinstance(given.get("minutes"), UnlessNamed) else given.get("minutes")
        given = given | {"phrases": phrases, "minutes": minutes}
    return SearchOptions.parse(given)


def finders(method: Any, are_named: bool = False) -> Any:
    """Return the `methods` argument for the one attribution method with which `reliance` finds phrases.

    `method` is the caller's choice, or None for the default. If the user named the phrases (`are_named`),
    none need to be found. The default is then occlusion, which is only used to highlight the texts on which
    two models disagree.
    """
    if method is None:
        return {"occlusion": FINDERS["occlusion"]} if are_named else FINDERS
    choice = method if isinstance(method, str | Mapping | list) else [method]
    if len(methods.resolve(choice)) > 1:
        raise InputError("One method finds the phrases. Name one, or leave it to the default.")
    return choice
