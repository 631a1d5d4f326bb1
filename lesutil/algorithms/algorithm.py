"""The first layer of reruns: an algorithm turns a change to the data, and a seed, into outputs.

It knows nothing of caches, workers or statistics. This module does without torch, as a worker may.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lesutil.base.errors import InputError, raise_if_out_of_memory

Outputs = tuple[
    Any, Any
]  # of one run, as arrays: at the training rows that its change asks for, and at every test point
KEPT_SHARE = 0.9  # of the rows, in a random subset


class Change(NamedTuple):
    """The rows that a run lacks: none, one, a group, or a random tenth."""

    removed: tuple[int, ...] = ()
    is_subset: bool = False
    group: str | None = None  # its name, for messages

    @property
    def asked(self) -> list[int] | None:
        """The training rows at which the run gives its outputs. None is all of them."""
        return list(self.removed) if self.removed and not self.is_subset else None

    def __str__(self) -> str:
        if self.group is not None:
            return f"without the group {self.group}"
        if self.is_subset:
            return "on a random subset of the rows"
        return f"without training row {self.removed[0]}" if self.removed else "on all the rows"


WHOLE = Change()


class Run(NamedTuple):
    change: Change
    seed: int

    def __str__(self) -> str:
        return f"run {self.change} (seed {self.seed})"


class Algorithm:
    """It is pickled for workers. `trained`, `run` and `key` are all that a new kind needs."""

    trained: str  # in words
    gives_probabilities: bool | None = False  # in place of logits. None leaves it to be seen from the first run
    if_noisy = ""  # advice for when a pair of runs is mostly noise
    if_seedless = "make no difference"

    def run(self, run: Run) -> Outputs:
        """From a fresh start, whatever ran before. The global generators are its own while it runs."""
        raise NotImplementedError

    def key(self) -> object:
        """All that the runs depend on, apart from the examples. None keeps them out of the cache."""
        raise NotImplementedError

    def width(self, *, one_seed: bool) -> int:
        """How many runs `run_together` takes at most: of one seed, or of several."""
        return 1

    def run_together(self, runs: Sequence[Run]) -> list[Outputs]:
        """As `run` for each, but for rounding."""
        raise NotImplementedError

    def in_order(self, runs: Sequence[Run]) -> Sequence[Run]:
        """These runs of one seed, in the order that is quickest."""
        return runs

    def facts(self) -> dict[str, object]:
        return {}

    def start(self) -> object:
        """The first weights, if every run has the same."""
        return None

    def doubts(self, whole: Outputs) -> list[str]:
        """What the run on all the rows shows to be wrong with the training."""
        return []

    def require_fresh_starts(self) -> None:
        """Called when two runs with one seed differ. Refuses if that is because the second built on the first."""

    def advice(self, run: Run, error: Exception) -> str:
        """What to do about a run that failed so."""
        return ""


@contextmanager
def naming(runs: Sequence[Run], algorithm: Algorithm) -> Iterator[None]:
    """A failure inside names its run. A ValueError becomes an InputError, which is one. Others keep their type."""
    try:
        yield
    except Exception as error:
        which = f"The {runs[-1]}" + f", or one of the {len(runs) - 1} beside it," * (len(runs) > 1)
        if not isinstance(error, ValueError):
            error.add_note(f"{which} failed. {algorithm.advice(runs[-1], error)}".strip())
            raise
        raise_if_out_of_memory(error)
        cause = str(error).strip().removesuffix(".")
        raise InputError(f"{which} failed: {cause}. {algorithm.advice(runs[-1], error)}".strip()) from error
