from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

import lesutil
from lesutil.results.elasticity import resamples
from lesutil.results.matrix import Block, Matrix
from lesutil.training.train import train

pytestmark = pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
LABELS = torch.tensor([0] * 12 + [1] * 20 + [2] * 8)
SAME = LABELS[:, None] == LABELS


def of_values(values, train, test):
    return lesutil.from_values(values, m=len(train), train_labels=train, test_labels=test)


def test_the_ratio_and_its_interval_equal_resampling_the_examples_one_draw_at_a_time():
    values = torch.randn(40, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * (1 + 2 * SAME)
    left, right = (weights[1:].long() for weights in resamples(LABELS, LABELS, 0))
    ratios = []
    for rows, columns in zip(left, right, strict=True):
        drawn = values.abs().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        ratios.append(float(drawn[SAME].mean() / drawn[~SAME].mean()))
    expected = (float(values.abs()[SAME].mean() / values.abs()[~SAME].mean()), *np.quantile(ratios, [0.025, 0.975]))
    found = of_values(values, LABELS, LABELS).elasticity()
    assert (found.ratio, found.ratio.low, found.ratio.high) == pytest.approx(expected)
    assert (found.resemblance, found.p_value, found.verdict) == (
        None,
        None,
        "not tested",
    ) and "needs 4 classes" in repr(found)


@pytest.mark.parametrize("labels", [LABELS, torch.arange(40) % 10])
def test_labels_alone_is_the_ratio_of_a_model_that_knows_only_the_classes_shares(labels):
    model, examples = nn.Linear(1, len(labels.unique())), (torch.zeros(40, 1), labels)
    model.bias.data = labels.bincount().log()
    ratio = lesutil.sgd_step(model, examples, examples, method="first-order").elasticity().ratio
    assert ratio == pytest.approx(ratio.labels_alone, rel=1e-4)


def problem(seed, classes, *, m=200, d=20, skew=1.0, planted=False, shuffled=False):
    """Gaussian noise. If planted, class 2k and class 2k + 1 lie close together."""
    draws = torch.Generator().manual_seed(seed)
    centres = (
        torch.randn(classes, d, generator=draws) * 0.3
        + torch.randn(classes, d, generator=draws)[torch.arange(classes) // 2]
    )
    sides = []
    for _ in range(2):
        labels = torch.multinomial(skew ** torch.linspace(0, 1, classes), m, replacement=True, generator=draws)
        features = torch.randn(m, d, generator=draws) + (planted or shuffled) * 0.6 * centres[labels]
        sides.append((features, labels[torch.randperm(m, generator=draws)] if shuffled else labels))
    return lesutil.leave_one_out(nn.Linear(d, classes), *sides, l2=0.01, method="newton")


NULLS = {
    "ten classes": {"classes": 10},
    "four classes": {"classes": 4},
    "shuffled labels": {"classes": 6, "shuffled": True},
    "classes of many sizes": {"classes": 8, "skew": 10.0},
}


def passes(options, seeds):
    return sum(problem(seed, **options).elasticity().verdict == "follows resemblance" for seed in seeds)


def test_noise_seldom_passes():
    assert sum(passes(options, range(10)) for options in NULLS.values()) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", NULLS)
def test_each_kind_of_noise_seldom_passes(name):
    assert passes(NULLS[name], range(1000, 1200)) <= 16


def test_planted_resemblance_passes_and_is_named_where_noise_has_the_brighter_diagonal():
    planted, noise = problem(0, 10, m=400, planted=True), problem(0, 10, m=400).elasticity()
    found = planted.elasticity()
    assert found.p_value < 0.01 and found.resemblance > 0.5 and noise.ratio > found.ratio
    assert len(found.pairs) == 3 and all(int(a) // 2 == int(b) // 2 for a, b in found.pairs)
    assert noise.diagonal == "what labels alone give" and not noise.pairs

    values = planted.values
    in_blocks = Matrix(values.shape, lambda: map(Block, values.split(37)))
    planted = lesutil.LeaveOneOut(replace(planted._contents, matrix=in_blocks))
    assert (planted.elasticity().resemblance, planted.elasticity().ratio.low) == pytest.approx(
        (found.resemblance, found.ratio.low)
    )


def probed_network(seed, alike):
    """Six classes. If they are alike, they come in pairs that share a mean; otherwise the inputs are noise."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        means, labels = alike * (torch.randn(3, 20).repeat(2, 1) + 0.3 * torch.randn(6, 20)), torch.arange(120) % 6
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(20, 8), torch.nn.Tanh(), torch.nn.Linear(8, 6))
        model[2].weight.data *= 3
        sides = [(means[labels] + torch.randn(120, 20), labels) for _ in range(2)]
    model = train(model, sides[0], lesutil.Recipe("sgd", 0.1, 3 + 7 * alike, 40), seed=seed)
    return lesutil.sgd_step(model, *sides, method="first-order")


def test_hidden_layers_fool_the_halves_but_not_a_second_training():
    results = [probed_network(seed, alike=False) for seed in range(1, 25)]
    alone = [result.elasticity() for result in results[:6]]
    assert sum(found.p_value <= 0.05 for found in alone) >= 4
    assert all(found.verdict != "follows resemblance" and not found.pairs for found in alone)
    passes = [one.elasticity(other).verdict == "follows resemblance" for one, other in pairwise(results)]
    assert sum(passes) <= 3


def test_a_second_training_finds_planted_resemblance():
    one, other = (probed_network(seed, alike=True) for seed in (1, 2))
    assert set(one.elasticity(other).pairs) == {("0", "3"), ("1", "4"), ("2", "5")}
    with pytest.raises(lesutil.InputError, match="another training"):
        one.elasticity(one)


def unfinished_head(seed, way):
    """On noise whose features share an offset, so that a few steps leave some classes favoured."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model, sides = nn.Linear(50, 10), [(torch.randn(200, 50) + 1, torch.arange(200) % 10) for _ in range(2)]
    model = train(model, sides[0], lesutil.Recipe("sgd", 0.3, 1, 20), seed=seed)
    if way == "step":
        return lesutil.sgd_step(model, *sides)
    return lesutil.leave_one_out(model, *sides, l2=0.01, method=way)


@pytest.mark.parametrize("way", ["step", "influence"])
def test_a_head_short_of_its_minimiser_fools_the_halves_but_not_a_second_training(way):
    results = [unfinished_head(seed, way) for seed in range(13)]
    alone = [result.elasticity() for result in results[:4]]
    assert sum(found.p_value <= 0.05 for found in alone) >= 3
    assert all(found.verdict != "follows resemblance" and not found.pairs for found in alone)
    assert sum(one.elasticity(other).verdict == "follows resemblance" for one, other in pairwise(results)) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("way", ["step", "influence", "newton"])
def test_noise_seldom_passes_from_an_unfinished_head(way):
    results = [unfinished_head(seed, way) for seed in range(1000, 1201)]
    found = [one.elasticity(None if way == "newton" else other) for one, other in pairwise(results)]
    assert sum(each.verdict == "follows resemblance" for each in found) <= 16


def test_only_a_second_training_on_other_rows_makes_an_unknown_algorithm_conclusive():
    def means(x, y, keep, seed):
        centres = torch.stack([x[keep & (y == label)].mean(0) for label in range(6)])
        return lambda new: -torch.cdist(new, centres)

    draws, labels = torch.Generator().manual_seed(0), torch.arange(36) % 6
    first, second, test = ((torch.randn(36, 3, generator=draws) + labels[:, None], labels) for _ in range(3))
    one, same, other = (lesutil.rerun(means, side, test, device="cpu") for side in (first, first, second))
    assert [one.elasticity(again).is_conclusive for again in (None, same, other)] == [False, False, True]
