"""A logged conversation as a document, from OpenAI's, Anthropic's or OpenTelemetry's shape."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tokentilt.core.conversations import OUTLINE, Call, Message, Outline, Role
from tokentilt.core.documents import Document
from tokentilt.readers.cells import UnreadableRowError, cell_text, plain_value

# The keys that a record may have beside its messages.
OTEL_INPUT = "gen_ai.input.messages"
OTEL_OUTPUT = "gen_ai.output.messages"
SYSTEM_KEYS = ("system", "system_prompt", "gen_ai.system_instructions")
TOOL_KEYS = ("tools", "gen_ai.tool.definitions")

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_CALLS = ("tool_use", "tool_call")
_RESULTS = ("tool_result", "tool_call_response")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")


def parsed(cell: Any) -> Any:
    """Return a cell's value, or what it holds if it is a list saved as JSON, as in a CSV file or a span."""
    value = plain_value(cell)
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _as_mapping(item: Any) -> Any:
    """Return a client's own object for a message or a block as a mapping."""
    return item.model_dump() if hasattr(item, "model_dump") else item


def are_messages(cell: Any) -> bool:
    """Return whether a cell holds a list of messages."""
    if isinstance(cell, str):
        cell = parsed(cell) if '"role"' in cell else None
    if not hasattr(cell, "__len__") or isinstance(cell, str | bytes | Mapping) or not len(cell):
        return False
    first = _as_mapping(next(iter(cell)))
    return isinstance(first, Mapping) and "role" in first


def is_a_span(record: Mapping[Any, Any]) -> bool:
    """Return whether a record is a span of OpenTelemetry, with a conversation among its `attributes`."""
    return isinstance(attributes := record.get("attributes"), Mapping) and OTEL_INPUT in attributes


def read_conversation(messages: list[Any], system: Any, tools: Any, instance: int) -> Document:
    """Return the document of a whole log. `system` and `tools` are the record's, or None."""
    log = _Log()
    if system:
        log.add_text("system", (), _text_of(system, "the system prompt"))
    for number, message in enumerate(map(_as_mapping, messages)):
        log.add(number, _as_message(message))
    log.end()
    outline = Outline(tuple(log.messages), tuple(map(_tool, tools or ())))
    if not log.segments:
        raise UnreadableRowError("the conversation has no text. Leave it out.")
    return Document.of(*log.segments, instance=instance).with_fields([(OUTLINE, outline.to_json())])


def _as_message(item: Any) -> Any:
    """Return an item of OpenAI's Responses API as a message. Anything else is returned as it is."""
    match _type_of(item):
        case "function_call":
            return {"role": "assistant", "tool_calls": [{**item, "id": item.get("call_id")}]}
        case "function_call_output":
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
        case "reasoning":
            return {"role": "assistant"}
    return item


