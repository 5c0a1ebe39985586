"""What all served backends share: the prompt as a conversation, and its length in the server's tokens."""

import re
from collections.abc import Sequence
from typing import Any

from tokentilt.backends.base import ServedBackend
from tokentilt.config.request import ModelRequest
from tokentilt.core.conversations import tools_of
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.slots import Template
from tokentilt.features.base import Features
from tokentilt.features.words import Words
from tokentilt.models.chat import ChatClient, Completion, Conversation
from tokentilt.models.server import Server

_BYTES_IN_A_TOKEN = 4  # where a server does not count
_MARKER = re.compile(r"<\|[^|<>\s]+\|>|</?s>|\[/?INST]|<(start|end)_of_turn>")
_SHORTEST_CUT_BYTES = 600  # of a prompt. No server cuts a shorter one
_SHORTEST_CONTEXT = 32  # tokens. A smaller count is a placeholder
_LEFT_OUT_CHARACTERS = 64  # of the longest text, to see whether the server's count falls
_FEW_TOKENS = 16  # of a reply that is not read. Some servers refuse fewer


class Chatting(ServedBackend):
    """Each document fills the prompt, and becomes one conversation."""

    def connect(self, request: ModelRequest, documents: Sequence[Document]) -> None:
        """Set up the prompt and the client. `documents` are all those that the model will be asked about."""
        self.request = request
        self.server = Server(request.model, request)
        self.client = ChatClient(self.server)
        self.origin.name = self.server.name
        self._template = Template(request.asked_prompt or "{text}", request.system)
        self._documents = documents
        self._counted: list[tuple[int, int]] = []  # the bytes and the tokens of the first prompts

    def conversation(self, document: Document) -> Conversation:
        """Return the chat messages for a document: any system message, and then the filled prompt."""
        return self._template.conversation(document)

    def complete(self, document: Document, most_tokens: int | None, **parameters: Any) -> Completion:
        """Return the model's reply to a document, as `ChatClient.complete` does."""
        conversation = self.conversation(document)
        completion = self.client.complete(conversation, most_tokens, tools=tools_of(document), **parameters)
        if completion.prompt_tokens and len(self._counted) < _FEW_TOKENS:
            self._counted.append((_size(conversation), completion.prompt_tokens))
        return completion

    def tokenize(self, documents: Sequence[Document]) -> Sequence[Features]:
        """Check that each document can fill the prompt's slots, and split its texts into words."""
        for document in documents:
            self._template.check(document)
        return super().tokenize(documents)

    def server_settings(self) -> dict[str, Any]:
        """Return the settings that say which model is asked, and how."""
        asked = self.request.model_dump(include={"base_url", "prompt", "system", "max_length"})
        extra = {"request": self.request.request} if self.request.request else {}
        return {"served_model": self.server.name, **asked, **extra}

    def remarks(self, documents: Sequence[Document]) -> list[Note]:
        """Return a note if documents contain a chat template's control token, such as `<|im_end|>`.

        A server may read such a string as structure, and not as text.
        """
        marked = [document for document in documents if _has_marker(document)]
        if not marked:
            return []
        return [Note("chat_markers", count=len(marked), total=len(documents), first=marked[0].instance)]

    def check_reads_whole_prompts(self) -> None:
        """Refuse a server that cuts the longest prompt without an error, as Ollama does.

        Its own count of the prompt's tokens shows that: it does not fall when the text gets shorter.
        """
        if self.request.windows:  # each is as short as the user's `max_length`
            return
        documents: Any = self._documents
        if self.max_length:
            documents = [Words.of(document, self.max_length).whole_inputs()[0] for document in documents]
        longest = max(documents, key=lambda document: _size(self.conversation(document)))
        if _size(self.conversation(longest)) < _SHORTEST_CUT_BYTES:
            return
        whole = self.complete(longest, _FEW_TOKENS).prompt_tokens or 0
        if whole < _SHORTEST_CONTEXT:
            return
        texts = longest.segments
        shorter = longest.with_segments(
            text.strip()[:-_LEFT_OUT_CHARACTERS] if text is max(texts, key=len) else text for text in texts
        )
        if (self.complete(shorter, _FEW_TOKENS).prompt_tokens or 0) >= whole:
            raise InputError(
                f"The server at {self.server.address} reads only {whole:,} tokens of the prompt with text "
                f"{longest.instance}, and drops the rest without an error. Raise its context length (for "
                "Ollama, OLLAMA_CONTEXT_LENGTH), or cut the texts with --max-length (`max_length` in a study "
                "or in Python), which counts words."
            )

    def prompt_tokens(self, document: Document) -> float:
        """Estimate the tokens of a document's request, by the tokens per byte of the first requests."""
        sizes, tokens = zip(*self._counted or [(_BYTES_IN_A_TOKEN, 1)], strict=True)
        return float(_size(self.conversation(document)) * sum(tokens) / max(1, sum(sizes)))


def _has_marker(document: Document) -> bool:
    """Return whether a document's texts or fields contain a chat control token, such as `<|im_end|>`."""
    strings = [*document.segments, *dict(document.fields).values()]
    return bool(_MARKER.search(" ".join(strings)))


def _size(conversation: Conversation) -> int:
    """Return the number of bytes in a conversation's messages."""
    return sum(
        len(f"{turn['content']}{turn.get('tool_calls', '')}".encode(errors="replace"))
        for turn in conversation
    )
