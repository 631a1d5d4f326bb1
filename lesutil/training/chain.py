"""The gradients of a stack of sequential networks, as batched products with no graph.

Between layers, values are runs x features x batch, or runs x channels x height x width x batch. With the batch
innermost, a convolution's patches are long runs of memory. Inputs that all the runs share have a first axis of 1.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lesutil.training.layers import has_batch_norm
from lesutil.training.stack import ByHand, Weights

_aten = torch.ops.aten
# Fresh memory for a stack's activations costs more than the arithmetic. So each step reuses that of the one before,
# which is kept for as long as the stack's own copy of the model.
_BUFFERS: WeakKeyDictionary[nn.Module, dict[tuple[object, ...], Tensor]] = WeakKeyDictionary()
# A layer gives its outputs, and a function from their gradient, which it may overwrite, to that of its inputs.
Passed = tuple[Tensor, Callable[[Tensor], Tensor]]


class _Tap(NamedTuple):
    """One entry of a kernel. Each field has an item for each axis of the image."""

    place: tuple[Any, ...]  # in the kernel
    outputs: tuple[slice, ...]  # for which it meets a pixel, and not padding
    pixels: tuple[slice, ...]  # that it meets there


class _Place(NamedTuple):
    """What a layer works with in one step."""

    name: str
    state: Weights
    gradients: Weights  # which it adds to
    keep: Tensor  # runs x batch
    buffers: dict[tuple[object, ...], Tensor]
    is_first: bool  # so that nobody needs its inputs' gradient
    may_overwrite: bool  # nobody needs its inputs again

    def own(self, key: str) -> Tensor:
        """The layer's parameter or buffer of this name, for every run."""
        return self.state[f"{self.name}.{key}"]

    def set_gradient(self, key: str, gradient: Tensor) -> None:
        self.gradients[f"{self.name}.{key}"] = gradient.view_as(self.own(key))

    def buffer(self, purpose: str, shape: Sequence[int], like: Tensor) -> Tensor:
        """Memory that the layer reuses at every step: zeros at first, and then as the last step left it."""
        key = (self.name, purpose, *shape)
        if key not in self.buffers:
            self.buffers[key] = like.new_zeros(shape)
        return self.buffers[key]

    def product(self, purpose: str, left: Tensor, right: Tensor) -> Tensor:
        """`left @ right` for each run, in reused memory. If the runs share `right`, that is one large product."""
        out = self.buffer(purpose, (*left.shape[:2], right.shape[2]), left)
        if len(right) > 1:
            return torch.bmm(left, right, out=out)
        (shared,) = right
        depth, width = shared.shape
        if depth > 8 * width:  # a narrow result is quicker by columns, but fused Adam reads by rows
            return out.copy_(torch.mm(shared.T, left.flatten(0, 1).T).T.view_as(out))
        return torch.mm(left.flatten(0, 1), shared, out=out.flatten(0, 1)).view_as(out)


def _linear(layer: nn.Linear | nn.Conv2d, x: Tensor, place: _Place) -> Passed:
    weight = place.own("weight").flatten(2)
    y = place.product("outputs", weight, x)
    if layer.bias is not None:
        y.add_(place.own("bias")[:, :, None])

    def pull_back(slopes: Tensor) -> Tensor:
        place.set_gradient("weight", place.product("gradient", slopes, x.mT))
        if layer.bias is not None:
            place.set_gradient("bias", slopes.sum(2))
        return slopes if place.is_first else place.product("slopes", weight.mT, slopes)

    return y, pull_back


def _convolution(layer: nn.Conv2d, x: Tensor, place: _Place) -> Passed:
    """A linear layer on patches. Their padding is never written, so it stays 0."""
    sizes, taps = _windows(layer, x)
    runs, channels, _, _, batch = x.shape
    patches = place.buffer("patches", (runs, channels, *layer.kernel_size, *sizes, batch), x)
    for tap in taps:
        patches[:, :, *tap.place, *tap.outputs] = x[:, :, *tap.pixels]
    y, of_patches = _linear(layer, patches.flatten(4).flatten(1, 3), place)

    def pull_back(slopes: Tensor) -> Tensor:
        slopes = of_patches(slopes.flatten(2))
        if place.is_first:
            return slopes
        slopes = slopes.view_as(patches)
        folded = place.buffer("folded", x.shape, x).zero_()
        for tap in taps:
            folded[:, :, *tap.pixels].add_(slopes[:, :, *tap.place, *tap.outputs])
        return folded

    return y.unflatten(2, (*sizes, batch)), pull_back


