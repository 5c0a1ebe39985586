"""Whether torch can use a device, which build of it would, and how CUDA is made to repeat itself."""

import os
import platform
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, cast

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tokentilt.core.errors import InputError
from tokentilt.core.progress import warn

NO_CARD = (
    "nvidia-smi finds no card here. On a cluster, ask for a GPU in this job; "
    "elsewhere, install NVIDIA's driver."
)


class Card(NamedTuple):
    name: str
    driver: int  # the driver's major version
    capability: float | None  # None under a driver too old to say

    def __str__(self) -> str:
        capability = f", compute capability {self.capability}" if self.capability else ""
        return f"{self.name} (driver {self.driver}{capability})"


class Build(NamedTuple):
    """One of torch's published CUDA builds, and what it runs on."""

    cuda: str
    oldest_driver: int
    oldest_card: float
    newest_card: float

    def fits(self, card: Card) -> bool:
        known = card.capability is None or self.oldest_card <= card.capability <= self.newest_card
        return known and card.driver >= self.oldest_driver


# Best first. A build runs under any driver of its major version of CUDA, or of a later one.
BUILDS = (
    Build("13.0", 580, 7.5, 12.9),
    Build("12.6", 525, 5.0, 9.0),
    Build("12.9", 525, 7.5, 12.9),
    Build("11.8", 450, 5.0, 9.0),
)


def cards() -> list[Card]:
    """This machine's NVIDIA cards, as the driver lists them. This works with any build of torch."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
            rows = [line.split(", ") for line in listing.strip().splitlines()]
            return [
                Card(name, int(driver.split(".")[0]), float(more[0]) if more else None)
                for name, driver, *more in rows
            ]
        except (OSError, subprocess.SubprocessError, ValueError):
            continue
    return []


def remedy(found: list[Card], if_none: str = NO_CARD) -> str:
    """Return what to do about a torch that cannot use these cards, or `if_none` where there is no card."""
    if not found:
        return if_none
    machine = f"This machine has {', '.join(dict.fromkeys(map(str, found)))}"
    fitting = [build for build in BUILDS if all(map(build.fits, found))]
    if not fitting:
        return f"{machine}, and no build of torch that we know runs on that. A newer driver may help."
    if _own_build() in fitting:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return (
            f"{machine}, which this build fits. Check that the card is free, and that "
            f"CUDA_VISIBLE_DEVICES ({'unset' if visible is None else repr(visible)}) includes it."
        )
    index = f"https://download.pytorch.org/whl/cu{fitting[0].cuda.replace('.', '')}"
    return (
        f"{machine}, which torch's CUDA {fitting[0].cuda} build fits: "
        f"run `pip uninstall -y torch`, then `pip install torch --index-url {index}`."
    )


def _own_build() -> Build | None:
    """The listed build that the installed one is like: the next within its major version, or the last."""
    major = (torch.version.cuda or "").partition(".")[0]
    alike = sorted(build for build in BUILDS if build.cuda.partition(".")[0] == major)
    later = [build for build in alike if build.cuda >= str(torch.version.cuda)]
    return next(iter(later or alike[-1:]), None)


def build_name() -> str:
    backend = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return f"torch {torch.__version__} ({'ROCm' if torch.version.hip else backend}, {platform.machine()})"


def problem(device: str | torch.device = "cuda", if_no_card: str = NO_CARD) -> str | None:
    """Why torch cannot compute on a device, with the remedy; or None if it can.

    It runs a kernel, since `torch.cuda.is_available` is true also for a card that the build has none for.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            (torch.ones(1, device=device) + 1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")[:200]
        is_cuda = str(device).partition(":")[0] == "cuda"
        advice = remedy(cards(), if_no_card) if is_cuda else "Choose cpu or cuda."
        return f"{build_name()} cannot use the device '{device}': {cause}. {advice}"
    return None


def require(device: str | torch.device) -> None:
    if reason := problem(device):
        raise InputError(f"{reason} The device cpu always works.")


def default_device() -> str:
    """CUDA where it works. A card that is there and that torch cannot use earns a warning."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (torch.cuda.is_available() or cards()):
        return "cpu"
    if reason := problem("cuda"):
        warn(f"Using the CPU. {reason}")
    return "cpu" if reason else "cuda"


@contextmanager
def _setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def float32_products(tf32: bool) -> Iterator[None]:
    """float32 is multiplied in TF32 if asked, and otherwise in full, whatever the process had chosen.

    Since version 2.9, torch has a flag for each backend beside its old ones. An old one cannot be read while
    the two disagree, and some models read them, so both are set.
    """
    cudnn, onednn = cast(Any, torch.backends.cudnn), cast(Any, torch.backends.mkldnn)
    backends = []
    if hasattr(cudnn, "conv"):
        backends = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn]
    with ExitStack() as stack:
        for backend in backends:
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        with suppress(RuntimeError):  # the process had them disagree already
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if tf32 else "highest")
        with suppress(RuntimeError):
            stack.enter_context(_setting(cudnn, "allow_tf32", tf32))
        for backend in backends:
            backend.fp32_precision = "tf32" if tf32 else "ieee"
        yield


@contextmanager
def repeatable(device: str | torch.device) -> Iterator[None]:
    """Within this, backward passes on CUDA give the same bits each time. The process is left as it was.

    torch's strict mode would stop any model with one operation that cannot repeat, so this is the mode that
    warns. That mode leaves the fused attention kernels adding in any order, hence the plain kernel.
    """
    with ExitStack() as stack:
        if torch.device(device).type == "cuda":
            mode = torch.get_deterministic_debug_mode()
            stack.callback(torch.set_deterministic_debug_mode, mode)
            torch.set_deterministic_debug_mode(mode or "warn")
            stack.enter_context(_setting(torch.utils.deterministic, "fill_uninitialized_memory", False))
            stack.enter_context(_setting(torch.backends.cudnn, "benchmark", False))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if "CUBLAS_WORKSPACE_CONFIG" not in os.environ:
                os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
                stack.callback(os.environ.pop, "CUBLAS_WORKSPACE_CONFIG")
        yield
