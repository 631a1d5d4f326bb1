"""Parameters written as YAML, in a file or on the command line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from lesutil.base.errors import InputError

_FORM = "Write lines like `seed: 1`, with a plain space after the colon."
_PATHS = "Put a path in single quotes, or write it with /."
_ESCAPED = re.compile(r"[\x00-\x1f\x85\u2028\u2029]")


def read_yaml(content: str | bytes, origin: str) -> dict[str, Any]:
    """Names and values. Values stay text, for each parameter to read as its own kind: YAML takes 010 for 8."""
    try:
        root = yaml.compose(content, yaml.BaseLoader)
        values = yaml.load(content, yaml.BaseLoader)
    except yaml.reader.ReaderError:
        raise InputError(f"{origin} is not readable text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = _PATHS if "escape" in str(error.problem) or "hexadecimal" in str(error.problem) else _FORM
        raise InputError(f"{origin} is not valid YAML near line {line}: {error.problem}. {advice}") from None
    if root is None or not values:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{origin} holds no names and values. {_FORM}")
    names = [key.value for key, _ in root.value]
    if repeated := [name for name in values if names.count(name) > 1]:
        raise InputError(f"{origin} sets {repeated[0]} more than once. Keep one.")
    for key, node in root.value:
        if _has_escapes(node):
            raise InputError(
                f"{origin} gives {key.value} a backslash inside double quotes, in line {node.start_mark.line + 1}, "
                f"which YAML reads as a tab, a line break or the like. {_PATHS}"
            )
    return values


def _has_escapes(node: yaml.Node) -> bool:
    """Whether double quotes made a control character, as they do of a Windows path. Printed, it would look right."""
    if isinstance(node, yaml.SequenceNode):
        return any(map(_has_escapes, node.value))
    return isinstance(node, yaml.ScalarNode) and node.style == '"' and bool(_ESCAPED.search(node.value))


def describe(parameters: Mapping[str, Any]) -> str:
    """The values as they were read, a line each. YAML ends a value at " #", and splits a list at every comma."""
    return "".join(f"\n  {name} = {value!r}" for name, value in parameters.items())


def read_yaml_file(path: Path) -> dict[str, Any]:
    try:
        return read_yaml(path.expanduser().read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"The parameter file {path} cannot be read: {error.strerror}.") from None
