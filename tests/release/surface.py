"""The public surface of whichever lesutil is imported, as plain values."""

import argparse
import inspect
import pkgutil
import re
from unittest import mock

from matplotlib.figure import Figure

import lesutil
from lesutil.base.checkout import source_root
from lesutil.runner.execute.notebooks import Notebook, notebook_paths
from lesutil.runner.grammar import parse_arguments


def describe_surface():
    page = (source_root() / "book/api.md").read_text(encoding="utf-8")
    names = re.findall(r"^\.\. auto\w+:: ([\w.]+)", page, re.MULTILINE)
    return {
        "api": {name: text for documented in names for name, text in describe_name(documented).items()},
        "commands": describe_commands(),
        "notebooks": {
            name: {p.name: [p.annotation, p.default] for p in Notebook.read(path).parameters.values()}
            for name, path in notebook_paths().items()
        },
    }


def describe_name(name):
    """A function's arguments, or a class's bases and then each of its members."""
    found = pkgutil.resolve_name(name)
    if not callable(found):
        return {name: []}
    if not inspect.isclass(found):
        arguments = inspect.signature(found).parameters.values()
        texts = (f"{argument.kind.name} {argument.replace(annotation=argument.empty)}" for argument in arguments)
        return {name: [re.sub(r"<\S+ object at \w+>", "<object>", text) for text in texts]}
    described = {name: [base.__name__ for base in found.__mro__[1:]]}
    for member in dir(found):
        if not member.startswith("_") and not issubclass(found, BaseException):
            described |= describe_name(f"{name}.{member}")
    return described


def describe_commands():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, words: parser):
        commands = next(action.choices for action in parse_arguments([])._actions if action.choices)
    return {
        name: {
            flag: {"takes": action.nargs, "default": str(action.default), "required": action.required}
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
        }
        for name, parser in commands.items()
    }


def describe_result(result):
    """Every number that a result gives."""
    numbers = {"class": type(result).__name__, "values": result.values.tolist(), "facts": result.facts}
    numbers["top"] = [list(pair) for pair in result.top(3)]
    if result.facts.get("loss") != "squared" and not result.groups:
        numbers["by_class"] = [result.by_class(stat, True).nan_to_num(7).tolist() for stat in ("mean", "max")]
        numbers["class_names"] = [label.get_text() for label in result.plot(Figure().subplots()).get_xticklabels()]
    if isinstance(result, lesutil.LeaveOneOut) or result.groups:
        numbers["frame"] = result.to_frame().fillna(7).reset_index().to_dict("list")
    if isinstance(result, lesutil.LeaveOneOut) and not result.groups:
        numbers["limits"] = {name: list(ends) for name, ends in result.constants().limits.items()}
        if not result.constants().D_is_M_beta:
            numbers["self_values"] = result.self_values.tolist()
        if result.standard_errors is not None:
            numbers["standard_errors"] = result.standard_errors.tolist()
        numbers["constants"] = {**result.constants(), "lower_estimates": result.constants().lower_estimates}
        if result.facts.get("loss_bound"):
            numbers["bounds"] = {name: vars(bound) for name, bound in result.bounds().items()}
            numbers["gap"] = result.bounds().gap
    return numbers
