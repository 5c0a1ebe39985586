"""The list of all targets, and the choice of one for a request."""

from tokentilt.backends.base import Backend
from tokentilt.config.request import ModelRequest
from tokentilt.core.errors import InputError
from tokentilt.targets.answers import AnswerTarget
from tokentilt.targets.base import Target
from tokentilt.targets.classes import ClassAgainstFoil, ClassTarget
from tokentilt.targets.entities import EntityTarget
from tokentilt.targets.similarity import SimilarityTarget
from tokentilt.targets.spans import SpanTarget

TARGETS: list[type[Target]] = [
    AnswerTarget,
    EntityTarget,
    SpanTarget,
    SimilarityTarget,
    ClassAgainstFoil,
    ClassTarget,
]  # the first that is asked for wins


def open_target(backend: Backend, request: ModelRequest) -> Target:
    """Return the target that the request asks for. Refuse an option that would have no effect."""
    kind = next((kind for kind in TARGETS if kind.is_asked_for(backend, request)), None)
    if kind is None:
        raise InputError(
            f"{backend.origin.name} gives no classes. To explain its answers, give --generate or --answer "
            "(`generate` or `answer` in a study or in Python)."
        )
    for option in request.special_options():
        if option not in backend.options and option not in kind.options:
            raise InputError(f"`{option}` is not for {backend.called}. Remove it.")
    return kind(backend, request)
