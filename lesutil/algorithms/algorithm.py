"""An algorithm turns a change to the data, and a seed, into outputs.

It knows nothing of caches, workers or statistics. This module does without torch, as a worker may.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from lesutil.algorithms.change import WHOLE, Change
from lesutil.base.errors import InputError, raise_if_out_of_memory


class Outputs(NamedTuple):
    """What the model of one run gives."""

    train: np.ndarray  # at the training rows that the run asks for
    test: np.ndarray  # at every test point
    trace: Mapping[str, np.ndarray] = {}  # of a watched run: see watching.py


Check = Callable[[Outputs], Outputs]  # refuses outputs that cannot be used, and gives the others as floats


class Run(NamedTuple):
    change: Change
    seed: int
    # A run on a random subset is compared with its fellows. Any other is compared with its seed's run on all the rows.
    is_subset: bool = False
    is_watched: bool = False  # whether it also gives its weights, and its outputs during training

    @property
    def is_whole(self) -> bool:
        return self.change == WHOLE and not self.is_subset

    @property
    def asked_rows(self) -> list[int] | None:
        """The training rows at which the run gives its outputs. None is all of them."""
        return None if self.is_whole or self.is_subset else self.change.rows

    @property
    def name(self) -> str:
        """Under which it is counted and cached."""
        kind = "watched" if self.is_watched else "subset" if self.is_subset else "change"
        return f"{self.seed} {kind} {self.change.digest}"

    def __str__(self) -> str:
        return f"run {self.change.description} (seed {self.seed})"


class Reference(NamedTuple):
    """The first run: on all the rows, as the user would make it. Every other run is held against it."""

    outputs: Outputs
    doubts: Sequence[str] = ()  # what it shows to be wrong with the training


class Algorithm:
    """It is pickled for workers, once for many runs. `trained`, `run` and `key` are all that a new kind needs."""

    trained: str  # in words
    gives_probabilities: bool | None = False  # in place of logits. None leaves it to be seen from the first run
    removes_at_random = False  # whether a removal draws from the seed, even if the run on all the rows does not
    wraps_the_data = False  # whether `run` trains on something else than `reference` does, which must be shown alike
    seconds_already_trained = 0.0  # if the reference run's training was made before `reference` is called
    if_noisy = ""  # advice for when a pair of runs is mostly noise
    if_seedless = "make no difference"  # follows "seeds"

    def run(self, run: Run) -> Outputs:
        """Train from a fresh start, whatever ran before. The global generators are its own while it runs."""
        raise NotImplementedError

    def key(self) -> object:
        """All that the runs depend on, apart from the examples. None keeps them out of the cache."""
        raise NotImplementedError

    def reference(self, seed: int, check: Check) -> Reference:
        """Make the first run, `check` its outputs, and look at what they show."""
        return Reference(check(self.run(Run(WHOLE, seed))))

    def network_to_watch(self) -> Any:
        """Get ready for watched runs, and give the module that their weights fit. Only a torch training can."""
        raise NotImplementedError

    def unwrapped(self, seed: int) -> Outputs:
        """Make the reference run again, if the algorithm `wraps_the_data`."""
        raise NotImplementedError

    @property
    def is_on_trial(self) -> bool:
        """Whether it still needs to watch a run in this process, before any goes to a worker."""
        return False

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

    def advice(self, run: Run, error: Exception) -> str:
        """What to do about a run that failed so."""
        return ""


class Refusal(InputError):
    """lesutil's own objection to a run. It says all, so it is not passed off as a failure of the caller's code."""


class NotMadeAlike(Refusal):
    """Runs that must agree do not. So none of them can be trusted, and no stage may try another way."""


@contextmanager
def naming(runs: Sequence[Run], algorithm: Algorithm | None = None) -> Iterator[None]:
    """Add the run to a failure inside. A ValueError becomes an InputError, which is one. Others keep their type."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        which = f"The {runs[-1]}"
        if len(runs) > 1:
            which += f", or one of the {len(runs) - 1} beside it,"
        advice = algorithm.advice(runs[-1], error) if algorithm else ""
        if not isinstance(error, ValueError):
            error.add_note(f"{which} failed. {advice}".strip())
            raise
        raise_if_out_of_memory(error)
        cause = str(error).strip().removesuffix(".")
        raise InputError(f"{which} failed: {cause}. {advice}".strip()) from error


@contextmanager
def noting(advice: str) -> Iterator[None]:
    """Add this advice to a failure of the caller's code inside."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        error.add_note(advice)
        raise
