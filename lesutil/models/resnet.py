"""ResNet-18 bodies: from images, as `standardise` gives them, to 512 features."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torchvision.models import resnet18

from lesutil.base.errors import unknown_name
from lesutil.base.seeds import seeded

FEATURES = 512
Variant = Literal["torchvision", "cifar"]


class Resize(nn.Upsample):
    """Bilinear resizing, into the memory layout in which convolutions are fastest."""

    def __init__(self, pixels: int) -> None:
        super().__init__(size=(pixels, pixels), mode="bilinear")

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.contiguous(memory_format=torch.channels_last))


def resnet_classifier(classes: int, variant: Variant = "torchvision", *, batch_norm: bool = True) -> nn.Module:
    """An untrained ResNet-18. Its weights come from torch's global generator.

    "cifar" is the variant that is common for small images. Its first layer is 3 x 3 with stride 1, no max-pool
    follows, and its convolutions start from `nn.Conv2d`'s own weights, which are smaller than torchvision's.
    """
    if variant not in get_args(Variant):
        raise unknown_name("ResNet", variant, get_args(Variant))
    network = resnet18(num_classes=classes, norm_layer=None if batch_norm else nn.Identity)
    if variant == "cifar":
        network.conv1 = nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        reset_convolutions(network)
        network.to(memory_format=torch.channels_last)  # which trains it a fifth faster on a CPU
    return network


def resnet_body(variant: Variant = "torchvision", *, batch_norm: bool = True) -> nn.Module:
    """The same without its last layer, in eval mode."""
    body = resnet_classifier(1000, variant, batch_norm=batch_norm)  # torchvision's default, so that it draws alike
    body.fc = nn.Identity()
    return body.eval()


def reset_convolutions(model: nn.Module) -> None:
    """Give every convolution the first weights that a plain `nn.Conv2d` has."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()


def random_body(seed: int, variant: Variant = "torchvision", *, batch_norm: bool = True) -> nn.Module:
    """`resnet_body`, drawn from this seed."""
    with seeded(seed, "resnet"):
        return resnet_body(variant, batch_norm=batch_norm)


def linear_head(features: int, outputs: int, seed: int) -> nn.Linear:
    with seeded(seed, "head"):
        return nn.Linear(features, outputs)


def body_with_weights(weights: dict[str, Tensor], pixels: int) -> nn.Sequential:
    """A body that enlarges its images to this size first."""
    body = random_body(0)
    body.load_state_dict({name: value for name, value in weights.items() if not name.startswith("fc.")})
    return nn.Sequential(Resize(pixels), body).eval()
