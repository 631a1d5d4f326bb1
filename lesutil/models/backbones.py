"""A torchvision or timm model by name, without its last layer, and with its own preparation of images."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import timm
import torch
import torchvision
from torch import Tensor, nn

from lesutil.base.device import require_memory
from lesutil.base.errors import InputError, is_disk_full, raise_if_out_of_memory
from lesutil.base.seeds import seeded
from lesutil.data.download import limited_silence, reason
from lesutil.data.weights import IMAGENET_WEIGHTS
from lesutil.models.checkpoints import load_body, read_checkpoint
from lesutil.models.pretrained import hub_file

DEFAULT_PIXELS = 128  # for the default backbone: a third of the work of its own 224
UNTRAINED = "untrained"
_UNTRAINED_PIXELS = 32
_BYTES_A_PIXEL = 300  # at the peak of a forward pass through a small ResNet
_HEADS = ("fc", "head", "heads", "classifier", "AuxLogits", "aux1", "aux2", "criterion", "loss", "loss_fn")


class _Unavailable(InputError):
    """Published weights cannot be had."""


class Normalise(nn.Module):
    """From pixels of 0 to 255 to what the model was trained on, in the layout in which convolutions are fastest."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images.contiguous(memory_format=torch.channels_last) - self.mean) / self.std


@dataclass(frozen=True)
class Backbone:
    name: str  # what a page calls it
    body: nn.Sequential  # from uint8 images, n x 3 x pixels x pixels, to features
    pixels: int


def load_backbone(name: str | None, weights: str | None = None, *, pixels: int | None = None) -> Backbone:
    """The named model with its published weights, or with those in the file `weights`.

    With no name, it is the book's ResNet-18. `untrained` names one that needs no download.
    """
    if name and name.strip() == UNTRAINED and not weights:
        with seeded(0, "backbone"):
            return replace(
                _timm("resnet18", pretrained=False), name="an untrained ResNet-18", pixels=pixels or _UNTRAINED_PIXELS
            )
    if name or weights:
        return _load(name.strip() if name else IMAGENET_WEIGHTS, weights, pixels)
    try:
        return _load(IMAGENET_WEIGHTS, None, pixels or DEFAULT_PIXELS)
    except _Unavailable as error:
        raise InputError(f"{error} To try the chapter without them, set backbone to {UNTRAINED}.") from None


def _load(name: str, weights: str | None, pixels: int | None) -> Backbone:
    candidates = _candidates(name)
    with seeded(0, "backbone"):  # building a model draws from the global generator
        backbone = _from_file(candidates, weights) if weights else _published(*candidates[0])
    if pixels is None or pixels == backbone.pixels:
        return backbone
    require_memory(
        _BYTES_A_PIXEL * pixels**2, torch.device("cpu"), f"One image of {pixels:,} pixels a side", "Use fewer."
    )
    try:
        if hasattr(network := backbone.body[1], "set_input_size"):  # timm's transformers resample their positions
            network.set_input_size(img_size=(pixels, pixels))  # type: ignore[operator]
        with torch.no_grad():
            backbone.body(torch.zeros(1, 3, pixels, pixels, dtype=torch.uint8))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise_if_out_of_memory(error)
        raise InputError(f"{name} cannot take {pixels} pixels. Its own size is {backbone.pixels}.") from None
    return replace(backbone, pixels=pixels)


