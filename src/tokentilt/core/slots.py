"""The slots of a prompt, such as `{text}` and `{question}`."""

import re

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
