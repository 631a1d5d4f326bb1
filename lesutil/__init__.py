"""Locally elastic stability: how much each training example moves the loss at each test example."""

from lesutil import bounds, moved
from lesutil.errors import InputError, UnsafeEstimateWarning
from lesutil.estimators.certify import Certificate, certify
from lesutil.estimators.elasticity import Elasticity
from lesutil.estimators.from_values import from_values
from lesutil.estimators.last_layer.leave_one_out import leave_one_out
from lesutil.estimators.loading import load
from lesutil.estimators.reruns.recipe import Recipe, Training
from lesutil.estimators.reruns.rerun import rerun
from lesutil.estimators.results import LeaveOneOut, Sensitivity
from lesutil.estimators.step.sgd_step import sgd_step

__all__ = [
    "Certificate",
    "Elasticity",
    "InputError",
    "LeaveOneOut",
    "Recipe",
    "Sensitivity",
    "Training",
    "UnsafeEstimateWarning",
    "bounds",
    "certify",
    "from_values",
    "leave_one_out",
    "load",
    "rerun",
    "sgd_step",
]

moved.install()