def _windows(layer: nn.Conv2d | nn.MaxPool2d, x: Tensor) -> tuple[list[int], list[_Tap]]:
    """The height and width of the outputs, and the kernel's taps."""
    kernel, strides, paddings = map(_pair, (layer.kernel_size, layer.stride, layer.padding))
    sizes, taps_by_axis = [], []
    for size, taps, stride, padding in zip(x.shape[2:4], kernel, strides, paddings, strict=True):
        outputs = (size + 2 * padding - taps) // stride + 1
        sizes.append(outputs)
        taps_by_axis.append(list(_taps_on_one_axis(outputs, size, taps, stride, padding)))
    return sizes, [
        _Tap(down.place + across.place, down.outputs + across.outputs, down.pixels + across.pixels)
        for down, across in product(*taps_by_axis)
    ]


def _pair(option: Any) -> tuple[int, ...]:
    return option if isinstance(option, tuple) else (option, option)


def _taps_on_one_axis(outputs: int, size: int, taps: int, stride: int, padding: int) -> Iterator[_Tap]:
    """At output o, a tap lies on pixel o * stride + tap - padding. Those that meet only padding are left out."""
    for tap in range(taps):
        offset = tap - padding
        first = max(0, math.ceil(-offset / stride))
        last = min(outputs - 1, (size - 1 - offset) // stride)
        if first <= last:
            pixels = slice(first * stride + offset, last * stride + offset + 1, stride)
            yield _Tap((tap,), (slice(first, last + 1),), (pixels,))


def _batch_norm(layer: nn.BatchNorm2d, x: Tensor, place: _Place) -> Passed:
    """As `MaskedBatchNorm`. A row that is not kept comes out as the bias, and its slopes are 0."""
    maps = x.view(*x.shape[:2], -1, x.shape[-1])
    keep = place.keep.to(x.dtype)[:, None].expand(-1, maps.shape[2], -1).reshape(len(x), 1, -1)
    maps = maps.flatten(2)  # runs x channels x (positions and batch)
    count = keep.sum(2, keepdim=True)
    mean = (maps @ keep.mT) / count
    centred = torch.sub(maps, mean, out=place.buffer("centred", maps.shape, x)).mul_(keep)
    variance = centred.norm(dim=2, keepdim=True).square_() / count
    for key, seen in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
        place.own(key).lerp_(seen[:, :, 0], layer.momentum or 0)
    place.own("num_batches_tracked").add_(1)
    inverse = variance.add_(layer.eps).rsqrt_()
    scale = inverse * place.own("weight")[:, :, None]
    y = place.buffer("outputs", maps.shape, x)
    torch.mul(centred, scale, out=y).add_(place.own("bias")[:, :, None])

    def pull_back(slopes: Tensor) -> Tensor:
        slopes = slopes.view_as(centred)
        of_bias = slopes.sum(2, keepdim=True)
        of_weight = torch.mul(slopes, centred, out=y).sum(2, keepdim=True).mul_(inverse)
        place.set_gradient("bias", of_bias)
        place.set_gradient("weight", of_weight)
        # Each input also moves the batch's variance, and its mean.
        slopes.addcmul_(centred, of_weight * inverse / count, value=-1)
        slopes.baddbmm_(of_bias / count, keep, alpha=-1)
        return slopes.mul_(scale).view_as(x)

    return y.view_as(x), pull_back


def _max_pool(layer: nn.MaxPool2d, x: Tensor, place: _Place) -> Passed:
    sizes, taps = _windows(layer, x)
    runs, channels, _, _, batch = x.shape
    shape = (runs, channels, *sizes, batch)
    first, *others = (x[:, :, *tap.pixels] for tap in taps)
    y = place.buffer("outputs", shape, x).copy_(first)
    for other in others:
        y.clamp_(min=other)

    def pull_back(slopes: Tensor) -> Tensor:
        spread = place.buffer("slopes", x.shape, x)
        is_largest = place.buffer("is largest", shape, x)
        if len(taps) * y.numel() < x.numel():  # some pixels lie in no window
            spread.zero_()
        for tap in taps:
            torch.eq(x[:, :, *tap.pixels], y, out=is_largest)
            taken = torch.mul(is_largest, slopes, out=spread[:, :, *tap.pixels])
            slopes.sub_(taken)  # of equal pixels the first takes it all, as in torch
        return spread

    return y, pull_back


def _gelu(layer: nn.GELU, x: Tensor, place: _Place) -> Passed:
    kind = {"approximate": layer.approximate}
    y = _aten.gelu(x, **kind, out=place.buffer("outputs", x.shape, x))
    return y, lambda slopes: _aten.gelu_backward(slopes, x, **kind, grad_input=slopes)


def _activation(in_place: Callable[[Tensor], Tensor], backward: Any, *more: float) -> Callable[..., Passed]:
    """The function for an activation whose slope follows from its output."""

    def passed(layer: nn.Module, x: Tensor, place: _Place) -> Passed:
        y = in_place(x if place.may_overwrite else x.clone())
        return y, lambda slopes: backward(slopes, y, *more, grad_input=slopes)

    return passed


_LAYERS: dict[type, Callable[..., Passed]] = {
    nn.Linear: _linear,
    nn.Conv2d: _convolution,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.MaxPool2d: _max_pool,
    nn.Flatten: lambda layer, x, place: (x.flatten(1, -2), lambda slopes: slopes.view_as(x)),
    nn.GELU: _gelu,
    nn.ReLU: _activation(Tensor.relu_, _aten.threshold_backward, 0),
    nn.Tanh: _activation(Tensor.tanh_, _aten.tanh_backward),
    nn.Sigmoid: _activation(Tensor.sigmoid_, _aten.sigmoid_backward),
}
_TRAINED = (nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d)
_OPTIONS = {"groups": 1, "dilation": 1, "padding_mode": "zeros", "ceil_mode": False, "start_dim": 1, "end_dim": -1}
_OPTIONS |= {"affine": True, "track_running_stats": True}


def as_chain(model: nn.Module, row_shape: torch.Size) -> ByHand | None:
    """The model's gradients by hand, if it is a sequence of these layers, all trained, with their usual options."""
    if type(model) is not nn.Sequential:
        return None
    first_kind = next((type(layer) for layer in model if type(layer) is not nn.Flatten), None)
    repeats_a_layer = len(model) != len(list(model.children()))
    is_all_trained = all(weight.requires_grad for weight in model.parameters())
    if first_kind not in (nn.Linear, nn.Conv2d) or repeats_a_layer or not is_all_trained:
        return None
    if not all(map(_is_served, model)):
        return None
    normalises = has_batch_norm(model)

    def outputs(
        model: nn.Module, state: Weights, keep: Tensor, x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], Weights]] | None:
        # BatchNorm needs two rows in every run. To count them would make a GPU wait.
        if normalises and (not keep.is_cpu or keep.sum(1).min() < 2):
            return None
        is_shared = x.ndim == len(row_shape) + 1
        if is_shared:
            x = x[None]
        x = x.movedim(1, -1)
        return _outputs(model, state, keep, x.contiguous() if first_kind is nn.Conv2d else x)

    return ByHand(outputs, axis=0)


