"""Do the changes follow what the examples are like, beyond what their labels alone would give?

Sharing a label aligns two gradients, so even noise has a bright diagonal. What noise lacks is structure off it.
But a training has quirks: hidden layers treat some outputs alike by chance, and a head short of its minimiser favours
some classes. These give even noise such structure, which both halves of the examples then share. Only a second
training, with other examples and other first weights, has none of it.
"""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.base.seeds import generator
from lesutil.inputs.labels import Classes
from lesutil.results.matrix import Matrix

T = TypeVar("T")
LEVEL = 0.05
_RESAMPLES, _SPLITS, _PERMUTATIONS = 1000, 20, 2000
_FEWEST_CLASSES, _MOST_CLASSES = 4, 100
_AT_ONCE = 2048  # rows or columns
_MOSTLY = 0.5  # of the values' size: more noise than this hides the ratio
_SIZES_ALIKE = 0.4  # the range of the logarithms of the classes' sizes, up to which sizes explain nothing
_ALIKE = 1.5  # a ratio within this factor of the labels' own is not told apart from it


class Finding(Enum):
    """Of the test of resemblance. The values are the words of `Elasticity.verdict`."""

    FOLLOWS_RESEMBLANCE = "follows resemblance"
    NO_SIGN = "no sign of resemblance"
    NEEDS_A_SECOND_TRAINING = "needs a second training"
    NOT_TESTED = "not tested"


class Ratio(float):
    """The mean size of a change within a class, over that between classes. It is a float, with three attributes.

    `low` and `high` are a 95% interval from resampling examples. `labels_alone` is the ratio for a model that has
    learnt only how common each class is: C - 1 for C classes of one size.
    """

    low: float
    high: float
    labels_alone: float

    def __new__(
        cls, estimate: float, low: float = math.nan, high: float = math.nan, labels_alone: float = math.nan
    ) -> "Ratio":
        ratio = super().__new__(cls, estimate)
        ratio.low, ratio.high, ratio.labels_alone = low, high, labels_alone
        return ratio

    @property
    def estimate(self) -> float:
        return float(self)

    def __repr__(self) -> str:
        return f"{self:.2f} ({self.low:.2f} to {self.high:.2f}; labels alone {self.labels_alone:.2f})"


@dataclass(frozen=True)
class Elasticity:
    """What `Sensitivity.elasticity` gives. The test of resemblance is ours, and not the paper's.

    Attributes:
        ratio: same class over different classes: a float, with `low`, `high` and `labels_alone`.
        resemblance: from -1 to 1, how well two halves of the examples agree on which pairs of *different* classes
            move each other most. None with fewer than four classes that each have two rows and two test points.
        p_value: the chance of so good an agreement if the classes of one half were shuffled, averaged over 20
            splits. None likewise.
        pairs: up to three pairs of class names that stand out, if the test is passed.
        is_conclusive: False without a second training on other examples and from other first weights, unless the whole
            model is one linear layer at its minimiser. Noise can then pass.
        noise: for a random algorithm, the share of the values' mean size that noise between seeds alone would give.
    """

    ratio: Ratio
    resemblance: float | None
    p_value: float | None
    pairs: tuple[tuple[str, str], ...] = ()
    why_not_tested: str = ""
    is_conclusive: bool = True
    noise: float = 0.0

    @property
    def finding(self) -> Finding:
        """The verdict, for a program to branch on."""
        if self.p_value is None:
            return Finding.NOT_TESTED
        if self.p_value > LEVEL:
            return Finding.NO_SIGN
        return Finding.FOLLOWS_RESEMBLANCE if self.is_conclusive else Finding.NEEDS_A_SECOND_TRAINING

    @property
    def verdict(self) -> str:
        """`"follows resemblance"` at the 5% level, `"no sign of resemblance"`, or `"not tested"`.

        A pass that is not conclusive is `"needs a second training"`.
        """
        return self.finding.value

    @property
    def is_hidden_by_noise(self) -> bool:
        """Whether noise between seeds, which draws the ratio towards 1, may be why it is no higher."""
        return self.noise > _MOSTLY and self.ratio.low <= _ALIKE * self.ratio.labels_alone

    @property
    def diagonal(self) -> str:
        """The ratio beside the labels' own, in words."""
        if math.isnan(self.ratio):
            return "not defined"
        if self.is_hidden_by_noise:
            return "hidden by noise between seeds"
        if self.ratio.low > _ALIKE * self.ratio.labels_alone:
            return "more than labels alone give"
        if self.ratio.high < self.ratio.labels_alone / _ALIKE:
            return "less than labels alone give"
        return "what labels alone give"

    def __repr__(self) -> str:
        found = self.why_not_tested if self.p_value is None else f"{self.resemblance:+.2f}, p = {self.p_value:.2g}"
        if self.finding is Finding.NEEDS_A_SECOND_TRAINING:
            found += (
                ". One training can give noise a pattern too. Give elasticity(again=...) a second, on other examples "
                "and from other first weights."
            )
        lines = [f"diagonal ratio  {self.ratio!r}: {self.diagonal}", f"resemblance     {self.verdict}: {found}"]
        if self.noise > 0:
            lines.append(f"noise           alone would give {min(self.noise, 1):.0%} of the values' mean size")
        if self.pairs:
            lines.append(f"alike           {', '.join(map('–'.join, self.pairs))}")
        return "\n".join(textwrap.fill(line, 100, subsequent_indent=" " * 16) for line in lines)


