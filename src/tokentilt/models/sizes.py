"""How large a checkpoint is, before it is loaded or even downloaded. Nothing here imports torch."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open

LARGE = 1_000_000_000  # weights. A model with more is not converted to float32, and never copied


class StoredSize(NamedTuple):
    weights: int
    in_bytes: int

    @classmethod
    def estimated(cls, in_bytes: int, config: dict[str, Any]) -> "StoredSize":
        """Return the size of a checkpoint of which only the bytes and the config are known."""
        dtype = config.get("dtype") or config.get("torch_dtype")
        return cls(in_bytes // (2 if dtype in ("float16", "bfloat16") else 4), in_bytes)

    @classmethod
    def of_files(cls, files: list[Path], config: dict[str, Any]) -> "StoredSize":
        """Return the size of a checkpoint's files of weights. Only their headers are read."""
        in_bytes = sum(file.stat().st_size for file in files)
        if any(file.suffix != ".safetensors" for file in files):
            return cls.estimated(in_bytes, config)
        return cls(sum(map(_weights_in, files)), in_bytes)

    def is_loaded_in_float32(self, precision: str | None) -> bool:
        """Return whether it is loaded in float32, and not as it was saved. `precision` is the user's."""
        return precision != "bfloat16" if precision else self.weights <= LARGE

    def bytes_in_memory(self, precision: str | None) -> int:
        """Return the memory that its weights take once they are loaded."""
        return 4 * self.weights if self.is_loaded_in_float32(precision) else self.in_bytes


def _weights_in(file: Path) -> int:
    with safe_open(file, "np") as tensors:
        return sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118
