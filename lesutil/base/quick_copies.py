"""Copies of large tensors."""

import torch
from torch import Tensor


def is_plain(value: object) -> bool:
    """Whether this is a dense tensor on the CPU, of no subclass and outside any graph."""
    if type(value) is not Tensor or value.is_nested or value.is_quantized:
        return False
    return value.is_cpu and value.layout == torch.strided and not value.requires_grad
