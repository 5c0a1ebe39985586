"""The slots of a prompt, such as `{text}` and `{question}`."""

import re
from typing import NamedTuple

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError

TEXT_SLOTS = ("text", "text_pair")

_DOUBLE = r"\{\{ *([^\W\d]\w*) *\}\}"
_SINGLE = r"\{([^\W\d]\w*)\}"


def split_at_slots(prompt: str) -> tuple[list[str], list[str]]:
    """The fixed strings, and the name of the slot between each two.

    A slot has single or double braces. Where that of the text has double ones, single ones are plain text.
    """
    pattern = _DOUBLE if "text" in re.findall(_DOUBLE, prompt) else f"{_DOUBLE}|{_SINGLE}"
    slots = list(re.finditer(pattern, prompt))
    starts, ends = [0, *(slot.end() for slot in slots)], [*(slot.start() for slot in slots), len(prompt)]
    fixed = [prompt[start:end] for start, end in zip(starts, ends, strict=True)]
    return fixed, [slot[1] or slot[2] for slot in slots]


def other_slots(prompt: str) -> list[str]:
    """Those that a text's fields fill."""
    return [name for name in dict.fromkeys(split_at_slots(prompt)[1]) if name not in TEXT_SLOTS]


def with_text_slots(prompt: str, text: str | None, text_pair: str | None) -> str:
    """Return a prompt in which a slot that is named after a text's column is `{text}` or `{text_pair}`."""
    for column, slot in zip((text, text_pair), TEXT_SLOTS, strict=True):
        if column and column not in TEXT_SLOTS and slot not in split_at_slots(prompt)[1]:
            prompt = re.sub(
                rf"(?i)(\{{\{{ *|\{{){re.escape(column)}(?= *\}}\}}|\}})", rf"\g<1>{slot}", prompt
            )
    return prompt


class Span(NamedTuple):
    """What fills a slot, within the whole string."""

    name: str
    start: int
    end: int
    origin: int  # where it would start, had nothing been trimmed


class Template:
    """A prompt whose slots are filled in one go, so that braces in a text stay text."""

    def __init__(self, prompt: str) -> None:
        self._fixed, self._slots = split_at_slots(prompt)
        of_texts = sorted(name for name in self._slots if name in TEXT_SLOTS)
        if of_texts not in (["text"], list(TEXT_SLOTS)):
            raise InputError(
                "`prompt` needs {text} once, and {text_pair} once or not at all, as in "
                "'Review: {text}\\nSentiment:'. If you meant a file, check its path."
            )
        self.segments = len(of_texts)

    def checked(self, text: Document) -> Document:
        if len(text.segments) != self.segments:
            is_pair = len(text.segments) == 2
            problem = "is a pair, and `prompt` has no" if is_pair else "is no pair, and `prompt` has"
            raise InputError(f"Text {text.instance} {problem} {{text_pair}}. Give both or neither.")
        return text

    def fill(self, text: Document) -> tuple[str, list[Span]]:
        values = dict(text.fields) | dict(zip(TEXT_SLOTS, self.checked(text).segments, strict=False))
        message, spans = self._fixed[0], []
        for name, after in zip(self._slots, self._fixed[1:], strict=True):
            spans.append(Span(name, len(message), len(message) + len(values[name]), len(message)))
            message += values[name] + after
        return message, spans
