"""Where a model that is given by name is put: on one device, or spread out by accelerate."""

from typing import Any

import psutil

from tokentilt.core.errors import InputError
from tokentilt.models.sizes import LARGE, StoredSize

_FOR_WEIGHTS = 0.85  # of a card's free memory. The rest is for activations

Room = dict[int | str, int]  # bytes, by the number of a card or "cpu"


def room(device: str) -> Room:
    """Return the memory that weights may take on each device. Plain "cuda" allows every card."""
    on_cpu: Room = {"cpu": psutil.virtual_memory().total}
    kind, _, number = device.partition(":")
    if kind != "cuda":
        return on_cpu
    import torch

    cards = [int(number)] if number else range(torch.cuda.device_count())
    return {card: int(_FOR_WEIGHTS * torch.cuda.mem_get_info(card)[0]) for card in cards} | on_cpu


def check_fits(name: str, precision: str | None, device: str | None, size: StoredSize) -> None:
    """Refuse a model whose weights exceed the memory of the CPU and the cards together."""
    needed = size.bytes_in_memory(precision)
    if needed <= room("cpu")["cpu"]:
        return
    from tokentilt.models import devices

    device = device or devices.default_device()
    devices.require(device)
    available = sum(room(device).values())
    if needed > available:
        raise InputError(
            f"{name} needs {needed / 1e9:,.1f} GB for its weights, and this machine has "
            f"{available / 1e9:,.1f} GB. Run it behind a server such as vLLM or llama.cpp, and give "
            "openai:NAME with --base-url (`base_url` in a study or in Python)."
        )


def loading_options(size: StoredSize, precision: str | None, device: str) -> dict[str, Any]:
    """Return the options of `from_pretrained` that give a model its precision and its devices."""
    options: dict[str, Any] = {"dtype": "float32" if size.is_loaded_in_float32(precision) else "auto"}
    available = room(device)
    if size.bytes_in_memory(precision) > next(iter(available.values())):
        options |= {"device_map": "auto", "max_memory": available}
        return options | ({"dtype": precision} if precision == "bfloat16" else {})
    # A large model goes straight to its card, so that no copy stays on the CPU.
    return options | ({"device_map": device} if size.weights > LARGE and device.startswith("cuda") else {})
