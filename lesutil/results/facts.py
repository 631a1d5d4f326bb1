"""What a result knows of how it was measured. Verdicts read these fields, and `words.py` makes the text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

_PROVED_BOUNDED = ("clipped", "ramp", "zero_one")


class Kind(StrEnum):
    """The call that made a result, as its file names it."""

    RERUN = "rerun"
    ATTRIBUTE = "attribute"
    LEAVE_ONE_OUT = "leave_one_out"
    FROM_VALUES = "from_values"
    SGD_STEP = "sgd_step"


class Design(StrEnum):
    """Which runs stand behind the values of a rerun."""

    REMOVALS = "removals"  # each row was removed by itself
    SUBSETS = "subsets"  # many random subsets, with true removals of the leading rows
    FOLDS = "folds"  # so few subsets that only the held-out losses can be relied on
    PREDICTED = "predicted"  # from the gradients of networks that each lacked a fold


class Randomness(Enum):
    NONE = auto()
    SEEDS_MATTER = auto()
    NOT_TRIED = auto()  # no second seed was run
    NOT_SAVED = auto()  # by the release that wrote the file

    @staticmethod
    def of(is_random: bool | None) -> "Randomness":
        if is_random is None:
            return Randomness.NOT_TRIED
        return Randomness.SEEDS_MATTER if is_random else Randomness.NONE


class Noise(Enum):
    """How much of one pair of runs is noise, if seeds matter."""

    NOT_MEASURED = auto()  # a single draw
    SLIGHT = auto()
    SOME = auto()
    LARGE = auto()
    MOST = auto()


class Sample(NamedTuple):
    measured: int
    asked_for: int


@dataclass(frozen=True, kw_only=True)
class Reruns:
    design: Design = Design.REMOVALS
    seeds: int | None = None  # how many were given; None if the plan chose them
    runs: int | None = None  # None in the files of early releases
    randomness: Randomness
    noise: Noise = Noise.NOT_MEASURED
    if_seedless: str = ""  # the algorithm's own remarks
    if_noisy: str = ""
    sample: Sample | None = None  # if the budget bought only a uniform draw of the rows or groups


@dataclass(frozen=True, kw_only=True)
class Fit:
    """Of the model that was trained on every row. Each is None where it is not known."""

    train_loss: float | None = None
    train_accuracy: float | None = None
    test_loss: float | None = None
    test_accuracy: float | None = None

    @property
    def gap(self) -> float:
        """The test loss minus the training loss, or NaN."""
        if self.test_loss is None or self.train_loss is None:
            return math.nan
        return self.test_loss - self.train_loss


@dataclass(frozen=True, kw_only=True)
class Facts:
    kind: str  # a Kind, unless an Estimator of the caller's own names another
    method: str | None  # only shown, as `trained` is
    trained: str
    m: int = 0  # the number of training examples, which the first release's files of a step lack
    uniform_rows: bool = False  # whether the rows are a uniform draw of some
    loss: str | None = None
    eval_loss: str | None = None
    loss_bound: float | None = None
    reruns: Reruns | None = None  # None for an estimate
    fit: Fit = Fit()
    others: Mapping[str, Any] = field(default_factory=dict)  # settings and diagnostics, which are only shown
    order: tuple[str, ...] | None = None  # of the keys, if the facts were given as plain values

    @staticmethod
    def from_plain(
        kind: str, plain: Mapping[str, Any], design: Design = Design.REMOVALS, sample: Sample | None = None
    ) -> "Facts":
        """From the plain values that an `Estimator` gives, or that a file holds beside its design and sample."""
        rest = dict(plain)
        fit = Fit(**{part.name: rest.pop(part.name, None) for part in fields(Fit)})
        reruns = None
        if kind in (Kind.RERUN, Kind.ATTRIBUTE):
            seeds = rest.pop("seeds", None)
            reruns = Reruns(
                design=design,
                seeds=seeds if isinstance(seeds, int) else None,
                runs=rest.pop("runs", None),
                randomness=Randomness.of(rest.pop("random")) if "random" in rest else Randomness.NOT_SAVED,
                sample=sample,
            )
        return Facts(
            kind=kind,
            method=rest.pop("method", None),
            trained=rest.pop("trained"),
            m=rest.pop("m", 0),
            uniform_rows=bool(rest.pop("uniform_rows", False)),
            loss=rest.pop("loss", None),
            eval_loss=rest.pop("eval_loss", None),
            loss_bound=rest.pop("loss_bound", None),
            reruns=reruns,
            fit=fit,
            others=rest,
            order=tuple(plain),
        )

    @property
    def is_bound_proved(self) -> bool:
        return self.eval_loss in _PROVED_BOUNDED or self.loss in _PROVED_BOUNDED

    @property
    def may_be_random(self) -> bool:
        return self.reruns is not None and self.reruns.randomness is not Randomness.NONE

    @property
    def is_random(self) -> bool:
        return self.reruns is not None and self.reruns.randomness is Randomness.SEEDS_MATTER

    @property
    def design(self) -> Design:
        return Design.REMOVALS if self.reruns is None else self.reruns.design
