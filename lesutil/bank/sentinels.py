"""The checks that runs are made alike. A value is the difference of two runs, and is right only if they are.

The *reference* is the first run, on all the rows, as the user would make it. A *sentinel* is a later run that removes
nothing, and so must equal the reference. One is made wherever something could have changed:

- before any removal, if the algorithm wraps the user's data;
- in each worker, before its first job (workers.py), and in each stack of runs (schedule.py);
- after the last removal, where it shows whether some state outlived its run.
"""

import time
from functools import partial

import numpy as np

from lesutil.algorithms.algorithm import Algorithm, NotMadeAlike, Outputs, Run, naming
from lesutil.algorithms.change import WHOLE
from lesutil.algorithms.surroundings import Surroundings
from lesutil.bank.making import OutputCheck, distance, make
from lesutil.base.errors import warn_of_doubt

SPREADS_ALLOWED = 5  # if an algorithm does not repeat, runs within so many times its `spread` count as the same
_ROUNDINGS = 100  # times the outputs' machine epsilon, within which two runs are the same
_FINEST = 1e-8  # a float64 solver that stops by a tolerance is no more precise than this

STATE_OUTLIVES_ITS_RUN = (
    "The run on all the rows, made again with the same seed, gives another model than at first, and then stays so. "
    "So some state is kept between runs, such as a best checkpoint in a file, or a global. Let each run start afresh: "
    "give it a new folder, for example. Randomness that does not come from the seed can look the same."
)


class Sentinels:
    """Makes the reference run at once."""

    def __init__(self, algorithm: Algorithm, surroundings: Surroundings, check: OutputCheck, seed: int) -> None:
        self._algorithm, self._surroundings, self._check = algorithm, surroundings, check
        self.run = Run(WHOLE, seed)
        started = time.perf_counter() - algorithm.seconds_already_trained
        with surroundings.entered(), naming([self.run], algorithm):
            reference = algorithm.reference(seed, partial(check, self.run))
        self.seconds_a_run = time.perf_counter() - started  # of the latest that was made here
        self.reference = reference.outputs
        for doubt in reference.doubts:
            warn_of_doubt(doubt)
        # How far outputs may differ by rounding: `precision` relative to the largest, and `rounding` in their units.
        self.precision = max(_ROUNDINGS * float(np.finfo(self.reference.test.dtype).eps), _FINEST)
        self.rounding = self.precision * float(np.abs(self.reference.test).max())
        self.spread = 0.0  # how far two runs with one seed are apart, if by more than rounding

    @property
    def repeats(self) -> bool:
        """Whether two runs with one seed are the same, as far as has been seen."""
        return not self.spread

    @property
    def tolerance(self) -> float:
        return self.rounding if self.repeats else SPREADS_ALLOWED * self.spread

    def fresh(self, run: Run) -> Outputs:
        """Make one run here."""
        started = time.perf_counter()
        (outputs,) = make(self._algorithm, self._surroundings, [run])
        self.seconds_a_run = time.perf_counter() - started
        return self._check(run, outputs)

    def differs(self, whole: Outputs) -> bool:
        """Whether a run on all the rows with another seed gave another model."""
        return not self.repeats or not self._are_same(whole, self.reference)

    def check_the_wrapper(self) -> None:
        """Refuse if the algorithm's wrapping of the data, with nothing removed, changes the model."""
        wrapped = self.fresh(self.run)
        if self._are_same(wrapped, self.reference):
            return
        with self._surroundings.entered(), naming([self.run], self._algorithm):
            plain = self._check(self.run, self._algorithm.unwrapped(self.run.seed))
        if self._are_same(plain, self.reference):
            raise NotMadeAlike(
                "With no row removed, the script trains another model on lesutil's copy of the Dataset than on the "
                "Dataset itself. It may test the Dataset's exact type, or reach into it past its items and attributes."
            )
        self._explain(wrapped, plain)

    def check_that_it_repeats(self) -> None:
        """Make the reference run again. If it differs, find out whether that is noise, or state that was kept."""
        if self.repeats and not self._are_same(again := self.fresh(self.run), self.reference):
            self._explain(again, self.fresh(self.run))

    def _explain(self, second: Outputs, third: Outputs) -> None:
        """The second run differs from the reference. Noise would make the third differ again."""
        if self._are_same(second, third):
            raise NotMadeAlike(STATE_OUTLIVES_ITS_RUN)
        self.spread = distance(second.test, self.reference.test)
        warn_of_doubt(
            "Two runs with one seed differ, so that is treated as noise, and the result cannot be repeated. "
            "Take all the algorithm's randomness from the seed, and let each run start afresh."
        )

    def _are_same(self, one: Outputs, other: Outputs) -> bool:
        return distance(one.test, other.test) <= self.rounding
