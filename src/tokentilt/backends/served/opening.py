"""Choosing how a served model is asked."""

from collections.abc import Sequence

from tokentilt.backends.base import ServedBackend
from tokentilt.backends.served.answers import ServedAnswers
from tokentilt.backends.served.first_token import FirstToken
from tokentilt.backends.served.replies import ServedReplies
from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import is_served
from tokentilt.core.documents import Document


def open_served(request: ModelRequest, documents: Sequence[Document]) -> ServedBackend | None:
    """Return the backend for a model that is named `openai:NAME`, or else None. Nothing is sent yet."""
    if not is_served(request.model):
        return None
    if request.outcome and not (request.answer and request.reading.is_a_match):
        return ServedReplies(request, documents)
    return ServedAnswers(request, documents) if request.has_answers else FirstToken(request, documents)