class _Sums(NamedTuple):
    """Of the sizes of the values. Entry 0 of the first two is for the examples as they are, and the rest resampled."""

    within: Tensor  # over the pairs of one class
    total: Tensor  # over all pairs
    class_means: Tensor  # halves x tested training classes x tested test classes


def measure_elasticity(
    matrix: Matrix, classes: Classes, *, again: Tensor | None, is_conclusive: bool, noise: float, seed: int = 0
) -> Elasticity:
    """Make one pass over the matrix. `again` has a second training's class means, which replace the second halves."""
    train_sizes = classes.train.bincount(minlength=len(classes.names))
    test_sizes = classes.test.bincount(minlength=len(classes.names))
    tested = _classes_to_test(torch.minimum(train_sizes, test_sizes), again)
    sums = _gather(matrix, classes, tested, seed)
    ratio = _ratio(sums, train_sizes, test_sizes)
    if len(tested) < _FEWEST_CLASSES:
        why = f"it needs {_FEWEST_CLASSES} classes with two rows and two test points each, and there are {len(tested)}"
        return Elasticity(ratio, None, None, why_not_tested=why, noise=noise)

    means = sums.class_means
    if again is not None:
        means = torch.stack([means.mean(0), again[tested][:, tested]])
    if not means.any():
        return Elasticity(ratio, None, None, why_not_tested="no loss changes")
    resemblance, p_value, pattern = _test_resemblance(means, (train_sizes + test_sizes)[tested], seed)
    pairs: tuple[tuple[str, str], ...] = ()
    if is_conclusive and p_value <= LEVEL:
        pairs = _leading_pairs(pattern, [classes.names[number] for number in tested])
    return Elasticity(ratio, resemblance, p_value, pairs, is_conclusive=is_conclusive, noise=noise)


def _classes_to_test(sizes: Tensor, again: Tensor | None) -> Tensor:
    """The largest classes, of those that can be halved on both sides and that a second training has too."""
    if again is not None:
        sizes = sizes.where(again.diagonal().isfinite(), 0)
    count = min(int((sizes >= 2).sum()), _MOST_CLASSES)
    return sizes.argsort(descending=True, stable=True)[:count].sort().values