def _candidates(name: str) -> list[tuple[str, str]]:
    """(library, model) for each library that has a model of this name, timm first."""
    tagged = timm.list_pretrained()
    known = {
        "timm": {*timm.list_models(), *tagged},
        "torchvision": set(torchvision.models.list_models(torchvision.models)),
    }
    prefix, _, model = name.removeprefix("hf-hub:").removeprefix("hf_hub:").rpartition("/")
    if found := [(library, model) for library in known if model in known[library] and prefix in ("", library)]:
        return found
    if Path(name).suffix in (".pt", ".pth", ".ckpt", ".bin", ".safetensors"):
        raise InputError(f"backbone is a model's name, such as resnet50. Give the file {name!r} as weights.")
    libraries = [prefix] if prefix in known else list(known)
    names = sorted(other for library in libraries for other in known[library])
    if prefix and prefix not in known:
        parts = re.findall(r"[a-z]+\d*", re.sub(r"-(?=\d)", "", model.lower()))
        same = [other for other in known["timm"] if all(part in other for part in parts)]
        hint = f" Did you mean {min(same, key=len)!r}?" if same else ""
        raise InputError(
            f"backbone takes the models of timm and torchvision, and {name!r} names another library's.{hint} "
            "lesutil.leave_one_out takes a Hugging Face classifier as it is."
        )
    nearest = difflib.get_close_matches(model.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {(f'{prefix}/' if prefix in known else '') + nearest[0]!r}?" if nearest else ""
    raise InputError(
        f"Unknown backbone {name!r}.{hint} timm.list_pretrained() and torchvision.models.list_models() give the names."
    )


def _published(library: str, model: str) -> Backbone:
    try:
        with limited_silence():
            return _BUILDERS[library](model, pretrained=True)
    except Exception as error:  # each library passes on the errors of its own HTTP client
        raise_if_out_of_memory(error)
        if is_disk_full(error) or type(error) is InputError:
            raise
        raise _Unavailable(
            f"The weights of {library}/{model} could not be had ({reason(error)}). "
            "To use a local copy, give its path as the weights parameter."
        ) from None


def _from_file(candidates: Sequence[tuple[str, str]], file: str) -> Backbone:
    """The two libraries name the layers of one architecture differently, so the file decides between them."""
    weights, faults = read_checkpoint(file), []
    for library, model in candidates:
        backbone = _BUILDERS[library](model, pretrained=False)
        network = backbone.body[1]
        heads = getattr(network, "pretrained_cfg", {}).get("classifier") or ()
        try:
            load_body(network, weights, (*_HEADS, *([heads] if isinstance(heads, str) else heads)))
            return replace(backbone, name=f"{library}/{model} with the weights in {Path(file).name}")
        except ValueError as error:
            faults.append(f"{library}/{model} ({error})")
    raise InputError(
        f"The weights file {Path(file).name!r} does not fit {' or '.join(faults)}. Give its model's name as backbone."
    )


def _timm(model: str, pretrained: bool) -> Backbone:
    source = timm.models.get_pretrained_cfg(model)
    repository = (source.hf_hub_id if source else None) or ""
    name, overlay = f"timm/{model}", {}
    if pretrained and source and repository.startswith("timm/") and not source.hf_hub_filename:
        name, overlay = repository, {"file": hub_file(repository), "custom_load": False}
    network = timm.create_model(model, pretrained=pretrained, num_classes=0, pretrained_cfg_overlay=overlay)
    config = timm.data.resolve_model_data_config(network)
    body = nn.Sequential(Normalise(config["mean"], config["std"]), network)
    return Backbone(name, body.eval(), config["input_size"][-1])


def _torchvision(model: str, pretrained: bool) -> Backbone:
    published = torchvision.models.get_model_weights(model).DEFAULT
    # With published weights, these two rescale their inputs, and so do the models fine-tuned from them.
    options = {"transform_input": True, "init_weights": False} if model in ("googlenet", "inception_v3") else {}
    network = torchvision.models.get_model(model, weights=published if pretrained else None, progress=False, **options)
    for name in ("AuxLogits", "aux1", "aux2"):  # used only in training
        if hasattr(network, name):
            setattr(network, name, None)
    linear = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise InputError(f"torchvision/{model} does not end in a linear layer, so it cannot be a backbone.")
    network.set_submodule(linear[-1], nn.Identity())
    transform = published.transforms()
    body = nn.Sequential(Normalise(transform.mean, transform.std), network)
    return Backbone(f"torchvision/{model}", body.eval(), transform.crop_size[0])


_BUILDERS = {"timm": _timm, "torchvision": _torchvision}
