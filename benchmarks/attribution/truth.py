"""True retraining, against which predictions are scored."""

from typing import NamedTuple

import torch
from scipy.stats import spearmanr
from torch import Tensor
from torch.nn import functional

from benchmarks.attribution.problems import Problem
from lesutil.base.cache import Cache, default_cache_folder
from lesutil.base.progress import track

HALVES, SEEDS = 40, 2
_HARD_POINTS, _REMOVED, _SEEDS_A_REMOVAL = 12, 10, 2


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    is_label = functional.one_hot(labels, logits.shape[-1]).bool()
    return (logits * is_label).sum(-1) - logits.masked_fill(is_label, -torch.inf).logsumexp(-1)


def trained_margins(problem: Problem, kept: Tensor, seed: int) -> Tensor:
    """At the test points, after a training on these rows. It is cached."""

    def compute() -> Tensor:
        network = problem.fit_rows(kept, seed)
        inputs, labels = problem.test.tensors
        return margins(network(inputs), labels).detach()

    return Cache(default_cache_folder()).get("retraining", (problem, Problem._trained, kept, seed), compute)


class Halves(NamedTuple):
    kept: Tensor  # halves x rows
    margins: Tensor  # halves x test points, in the mean over seeds

    @staticmethod
    def of(problem: Problem) -> "Halves":
        m = len(problem.train)
        kept = torch.rand(HALVES, m, generator=torch.Generator().manual_seed(0)).argsort(1) < m // 2
        found = [
            torch.stack([trained_margins(problem, rows, 1000 + SEEDS * half + seed) for seed in range(SEEDS)]).mean(0)
            for half, rows in enumerate(track(kept, "halves"))
        ]
        return Halves(kept, torch.stack(found))

    def score(self, help_of_rows: Tensor) -> float:
        """The linear datamodeling score (LDS): the rank correlation of foretold and true, in the mean over points."""
        foretold = self.kept.double() @ help_of_rows.double()
        pairs = zip(foretold.T, self.margins.T, strict=True)
        return float(torch.tensor([spearmanr(*pair).statistic for pair in pairs]).nan_to_num().mean())


def size_ratio(problem: Problem, values: Tensor) -> float:
    """The true rise in loss over the foretold one, on removing the ten rows that most help each of some hard points.

    The hard points are those for which the largest rise is foretold.
    """
    helping = values.topk(_REMOVED, 0, largest=False)
    rises, points = (-helping.values.sum(0)).topk(_HARD_POINTS)

    def mean_losses(kept: Tensor, seeds: int) -> Tensor:
        found = torch.stack([trained_margins(problem, kept, 2000 + seed) for seed in range(seeds)])
        return functional.softplus(-found).mean(0)

    every_row = torch.ones(len(values), dtype=torch.bool)
    before = mean_losses(every_row, 3 * _SEEDS_A_REMOVAL)[points]
    after = [
        mean_losses(every_row.index_fill(0, helping.indices[:, point], False), _SEEDS_A_REMOVAL)[point]
        for point in points
    ]
    return float((torch.stack(after) - before).sum() / rises.sum())
