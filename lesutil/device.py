"""Where work runs, and how much memory it may take there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch

from lesutil.errors import InputError


def resolve_device(device: str | torch.device) -> torch.device:
    """The device that a name stands for. "auto" takes CUDA when it is there."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N' (float64 is needed), not {device!r}.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={str(device)!r} is not here: torch sees {torch.cuda.device_count()} CUDA devices.")
    return chosen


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


def block_size(bytes_each: float, device: torch.device, cpu_budget: float = 64e6) -> int:
    """How many items to work on at once: a share of the free memory, capped on a CPU, where more gains nothing."""
    budget = free_memory(device) / 8
    if device.type == "cpu":
        budget = min(budget, cpu_budget)
    return max(1, int(budget / max(bytes_each, 1)))


def workspace(*shape: int, device: torch.device) -> torch.Tensor:
    """An unfilled float64 array. On a CPU it is NumPy's, whose huge pages are several times as quick to touch first."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape))
    return torch.empty(shape, dtype=torch.float64, device=device)


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch off TF32 and autocast, whose rounding is larger than the changes that we measure."""
    backends: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.cudnn)
    before = [backend.allow_tf32 for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = False
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        for backend, allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = allowed
