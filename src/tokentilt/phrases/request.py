"""What `tokentilt reliance` and `tokentilt.reliance` are asked, checked and made ready for the search."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat

from tokentilt import methods
from tokentilt.config.reliance import FINDERS
from tokentilt.core.errors import InputError
from tokentilt.core.settings import Settings
from tokentilt.core.texts import Text
from tokentilt.methods.base import Method
from tokentilt.run import inputs
from tokentilt.run.opening import LoadedModel

MINUTES = 4.0


class Limits(Settings):
    seed: NonNegativeInt = 0
    minutes: PositiveFloat | None = MINUTES


def open_models(
    models: Sequence[Any],
    texts: Any,
    method: Any,
    tokenizer: Any,
    labels: Any,
    seed: int,
    options: Mapping[str, Any],
    notes: list[str],
    places: Sequence[str] | None = None,
) -> tuple[list[tuple[LoadedModel, dict[str, Method]]], list[Text]]:
    """Each model with the methods that it can serve, and the texts, labelled by the first model's classes."""
    choice = FINDERS if method is None else method if isinstance(method, str | Mapping | list) else [method]
    if method is not None and len(methods.resolve(choice)) > 1:
        raise InputError("One method finds the phrases. Name one, or leave it to the default.")
    texts = list(texts) if isinstance(texts, Iterator) else texts  # each model reads them
    entries, kept = [], list[Text]()
    for model in models:
        told: list[str] = []
        subject, found, chosen = inputs.prepare(
            model,
            texts,
            choice,
            tokenizer,
            None if kept else labels,
            seed,
            "predicted",
            options,
            told,
            places,
        )
        entries.append((subject, chosen))
        kept = kept or found
        notes += [note for note in told if note not in notes]
    return entries, kept
