"""What a caller asks of `reliance`, beside the model."""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveFloat

from tokentilt import methods
from tokentilt.config.reliance import FINDERS, Reliance
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.phrases import read_phrases


class SearchOptions(Reliance):
    minutes: PositiveFloat | None = None


class UnlessNamed(float):
    """A default time limit, which does not hold for named phrases: a gate must not depend on the machine."""


USUAL_MINUTES = UnlessNamed(4)


def search_options(given: dict[str, Any], notes: list[Note]) -> SearchOptions:
    """Check a caller's options, and read any named phrases: each phrase or set becomes a list."""
    if given.get("phrases") is not None:
        phrases = [list(members) for members in read_phrases(given["phrases"], notes)]
        minutes = None if isinstance(given.get("minutes"), UnlessNamed) else given.get("minutes")
        given = given | {"phrases": phrases, "minutes": minutes}
    return SearchOptions.parse(given)


def finders(method: Any, are_named: bool = False) -> Any:
    """Return the `methods` argument for a caller's choice of the method that finds the phrases.

    Named phrases need none, and a method then only colours the texts on which two models differ.
    """
    if method is None:
        return {"occlusion": FINDERS["occlusion"]} if are_named else FINDERS
    choice = method if isinstance(method, str | Mapping | list) else [method]
    if len(methods.resolve(choice)) > 1:
        raise InputError("One method finds the phrases. Name one, or leave it to the default.")
    return choice
