"""How often `elasticity()` finds resemblance in pure noise, for each kind of call."""

from typing import Any

import torch
from sklearn import linear_model
from torch import nn

import lesutil
from lesutil.base.seeds import seeded
from lesutil.training.train import train

KINDS = ("a linear layer", "a head on a trained body", "sgd_step", "an estimator", "a Training")


def elasticity(trial: int, kind: str) -> list[dict[str, Any]]:
    def measured(seed: int) -> lesutil.Sensitivity:
        with seeded(seed, "noise"):
            sides = [(torch.randn(count, 30), torch.arange(count) % 6) for count in (60, 60)]
            model = nn.Sequential(nn.Linear(30, 6), nn.Tanh(), nn.Linear(6, 6))
        training = lesutil.Training(model, lesutil.Recipe("sgd", 0.5, 25, 60))
        if kind == "a linear layer":
            return lesutil.leave_one_out(nn.Linear(30, 6), *sides, l2=0.1, device="cpu")
        if kind == "a head on a trained body":
            return lesutil.leave_one_out(train(model, sides[0], training.recipe, seed=0), *sides, l2=0.1, device="cpu")
        if kind == "sgd_step":
            return lesutil.sgd_step(train(model, sides[0], training.recipe, seed=0), *sides, device="cpu")
        return lesutil.rerun(
            linear_model.LogisticRegression() if kind == "an estimator" else training, *sides, device="cpu"
        )

    first = measured(2 * trial)
    alone, both = first.elasticity(), first.elasticity(again=measured(2 * trial + 1))
    passes = {"passes alone": alone, "passes with a second training": both}
    line = {"call": kind, "p alone": alone.p_value, "p with a second training": both.p_value}
    return [line | {name: found.verdict == "follows resemblance" for name, found in passes.items()}]
