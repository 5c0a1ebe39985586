"""The target of a token classifier: each entity that its pipeline finds is an instance."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tokentilt.backends.base import Backend, TaggingBackend
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document, Focus
from tokentilt.core.grouping import in_groups
from tokentilt.features.base import Features
from tokentilt.targets.focus import FocusTarget

_TEXTS_AT_ONCE = 32


class _Word(NamedTuple):
    """The tokens that get one tag. Under the strategy `simple`, each token is a word."""

    places: list[int]
    deciding: int  # the place of the token whose tag the word has
    tag: int


class EntityTarget(FocusTarget):
    """An entity's score, as transformers' pipeline gives it: the mean probability of its words' tags."""

    backend: TaggingBackend
    instance_name = "entity"

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, TaggingBackend)

    def instances(self, documents: Iterable[Document]) -> Iterator[list[Focus]]:
        for group in in_groups(documents, lambda _: 1, _TEXTS_AT_ONCE):
            texts = self.backend.tokenize(group)
            for text, logits in zip(texts, self.backend.token_logits(texts), strict=True):
                yield list(self._entities(text, softmax(logits, -1)))

    def _entities(self, text: Features, probabilities: np.ndarray) -> Iterator[Focus]:
        """Yield a text's entities. A word continues the one before it if it has its kind and no B- tag."""
        entities: list[tuple[str, list[_Word]]] = []
        for word in self._words(text, probabilities):
            tag = self.backend.tags[word.tag]
            kind = tag[2:] if tag.startswith(("B-", "I-")) else tag
            if entities and entities[-1][0] == kind and not tag.startswith("B-"):
                entities[-1][1].append(word)
            else:
                entities.append((kind, [word]))
        for _, words in entities:
            kind = self.backend.tags[words[0].tag].split("-", 1)[-1]
            start = int(text.offsets[words[0].places[0], 0])
            end = int(text.offsets[words[-1].places[-1], 1])
            spelled = text.document.segments[0][start:end].strip()
            if kind not in self.backend.ignored and spelled:
                tags = tuple(
                    word.tag if place == word.deciding else -1 for word in words for place in word.places
                )
                yield Focus(string=f"{spelled}: {kind}", start=start, end=end, tags=tags)

    def _words(self, text: Features, probabilities: np.ndarray) -> Iterator[_Word]:
        """Yield a text's words, each with the tag of its first token, or under `max` of its surest."""
        places = text.places_in(0).tolist()
        numbers = np.cumsum([not self._continues_a_word(text, place) for place in places])
        for _, group in groupby(zip(numbers, places, strict=True), lambda pair: pair[0]):
            own = [place for _, place in group]
            deciding = own[probabilities[own].max(1).argmax() if self.backend.aggregation == "max" else 0]
            yield _Word(own, deciding, int(probabilities[deciding].argmax()))

    def _continues_a_word(self, text: Features, place: int) -> bool:
        """Return whether a token is a later piece of a word. Without a prefix for those, spaces decide."""
        if self.backend.aggregation == "simple":
            return False
        if prefix := self.backend.piece_prefix:
            return text.tokens[place].startswith(prefix)
        start = text.offsets[place, 0]
        return bool(start) and " " not in text.document.segments[0][start - 1 : start + 1]
