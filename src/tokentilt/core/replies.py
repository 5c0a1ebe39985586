"""What a chat model wrote in one turn."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

_THOUGHT_START = "<think>"
_THOUGHT_END = "</think>"


class Reply(NamedTuple):
    """A reply without any thought before it."""

    text: str = ""
    is_cut_off: bool = False  # whether it stopped at a limit on new tokens
    is_blocked: bool = False  # whether a content filter withheld it

    @classmethod
    def of(cls, message: str | Mapping[str, Any], is_cut_off: bool = False) -> Self:
        """Return the reply in a string, or in an assistant's message in OpenAI's or Anthropic's shape."""
        if isinstance(message, str):
            return cls(_after_thought(message), is_cut_off)
        if message.get("refusal"):
            return cls(is_blocked=True)
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(block["text"] for block in content if block.get("type") == "text")
        return cls(_after_thought(content), is_cut_off)

    def to_bytes(self) -> bytes:
        """Serialise the reply, as it is cached."""
        return json.dumps(self._asdict()).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        """Rebuild a reply from what `to_bytes` returned."""
        return cls(**json.loads(stored))


def _after_thought(text: str) -> str:
    """Return what follows a model's thought. That is nothing if the thought did not end."""
    if _THOUGHT_END in text:
        return text.rpartition(_THOUGHT_END)[2].lstrip()
    return "" if text.lstrip().startswith(_THOUGHT_START) else text
