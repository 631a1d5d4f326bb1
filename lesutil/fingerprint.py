"""Digests of values and of code, from which cache keys are made."""

import ast
import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

_PACKAGE = Path(__file__).parent
# No result depends on these, so a change to one need not cost anyone a training run.
_PLUMBING = {"cache", "device", "errors", "files", "fingerprint", "float64_speed", "progress"}


def fingerprint(*values: object) -> str:
    """A digest of tensors, modules, dataclasses, containers and plain values, by content."""
    digest = hashlib.sha256()
    for chunk in _chunks(values):
        digest.update(chunk)
    return digest.hexdigest()


def _chunks(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, torch.Tensor):
        yield f"tensor {value.dtype} {tuple(value.shape)}".encode()
        flat = value.detach().cpu().contiguous().flatten()
        yield flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data  # a single number may have any stride
    elif isinstance(value, torch.nn.Module):
        trainable = [parameter.requires_grad for parameter in value.parameters()]
        yield from _chunks((repr(value), trainable, [*value.parameters(), *value.buffers()]))
    elif dataclasses.is_dataclass(value):
        yield from _chunks({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    elif isinstance(value, Mapping):
        yield from _chunks(list(value.items()))
    elif isinstance(value, list | tuple | range):
        yield f"sequence {len(value)}".encode()
        for item in value:
            yield from _chunks(item)
    elif value is None or isinstance(value, str | bytes | int | float | torch.dtype):
        yield f"{value!r};".encode()
    else:
        raise TypeError(f"A {type(value).__name__} has no fingerprint.")


@functools.cache
def code_fingerprint(module: str) -> str:
    """A digest of a lesutil module and of those it imports, blind to comments, docstrings and layout."""
    found: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = _PACKAGE.parent / f"{name.replace('.', '/')}.py"
        if name in found or name[8:] in _PLUMBING or not name.startswith("lesutil.") or not path.exists():
            continue
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                waiting += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
            elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
        found[name] = ast.unparse(tree)
    return fingerprint(sorted(found.items()))
