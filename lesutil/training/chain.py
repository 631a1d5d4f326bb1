"""The gradients of a stack of sequential networks, as batched products with no graph.

Between layers, values are runs x features x batch, or runs x channels x height x width x batch. With the batch
innermost, a convolution's patches are long runs of memory. Inputs that all the runs share have a first axis of 1.
"""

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
_ROOM: WeakKeyDictionary[nn.Module, dict[tuple[object, ...], Tensor]] = WeakKeyDictionary()
# A layer gives its outputs, and a function from their gradient, which it may overwrite, to that of its inputs.
Passed = tuple[Tensor, Callable[[Tensor], Tensor]]


class _Place(NamedTuple):
    """What a layer works with in one step."""

    name: str
    state: Weights
    gradients: Weights  # which it adds to
    keep: Tensor  # runs x batch
    kept_room: dict[tuple[object, ...], Tensor]
    is_first: bool  # so that nobody needs its inputs' gradient
    is_spare: bool  # nobody needs its inputs again

    def own(self, key: str) -> Tensor:
        return self.state[f"{self.name}.{key}"]

    def give(self, key: str, gradient: Tensor) -> None:
        self.gradients[f"{self.name}.{key}"] = gradient.view_as(self.own(key))

    def room(self, purpose: str, shape: Sequence[int], like: Tensor) -> Tensor:
        """Zeros at first, and then as the last step left it."""
        if (key := (self.name, purpose, *shape)) not in self.kept_room:
            self.kept_room[key] = like.new_zeros(shape)
        return self.kept_room[key]

    def product(self, purpose: str, left: Tensor, right: Tensor) -> Tensor:
        out = self.room(purpose, (*left.shape[:2], right.shape[2]), left)
        if len(right) > 1:
            return torch.bmm(left, right, out=out)
        if right.shape[1] > 8 * right.shape[2]:  # a narrow result is quicker by columns, but fused Adam reads by rows
            return out.copy_(torch.mm(right[0].T, left.flatten(0, 1).T).T.view_as(out))
        return torch.mm(left.flatten(0, 1), right[0], out=out.flatten(0, 1)).view_as(out)


def _linear(layer: nn.Linear | nn.Conv2d, x: Tensor, place: _Place) -> Passed:
    weight = place.own("weight").flatten(2)
    y = place.product("outputs", weight, x)
    if layer.bias is not None:
        y.add_(place.own("bias")[:, :, None])

    def pull_back(slopes: Tensor) -> Tensor:
        place.give("weight", place.product("gradient", slopes, x.mT))
        if layer.bias is not None:
            place.give("bias", slopes.sum(2))
        return slopes if place.is_first else place.product("slopes", weight.mT, slopes)

    return y, pull_back


def _convolution(layer: nn.Conv2d, x: Tensor, place: _Place) -> Passed:
    """A linear layer on patches. Their padding is never written, so it stays 0."""
    sizes, taps = _windows(layer, x)
    patches = place.room("patches", (*x.shape[:2], *layer.kernel_size, *sizes, x.shape[4]), x)
    for tap, outputs, pixels in taps:
        patches[:, :, *tap, *outputs] = x[:, :, *pixels]
    y, of_patches = _linear(layer, patches.flatten(4).flatten(1, 3), place)

    def pull_back(slopes: Tensor) -> Tensor:
        slopes = of_patches(slopes.flatten(2))
        if place.is_first:
            return slopes
        slopes, folded = slopes.view_as(patches), place.room("folded", x.shape, x).zero_()
        for tap, outputs, pixels in taps:
            folded[:, :, *pixels].add_(slopes[:, :, *tap, *outputs])
        return folded

    return y.unflatten(2, patches.shape[4:]), pull_back


