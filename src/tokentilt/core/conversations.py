"""A conversation as a document: each text that can be removed is a segment, and a field holds the outline.

The outline says which message each segment belongs to. Removing text never changes it, so every ablated
conversation has the tool calls and results of the logged one, and is as valid a request.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

from tokentilt.core.documents import Document
from tokentilt.core.replies import Reply, ToolCall

Role = Literal["system", "user", "assistant", "tool"]

OUTLINE = "(conversation)"  # the name of the field, which no column can have as a slot
LOGGED_REPLY = "(logged reply)"  # that of the field with the text of the explained turn
REMOVED = "[removed]"  # the content of a message that has lost all its text, and must stay
EMPTY = "[empty]"  # that of a turn which had none, as servers refuse it. A tool's result may be empty

_REQUIRED_BETWEEN = {
    ("system", "assistant"): "user",
    ("assistant", "assistant"): "user",
    ("tool", "user"): "assistant",
}
_LINE_START = re.compile(r"(?<=\n)(?=[^\n])")
_JSON_ITEM = re.compile(r'(?<=,)\s*(?=\{?"[^"\n]+"\s*:)|(?<=[^\\]\\n)(?!\\n)')


class Call(NamedTuple):
    """A tool call, as the outline has it."""

    id: str
    name: str
    segment: int | None  # that holds its arguments as JSON. None if it has none


class Message(NamedTuple):
    """A message, as the outline has it."""

    role: Role
    numbers: tuple[int, ...]  # its places in the user's list, from 0. A log may split one turn
    segment: int | None = None  # that holds its text. None if it has none
    calls: tuple[Call, ...] = ()  # of an assistant
    answers: Call | None = None  # of a tool result


class Outline(NamedTuple):
    messages: tuple[Message, ...]
    tools: tuple[dict[str, Any], ...] = ()  # their definitions, in OpenAI's shape
    turn: int | None = None  # the number of the explained message, once it and all later ones are dropped
    logged: Reply | None = None  # that message, unless the log ends before it

    def to_json(self) -> str:
        return json.dumps(self, ensure_ascii=False)

    @classmethod
    def from_json(cls, stored: str) -> Self:
        """Rebuild an outline from what `to_json` returned."""
        messages, tools, turn, logged = json.loads(stored)
        rebuilt = (
            Message(
                role, tuple(numbers), segment, tuple(Call(*one) for one in calls), answers and Call(*answers)
            )
            for role, numbers, segment, calls, answers in messages
        )
        return cls(tuple(rebuilt), tuple(tools), turn, logged and Reply.from_list(logged))


class Place(NamedTuple):
    """Where a segment stands in its conversation."""

    message: Message
    call: Call | None  # whose arguments it holds


_parsed = lru_cache(256)(Outline.from_json)


def outline_of(document: Document) -> Outline | None:
    """Return a conversation's outline, or None for any other document."""
    stored = dict(document.fields).get(OUTLINE)
    return None if stored is None else _parsed(stored)


def is_conversation(document: Document) -> bool:
    return any(name == OUTLINE for name, _ in document.fields)


def tools_of(document: Document) -> list[dict[str, Any]]:
    """Return the definitions of the tools that a conversation offers. Any other document has none."""
    outline = outline_of(document)
    return list(outline.tools) if outline else []


def places_of(outline: Outline) -> dict[int, Place]:
    """Return the place of each segment, by its number."""
    places = {}
    for message in outline.messages:
        for call, segment in [(None, message.segment), *((call, call.segment) for call in message.calls)]:
            if segment is not None:
                places[segment] = Place(message, call)
    return places


def place_of(document: Document, segment: int) -> Place | None:
    """Return where a segment stands, or None if the document is no conversation."""
    outline = outline_of(document)
    return outline and places_of(outline)[segment]


def line_starts(text: str) -> list[int]:
    return [match.start() for match in _LINE_START.finditer(text)]


def item_starts(text: str) -> list[int]:
    """Return where each line starts and, in JSON, each key and each line within a string."""
    is_json = text.lstrip().startswith(("{", "["))
    return [*line_starts(text), *(match.end() for match in _JSON_ITEM.finditer(text) if is_json)]


def reply_in(document: Document, message: Message) -> Reply:
    """Return what an assistant's message says and calls."""
    calls = tuple(ToolCall(call.name, _arguments(document, call)) for call in message.calls)
    return Reply("" if message.segment is None else document.segments[message.segment], tool_calls=calls)


def before_turn(document: Document, place: int, number: int) -> Document:
    """Return a conversation without the outline's message at `place` and all after it.

    `number` is that message's in the user's list. `place` may be the number of messages, for the next reply.
    """
    outline = outline_of(document)
    assert outline
    logged = reply_in(document, outline.messages[place]) if place < len(outline.messages) else None
    cut = outline._replace(messages=outline.messages[:place], turn=number, logged=logged)
    fields = dict(document.fields) | {OUTLINE: cut.to_json(), LOGGED_REPLY: logged.text if logged else ""}
    # Segments are numbered in the order of the messages.
    texts = document.texts[: len(places_of(cut))]
    return replace(document, parts=texts).with_fields(fields.items())


def chat_messages(document: Document) -> list[dict[str, Any]]:
    """Return a conversation in OpenAI's shape."""
    outline = outline_of(document)
    assert outline
    return _without_removed_turns(_chat_messages(document, outline))


def _without_removed_turns(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the turns that lost their text, as a model may imitate a placeholder. Roles still alternate.

    Turns of one role that then meet are joined. A placeholder stays only where a server requires a turn.
    """
    kept: list[dict[str, Any]] = []
    removed: dict[str, dict[str, Any]] = {}  # since the last kept message, by role
    reply = {"role": "assistant"}  # that the request asks for
    for message in (*messages, reply):
        role = message["role"]
        if role in ("user", "assistant") and message.get("content") == REMOVED:
            removed[role] = message
            continue
        before = kept[-1]["role"] if kept else "system"
        if removed and before == role and role in ("user", "assistant") and message is not reply:
            message["content"] = "\n\n".join(filter(None, [kept.pop()["content"], message["content"]]))
        elif (between := _REQUIRED_BETWEEN.get((before, role), "")) in removed:
            kept.append(removed[between])
        kept.append(message)
        removed = {}
    return kept[:-1]


def _chat_messages(document: Document, outline: Outline) -> Iterator[dict[str, Any]]:
    for message in outline.messages:
        without_text = None if message.calls else "" if message.answers else EMPTY
        shaped: dict[str, Any] = {"role": message.role, "content": without_text}
        if message.segment is not None:
            text = document.segments[message.segment]
            shaped["content"] = text if text.strip() else None if message.calls else REMOVED
        if message.calls:
            shaped["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": _arguments(document, call)},
                }
                for call in message.calls
            ]
        if message.answers:
            shaped["tool_call_id"] = message.answers.id
        yield shaped


def _arguments(document: Document, call: Call) -> str:
    """Return a call's arguments. They are empty once a removal has left no JSON object of them."""
    with suppress(ValueError):
        if call.segment is not None and isinstance(json.loads(document.segments[call.segment]), dict):
            return document.segments[call.segment]
    return "{}"
