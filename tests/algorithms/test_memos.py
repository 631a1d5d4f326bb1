"""What `fit` computes once and keeps is hidden from every run. What it only logs is left alone."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler

import lesutil
from benchmarks.calibration.problems import linear_data, ridge

TRAIN, TEST = linear_data(0, 12, 6)
KEPT = None


def scaled_by(scale_of):
    def fit(x, y, keep, seed):
        scale = scale_of(x[keep.numpy()])
        predict = ridge(l2=5.0)(x / scale, y, keep, seed)
        return lambda new: predict(new / scale)

    return fit


def in_a_global():
    def scale_of(x):
        global KEPT
        if KEPT is None:
            KEPT = x.std(0)
        return KEPT

    return scale_of


def in_an_enclosed_variable():
    kept = None

    def scale_of(x):
        nonlocal kept
        kept = x.std(0) if kept is None else kept
        return kept

    return scale_of


def in_a_nested_dictionary():
    settings = {"statistics": {}}
    return lambda x: settings["statistics"].setdefault("scale", x.std(0))


def in_a_default_argument():
    def scale_of(x, kept=[]):  # noqa: B006
        if not kept:
            kept.append(x.std(0))
        return kept[0]

    return scale_of


def in_an_attribute():
    holder = SimpleNamespace()
    return lambda x: vars(holder).setdefault("scale", x.std(0))


def in_a_class():
    class Scale:
        kept = None

        def __call__(self, x):
            return self.of(x)

        @classmethod
        def of(cls, x):
            if cls.kept is None:
                cls.kept = x.std(0)
            return cls.kept

    return Scale()


def behind_a_method():
    kept = {}

    class Scale:
        def __call__(self, x):
            return kept.setdefault("scale", x.std(0))

    return Scale()


def in_a_fitted_scaler():
    scaler = StandardScaler()
    return lambda x: (scaler if hasattr(scaler, "scale_") else scaler.fit(x)).scale_


@pytest.mark.parametrize(
    "memo",
    [
        in_a_global,
        in_an_enclosed_variable,
        in_a_nested_dictionary,
        in_a_default_argument,
        in_an_attribute,
        in_a_class,
        behind_a_method,
        in_a_fitted_scaler,
    ],
)
def test_a_kept_statistic_does_not_carry_a_row_into_the_run_without_it(memo):
    kept, fresh = (lesutil.rerun(scaled_by(each), TRAIN, TEST, "squared") for each in (memo(), lambda x: x.std(0)))
    torch.testing.assert_close(kept.values, fresh.values)


def test_a_memo_is_hidden_in_workers_too():
    kept = lesutil.rerun(scaled_by(in_a_nested_dictionary()), TRAIN, TEST, "squared", n_jobs=2)
    torch.testing.assert_close(kept.values, lesutil.rerun(scaled_by(lambda x: x.std(0)), TRAIN, TEST, "squared").values)


def test_logs_and_counters_keep_every_run():
    log, counts, seeds = [], {"runs": 0}, set()

    def fit(x, y, keep, seed):
        log.append(int(keep.sum()))
        counts["runs"] += 1
        seeds.add(seed)
        return ridge()(x, y, keep, seed)

    lesutil.rerun(fit, TRAIN, TEST, "squared", rows=[0], seeds=3)
    assert len(log) == counts["runs"] >= 7 and seeds == {0, 1, 2} and np.isin(log, [11, 12]).all()
