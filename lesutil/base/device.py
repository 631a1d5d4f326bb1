"""Where work runs, and how much memory it may take there."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch

from lesutil.base.errors import InputError

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


def resolve_device(device: str | torch.device) -> torch.device:
    """The device that a name stands for. "auto" takes CUDA when it is there and works."""
    if isinstance(device, str):
        device = device.strip().lower()
    if device == "auto":
        if usable := usable_gpus():
            return torch.device("cuda", usable[0]) if usable[0] else torch.device("cuda")
        if torch.cuda.device_count():
            warnings.warn(f"The work runs on the CPU, since the GPU {_fault(0)}.", stacklevel=2)
        return torch.device("cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N' (float64 is needed), not {device!r}.")
    if chosen.type == "cuda" and (fault := _fault(chosen.index or 0)):
        raise InputError(f"device={str(device)!r} {fault}.")
    return chosen


def usable_gpus() -> list[int]:
    return [index for index in range(torch.cuda.device_count()) if not _fault(index)]


def _fault(index: int) -> str:
    """Why this GPU cannot be used. torch counts every card that the driver lists, whether it can run there or not."""
    if index >= torch.cuda.device_count():
        return f"is not here: torch sees {torch.cuda.device_count()} CUDA devices"
    if not torch.cuda.is_available():
        return f"cannot be started: its driver may be too old for CUDA {torch.version.cuda}, which this torch uses"
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    if built_for and 10 * major + minor < min(built_for):
        return f"has compute capability {major}.{minor}, and this build of torch needs {min(built_for) / 10} or more"
    return ""


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU ({threads} thread{'s' * (threads > 1)})"


def free_memory(device: torch.device) -> int:
    """Bytes that new tensors can take."""
    if device.type == "cuda":
        held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + held_for_reuse
    return int(psutil.virtual_memory().available)


def require_memory(size: float, device: torch.device, work: str, advice: str) -> None:
    """Refuse at once work that would run out of memory later."""
    free = free_memory(device)
    if size > free:
        raise InputError(f"{work} needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free on {device}. {advice}")


def block_size(bytes_each: float, device: torch.device, cpu_budget: float = 64e6, *, promised: float = 0) -> int:
    """How many items to work on at once: a share of the free memory, capped on a CPU, where more gains nothing.

    `promised` bytes are still free, but will be taken before the work is done.
    """
    budget = (free_memory(device) - promised) / 8
    if device.type == "cpu":
        budget = min(budget, cpu_budget)
    return max(1, int(budget / max(bytes_each, 1)))


def workspace(*shape: int, device: torch.device) -> torch.Tensor:
    """An unfilled float64 array. On a CPU it is NumPy's, whose huge pages are several times as quick to touch first."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape))
    return torch.empty(shape, dtype=torch.float64, device=device)


@cache
def cache_bytes() -> float:
    """The processor's largest cache, where the system tells it. A shared one is seldom ours beyond 32 MB."""
    sizes = [int(file.read_text().strip().removesuffix("K")) for file in _CACHES.glob("index*/size")]
    return min(1024 * max(sizes, default=16_384), 2**25)


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
