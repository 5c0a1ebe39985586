"""Running out of memory, told in one line."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tokentilt.core.errors import InputError

TOO_LARGE = "Free some memory, or run it behind a server such as vLLM or llama.cpp, and give openai:NAME."
TOO_LONG = "One text does not fit the device's memory. Lower `max_length`, free some memory, or use the CPU."


class NoMemoryError(InputError):
    """The device's memory does not suffice, even for the smallest batch."""


@contextmanager
def told_if_out_of_memory(message: str) -> Iterator[None]:
    """Within this block, running out of memory raises a `NoMemoryError` with the message."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise NoMemoryError(message) from None
