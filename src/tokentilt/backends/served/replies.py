"""A served model whose whole replies are read by the user's `outcome`. It needs no log-probabilities."""

from collections.abc import Iterator, Sequence
from typing import Any

from tokentilt.backends.base import FIRST_SAMPLES
from tokentilt.backends.replying import Replying
from tokentilt.backends.served.chatting import Chatting
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.notes import Note
from tokentilt.core.replies import Reply
from tokentilt.core.traits import Traits


class ServedReplies(Replying, Chatting):
    """Each reply is one request, as the user would send it: with the server's own temperature and limit."""

    traits = Traits(is_prompted=True, reads_replies=True, is_served=True, is_opaque=True)
    output_length = "a whole reply to each"

    def __init__(self, request: ModelRequest, documents: Sequence[Document]) -> None:
        super().__init__(request)
        self.connect(request, documents)
        if not request.by_statement:  # `cite` counts its requests itself
            self.server.fewest_per_output = min(FIRST_SAMPLES, self.samples)
            self.server.most_per_output = self.samples

    def write(self, documents: Sequence[Document]) -> Iterator[tuple[list[int], list[Reply]]]:
        def reply_to(document: Document) -> Reply:
            return self.complete(document, self.request.max_new_tokens).reply

        for index, reply in self.server.concurrently(reply_to, documents):
            yield [index], [reply]

    def trial(self, documents: Sequence[Document]) -> tuple[list[Reply], list[Note]]:
        """Return a reply to each of the first documents. Raise an error if none can be read."""
        self.check_reads_whole_prompts()
        return self.readable_replies(documents), []

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        return [*super().remarks(documents), *self.remarks_on_tools(documents)]

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.server_settings()
