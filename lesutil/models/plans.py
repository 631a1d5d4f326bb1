"""Whether an experiment on images will fit in memory, asked before anything is trained."""

from collections.abc import Iterable

import torch

from lesutil.base.device import require_memory
from lesutil.base.float64_speed import forecast, forward_operations, is_slow_at_float64
from lesutil.data.images import ImageData
from lesutil.estimators.last_layer.sizes import Sizes
from lesutil.models.resnet import FEATURES, Variant, random_body

_RESNET_BYTES = 4 * 11.2e6
# Of an image in a training step: its feature maps and their gradients. The CIFAR variant keeps ten times as many.
_RESNET_BYTES_A_PIXEL = {"torchvision": 1500, "cifar": 15_000}


def drawn_sizes(data: ImageData, per_class: int, test_per_class: int | None = None) -> tuple[int, int]:
    """How many training and test images `draw` gives."""
    counts = [(data.train.labels.bincount(), per_class), (data.test.labels.bincount(), test_per_class or per_class)]
    m, tests = (sum(min(count, most) for count in classes.tolist()) for classes, most in counts)
    return m, tests


def feature_counts(data: ImageData, models: Iterable[str]) -> list[int]:
    return [data.train.images[0].numel() if name == "linear" else FEATURES for name in models]


def require_heads(
    sizes: tuple[int, int], classes: int, features: Iterable[int], device: torch.device, *, results: int = 1
) -> None:
    """For `leave_one_out` on a softmax head over each number of features, with this many results of each kept."""
    (m, tests), widths = sizes, list(features)
    held = results * sum(12 * (m + tests) * width for width in widths)  # in float32, and in the result's float64
    matrices = matrix_bytes(sizes, results * len(widths))
    for width in widths:
        Sizes(m, tests, classes, width + 1, True, True).require(device, held + matrices * (device.type == "cpu"))
    require_matrices(sizes, results * len(widths))


def matrix_bytes(sizes: tuple[int, int], count: int) -> float:
    return 8.0 * sizes[0] * sizes[1] * (count + 4)  # a chapter's statistics take up to four more


def require_matrices(sizes: tuple[int, int], count: int) -> None:
    work = f"Keeping {count:,} matrices of {sizes[0]:,} x {sizes[1]:,} values"
    require_memory(matrix_bytes(sizes, count), torch.device("cpu"), work, "Use fewer images, seeds or epochs.")


def require_resnets(
    images: int, pixels: int, batch: int, device: torch.device, *, copies: int = 1, variant: Variant = "torchvision"
) -> None:
    """For training a ResNet-18 with this many images at hand, and keeping this many copies of it."""
    step = _RESNET_BYTES_A_PIXEL[variant] * min(batch, images)
    need = (copies + 5) * _RESNET_BYTES + pixels**2 * (12 * images + step)
    work = f"Training ResNets on {images:,} images, and keeping {copies:,} of them,"
    require_memory(need, device, work, "Use fewer images, seeds or epochs, or smaller batches.")


def require_small_networks(
    data: ImageData, per_class: int, pixels: int, batch: int, rows: int, device: torch.device
) -> None:
    """For reruns without this many rows, of a network that is no larger than a ResNet-18."""
    m, tests = drawn_sizes(data, per_class)
    require_resnets(m + tests, pixels, batch, device)
    require_matrices((min(rows, m), tests), 12)


def forecast_exact_steps(variant: Variant, passes: int, device: torch.device) -> None:
    """On a card that is slow at float64, say how long a ResNet-18 takes for this many images of 32 pixels."""
    if is_slow_at_float64(device):
        each = forward_operations(random_body(0, variant), torch.zeros(1, 3, 32, 32))
        forecast("The ResNet's exact steps", passes * each, device, always=True)
