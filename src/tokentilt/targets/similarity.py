"""The target of a model of embeddings: the cosine of a query and a passage, or its lead over a rival's."""

from typing import Any

from tokentilt.backends.base import Backend, SimilarityBackend
from tokentilt.config.request import ModelRequest
from tokentilt.core.errors import InputError
from tokentilt.features.base import Features
from tokentilt.targets.classes import ClassTarget


class SimilarityTarget(ClassTarget):
    takes_labels = False
    hides_sides_in_turn = True

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, SimilarityBackend)

    def check(self, choice: str | None) -> None:
        if self.request.foil:
            raise InputError(
                "`foil` names a class, and a similarity has none. To set a passage against another, name the "
                "other's column with --rival (`rival` in a study or in Python)."
            )
        super().check(choice)

    def name(self, text: Features, index: int) -> str:
        return "lead over the rival" if self.request.rival else "similarity"

    def settings(self) -> dict[str, Any]:
        return {"rival": self.request.rival} if self.request.rival else {}
