"""One small call of each kind. Each names its method and seeds, as the changelog tells those who want old values."""

import pandas as pd
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn
from torch.utils.data import DataLoader

import lesutil


def noisy_means(inputs, labels, keep, seed):
    means = torch.stack([inputs[keep & (labels == label)].mean(0) for label in range(3)])
    noise = 0.1 * torch.randn(3, 4, dtype=torch.float64)
    return lambda new: -torch.cdist(new, means + noise)


def script(dataset, seed):
    network = nn.Linear(4, 3).double()
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    for _ in range(2):
        for inputs, labels in DataLoader(dataset, 5, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs), labels).backward()
            optimizer.step()
    return network


def planned_reruns(classes, regression):
    """Calls that leave the choice of runs to the plan, one for each way that it can go."""
    draws = torch.Generator().manual_seed(1)
    x = torch.randn(154, 4, dtype=torch.float64, generator=draws)
    larger = (x[:150], x[:150, 0].sin()), (x[150:], x[150:, 0].sin())
    (inputs, targets), test = regression
    index = [f"row {row}" for row in range(len(targets))]
    table = pd.DataFrame(inputs.numpy(), index), pd.Series(targets.numpy(), index)
    forest = RandomForestRegressor(2, max_features=1)
    return {
        "plan_seedless": lesutil.rerun(Ridge(), table, test),
        "plan_sample": lesutil.rerun(Ridge(), *larger, max_runs=20),
        "plan_pairs": lesutil.rerun(noisy_means, *classes, eval_loss="ramp"),
        "plan_subsets": lesutil.rerun(forest, *larger, eval_loss="clipped", loss_bound=1, max_runs=300),
        "plan_groups": lesutil.rerun(forest, *regression, groups=list("ab" * 7), max_runs=30),
        "rerun_loop": lesutil.rerun(lesutil.Loop(script), *classes, seeds=2),
    }


def results():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        x, y = torch.randn(20, 4, dtype=torch.float64), torch.arange(20) % 3
        three, one = nn.Linear(4, 3), nn.Linear(4, 1)
        deep = nn.Sequential(nn.Linear(4, 5), nn.Dropout(0.2), nn.Tanh(), nn.Linear(5, 3))
    classes, binary, regression = (((x[:14], t[:14]), (x[14:], t[14:])) for t in (y, y % 2, x[:, 0].sin()))
    names, training = ["café", "$b$", "猫"], lesutil.Training(deep, lesutil.Recipe("sgd", 0.1, 3, 5, momentum=0.5))
    return {
        "influence": lesutil.leave_one_out(three, *classes, l2=0.1, method="influence", class_names=names),
        "newton_ramp": lesutil.leave_one_out(three, *classes, l2=0.1, method="newton", eval_loss="ramp"),
        "retrain_rows": lesutil.leave_one_out(one, *binary, l2=0.1, method="retrain", loss="binary", rows=[5, 2, 9]),
        "regression": lesutil.leave_one_out(one, *regression, l2=0.1, method="newton", loss="squared"),
        "step_exact": lesutil.sgd_step(three, *classes, class_names=names, rows=[3, 1]),
        "step_regression": lesutil.sgd_step(one, *regression, method="first-order", loss="squared"),
        "rerun_estimator": lesutil.rerun(LogisticRegression(tol=1e-12), *classes, eval_loss="clipped", seeds=1),
        "rerun_forest": lesutil.rerun(RandomForestRegressor(3, random_state=4), *regression, "squared", seeds=2),
        "rerun_training": lesutil.rerun(training, *classes, rows=[7, 0, 3], seeds=3, eval_loss="ramp"),
        "rerun_function": lesutil.rerun(noisy_means, *classes, seeds=[5], class_names=names),
        "from_values": lesutil.from_values(x[:14] @ x[14:].T, m=14, train_labels=y[:14], test_labels=y[14:]),
        **planned_reruns(classes, regression),
    }
