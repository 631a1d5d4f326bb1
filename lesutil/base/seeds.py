"""Randomness that depends on a seed alone, and leaves the global generators as they were.

torch is imported only where it is needed, so that a worker of a scikit-learn estimator can do without it.
"""

import hashlib
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch

_OWNER = threading.RLock()  # the global generators serve one thread at a time


def derived_seed(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:7])


def generator(seed: int, purpose: str) -> "torch.Generator":
    """A CPU generator, so that every device sees the same draws. Each purpose gets its own stream."""
    import torch

    return torch.Generator().manual_seed(derived_seed(seed, purpose))


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Inside it, torch's draws depend only on the seed and the purpose, as when layers get their first weights."""
    import torch

    with _OWNER, torch.random.fork_rng(devices=[]):
        torch.default_generator.set_state(generator(seed, purpose).get_state())
        yield


@contextmanager
def keeping_randomness() -> Iterator[None]:
    """Whatever is drawn or seeded inside, the global generators of torch, NumPy and Python are put back."""
    with _OWNER, undoing_draws():
        yield


@contextmanager
def undoing_draws() -> Iterator[None]:
    """As `keeping_randomness`, for code that a run calls, perhaps from a thread of its own. So it takes no lock."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, _numpy_state())
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            undo.enter_context(torch.random.fork_rng(devices=devices))
        yield


def _numpy_state() -> dict[str, Any]:
    state = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":  # NumPy puts a list back in a third of the time that an array takes
        state["state"]["key"] = state["state"]["key"].tolist()  # type: ignore[typeddict-item]
    return dict(state)


def reseed(seed: int, device: "torch.device | None" = None) -> None:
    """Seed those generators, for the caller's own code. No device stands for any that the code may choose."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if (device is None or device.type == "cuda") and torch.cuda.is_available():
            torch.cuda.manual_seed_all(seed)


def next_draws() -> tuple[float, float, float]:
    """One from each global generator. After the same seed, other draws show that something has used them."""
    import torch

    return random.random(), np.random.random(), float(torch.rand(()))
