"""Each method of each kind of result, at its first call, beside the plain way if there is one."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import lesutil
from benchmarks.survey import plain
from benchmarks.survey.calls import ESTIMATOR, L2, RECIPE, network, zero_head
from benchmarks.survey.lines import Contest, Line, Sizes, by_ten, examples

_FOLDER = tempfile.TemporaryDirectory()
_FILE = Path(_FOLDER.name, "file.npz")
_BOUNDED = {"eval_loss": "clipped"}


class Method(NamedTuple):
    ours: Callable[[Any], Any]  # of the result
    plain: Callable[[Any, Sizes], Any] | None = None  # of the result's values


def _drawn(draw: Callable[[], Any]) -> None:
    draw()
    plt.gcf().canvas.draw()
    plt.close("all")


def _by_class(values: torch.Tensor, sizes: Sizes) -> torch.Tensor:
    return plain.class_means(values, *(torch.arange(count) % sizes.classes for count in values.shape))


def _constants(values: torch.Tensor, sizes: Sizes) -> tuple[torch.Tensor, torch.Tensor]:
    beta = sizes.rows * values.abs()
    return beta.max(), beta.mean(1).max()


def _saved_and_loaded(result: Any) -> Any:
    result.save(_FILE)
    return lesutil.load(_FILE)


def _saved_and_loaded_plainly(values: torch.Tensor, sizes: Sizes) -> np.ndarray:
    np.savez(_FILE, values=values.numpy())
    return np.load(_FILE)["values"]


OF_ANY = {
    "print": Method(repr),
    "top": Method(lambda s: s.top(), lambda values, _: values.abs().flatten().topk(10)),
    "to_frame": Method(lambda s: s.to_frame(), lambda values, _: pd.DataFrame({"effect": values.mean(1)})),
    "worst": Method(lambda s: s.worst()),
    "explain": Method(lambda s: s.explain(0), lambda values, _: values[:, 0].sort()),
    "explain, plot": Method(lambda s: _drawn(s.explain(0).plot)),
    "save and load": Method(_saved_and_loaded, _saved_and_loaded_plainly),
    "plot": Method(lambda s: _drawn(s.plot)),
    "report": Method(lambda s: s.report(_FILE.with_suffix(".html"))),
}
OF_ROWS = {
    "by_class": Method(lambda s: s.by_class(), _by_class),
    "elasticity": Method(lambda s: s.elasticity()),
    "constants": Method(lambda s: s.constants(), _constants),
    "bounds": Method(lambda s: s.bounds()),
    "gap": Method(lambda s: s.gap()),
    "versus": Method(lambda s: s.versus(copy.copy(s)).to_frame()),
    "suspects": Method(lambda s: s.suspects()),
}
OF_A_LAST_LAYER = {
    "check": Method(lambda s: s.check()),
    "from_values": Method(lambda s: lesutil.from_values(s.values, m=len(s.values))),
}
OF_NOISE = {"errors_by_class": Method(lambda s: s.errors_by_class())}
OF_WHAT_IF = {"print": Method(repr), "to_frame": Method(lambda s: s.to_frame())}
OF_A_CERTIFICATE = {"print": Method(repr), "predict": Method(lambda s: s.predict(torch.ones(s.m, Sizes().features)))}


def _last_layer(sizes: Sizes) -> Any:
    return lesutil.leave_one_out(zero_head(sizes), *examples(sizes), l2=L2, **_BOUNDED)


def _training(sizes: Sizes) -> tuple[Any, ...]:
    return lesutil.Training(network(sizes), RECIPE), *examples(sizes)


def _reruns(sizes: Sizes) -> Any:
    return lesutil.rerun(*_training(sizes), seeds=2, **_BOUNDED)


def _attribution(sizes: Sizes) -> Any:
    result = lesutil.attribute(*_training(sizes), **_BOUNDED)
    assert result.calibration.is_clear, "or its methods would have little to do"
    return result


def _groups(sizes: Sizes) -> Any:
    return lesutil.rerun(ESTIMATOR, *examples(sizes), groups=np.arange(sizes.rows) * sizes.groups // sizes.rows)


def _what_if(sizes: Sizes) -> Any:
    return lesutil.what_if(*_training(sizes), drop=[0])


def _certificate(sizes: Sizes) -> Any:
    return lesutil.certify(*examples(sizes)[0])


@cache
def _result(make: Callable[[Sizes], Any], sizes: Sizes) -> Any:
    return make(sizes)


def _contest(make: Callable[[Sizes], Any], method: Method, sizes: Sizes) -> Contest:
    result = _result(make, sizes)
    other = partial(method.plain, result.values, sizes) if method.plain else None
    return Contest(lambda: method.ours(copy.copy(result)), other)  # a copy, since a result keeps what it has gathered


def lines() -> Iterator[Line]:
    kinds = (
        ("leave_one_out", _last_layer, OF_ANY | OF_ROWS | OF_A_LAST_LAYER, Sizes(), ("rows", "tests", "classes")),
        ("rerun", _reruns, OF_ANY | OF_ROWS | OF_NOISE, Sizes(rows=100), ("tests",)),
        ("attribute", _attribution, OF_ANY | OF_ROWS, Sizes(), ()),
        ("groups", _groups, OF_ANY, Sizes(), ("groups",)),
        ("what_if", _what_if, OF_WHAT_IF, Sizes(), ("tests",)),
        ("certify", _certificate, OF_A_CERTIFICATE, Sizes(rows=5000), ("rows",)),
    )
    for kind, make, methods, small, varied in kinds:
        for name, method in methods.items():
            beside = "torch or NumPy" if method.plain else None
            yield from by_ten("method", f"{name}, of {kind}", beside, partial(_contest, make, method), small, varied)