def _gather(matrix: Matrix, classes: Classes, tested: Tensor, seed: int) -> _Sums:
    row_counts, column_counts = _resamples(classes.train, classes.test, seed)
    row_halves = _halves(classes.train, tested, seed, "train")
    column_halves = _halves(classes.test, tested, seed, "test")
    places = torch.full((len(classes.names),), len(tested))  # the classes that are not tested share a last place
    places[tested] = torch.arange(len(tested))
    within, total = torch.zeros(2, len(row_counts), dtype=torch.float64)
    means = torch.zeros(len(tested) + 1, len(tested) + 1, 2 * _SPLITS, dtype=torch.float64)
    done = 0
    for block in (some for each in matrix.blocks() for some in each.split(_AT_ONCE)):
        rows = slice(done, done + len(block))
        done += len(block)
        row_weights, row_labels = row_counts[:, rows].double(), classes.train[rows]
        for columns in classes.test.argsort(stable=True).split(_AT_ONCE):
            sizes = block[:, columns.to(block.device)].abs().cpu()
            column_weights, column_labels = column_counts[:, columns].double(), classes.test[columns]
            total += torch.linalg.vecdot(row_weights @ sizes, column_weights)
            for label in column_labels.unique().tolist():
                its_rows, its_columns = row_labels == label, column_labels == label
                of_the_class = sizes[its_rows][:, its_columns]
                within += torch.linalg.vecdot(row_weights[:, its_rows] @ of_the_class, column_weights[:, its_columns])
                by_half = row_halves[rows] * (sizes[:, its_columns] @ column_halves[columns[its_columns]])
                means[places[label]].index_add_(0, places[row_labels], by_half)
    return _Sums(within, total, means[:-1, :-1].permute(2, 1, 0).contiguous())


def _ratio(sums: _Sums, train_sizes: Tensor, test_sizes: Tensor) -> Ratio:
    pairs_within = float(train_sizes @ test_sizes)
    pairs_between = float(train_sizes.sum() * test_sizes.sum()) - pairs_within
    between = (sums.total - sums.within).clamp(min=0)
    ratios = (sums.within / pairs_within) / (between / pairs_between)
    low, high = (float(ratios[1:].nanquantile(share)) for share in (0.025, 0.975))
    return Ratio(float(ratios[0]), low, high, _ratio_of_labels(train_sizes, test_sizes))


