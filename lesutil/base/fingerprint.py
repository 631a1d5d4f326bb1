"""Digests of values, and of the code that they carry, from which cache keys are made."""

import copyreg
import dis
import functools
import hashlib
import importlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from lesutil.base.code_fingerprint import code_fingerprint

# Their names and versions stand for their code. All other code is read, wherever it is installed.
_LIBRARIES = {"torch", "torchvision", "numpy", "scipy", "sklearn", "pandas", "pyarrow", "joblib", "PIL", "tqdm"}
_LIBRARIES |= {"timm", "transformers", "peft", "accelerate", "einops", "xgboost", "lightgbm", "matplotlib", "IPython"}
_CODE = (FunctionType, MethodType, ModuleType, CodeType, type, functools.partial)
_PLAIN = (str, bytes, int, float, complex, range, slice, type(None), type(...), torch.dtype, torch.device)
_BOOKKEEPING = {"training", "_compiled_call_impl", "_flat_weight_refs", "_forward_hooks_with_kwargs"}
_BOOKKEEPING |= {"_forward_pre_hooks_with_kwargs", "_forward_hooks_always_called"}
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_STANDARD = sysconfig.get_path("stdlib")


class NoFingerprint(TypeError):
    """Something's content cannot be read, so a change to it could not be seen."""


def fingerprint(*values: object) -> str:
    """A digest by content. A function counts with all it reaches: helpers, globals, closure, defaults, attributes."""
    digest = hashlib.sha256()
    try:
        for chunk in _Reader().chunks(values):
            digest.update(chunk)
    except RecursionError:
        raise NoFingerprint("it is nested too deeply") from None
    return digest.hexdigest()


def is_library(module: str) -> bool:
    """Whether a module is Python's, a known library's or lesutil's, and so not the user's own."""
    return module.partition(".")[0] == "lesutil" or bool(_release(module))


class _Reader:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}  # holds each object, so that its id is not used again

    def chunks(self, value: Any) -> Iterator[bytes | memoryview]:
        if isinstance(value, _PLAIN):
            yield f"{value!r};".encode()
        elif type(value) in (list, tuple, torch.Size):
            yield f"sequence {len(value)}".encode()
            for item in value:
                yield from self.chunks(item)
        elif isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            # Users keep the digest of their images as `data_hash`, so a plain tensor's must never change.
            yield f"tensor {value.dtype} {tuple(value.shape)}{' trained' * value.requires_grad}".encode()
            flat = value.detach().cpu().to_dense().resolve_conj().contiguous().flatten()
            yield flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data  # one number may have any stride
            if public := {name: part for name, part in _plain_attributes(value).items() if not name.startswith("_")}:
                yield from self.chunks(public)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield f"array {value.dtype} {value.shape}".encode() + value.tobytes()
        elif type(value) is dict:
            yield from self.chunks(list(value.items()))
        elif isinstance(value, set | frozenset):
            yield from self.chunks(sorted(map(fingerprint, value)))
        elif id(value) in self._seen:
            yield f"again {self._seen[id(value)][0]}".encode()
        else:
            self._seen[id(value)] = len(self._seen), value
            yield from self.chunks(self._parts(value))

    def _parts(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, ModuleType):
            release = _release(value.__name__)  # the user's own may be handed on as a bag of settings
            named = {} if release else vars(value)
            return value.__name__, release, [(k, v) for k, v in named.items() if k[:2] != "__" and _is_plain(v)]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, torch.jit.ScriptModule):
            with suppress(RuntimeError):
                return value.save_to_buffer()
        elif isinstance(value, torch.nn.Module):
            state = {name: part for name, part in vars(value).items() if name not in _BOOKKEEPING}
            if not _release(type(value).__module__):  # the user's own layer, such as a loss, may read its mode
                state["training"] = value.training
            return type(value), [(k, list(v.values()) if k.endswith("_hooks") else v) for k, v in state.items()]
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            return [getattr(value, part, None) for part in ("__func__", "fget", "func")]
        elif hasattr(type(value), "what_counts"):  # ours that hold more than their results depend on
            return value.what_counts()
        elif isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None):
            return value.__module__, value.__qualname__
        elif isinstance(value, Mapping) and not hasattr(value, "__dict__"):
            return list(value.items())
        elif type(value).__module__ == "_thread":  # a lock
            return None
        else:
            return self._as_pickled(value)
        raise NoFingerprint("a scripted model that calls Python has no fingerprint")

    def _as_pickled(self, value: Any) -> Any:
        try:
            reduced = copyreg.dispatch_table.get(type(value), lambda given: given.__reduce_ex__(4))(value)
        except Exception:  # whatever an object's own __reduce__ raises
            raise NoFingerprint(f"a {type(value).__name__} has no fingerprint") from None
        if isinstance(reduced, str):  # pickled by name, as NumPy's functions and those under functools.cache are
            return reduced, getattr(value, "__wrapped__", None), _settings(value)
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        chooses_its_state = type(value).__getstate__ is not object.__getstate__
        if chooses_its_state and not _release(type(value).__module__):  # and may leave out a setting
            parts.append(_plain_attributes(value))
        return type(value), parts

    def _class(self, kind: type) -> Any:
        release = _release(kind.__module__)
        if release and not kind.__module__.startswith("lesutil"):
            # Its `forward` too, in case that has been replaced.
            return kind.__module__, kind.__qualname__, release, vars(kind).get("forward")
        return kind.__qualname__, release, kind.__bases__, _members(vars(kind), code_only=bool(release))

    def _function(self, function: FunctionType) -> Any:
        code, reached = function.__code__, {}
        release = _release(function.__globals__.get("__name__", ""))  # a decorator may have copied `__module__`
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                reached[name] = cell.cell_contents
        if release:
            closure = [part for part in reached.values() if callable(part) or isinstance(part, _PLAIN)]
            return code, release, closure, _settings(function)
        steps = list(_instructions(code))
        names = {step.argval for step in steps if isinstance(step.argval, str)}
        loaded = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        reached |= {name: function.__globals__[name] for name in loaded if name in function.__globals__}
        for step in (step for step in steps if step.opname == "IMPORT_NAME"):
            with suppress(ImportError, TypeError, ValueError):
                reached[f"import {step.argval}"] = importlib.import_module(step.argval)
        modules = [part for part in reached.values() if isinstance(part, ModuleType)]
        for module in modules:  # which grows, for `package.module.CONSTANT`
            used = {} if _release(module.__name__) else {k: part for k, part in vars(module).items() if k in names}
            reached |= {f"{module.__name__}.{key}": part for key, part in used.items()}
            modules += [part for part in used.values() if isinstance(part, ModuleType) and part not in modules]
        reached |= {"defaults": function.__defaults__, "named defaults": function.__kwdefaults__}
        reached["own attributes"] = {name: part for name, part in vars(function).items() if not name.startswith("__")}
        logs = _only_appended_to(steps)
        kept = {name: part for name, part in reached.items() if not (name in logs and type(part) is list)}
        return code, {name: _name_of(part) if isinstance(part, ModuleType) else part for name, part in kept.items()}


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    return isinstance(value, _PLAIN)