class _Log:
    """A conversation as it is read. It mends what a server would refuse.

    Each call gets an id of its own and one result, which follows it at once. A result without a call gets
    one. A message that comes between a call and its result is put after the result.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.segments: list[str] = []
        self._open: list[tuple[Any, Call]] = []  # the calls that await a result, each with its logged id
        self._waiting: list[tuple[Role, tuple[int, ...], str]] = []  # the messages since those calls
        self._call_count = 0

    def add(self, number: int, message: Any) -> None:
        """Add the log's message with this number."""
        where = f"message {number}"
        role = _ROLES.get(str(message.get("role")).strip().lower()) if isinstance(message, Mapping) else None
        if role is None:
            raise UnreadableRowError(
                f"{where} is {message!r:.60}. Give it one of the roles {', '.join(_ROLES)}."
            )
        content = message.get("parts") or message.get("content") or message.get("refusal")
        blocks = [_as_mapping(one) for one in content] if isinstance(content, list) else []
        results = [block for block in blocks if _type_of(block) in _RESULTS]
        for block in results:
            value = next(
                (block[key] for key in ("content", "response", "result") if block.get(key) is not None), ""
            )
            self._add_result(
                number,
                block.get("tool_use_id") or block.get("id"),
                block.get("name"),
                _result_text(value, where),
            )
        if role == "tool":
            if not results:
                self._add_result(
                    number, message.get("tool_call_id"), message.get("name"), _result_text(content, where)
                )
            return
        others = [block for block in blocks if _type_of(block) not in (*_CALLS, *_RESULTS)]
        text = _text_of(others if blocks else content, where)
        if role == "assistant":
            self._add_turn(number, text, _calls_in(message, blocks, where))
        elif text.strip() or not results:
            self.add_text(role, (number,), text)

    def add_text(self, role: Role, numbers: tuple[int, ...], text: str) -> None:
        """Add a message of the system or of the user."""
        self._waiting.append((role, numbers, text))
        if not self._open:
            self._close_calls()

    def end(self) -> None:
        """Close the last calls, unless the log ends with them."""
        if self._waiting or self.messages[-1].role != "assistant":
            self._close_calls()

    def _add_turn(self, number: int, text: str, calls: list[tuple[Any, str, str]]) -> None:
        """Add an assistant's message. Calls that follow another such message at once belong to its turn."""
        last = self.messages[-1] if self.messages and not self._waiting else None
        if last and last.role == "assistant" and last.segment is None and not last.calls:  # only a thought
            self.messages[-1] = last._replace(segment=self._segment(text))
        elif text.strip() or not (last and last.role == "assistant"):
            self._close_calls()
            self.messages.append(Message("assistant", (), self._segment(text)))
        turn = self.messages[-1]
        own = tuple(self._call(*call) for call in calls)
        self.messages[-1] = turn._replace(numbers=(*turn.numbers, number), calls=turn.calls + own)

    def _call(self, logged_id: Any, name: str, arguments: str) -> Call:
        """Return a new call, which awaits its result. Mistral asks for ids of nine characters."""
        self._call_count += 1
        call = Call(f"call{self._call_count:05}", name, self._segment("" if arguments == "{}" else arguments))
        self._open.append((logged_id, call))
        return call

    def _add_result(self, number: int, logged_id: Any, name: Any, text: str) -> None:
        """Add a tool's result, as that of the first open call with its id, or with any if either has none."""
        waiting = [one for one in self._open if one[0] == logged_id or None in (one[0], logged_id)]
        if not waiting:
            self._close_calls()
            self.messages.append(
                Message("assistant", (), None, (self._call(logged_id, str(name or "tool"), "{}"),))
            )
            waiting = self._open
        _, call = answered = waiting[0]
        self._open.remove(answered)
        self.messages.append(Message("tool", (number,), self._segment(text), answers=call))
        if not self._open:
            self._close_calls()

    def _close_calls(self) -> None:
        """Give an empty result to each call that still lacks one, and add the waiting messages."""
        self.messages += [Message("tool", (), answers=call) for _, call in self._open]
        self.messages += [Message(role, at, self._segment(text)) for role, at, text in self._waiting]
        self._open = []
        self._waiting = []

    def _segment(self, text: str) -> int | None:
        """Add a text as a segment and return its number, unless it is blank."""
        if not text.strip():
            return None
        self.segments.append(text)
        return len(self.segments) - 1


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, Mapping) else None


def _text_of(content: Any, where: str) -> str:
    """Return the text of a string or of a list of blocks. Thoughts are left out, and other blocks refused."""
    if not isinstance(content, list):
        return cell_text(content)
    texts = []
    for block in content:
        kind = _type_of(block)
        if isinstance(block, str):
            texts.append(block)
        elif kind in _TEXTS:
            texts.append(cell_text(block.get("text") or block.get("content") or block.get("refusal")))
        elif kind not in _THOUGHTS:
            raise UnreadableRowError(
                f"{where} has a part that is no text: {block!r:.60}. Put words in its place."
            )
    return "\n".join(texts)


def _result_text(value: Any, where: str) -> str:
    """Return a tool's result as text. It may be blocks of content, or any data."""
    are_blocks = isinstance(value, list) and any(_type_of(one) in (*_TEXTS, "image") for one in value)
    return _text_of(value, where) if are_blocks else cell_text(value)


def _calls_in(message: Mapping[str, Any], blocks: list[Any], where: str) -> list[tuple[Any, str, str]]:
    """Return the logged id, the name and the arguments of each tool call in an assistant's message."""
    listed = [
        *map(_as_mapping, message.get("tool_calls") or ()),
        *filter(None, [message.get("function_call")]),
    ]
    calls = []
    for call in [*listed, *(block for block in blocks if _type_of(block) in _CALLS)]:
        function = call.get("function") or call if isinstance(call, Mapping) else None
        if not (isinstance(function, Mapping) and function.get("name")):
            raise UnreadableRowError(f"{where} has a tool call without a name: {call!r:.60}. Give it one.")
        arguments = function.get("arguments") or function.get("input") or function.get("args")
        calls.append((call.get("id"), str(function["name"]), _as_json_object(arguments)))
    return calls


def _as_json_object(arguments: Any) -> str:
    """Return a call's arguments as a JSON object. Any other value is put under the key "arguments"."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    whole = arguments if isinstance(arguments, Mapping) else {"arguments": arguments} if arguments else {}
    return cell_text(whole)


def _tool(definition: Any) -> dict[str, Any]:
    """Return a tool's definition in OpenAI's shape."""
    function = definition.get("function") or definition if isinstance(definition, Mapping) else None
    if not (isinstance(function, Mapping) and function.get("name")):
        raise UnreadableRowError(f"`tools` has {definition!r:.60}. Give each tool a name and its parameters.")
    shaped = {
        key: function[key] for key in ("name", "description", "parameters", "strict") if function.get(key)
    }
    if function.get("input_schema"):
        shaped["parameters"] = function["input_schema"]
    return {"type": "function", "function": shaped}
