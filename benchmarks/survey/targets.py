"""Work that has a limit on its time, as a multiple of that of other work."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from torch import nn
from torch.utils.data import TensorDataset

import lesutil
from benchmarks.survey import plain
from benchmarks.survey.calls import zero_head
from benchmarks.survey.lines import Contest, Line, Sizes, examples
from lesutil.base.seeds import seeded
from lesutil.chapters import your_table

# As the chapter has them.
_LINEAR = LogisticRegression(solver="newton-cg", tol=1e-7)
_BOOSTED = HistGradientBoostingClassifier(categorical_features="from_dtype", early_stopping=False)
# Two shapes of 200 MB. The second has rows as large as CIFAR-10's.
_WIDE = Sizes(rows=2_000, tests=100, features=25_000)
_IMAGES = Sizes(rows=16_000, tests=100, classes=10, features=3_072)


def default_method(classes: int) -> partial:
    sizes = Sizes(rows=1000, tests=1000, classes=classes, features=8)
    return partial(lesutil.leave_one_out, zero_head(sizes), *examples(sizes), l2=1e-3)


def ranking(estimator: Any, only_folds: bool, rows: int) -> Contest:
    sizes = Sizes(rows=rows, tests=round(rows / 3), classes=2, features=20)
    train, test = (your_table.Side(pd.DataFrame(x.numpy()), pd.Series(y.numpy())) for x, y in examples(sizes))

    def ours() -> pd.DataFrame:
        measure = partial(lesutil.rerun, only_folds=True) if only_folds else your_table.linear_effects
        return your_table.suspects(measure(estimator, train, test), estimator, train, 20)

    return Contest(ours, partial(cross_val_predict, estimator, *train, cv=10, method="predict_proba"))


def two_jobs(sizes: Sizes, rows: int) -> Contest:
    train, test = (TensorDataset(x.float(), y) for x, y in examples(sizes))
    with seeded(0, "survey"):
        script = plain.script(nn.Linear(sizes.features, sizes.classes), epochs=1, batch_size=50)

    def values(n_jobs: int) -> Any:
        return lesutil.rerun(lesutil.Loop(script), train, test, rows=rows, seeds=1, n_jobs=n_jobs).values

    return Contest(partial(values, 2), partial(values, 1))


def lines() -> Iterator[Line]:
    target, work = partial(Line, "target"), "leave_one_out, 1,000 rows, 8 features"
    yield target(f"{work}, 80 classes", "20 classes", lambda: Contest(default_method(80), default_method(20)), most=12)
    yield target(f"{work}, 100 classes, target 3 s", None, lambda: Contest(default_method(100)))
    for way, estimator, only_folds, rows in (
        ("linear", _LINEAR, False, 5_000),
        ("linear, folds", _LINEAR, True, 5_000),
        ("linear, folds", _LINEAR, True, 50_000),
        ("boosted, folds", _BOOSTED, True, 5_000),
    ):
        contest = partial(ranking, estimator, only_folds, rows)
        yield target(f"your_table's suspects, {rows:,} rows, {way}", "cross_val_predict", contest, most=2.5)
    for name, sizes, rows in (("wide", _WIDE, 24), ("wide", _WIDE, 120), ("images", _IMAGES, 120)):
        work = f"rerun, {rows} rows of 200 MB, {name}, n_jobs=2"  # about five runs are checks, which are not shared
        yield target(work, "one process", partial(two_jobs, sizes, rows), most=1 / 1.7)
