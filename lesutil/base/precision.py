"""The same arithmetic on every device, whatever the caller has switched on."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lesutil.base.torch_settings import BACKENDS, Determinism, TorchSettings, current_settings, using_settings

# An `autocast(enabled=False)` block would not do. While any block is open, torch keeps the weights that it has cast,
# so a model that opens its own would train on its first weights for ever.
_NO_AUTOCAST = {"cpu autocast": False, "cuda autocast": False, "autocast cache": False}
# Where it may only warn, torch leaves the backward pass of fused attention nondeterministic.
_PLAIN_ATTENTION = {
    "plain attention": True,
    "flash attention": False,
    "efficient attention": False,
    "cudnn attention": False,
}


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch off TF32, bfloat16 and autocast, whose rounding is larger than the changes that we measure.

    A GPU also takes deterministic kernels. Every setting is put back afterwards.
    """
    settings = {**_plain_float32(current_settings()), **_NO_AUTOCAST, **deterministic_kernels()}
    if torch.cuda.is_available():
        settings.update(_PLAIN_ATTENTION)
    with using_settings(settings):
        yield


def deterministic_kernels() -> TorchSettings:
    """The settings with which a GPU gives the same result twice. A CPU needs none."""
    if not torch.cuda.is_available():
        return {}
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # without which cuBLAS promises nothing
    # Before 2.10 torch reads that once, and warns ever after. It only matters with several streams, and we use one.
    warnings.filterwarnings("ignore", "Deterministic behavior was enabled.*CuBLAS")
    settings: dict[str, object] = {"cudnn benchmark": False, "cudnn determinism": True}
    if not torch.are_deterministic_algorithms_enabled():
        settings.update({"determinism": Determinism(is_on=True, only_warns=True), "fills new memory": False})
    return settings


def _plain_float32(current: TorchSettings) -> TorchSettings:
    older = {"matmul precision": "highest", "cudnn tf32": False}
    settings = {name: value for name, value in older.items() if current[name] is not None}
    for name in (f"{backend} precision" for backend in BACKENDS):
        if current[name] not in ("ieee", "none", None):
            settings[name] = "ieee"
    return settings