def _settings(owner: Any) -> dict[str, Any]:
    """What the user may have set on a library's object, such as a decorator's wrapper around their function.

    A private attribute that is not plain is the library's own.
    """
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: part for name, part in attributes if _is_plain(part) or not name.startswith("_")}


def _plain_attributes(owner: Any) -> dict[str, Any]:
    return {name: part for name, part in getattr(owner, "__dict__", {}).items() if _is_plain(part)}


def _name_of(module: ModuleType) -> tuple[str, str]:
    """For a module that a function names, since the function brings the parts of it that it uses."""
    return module.__name__, _release(module.__name__)


def _members(named: Mapping[str, Any], code_only: bool) -> list[tuple[str, Any]]:
    def counts(name: str, member: Any) -> bool:
        is_code = isinstance(member, (*_CODE, staticmethod, classmethod, property, functools.cached_property))
        return is_code or not (code_only or name.startswith(("__", "_abc_")) or hasattr(member, "__objclass__"))

    return [(name, member) for name, member in named.items() if counts(name, member)]


def _release(module: str) -> str:
    """What stands for the code of a library's module, or of one of ours. Empty for the user's."""
    top = module.partition(".")[0]
    if top == "lesutil":
        return code_fingerprint(module)
    if top in _LIBRARIES:
        return f"{top} {getattr(sys.modules.get(top), '__version__', '')}"
    # A file of the user's may bear the name of a standard module.
    file = getattr(sys.modules.get(top), "__file__", None) or _STANDARD
    return sys.version if top in sys.stdlib_module_names and file.startswith(_STANDARD) else ""


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _instructions(inner)


def _only_appended_to(steps: list[dis.Instruction]) -> set[str]:
    """The names of logs, such as a history of losses: they grow with every call, and no result depends on them."""
    loads = [(step.argval, after.argval) for step, after in pairwise(steps) if step.opname in _LOADS]
    return {name for name, _ in loads} - {name for name, then in loads if then not in ("append", "extend")}
