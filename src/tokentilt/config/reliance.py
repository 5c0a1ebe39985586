"""The `reliance` section of a study file. `tokentilt reliance` takes the same amounts."""

from typing import Annotated

from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, Tag

from tokentilt.config.fields import LocalFile
from tokentilt.core.settings import Settings

# The first that a model can serve finds the phrases. On logits, a word shows even in a saturated text.
FINDERS = {"quick_int_grad": {}, "occlusion": {"output": "logit"}}

Phrases = Annotated[
    Annotated[LocalFile, Tag("<path>")] | Annotated[list[str | list[str]], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<path>"),
]


class Reliance(Settings):
    """The search for the phrases that each model relies on, in the test texts."""

    explained: PositiveInt = 400
    """The most texts in whose attributions phrases are looked for. They are 40% of the texts at most."""
    candidates: PositiveInt = 40
    """The most phrases that are tested, over all classes."""
    trials: Annotated[int, Field(ge=10)] = 100
    """The most texts into which a phrase is inserted. It is removed from half as many, at most."""
    method: str | None = None
    """Finds them: a built-in method, or one of `methods`. Default: `quick_int_grad`, or else `occlusion`."""
    phrases: Phrases | None = None
    """Test exactly these, with no search: a file, or a list of phrases and of sets to exchange."""


class SearchOptions(Reliance):
    """The same outside a study, where the search may have a time limit."""

    minutes: PositiveFloat | None = None
