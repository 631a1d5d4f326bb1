"""What a line of the survey is, and how it is timed."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.leave_one_out import error

SMALL = "small"


class Sizes(NamedTuple):
    rows: int = 200
    tests: int = 200
    classes: int = 4
    features: int = 10
    groups: int = 5
    runs: int = 1


class Seconds(float):
    """What a call returns if only a part of it counts, and it has timed that part itself."""


class Contest(NamedTuple):
    """Two ways to do some work. If both return tensors, the other's is compared with the first rows of ours."""

    ours: Callable[[], Any]
    other: Callable[[], Any] | None = None
    scale: float = 1  # from the time of the part that the other does to that of the whole
    around_ours: Callable[[], AbstractContextManager[Any]] = nullcontext  # not timed


class Line(NamedTuple):
    part: str  # "target", "call", "method" or "command"
    work: str
    beside: str | None
    prepare: Callable[[], Contest]
    size: str = SMALL  # or the field of `Sizes` that is ten times as large
    most: float | None = None  # a target's limit on our time over the other's

    @property
    def name(self) -> str:
        return f"{self.part}: {self.work}: {self.size}"


def by_ten(
    part: str, work: str, beside: str | None, contest: Callable[[Sizes], Contest], small: Sizes, varied: Sequence[str]
) -> Iterator[Line]:
    yield Line(part, work, beside, partial(contest, small))
    for size in varied:
        large = small._replace(**{size: 10 * getattr(small, size)})
        yield Line(part, work, beside, partial(contest, large), size)


def measure(line: Line, repeats: int) -> dict[str, Any]:
    """The two ways take turns, so that a slow spell of the machine meets both."""
    contest = line.prepare()
    found = {name: getattr(line, name) for name in ("part", "work", "size", "beside", "most")}
    our_times, other_times = [], []
    for _ in range(repeats):
        with contest.around_ours():
            ours = _timed(contest.ours, our_times)
        other = _timed(contest.other, other_times) if contest.other else None
    found |= {"seconds": statistics.median(our_times), "range": [min(our_times), max(our_times)], "repeats": repeats}
    found["its_seconds"] = contest.scale * statistics.median(other_times) if other_times else None
    are_values = isinstance(ours, Tensor) and isinstance(other, Tensor)
    found["error"] = error(ours[: len(other)], other) if are_values else None
    return found


def _timed(call: Callable[[], Any], times: list[float]) -> Any:
    started = time.perf_counter()
    result = call()
    times.append(result if isinstance(result, Seconds) else time.perf_counter() - started)
    return result


def examples(sizes: Sizes) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Training and test points from Gaussian classes that overlap, alike at any number of features."""
    draws = torch.Generator().manual_seed(0)
    centres = torch.randn(sizes.classes, sizes.features, dtype=torch.float64, generator=draws)
    centres *= 2 / sizes.features**0.5

    def side(count: int) -> tuple[Tensor, Tensor]:
        labels = torch.arange(count) % sizes.classes
        return centres[labels] + torch.randn(count, sizes.features, dtype=torch.float64, generator=draws), labels

    return side(sizes.rows), side(sizes.tests)
