"""What a chat model wrote in one turn."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

THOUGHT_START = "<think>"
THOUGHT_END = "</think>"
_FUNCTION_TAG = re.compile(r"<function=([\w.-]+)>")


class ToolCall(NamedTuple):
    name: str
    arguments: str  # as JSON


class Reply(NamedTuple):
    """A reply without any thought before it."""

    text: str = ""
    is_cut_off: bool = False  # whether it stopped at a limit on new tokens
    is_blocked: bool = False  # whether a content filter withheld it
    tool_calls: tuple[ToolCall, ...] = ()

    @classmethod
    def of(cls, message: str | Mapping[str, Any], is_cut_off: bool = False) -> Self:
        """Return the reply in a string, or in an assistant's message in OpenAI's or Anthropic's shape."""
        if isinstance(message, str):
            message = {"content": message}
        content = message.get("content") or message.get("refusal") or ""
        calls = [call.get("function") or call for call in message.get("tool_calls") or ()]
        if not isinstance(content, str):
            calls += [block for block in content if block.get("type") == "tool_use"]
            content = "".join(block["text"] for block in content if block.get("type") == "text")
        is_cut_off |= _is_still_thinking(content)
        return cls(_after_thought(content), is_cut_off, tool_calls=tuple(map(_tool_call, calls)))

    @classmethod
    def of_local_model(cls, text: str, is_cut_off: bool) -> Self:
        """Return the reply in what a model wrote, with the tool calls that no server has parsed from it.

        Those are JSON objects with a name and arguments, or tags such as `<function=name>`.
        """
        text = _after_thought(text)
        objects = [
            one for one in json_objects(text) if "name" in one and one.keys() & {"arguments", "parameters"}
        ]
        tagged = [{"name": name} for name in _FUNCTION_TAG.findall(text)]
        return cls(text, is_cut_off, tool_calls=tuple(map(_tool_call, objects or tagged)))

    @property
    def shown(self) -> str:
        """The text, and then each tool call on a line of its own, as in `refund({"id": 7})`."""
        return "\n".join(
            filter(None, [self.text, *(f"{name}({arguments})" for name, arguments in self.tool_calls)])
        )

    def to_bytes(self) -> bytes:
        """Serialise the reply, as it is cached."""
        return json.dumps(self).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        """Rebuild a reply from what `to_bytes` returned."""
        return cls.from_list(json.loads(stored))

    @classmethod
    def from_list(cls, fields: list[Any]) -> Self:
        """Rebuild a reply from its fields, as JSON holds them."""
        text, is_cut_off, is_blocked, calls = fields
        return cls(text, is_cut_off, is_blocked, tuple(ToolCall(*call) for call in calls))


def _tool_call(call: Mapping[str, Any]) -> ToolCall:
    """Return a call with its arguments spelled in one way, however the model or its server spaced them."""
    arguments: Any = call.get("arguments") or call.get("input") or call.get("parameters") or {}
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    return ToolCall(str(call.get("name")), json.dumps(arguments, ensure_ascii=False, default=str))


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects in a text, which may have prose or a code fence around them."""
    decoder = json.JSONDecoder(strict=False)  # models put line breaks into strings
    start = text.find("{")
    while start >= 0:
        end = start + 1
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            yield found
        start = text.find("{", end)


def _after_thought(text: str) -> str:
    """Return what follows a model's thought. That is nothing if the thought did not end."""
    if THOUGHT_END in text:
        return text.rpartition(THOUGHT_END)[2].lstrip()
    return "" if _is_still_thinking(text) else text


def _is_still_thinking(text: str) -> bool:
    return text.lstrip().startswith(THOUGHT_START) and THOUGHT_END not in text
