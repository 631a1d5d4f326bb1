"""A private copy of any model, as plain eager modules."""

import copy
import inspect
from collections.abc import Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from lesutil.base.errors import InputError, raise_if_out_of_memory, warn_of_doubt
from lesutil.inputs.modes import Function, Mode

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def checked_model(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        advice = " For a scikit-learn estimator or a training function, use lesutil.rerun."
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.{advice}")
    for name, part in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(part):
            raise InputError(
                f"The model has a lazy layer, whose parameter {name} is not initialised until the model has run. "
                "Call it on one batch first: model(inputs[:2])."
            )
    for name, weight in model.named_parameters():
        if weight.is_meta or weight.is_complex() or not weight.isfinite().all():
            raise InputError(f"The model's parameter {name} must hold finite real numbers, and does not.")
    return model


def private_copy(model: nn.Module) -> nn.Module:
    with _Detaching():
        try:
            private = copy.deepcopy(model)
        except Exception as error:  # whatever an attribute's own __reduce__ raises
            raise_if_out_of_memory(error)
            private = copy.deepcopy(model, {id(part): part for part in _uncopyable(model)})
    for old, new in zip(model.modules(), private.modules(), strict=False):
        if isinstance(new, torch.jit.ScriptModule):  # its copy has clones for parameters, which nothing would train
            for (name, weight), clone in zip(old.named_parameters(recurse=False), new.parameters(False), strict=True):
                setattr(new, name, nn.Parameter(clone.detach(), weight.requires_grad))
        if isinstance(new, nn.Embedding | nn.EmbeddingBag):  # the same gradients, in a form that every optimiser takes
            new.sparse = False
        if isinstance(new, nn.RNNBase):  # or cuDNN would warn, and pack the weights again at every call
            new.flatten_parameters()
        own = vars(new).get("forward")
        eager = inspect.unwrap(own) if own and hasattr(own, "_torchdynamo_orig_callable") else None
        if isinstance(eager, MethodType) and eager.__self__ is old:  # model.forward = torch.compile(model.forward)
            new.forward = MethodType(eager.__func__, new)
    return _unwrapped(private)


def has_gradient_hooks(model: nn.Module) -> bool:
    return any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in model.parameters())


def warn_of_gradient_hooks(model: nn.Module) -> None:
    if has_gradient_hooks(model):
        warn_of_doubt(
            "A parameter has a hook on its gradient, which this estimate leaves out. If it changes the gradient, as "
            "a mask does, use rerun with a Training."
        )


def copy_to_train(model: nn.Module) -> nn.Module:
    """With the hooks on its parameters' gradients, which a copy lacks."""
    private = private_copy(model)
    for old, new in zip(model.parameters(), private.parameters(), strict=False):
        if not old.requires_grad:
            continue
        for hook in (old._backward_hooks or {}).values():
            new.register_hook(hook)
        for hook in (old._post_accumulate_grad_hooks or {}).values():
            new.register_post_accumulate_grad_hook(hook)
    return private


def call_with(model: nn.Module, state: dict[str, Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`functional_call`, whose own tying of weights leaves a layer that has two names with the wrong ones."""
    named = (*model.named_parameters(), *model.named_buffers())
    given = {id(part): state[name] for name, part in named if name in state}
    places = {
        f"{prefix}.{name}".removeprefix("."): given[id(part)]
        for prefix, layer in model.named_modules()
        for name, part in (*layer._parameters.items(), *layer._buffers.items())
        if id(part) in given
    }
    return torch.func.functional_call(model, places, args, kwargs, tie_weights=False)


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers that compile it or spread it over devices."""
    if isinstance(module, _PARALLEL) or "_orig_mod" in module._modules:
        return _unwrapped(next(module.children()))
    for name, child in list(module._modules.items()):
        if child is not None and (inner := _unwrapped(child)) is not child:
            module._modules[name] = inner
    return module


def _uncopyable(model: nn.Module) -> list[Any]:
    """Attributes such as locks, open files and Python modules, which the copy then shares."""
    found, kept = [], {id(part): part for part in (*model.modules(), *model.parameters(), *model.buffers())}
    for value in (value for layer in model.modules() for value in vars(layer).values()):
        try:
            copy.deepcopy(value, dict(kept))
        except Exception:
            found.append(value)
    return found


class _Detaching(Mode):
    """deepcopy refuses a tensor that is part of a graph, such as the one that weight_norm or a saved activation is."""

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs)
