"""The slots of a prompt and of its system message, such as `{text}` and `{question}`."""

import re
from typing import Any, NamedTuple

from tokentilt.core.conversations import chat_messages, is_conversation
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError

TEXT_SLOTS = ("text", "text_pair")

_DOUBLE = r"\{\{ *([^\W\d]\w*) *\}\}"
_SINGLE = r"\{([^\W\d]\w*)\}"
_AS_IN_A_SHELL = re.compile(r"\$\{(text|text_pair)\}")


class Span(NamedTuple):
    """Where the value of a slot stands in a filled string."""

    name: str
    start: int
    end: int
    origin: int  # where it would start, had nothing been trimmed


class Message(NamedTuple):
    string: str
    spans: list[Span]


def _slot_pattern(prompt: str, system: str | None) -> re.Pattern[str]:
    """Return the regular expression that matches a slot in this prompt and its system message.

    Both `{name}` and `{{name}}` are slots. But if either message has `{{text}}`, only double braces make a
    slot, and single braces are plain text.
    """
    has_double_braces = "text" in re.findall(_DOUBLE, f"{system or ''}\n{prompt}")
    return re.compile(_DOUBLE if has_double_braces else f"{_DOUBLE}|{_SINGLE}")


def _name(slot: re.Match[str]) -> str:
    """Return a slot's name, whether it is in double or in single braces."""
    return slot[1] or slot[2]


def slot_names(prompt: str, system: str | None = None) -> list[str]:
    """Return the name of every slot, in the order in which the model reads them."""
    pattern = _slot_pattern(prompt, system)
    return [_name(slot) for string in (system or "", prompt) for slot in pattern.finditer(string)]


def other_slots(prompt: str, system: str | None = None) -> list[str]:
    """Return the names of the prompt's slots other than {text} and {text_pair}, each name once.

    A document's fields fill these slots.
    """
    return [name for name in dict.fromkeys(slot_names(prompt, system)) if name not in TEXT_SLOTS]


def other_braces(prompt: str, system: str | None = None) -> list[str]:
    """Return what stands in braces and is no slot, such as `user question` or, of `{n:.1f}`, `n`."""
    pattern = _slot_pattern(prompt, system)
    without_slots = pattern.sub("", f"{system or ''}\n{prompt}")
    opening = r"\{" if pattern.groups > 1 else r"\{\{"
    return re.findall(opening + r" *(\w[\w .-]*?) *(?:[:!][^{}\s]*)?\}", without_slots)


def with_text_slots(prompt: str, text: str | None, text_pair: str | None, other: str | None = None) -> str:
    """Return the prompt with the slots that name the text columns renamed to {text} and {text_pair}.

    `text` and `text_pair` are the names of those columns, or None. With text="review", "Rate {review}"
    becomes "Rate {text}". Case is ignored.

    Nothing is renamed to a slot that exists already, in `prompt` or in `other`. That is the accompanying
    system message, or the user's prompt if `prompt` is the system message.
    """
    present = slot_names(prompt, other)
    for column, slot in zip((text, text_pair), TEXT_SLOTS, strict=True):
        if column and column not in TEXT_SLOTS and slot not in present:
            named = rf"(?i)(\{{\{{ *|\{{){re.escape(column)}(?= *\}}\}}|\}})"
            prompt = re.sub(named, rf"\g<1>{slot}", prompt)
    return prompt


class Template:
    """A prompt and any system message. All slots are filled in one go, so braces in a text stay text."""

    def __init__(self, prompt: str, system: str | None = None) -> None:
        """Check the text slots of a prompt and its system message, and keep both to be filled later.

        Together they need {text} once, and {text_pair} at most once. A shell-style ${text} is refused.
        """
        self._prompt = prompt
        self._system = system
        self._slot = _slot_pattern(prompt, system)
        text_slots = sorted(name for name in slot_names(prompt, system) if name in TEXT_SLOTS)
        if text_slots not in (["text"], list(TEXT_SLOTS)):
            raise InputError(
                "`prompt` needs {text} once, and {text_pair} once or not at all, as in "
                "'Review: {text}\\nSentiment:'. Slots in `system` count too. If you meant a file, "
                "check its path."
            )
        # The pattern has a second group only where single braces make slots.
        if self._slot.groups > 1 and (slot := _AS_IN_A_SHELL.search(f"{system or ''}\n{prompt}")):
            raise InputError(
                f"The prompt has {slot[0]}, which would send a dollar sign before each text. Remove the "
                f"sign. If it is meant, write every slot with double braces, as in ${{{{{slot[1]}}}}}."
            )
        self.segments = len(text_slots)  # how many texts a document must have: 1 or 2

    def without_slots(self) -> list[str]:
        """Return the system message and the prompt, with their slots taken out."""
        return [self._slot.sub("", string) for string in (self._system or "", self._prompt)]

    def check(self, document: Document) -> None:
        """Refuse a pair where the prompt has one slot for texts, and a single text where it has two."""
        if not is_conversation(document) and len(document.segments) != self.segments:
            is_pair = len(document.segments) == 2
            problem = "is a pair, and `prompt` has no" if is_pair else "is no pair, and `prompt` has"
            raise InputError(f"Text {document.instance} {problem} {{text_pair}}. Give both or neither.")

    def fill(self, document: Document) -> tuple[Message | None, Message]:
        """Return the system message (or None) and the user's message, filled in from a document."""
        self.check(document)
        values = dict(document.fields) | dict(zip(TEXT_SLOTS, document.segments, strict=False))
        system = None if self._system is None else self._filled(self._system, values)
        return system, self._filled(self._prompt, values)

    def conversation(self, document: Document) -> list[dict[str, Any]]:
        """Return the chat messages for a document: its own, or any system message and the filled prompt."""
        if is_conversation(document):
            return chat_messages(document)
        system, user = self.fill(document)
        opening = [] if system is None else [{"role": "system", "content": system.string}]
        return [*opening, {"role": "user", "content": user.string}]

    def _filled(self, template: str, values: dict[str, str]) -> Message:
        """Return `template` with each slot replaced by its value, and each value's span in the result."""
        string = ""
        spans = []
        copied = 0  # how many characters of the template are dealt with
        for slot in self._slot.finditer(template):
            string += template[copied : slot.start()]
            value = values[_name(slot)]
            spans.append(Span(_name(slot), len(string), len(string) + len(value), len(string)))
            string += value
            copied = slot.end()
        return Message(string + template[copied:], spans)