def _is_served(layer: nn.Module) -> bool:
    """Whether a function of this file does exactly what the layer does."""
    if type(layer) not in _LAYERS:
        return False
    if type(layer) is nn.MaxPool2d and (layer.stride != layer.kernel_size or layer.padding):
        return False
    options = vars(layer)
    is_usual = all(options.get(name, usual) in (usual, (usual, usual)) for name, usual in _OPTIONS.items())
    pads_by_name = isinstance(options.get("padding"), str)  # such as "same"
    averages_every_batch = "momentum" in options and options["momentum"] is None
    has_frozen_statistics = not layer.training and bool(list(layer.buffers()))
    return is_usual and not (pads_by_name or averages_every_batch or has_frozen_statistics)


def _outputs(model: nn.Module, state: Weights, keep: Tensor, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Weights]]:
    """The forward pass, and the function that takes the outputs' gradient back to the weights."""
    gradients: Weights = {}
    buffers = _BUFFERS.setdefault(model, {})
    ways_back: list[Callable[[Tensor], Tensor]] = []
    follows_trained = False  # a trained layer does not need its own outputs for the way back
    for name, layer in model.named_children():
        place = _Place(name, state, gradients, keep, buffers, is_first=not ways_back, may_overwrite=follows_trained)
        x, back = _LAYERS[type(layer)](layer, x, place)
        follows_trained = type(layer) in _TRAINED
        if follows_trained or ways_back:  # nothing before the first trained layer needs a gradient
            ways_back.append(back)

    def pull_back(slopes: Tensor) -> Weights:
        slopes = slopes.mT
        for back in reversed(ways_back):
            slopes = back(slopes)
        return gradients

    return x.mT, pull_back
