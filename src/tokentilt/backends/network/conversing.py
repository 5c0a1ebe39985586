"""A language model that gets whole conversations, through its own chat template."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokentilt.backends.base import A_CONVERSATION, AnswerBackend, Generation, Outputs
from tokentilt.backends.network.answering import Answering
from tokentilt.backends.network.chat import Chat
from tokentilt.core.conversations import chat_messages, outline_of, places_of
from tokentilt.core.documents import Answer, Document
from tokentilt.core.errors import InputError
from tokentilt.core.traits import Traits
from tokentilt.features.base import TokenRow
from tokentilt.models.encoding import special_tokens

_MARKER_PLACE = "\ue002"  # a character for private use, which stands for a special token in a user's text
_ROLES = {
    "system": "system prompt",
    "user": "user's turns",
    "assistant": "assistant's turns",
    "tool": "tool results",
}


class Conversing(AnswerBackend):
    """Its inputs are conversations. Each is rendered and tokenised anew, and then run by the network."""

    called = A_CONVERSATION
    options = ("outcome",)
    traits = Traits()
    is_deterministic = True

    def __init__(self, network: Answering, documents: Sequence[Document]) -> None:
        """Check that the chat template keeps all of each conversation, and that each fits the model."""
        super().__init__()
        if network.prompt.chat is None:
            raise InputError(
                "A conversation needs the model's chat template, and this model has none, or it is turned "
                "off. Choose a chat model."
            )
        self._network = network
        self._chat: Chat = network.prompt.chat
        self._tokenizer = network.encoder.tokenizer
        markers = sorted(filter(str.strip, special_tokens(self._tokenizer)), key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)))
        self.origin = network.origin
        self.device_type = network.device_type
        self.route_check = network.route_check
        self.shares_prefixes = network.shares_prefixes
        self.working = network.working  # type: ignore[method-assign]
        self.release = network.release  # type: ignore[method-assign]
        self.weights_digest = network.weights_digest  # type: ignore[method-assign]
        for document in documents:
            self._check_template_keeps(document)
            self._check_fits(document)

    @property
    def rounds(self) -> bool:
        return self._network.rounds

    def jittered(self) -> list["Conversing"]:
        return [Conversing(network, ()) for network in self._network.jittered()]

    def _check_template_keeps(self, document: Document) -> None:
        """Refuse a template that drops any text, call or tool of a conversation, as many silently do."""
        outline = outline_of(document)
        assert outline
        places = places_of(outline)
        signs = [f"sign{segment}q" for segment in range(len(places))]
        marked = (
            json.dumps({"key": sign}) if places[segment].call else sign for segment, sign in enumerate(signs)
        )
        rendered = self._render(document.with_segments(marked))
        calls = [call.name for message in outline.messages for call in message.calls]
        lost = [
            *("tool calls" for name in calls if name not in rendered),
            *("tools" for tool in outline.tools if tool["function"]["name"] not in rendered),
            *(
                "tool calls" if place.call else _ROLES[place.message.role]
                for segment, place in places.items()
                # Many templates leave out what an assistant says beside a call, as the model's server would.
                if signs[segment] not in rendered and (place.call or not place.message.calls)
            ),
        ]
        if lost:
            raise InputError(
                f"The chat template drops the {lost[0]} of text {document.instance}, so the model would not "
                "read the logged conversation. Choose a model whose template has them."
            )

    def _check_fits(self, document: Document) -> None:
        limit = self._network.encoder.max_length
        room = (
            len(self._network.scored_tokens(document.answer).ids)
            if document.answer
            else self._network.reserved
        )
        if (length := len(self._prompt(document).ids)) + room > limit:
            raise InputError(
                f"Text {document.instance} has {length:,} tokens before the explained turn, which with the "
                f"reply exceeds the model's limit of {limit:,}. Choose a model that reads more."
            )

    def _render(self, document: Document) -> str:
        """Return a conversation as the model reads it. Templates take a call's arguments as an object."""
        outline = outline_of(document)
        assert outline
        messages = chat_messages(document)
        for message in messages:
            message["content"] = message["content"] or ""
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return self._chat.apply_to_conversation(messages, list(outline.tools))

    def _prompt(self, document: Document, shared: int = 0) -> TokenRow:
        """Return a conversation's ids, without the last `shared` characters.

        A special token within a message is read as plain text, so that no tool result can open a turn.
        """
        markers = sorted({one for text in document.segments for one in self._markers.findall(text) if one})

        def stand_in(match: re.Match[str]) -> str:
            return f"{_MARKER_PLACE}{markers.index(match[0])}{_MARKER_PLACE}" if match[0] else ""

        rendered = self._render(
            document.with_segments(self._markers.sub(stand_in, text) for text in document.segments)
        )
        ids: list[int] = []
        # The pieces alternate between rendered text and the number of a marker.
        for index, piece in enumerate(
            re.split(rf"{_MARKER_PLACE}(\d+){_MARKER_PLACE}", rendered[: len(rendered) - shared])
        ):
            text = markers[int(piece)] if index % 2 else piece
            ids += self._tokenizer(
                text, add_special_tokens=False, split_special_tokens=bool(index % 2), verbose=False
            )["input_ids"]
        return TokenRow(np.array(ids), np.zeros(len(ids), dtype=np.int64))

    def _row(self, document: Document) -> TokenRow:
        """Return the ids of a conversation and of its answer, whose type id is 1."""
        assert document.answer
        answer = self._network.scored_tokens(document.answer)
        prompt = self._prompt(document, answer.shared)
        return TokenRow(np.append(prompt.ids, answer.ids), np.append(prompt.type_ids, [1] * len(answer.ids)))

    def run(self, inputs: Sequence[Document]) -> Outputs:
        return self._network.run([self._row(document) for document in inputs])

    def run_in_batches(self, inputs: Sequence[Document]) -> Iterator[tuple[list[int], Outputs]]:
        return self._network.run_in_batches([self._row(document) for document in inputs])

    def generate(self, prompt: Document) -> Generation:
        return next(self.generate_many([prompt]))

    def generate_many(
        self, prompts: Sequence[Document], stop_after: int | None = None
    ) -> Iterator[Generation]:
        return self._network.generate_many([self._prompt(document) for document in prompts], stop_after)

    def generated_answer(self, prompt: Document, generated: Generation) -> Answer:
        return self._network.generated_answer(self._prompt(prompt), generated)

    def answer_starts(self, answer: Answer) -> np.ndarray:
        return self._network.answer_starts(answer)

    def to_bytes(self, model_input: Document) -> bytes:
        """Serialise a conversation with its answer's ids, as one string may be written in several ways."""
        written = model_input.answer.token_ids if model_input.answer else ()
        return super().to_bytes(model_input) + str(written).encode()

    def settings(self) -> dict[str, Any]:
        return self._network.settings()

    @property
    def may_change(self) -> bool:
        return False
