"""A notebook's parameters: the kinds that they can have, and one reading of their values for every way of running.

A parameter is one line of the cell tagged `parameters`: `name: Kind = default  # help`. Every notebook has `profile`.
"""

import ast
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from lesutil.base.errors import InputError, unknown_name

Profile = Literal["quick", "paper"]
Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(gt=0, lt=1)]

_STRICTNESS = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
_MAY_BE_THOUSANDS = re.compile(r"\s*\d{1,3}(\.\d{3})+\s*")
_HAS_EXPONENT = re.compile(r"\s*[+-]?\d+\.?\d*[eE][+-]?\d+\s*")


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    default: Any
    help: str

    def read(self, value: Any) -> Any:
        """The value that was meant, whether it came as text or typed."""
        try:
            kind = eval(self.annotation, vars(sys.modules[__name__]))  # the notebook's own code, as the kernel runs it
        except NameError as error:
            raise InputError(f"Parameter {self.name} has a kind that lesutil does not know: {error.name}.") from None
        parts = _parts(kind)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if type(None) in parts and (value is None or str(value).strip().lower() in ("none", "null", "~", "")):
            return None

        items = self._items(value) if list in parts else [value]
        if bool not in parts and any(isinstance(item, bool) for item in items):
            raise self._refusal(value, "it is not a yes-or-no setting")
        if int in parts and any(isinstance(item, str) and _MAY_BE_THOUSANDS.fullmatch(item) for item in items):
            raise self._refusal(value, "leave out the thousands separator or the decimals")
        meant = [self._from_text(item, parts) if isinstance(item, str) else item for item in items]

        try:
            return TypeAdapter(kind, config=_STRICTNESS).validate_python(meant if list in parts else meant[0])
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "literal_error":
                raise unknown_name(f"value of {self.name}", fault["input"], _keywords(parts).values()) from None
            raise self._refusal(value, fault["msg"].replace("Input", "it", 1)) from None

    def _from_text(self, text: str, parts: Sequence[Any]) -> str | float:
        """What pydantic would not read as it was meant."""
        if (int in parts or float in parts) and _HAS_EXPONENT.fullmatch(text):
            return float(text)  # pydantic reads no exponent as an integer
        keyword = text.strip().lower()
        if self.name == "device":  # a keyword too, though no list can hold every cuda:N
            return keyword
        # JSON writes an emoji as two escapes, which YAML reads as two characters.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return _keywords(parts).get(keyword, text)

    def _refusal(self, value: Any, reason: str) -> InputError:
        return InputError(f"Parameter {self.name} cannot be {value!r}: {reason}.")

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, str):
            if re.search(r"\d,0\d\d\b", value):
                raise self._refusal(value, "leave out the thousands separator")
            value = [item.strip(" '\"") for item in value.strip().strip("[]()").split(",") if item.strip()]
        items = list(value) if isinstance(value, list | tuple | range) else [value]
        if not items:
            raise InputError(f"Parameter {self.name} needs at least one value.")
        return items


def _parts(kind: Any) -> list[Any]:
    """Every type and literal that an annotation is made of."""
    return [get_origin(kind) or kind, *(part for argument in get_args(kind) for part in _parts(argument))]


def _keywords(parts: Sequence[Any]) -> dict[str, str]:
    """The words that a `Literal` lists, each under its lower case."""
    return {part.lower(): part for part in parts if isinstance(part, str)}


def declared_parameters(cell: str) -> dict[str, Parameter]:
    """The parameters in the source of a parameters cell."""
    lines = cell.splitlines()
    found = {}
    try:
        statements = ast.parse(cell).body
    except SyntaxError as error:
        raise InputError(f"Line {error.lineno} of the parameters cell is not plain Python: {error.msg}.") from None
    for node in map(_annotated, statements):
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value is not None:
            comment = lines[(node.end_lineno or 1) - 1].encode()[node.end_col_offset :].decode()
            try:
                default = ast.literal_eval(node.value)
            except ValueError:
                default = None  # an expression typed in JupyterLab, where the kernel's value counts
            name = node.target.id
            found[name] = Parameter(name, ast.unparse(node.annotation), default, comment.strip().removeprefix("# "))
    return found


def _annotated(node: ast.stmt) -> ast.stmt:
    """`size = 2`, as papermill's users write it, takes the kind of its default."""
    if not isinstance(node, ast.Assign) or len(node.targets) > 1 or not isinstance(node.targets[0], ast.Name):
        return node
    try:
        kind = type(ast.literal_eval(node.value))
    except ValueError:
        return node
    annotation = ast.Name(kind.__name__ if kind in (bool, int, float, str) else "Any")
    return ast.copy_location(ast.AnnAssign(node.targets[0], annotation, node.value, 1), node)


def read_parameters(declared: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, checked and converted. A name that is not declared is an error."""
    for name in given:
        if name not in declared:
            raise unknown_name("parameter", name, declared)
    return {name: declared[name].read(value) for name, value in given.items()}


def kernel_parameters(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The checked parameters of the notebook that is running, from its globals."""
    history: Sequence[str] = namespace.get("In", [])
    if not history and "__file__" in namespace:  # a plain script
        history = re.split(r"^# %%.*\n", Path(namespace["__file__"]).read_text(encoding="utf-8"), flags=re.MULTILINE)
    positions = [i for i, cell in enumerate(history) if re.search(r"^profile\s*:", cell, re.MULTILINE)]
    if not positions:
        raise InputError("Run the parameters cell first.")
    cell, *following = history[positions[-1] :]
    injected = [source for source in following[:1] if source.startswith("# Parameters\n")]  # papermill's cell
    assigned = re.findall(r"^([^\s#=:][^=:\n]*?)\s*[:=]", "\n".join([cell, *injected]), re.MULTILINE)
    return read_parameters(declared_parameters(cell), {name: namespace.get(name) for name in assigned})