def _windows(layer: nn.Conv2d | nn.MaxPool2d, x: Tensor) -> tuple[list[int], list[Any]]:
    """The height and width of the outputs, and what `_taps` gives, for both axes at once."""
    options = [
        each if isinstance(each, tuple) else (each, each) for each in (layer.kernel_size, layer.stride, layer.padding)
    ]
    axes = list(zip(x.shape[2:4], *options, strict=True))
    sizes = [(size + 2 * padding - taps) // stride + 1 for size, taps, stride, padding in axes]
    each = (_taps(outputs, *axis) for outputs, axis in zip(sizes, axes, strict=True))
    return sizes, [tuple(zip(*pair, strict=True)) for pair in product(*each)]


def _taps(outputs: int, size: int, taps: int, stride: int, padding: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each tap of a kernel, the outputs for which it meets a pixel, and those pixels."""
    for tap in range(taps):
        first, last = max(0, -((tap - padding) // stride)), min(outputs - 1, (size - 1 + padding - tap) // stride)
        if first <= last:
            start, end = (output * stride + tap - padding for output in (first, last))
            yield tap, slice(first, last + 1), slice(start, end + 1, stride)


def _batch_norm(layer: nn.BatchNorm2d, x: Tensor, place: _Place) -> Passed:
    """As `MaskedBatchNorm`. A row that is not kept comes out as the bias, and its slopes are 0."""
    maps = x.view(*x.shape[:2], -1, x.shape[-1])
    keep = place.keep.to(x.dtype)[:, None].expand(-1, maps.shape[2], -1).reshape(len(x), 1, -1)
    maps, count = maps.flatten(2), keep.sum(2, keepdim=True)
    mean = (maps @ keep.mT) / count
    centred = torch.sub(maps, mean, out=place.room("centred", maps.shape, x)).mul_(keep)
    variance = centred.norm(dim=2, keepdim=True).square_() / count
    for key, seen in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
        place.own(key).lerp_(seen[:, :, 0], layer.momentum or 0)
    place.own("num_batches_tracked").add_(1)
    inverse = variance.add_(layer.eps).rsqrt_()
    scale, y = inverse * place.own("weight")[:, :, None], place.room("outputs", maps.shape, x)
    torch.mul(centred, scale, out=y).add_(place.own("bias")[:, :, None])

    def pull_back(slopes: Tensor) -> Tensor:
        slopes = slopes.view_as(centred)
        total = slopes.sum(2, keepdim=True)
        along = torch.mul(slopes, centred, out=y).sum(2, keepdim=True).mul_(inverse)
        place.give("bias", total)
        place.give("weight", along)
        slopes.addcmul_(centred, along * inverse / count, value=-1).baddbmm_(total / count, keep, alpha=-1)
        return slopes.mul_(scale).view_as(x)

    return y.view_as(x), pull_back


def _max_pool(layer: nn.MaxPool2d, x: Tensor, place: _Place) -> Passed:
    sizes, taps = _windows(layer, x)
    shape, (first, *others) = (*x.shape[:2], *sizes, x.shape[4]), (x[:, :, *pixels] for _, _, pixels in taps)
    y = place.room("outputs", shape, x).copy_(first)
    for other in others:
        y.clamp_(min=other)

    def pull_back(slopes: Tensor) -> Tensor:
        spread, taken = place.room("slopes", x.shape, x), place.room("taken", shape, x)
        if len(taps) * y.numel() < x.numel():  # some pixels lie in no window
            spread.zero_()
        for _, _, pixels in taps:  # of equal pixels the first takes it all, as in torch
            torch.mul(torch.eq(x[:, :, *pixels], y, out=taken), slopes, out=spread[:, :, *pixels])
            slopes.sub_(spread[:, :, *pixels])
        return spread

    return y, pull_back


def _gelu(layer: nn.GELU, x: Tensor, place: _Place) -> Passed:
    kind = {"approximate": layer.approximate}
    y = _aten.gelu(x, **kind, out=place.room("outputs", x.shape, x))
    return y, lambda slopes: _aten.gelu_backward(slopes, x, **kind, grad_input=slopes)


def _activation(in_place: Callable[[Tensor], Tensor], backward: Any, *more: float) -> Callable[..., Passed]:
    """One whose slope follows from its output."""

    def passed(layer: nn.Module, x: Tensor, place: _Place) -> Passed:
        y = in_place(x if place.is_spare else x.clone())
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
    """If it is a sequence of these layers, all trained, and with their usual options."""
    layers = list(model) if type(model) is nn.Sequential else []
    kinds = [type(layer) for layer in layers if type(layer) is not nn.Flatten]
    is_chain = (
        kinds[:1] in ([nn.Linear], [nn.Conv2d])
        and all(map(_is_served, layers))
        and len(layers) == len(list(model.children()))
        and all(weight.requires_grad for weight in model.parameters())
    )
    normalises = has_batch_norm(model)

    def outputs(
        model: nn.Module, state: Weights, keep: Tensor, x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], Weights]] | None:
        if normalises and (not keep.is_cpu or keep.sum(1).min() < 2):  # to ask that would make a GPU wait
            return None
        x = (x[None] if x.ndim == len(row_shape) + 1 else x).movedim(1, -1)
        return _outputs(model, state, keep, x.contiguous() if kinds[0] is nn.Conv2d else x)

    return ByHand(outputs, 0) if is_chain else None


def _is_served(layer: nn.Module) -> bool:
    options = vars(layer)
    if type(layer) is nn.MaxPool2d and (layer.stride != layer.kernel_size or layer.padding):
        return False
    is_usual = all(options.get(name, usual) in (usual, (usual, usual)) for name, usual in _OPTIONS.items())
    is_usual &= not isinstance(options.get("padding"), str) and options.get("momentum", 0) is not None
    return type(layer) in _LAYERS and is_usual and (layer.training or not list(layer.buffers()))


def _outputs(model: nn.Module, state: Weights, keep: Tensor, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Weights]]:
    gradients, room, is_spare = Weights(), _ROOM.setdefault(model, {}), False
    ways_back: list[Callable[[Tensor], Tensor]] = []
    for name, layer in model.named_children():
        x, back = _LAYERS[type(layer)](layer, x, _Place(name, state, gradients, keep, room, not ways_back, is_spare))
        if (is_spare := type(layer) in _TRAINED) or ways_back:
            ways_back.append(back)

    def pull_back(slopes: Tensor) -> Weights:
        slopes = slopes.mT
        for back in reversed(ways_back):
            slopes = back(slopes)
        return gradients

    return x.mT, pull_back