def _leading_pairs(pattern: Tensor, names: list[str]) -> tuple[tuple[str, str], ...]:
    """Up to three pairs of classes that move each other more than their other cells would suggest."""
    best = (pattern + pattern.T).triu(1).flatten().topk(3)
    places = best.indices[best.values > 0].tolist()
    return tuple((names[place // len(names)], names[place % len(names)]) for place in places)


def in_turn(results: Sequence[T]) -> Iterator[tuple[T, T | None]]:
    """Each seed's result with the next one's, as its second training. A lone seed has none."""
    following = [*results[1:], results[0]] if len(results) > 1 else [None]
    return zip(results, following, strict=True)


def resamples(train_labels: Tensor, test_labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """For each side, how often each example counts: once in row 0, then as drawn in resamples within its class.

    Pairs share examples and are not independent, so it is examples that are drawn.
    """
    left, right = _resamples(train_labels, test_labels, seed)
    return left.double(), right.double()


def _resamples(train_labels: Tensor, test_labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """As bytes, and fewer where the examples are very many."""
    count = max(100, min(_RESAMPLES, int(6e7 / (len(train_labels) + len(test_labels)))))
    return _weights(train_labels, seed, "resample train", count), _weights(test_labels, seed, "resample test", count)


def _weights(labels: Tensor, seed: int, purpose: str, count: int) -> Tensor:
    labels, draws = labels.cpu(), generator(seed, purpose)
    weights = torch.zeros(1 + count, len(labels), dtype=torch.uint8)
    weights[0] = 1
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        for some in weights[1:].split(max(1, 2**20 // len(members))):
            drawn = members[torch.randint(len(members), (len(some), len(members)), generator=draws)]
            some.scatter_add_(1, drawn, torch.ones_like(drawn, dtype=some.dtype))
    return weights


def _ratio_of_labels(train_sizes: Tensor, test_sizes: Tensor) -> float:
    """If every example is given the classes' shares, two gradients meet as their errors in the probabilities do."""
    shares = train_sizes.double() / train_sizes.sum()
    # Classes a and b meet as |[a = b] - p_a - p_b + p.p|, in blocks, since the classes may be many thousands.
    overlap = float(shares @ shares)
    same = (train_sizes * test_sizes).double()  # the number of pairs within each class
    blocks = zip(shares.split(256), train_sizes.double().split(256), strict=True)
    every = sum(sizes @ (overlap - some[:, None] - shares).abs() @ test_sizes.double() for some, sizes in blocks)
    within = (1 + overlap - 2 * shares) @ same
    between = every - (overlap - 2 * shares).abs() @ same
    pairs_between = train_sizes.sum() * test_sizes.sum() - same.sum()
    return float(within / same.sum() / (between / pairs_between))


def _halves(labels: Tensor, tested: Tensor, seed: int, side: str) -> Tensor:
    """Examples x halves: the weights that average over one half of an example's class. Two halves make one split."""
    weights, draws = torch.zeros(len(labels), _SPLITS, 2, dtype=torch.float64), generator(seed, f"halves {side}")
    for label in tested:
        members = (labels == label).nonzero()[:, 0]
        is_second = torch.rand(len(members), _SPLITS, generator=draws).argsort(0) % 2
        halves = functional.one_hot(is_second, 2).double()
        weights[members] = halves / halves.sum(0)
    return weights.flatten(1)


def _test_resemblance(means: Tensor, sizes: Tensor, seed: int) -> tuple[float, float, Tensor]:
    """The halves' mean correlation, its p-value, and the pattern itself, from the class means of every half."""
    count, pattern = len(sizes), _pattern(means, sizes)
    if math.factorial(count) <= _PERMUTATIONS:
        orders = torch.tensor(list(itertools.permutations(range(count))))
    else:
        orders = torch.rand(_PERMUTATIONS, count, generator=generator(seed, "permutations")).argsort(1)
        orders[0] = torch.arange(count)
    first = pattern[0::2].flatten(1).T.contiguous()  # cells x splits
    second = pattern[1::2].flatten(1).T.contiguous()
    agreement, moved = first.new_empty(len(orders), first.shape[1]), torch.empty_like(second)
    for order, found in zip(orders, agreement, strict=True):
        cells = (count * order[:, None] + order).flatten()
        torch.index_select(second, 0, cells, out=moved)
        torch.sum(moved.mul_(first), 0, out=found)
    agreement = agreement.T
    # Each split has its own p-value, and we take their mean. The splits share their examples, so testing their mean
    # correlation as if they did not would pass up to a quarter of noise problems.
    p_value = (agreement >= agreement[:, :1] - 1e-12).double().mean()
    return float(agreement[:, 0].mean()), float(p_value), pattern.mean(0)


def _pattern(means: Tensor, sizes: Tensor) -> Tensor:
    """For each half, the logarithms of the means off the diagonal, less what each class explains alone, at norm 1."""
    is_off = ~torch.eye(len(sizes), dtype=torch.bool)
    cells = means[:, is_off]
    floor = 1e-6 * float(cells[cells > 0].median()) if cells.any() else 1
    logs = cells.clamp(min=floor).log()
    # A class may be sensitive, or moving, as a whole. That is not resemblance.
    rows, columns = is_off.nonzero().T
    effects = torch.cat([functional.one_hot(rows), functional.one_hot(columns), _size_effects(sizes)[is_off]], 1)
    effects = effects.double()
    residuals = logs - logs @ effects @ torch.linalg.pinv(effects)
    pattern = torch.zeros_like(means)
    pattern[:, is_off] = residuals / residuals.norm(dim=1, keepdim=True).clamp(min=1e-9)
    return pattern


def _size_effects(sizes: Tensor) -> Tensor:
    """Classes x classes x 1. Two common classes meet more than two rare ones, whatever they look like."""
    logs = sizes.double().log() - sizes.double().log().mean()
    if logs.max() - logs.min() <= _SIZES_ALIKE:
        logs = torch.zeros_like(logs)
    return (logs[:, None] * logs)[:, :, None]
