"""One checked copy of the caller's model, which every estimator works on."""

import copy
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.cache import Cache
from lesutil.base.device import block_size, require_memory
from lesutil.base.errors import FAILURES, InputError, blame, warn_of_doubt
from lesutil.base.fingerprint import NoFingerprint
from lesutil.inputs.convolution import MatmulConvolutions
from lesutil.inputs.copying import call_with, checked_model, private_copy
from lesutil.inputs.endings import Ending, ending_of, operations
from lesutil.inputs.loaders import Window
from lesutil.inputs.modes import Float64, Function, Mode, fetching_strays
from lesutil.inputs.rows import Inputs, Rows

_SAMPLES = 4
_LAYOUTS = (torch.channels_last, torch.contiguous_format)  # kept by number, since these cannot be pickled
_LARGEST_BATCH = 4096


class ModelFails(InputError):
    """The model itself raised."""


class Network:
    """The model in eval mode, in one dtype on one device, tried on a `window` of its inputs."""

    def __init__(
        self, model: nn.Module, window: Window, dtype: torch.dtype, device: torch.device, cache: Cache
    ) -> None:
        self.dtype, self.device, self._has_warned = dtype, device, False
        self._layout: int
        self._cast: tuple[int, ...]  # the places of the whole-number inputs that are features, and no indices
        size = dtype.itemsize * sum(part.numel() for part in (*checked_model(model).parameters(), *model.buffers()))
        require_memory(3 * size, device, "Working on a copy of the model", "Use a smaller one, or the CPU.")
        group = max(window.rows.groups, key=len)
        self.samples = group[torch.linspace(0, len(group) - 1, min(_SAMPLES, len(group))).long()]
        self.model = _for_eval(private_copy(model)).to(device).to(dtype)
        self._key = cache.key(self.model)  # before it has run, and so before it can have kept anything
        self._find_a_way_to_run({id(weight) for weight in model.parameters()})
        self._require_independent_rows()
        if window.together:
            self._compare_with_loader(window.rows, *window.together)

    @property
    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    @property
    def trained_layers(self) -> int:
        return sum(weight.ndim > 1 for weight in self.trainable.values())

    @cached_property
    def ending(self) -> Ending:
        """Whether the outputs are logits, probabilities or their logarithms."""

        def run(model: nn.Module) -> Tensor:
            other = copy.copy(self)
            other.model = model
            return other(self.samples)

        return ending_of(self.model, run, self.sample_outputs)

    @cached_property
    def has_reentrant_checkpoint(self) -> bool:
        """Whether the backward pass calls itself, which `autograd.grad` cannot follow."""
        with torch.enable_grad():
            return "CheckpointFunctionBackward" in operations(self(self.samples))

    @cached_property
    def bypasses_given_parameters(self) -> bool:
        """Whether it reaches a weight by a second name, as in a plain list, where no other can be put in its place."""
        detached = {name: weight.detach() for name, weight in self.trainable.items()}
        with torch.enable_grad():
            return self(self.samples, detached).requires_grad

    def describe_trainable(self) -> str:
        some, every = (sum(p.numel() for p in parts) for parts in (self.trainable.values(), self.model.parameters()))
        return (
            f"all {every:,} parameters"
            if some == every
            else f"the {some:,} of {every:,} parameters that are not frozen"
        )

    def lay_out(self, model: nn.Module) -> None:
        """Put the kernels of this copy in the fastest layout that the model can run in."""
        for weight in (weight for weight in model.parameters() if weight.ndim == 4):
            weight.data = weight.data.clone(memory_format=_LAYOUTS[self._layout])

    def twin(self) -> "Network":
        """The same network, with weights of its own."""
        twin = copy.copy(self)
        twin.model = private_copy(self.model)
        return twin

    def __call__(self, inputs: Inputs, parameters: dict[str, Tensor] | None = None) -> Tensor:
        """The outputs, with these parameters in place of the model's own."""
        return self.forward(inputs, parameters).reshape(len(inputs), *self.output_shape)  # models may squeeze

    def outputs(self, rows: Rows, chosen: Tensor | None = None) -> Tensor:
        """The outputs for any number of rows."""
        return rows.apply(self, self.batch_size(rows), chosen)

    def batch_size(self, rows: Rows) -> int:
        """Bounded by what a forward pass makes, which for attention grows as the square of a row's length."""
        return min(block_size(self.bytes_a_row * self.growth(rows) ** 2, self.device, 128e6), _LARGEST_BATCH)

    def growth(self, rows: Rows) -> float:
        """How many times as long as a sample the longest of these rows is."""
        return max(1, max(map(_numbers_a_row, rows.groups)) / _numbers_a_row(self.samples))

    def prepared(self, inputs: Inputs) -> Inputs:
        """On the device, and in the type that the model takes. A copy, since a model may write on its inputs."""
        places = count()

        def convert(part: Tensor) -> Tensor:
            is_number = next(places) in self._cast or part.is_floating_point()
            return part.to(self.device, self.dtype if is_number else None, copy=True)

        return inputs.map(convert)

    def forward(self, inputs: Inputs, parameters: dict[str, Tensor] | None = None) -> Tensor:
        """What the model returns, as it shapes it."""
        batch = self.prepared(inputs)
        with ExitStack() as modes:
            modes.enter_context(fetching_strays(self.device))
            modes.enter_context(torch.jit.optimized_execution(False))
            if "torch._dynamo" in sys.modules:
                modes.enter_context(torch.compiler.set_stance("force_eager"))
            if self.dtype == torch.float64:
                if parameters is None:
                    modes.enter_context(MatmulConvolutions(_LAYOUTS[self._layout]))
                modes.enter_context(Float64())
            try:
                if parameters is None:
                    output = self.model(*batch.args, **batch.kwargs)
                else:
                    output = call_with(self.model, parameters, batch.args, batch.kwargs)
            except FAILURES as error:
                size = "one example, with " * (len(inputs) == 1 and not inputs.is_opaque)
                raise ModelFails(blame(f"The model fails on a batch of {size}{inputs.describe()}", error)) from error
        return logits_of(output)

    def what_counts(self) -> object:
        """For a cache key. The rounded outputs stand for anything that the model reads and a fingerprint cannot."""
        if self._key is None:
            raise NoFingerprint("")  # which has been said
        return self._key, self.sample_outputs.bfloat16()

    def class_order(self, labels: Iterable[str]) -> list[str] | None:
        """Where the model's configuration names all of these classes."""
        by_number = getattr(getattr(self.model, "config", None), "id2label", None) or {}
        return [by_number[number] for number in sorted(by_number)] if set(labels) <= set(by_number.values()) else None

    def warn_of_unmasked_padding(self, rows: Rows) -> None:
        """For a Hugging Face model that is given padded tokens and no mask."""
        pad: Any = getattr(getattr(self.model, "config", None), "pad_token_id", None)
        for inputs in rows.groups if isinstance(pad, int) and not self._has_warned else ():
            tokens = inputs.kwargs.get("input_ids", inputs.args[0] if len(inputs.args) == 1 else None)
            if "attention_mask" in inputs.kwargs or not isinstance(tokens, Tensor) or not tokens.eq(pad).any():
                continue
            padded = inputs[tokens.eq(pad).flatten(1).any(1).nonzero()[:_SAMPLES, 0]]
            mask = (padded.args[0] if padded.args else padded.kwargs["input_ids"]).ne(pad).long()
            with suppress(InputError):  # it takes no mask
                masked = Inputs(padded.args, padded.kwargs | {"attention_mask": mask}, padded.is_opaque)
                self._has_warned = self._differ(self.forward(masked), self.forward(padded))
            if self._has_warned:
                message = "The inputs hold padding but no attention_mask, so the model reads the padding as text. "
                warn_of_doubt(f"{message}Give batches as mappings that hold it.")
            return

    def _find_a_way_to_run(self, originals: set[int]) -> None:
        """Channels last is faster, but not for a model that calls `view`. Whole numbers may be indices, or features."""
        failures = []
        whole = [place for place, part in enumerate(self.samples.tensors) if not part.is_floating_point()]
        casts = dict.fromkeys([(), tuple(whole), *((place,) for place in whole)])
        has_maps = any(weight.ndim == 4 for weight in self.model.parameters())
        for layout in range(not has_maps, 2):
            self._layout = layout
            self.lay_out(self.model)
            for cast in casts:
                self._cast = cast
                try:
                    with Meter(originals) as meter:
                        outputs = self.forward(self.samples)
                    return self._learn(outputs, meter)
                except ModelFails as error:
                    failures.append(error)
        raise failures[-len(casts)]

    def _learn(self, outputs: Tensor, meter: "Meter") -> None:
        size = len(self.samples)
        if size == 1 and outputs.shape[:1] != (1,):
            outputs = outputs[None]
        if outputs.shape[:1] != (size,):
            raise InputError(
                f"The model must give a row for each example, and gives {tuple(outputs.shape)} for {size}."
            )
        if meter.met_an_original:
            raise InputError(
                "The model reaches its own layers through a closure or a global, so a copy of it cannot be measured. "
                "Let its forward and its hooks use `self`, or the module that they are given."
            )
        self.output_shape, self.sample_outputs = outputs.shape[1:], outputs
        is_scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in self.model.modules())
        unseen = 200 * is_scripted * self.dtype.itemsize * _numbers_a_row(self.samples)  # about a ResNet's
        self.bytes_a_row = meter.bytes / size + unseen

    def _require_independent_rows(self) -> None:
        size = len(self.samples)
        for rows in (torch.arange(1), torch.arange(size).flip(0)[: max(2, size - 1)], torch.arange(min(2, size))):
            with suppress(ModelFails):  # it may need two rows, or its rows sorted
                if self._differ(self(self.samples[rows]), self.sample_outputs[rows]):
                    raise InputError(
                        "In eval mode, the model's output for an example is random or depends on the rest of its "
                        "batch. Look for dropout that ignores `self.training`, batch normalisation without running "
                        "statistics, or a sort by length that is not undone."
                    )

    def _compare_with_loader(self, rows: Rows, chosen: Tensor, together: Inputs) -> None:
        alone = self.outputs(rows, chosen).reshape(len(chosen), -1)
        batched = self.forward(together).reshape(len(chosen), -1)
        nearest = torch.stack([(batched - row).norm(dim=1).argmin() for row in alone])  # the function may sort
        if self._differ(batched[nearest], alone):
            warn_of_doubt(
                "In the loader's batches, the model's output for an example depends on the other rows: most often it "
                "reads padding that has no mask. These values are for each example collated by itself, unpadded."
            )

    def _differ(self, some: Tensor, others: Tensor) -> bool:
        return bool((some - others).norm() > torch.finfo(self.dtype).eps ** 0.5 * self.sample_outputs.norm())


def logits_of(output: Any) -> Tensor:
    output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if type(output) is tuple and len(output) == 1:  # a Hugging Face model with return_dict=False
        output = output[0]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        raise InputError("The model must return one floating-point tensor, or an object with `.logits`. Wrap it.")
    return output


def _numbers_a_row(inputs: Inputs) -> float:
    return max(1, sum(part.numel() for part in inputs.tensors) / len(inputs))


def _for_eval(model: nn.Module) -> nn.Module:
    model.eval()  # on its own line, as an overridden `train` may return nothing
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these in train mode only
            layer.train().dropout = 0.0
    return model


class Meter(Mode):
    """Adds up the sizes of the new tensors that a forward pass makes, and sees whose weights it uses."""

    def __init__(self, originals: Collection[int] = ()) -> None:
        super().__init__()
        self._originals, self.bytes, self.met_an_original = originals, 0, False

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.met_an_original |= any(id(part) in self._originals for part in args)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result._base is None and not any(result is given for given in args):
            self.bytes += result.numel() * result.element_size()
        return result
