"""The ImageNet weights of the book's ResNet-18, from the Hugging Face hub."""

import warnings

from safetensors.torch import load_file
from torch import Tensor, nn

from lesutil.data.download import DownloadError
from lesutil.data.weights import IMAGENET_WEIGHTS, find_weights
from lesutil.models.resnet import body_with_weights


def hub_file(repository: str) -> str:
    """The path of a repository's safetensors weights. Raises a DownloadError that says why they cannot be had."""
    return str(find_weights(repository).path)


def imagenet_weights(repository: str = IMAGENET_WEIGHTS) -> dict[str, Tensor] | None:
    """The weights, or None with a warning that says why they cannot be had."""
    try:
        return load_file(hub_file(repository))
    except DownloadError as error:
        warnings.warn(f"The weights of {repository} cannot be had from the Hugging Face hub: {error}.", stacklevel=2)
        return None


def imagenet_body(pixels: int = 128) -> nn.Module | None:
    """The body with those weights, which enlarges its images to this size first, or None."""
    weights = imagenet_weights()
    return None if weights is None else body_with_weights(weights, pixels)
