"""Runs a notebook's code in this process, where a pretend GPU or a planted fault can reach it."""

import json
import os
import warnings
from contextlib import ExitStack
from unittest import mock

import matplotlib as mpl
import matplotlib.pyplot as plt

from lesutil.report.meanings import is_companion, label_of
from lesutil.report.run import Run
from lesutil.runner.execute.notebooks import find_notebook


def run_here(name, parameters, out, look=lambda name, figure: None):
    """The run's results.json. Figures go to `look` unrendered, as rendering would take most of the time."""
    namespace = {"In": [], "__name__": "__main__"}
    with (
        mock.patch.dict(os.environ, LESUTIL_OUT=str(out)),
        mpl.rc_context(),
        warnings.catch_warnings(),
        ExitStack() as stack,
    ):
        stack.enter_context(mock.patch.object(Run, "figure", lambda _, name, figure, *a, **k: look(name, figure)))
        for kind, source, tags in find_notebook(name).cells:
            if kind == "code":
                namespace["In"].append(source)
                exec(compile(source, name, "exec"), namespace)
                namespace.update(parameters if "parameters" in tags else {})
    plt.close("all")
    results = json.loads((out / "results.json").read_text())
    names, meanings = results["metrics"], find_notebook(name).meanings
    lacking = [each for each in names if not label_of(each, meanings) and not is_companion(each, names)]
    assert not lacking, f"Add these to book/metrics.md: {lacking}"
    return results
