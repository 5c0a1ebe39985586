"""Users' text, file names and headers in a terminal, where they must not act as commands."""

import re

# Control characters but the line break, and those that reorder what follows them.
_COMMANDS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def spelled_out(message: object) -> str:
    """The message with its lines, and with each control character written as Python writes it."""
    return _COMMANDS.sub(lambda match: ascii(match[0])[1:-1], str(message))


def inert(text: str) -> str:
    """The same, on one line."""
    return spelled_out(re.sub(r"[\t\n\r]+", " ", text))
