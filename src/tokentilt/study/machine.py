"""This machine's cores and GPUs, found without importing torch."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from tokentilt.config.study import MOST_JOBS_PER_GPU


class Gpu(NamedTuple):
    id: str  # as CUDA_VISIBLE_DEVICES takes it; each allocation on a node may count from 0
    uuid: str


@cache
def cores() -> int:
    """As far as the process's affinity and its container's quota allow."""
    import joblib

    return int(joblib.cpu_count())


@cache
def local_gpus() -> list[Gpu]:
    """The GPUs that this process may use. Each slice of a MIG card is one."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    cards = re.findall(r"^GPU (\d+):(?:.*UUID: ([\w-]+))?.*((?:\n\s+MIG .*)*)", listing, re.MULTILINE)
    if not cards:
        return []

    def gpus(device: str) -> list[Gpu]:  # a number, the start of a UUID, or a MIG slice's name
        for number, uuid, slices in cards:
            if device == number or (uuid.startswith(device) and not device.isdigit()):
                names = re.findall(r"UUID: ([\w/-]+)", slices)
                return [Gpu(name, name) for name in names] or [Gpu(device, uuid or device)]
        return [Gpu(device, device)]

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(number for number, *_ in cards)).split(",")
    return [gpu for device in map(str.strip, visible) if device not in ("", "-1") for gpu in gpus(device)]


def claim_gpu(jobs_per_gpu: int = 1, cards: int | None = None) -> tuple[Gpu, ExitStack]:
    """Wait for room on a GPU, since Snakemake only counts them. It is ours for as long as the locks live.

    A card has as many locks as it may have jobs at most, and a job takes its share of them. So one that wants
    a whole card never gets one that another study's jobs share. The first `cards` fill evenly, and others
    are taken only where those have no room.
    """
    gpus, share = local_gpus(), MOST_JOBS_PER_GPU // jobs_per_gpu
    preferred, others = gpus[: cards or len(gpus)], gpus[cards or len(gpus) :]
    places = [(gpu, place) for place in range(jobs_per_gpu) for gpu in preferred]
    places += [(gpu, place) for gpu in others for place in range(jobs_per_gpu)]
    while True:
        for gpu, place in places:
            with suppress(Timeout), ExitStack() as locks:
                for number in range(place * share, (place + 1) * share):
                    locks.enter_context(FileLock(_lock_file(gpu, number), timeout=0))
                return gpu, locks.pop_all()
        time.sleep(1)


def _lock_file(gpu: Gpu, number: int) -> Path:
    user = os.getuid() if hasattr(os, "getuid") else ""  # on Windows, each user has a temporary folder
    name = f"tokentilt-{user}-gpu-{gpu.uuid.replace('/', '-')}{f'-{number}' if number else ''}.lock"
    return Path(tempfile.gettempdir()) / name
