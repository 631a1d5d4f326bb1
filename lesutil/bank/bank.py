"""The bank of runs: it counts those that are asked for, reads them from the cache, and has the missing ones made.

A *whole* is a run on all the rows. Asking for a removal also gets, and counts, the whole that has its seed.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import NamedTuple

from lesutil.algorithms.algorithm import Algorithm, NotMadeAlike, Outputs, Run
from lesutil.algorithms.change import WHOLE
from lesutil.algorithms.surroundings import Surroundings
from lesutil.bank.generations import REFERENCE, WITNESS, as_reference, as_witness, choose_generation
from lesutil.bank.making import OutputCheck
from lesutil.bank.schedule import Job, schedule
from lesutil.bank.sentinels import Sentinels
from lesutil.bank.store import Kept, Store
from lesutil.bank.workers import Workers, quiet_replacements
from lesutil.base.progress import forecast_runs, row_bar
from lesutil.inputs.setup import Data

_SLOW_SECONDS = 10
_NARROWEST_IN_A_HURRY = 4  # runs in a stack, however little time is left


class Made(NamedTuple):
    run: Run
    outputs: Outputs
    whole: Outputs | None  # of the run on all the rows that was made in the same way. None for a subset


def runs_for_checks(algorithm: Algorithm) -> int:
    """How many sentinels count against the budget: the last one, and the wrapper's. Workers' and stacks' do not."""
    return 2 if algorithm.wraps_the_data else 1


class Bank:
    """The reference run is made at once, and all others while the bank is `open`."""

    def __init__(self, algorithm: Algorithm, surroundings: Surroundings, data: Data, seed: int, n_jobs: int | None):
        self.algorithm, self.seed, self._data = algorithm, seed, data
        self._check = OutputCheck(len(data.train), len(data.test))
        self.sentinels = Sentinels(algorithm, surroundings, self._check, seed)
        if algorithm.wraps_the_data:
            self.sentinels.check_the_wrapper()
        self.bar = row_bar("reruns", 0)
        self._workers = Workers(algorithm, surroundings, self.sentinels, n_jobs)
        self._store = Store(data.cache, None)
        self._asked = {self.sentinels.run.name}  # the names of the runs that count
        self._wholes: dict[str, Outputs] = {}  # runs on all the rows that are at hand, by name
        self._has_delivered = self._has_made_any = self._has_witness = False
        self._forecast: Callable[[float], None] | None = None  # until it has been given
        self.seconds_a_run = self.sentinels.seconds_a_run  # or the next job's time, if that is shorter

    @property
    def spent(self) -> int:
        """The runs that count against the budget. One that was cached counts too, so a resumed call plans alike."""
        return len(self._asked) + runs_for_checks(self.algorithm)

    @property
    def most_at_once(self) -> int:
        return self._workers.count * self.algorithm.width(one_seed=True)

    @contextmanager
    def open(self, fewest: int, most: int, seconds: float = math.inf, *, are_watched: bool = False) -> Iterator[None]:
        """Find the cached runs. If the block succeeds, end with the last sentinel.

        The block will ask for from `fewest` to `most` runs, within so many `seconds`. The arguments are only for the
        forecast.
        """
        self.bar.total = fewest
        width = 1 if are_watched else self.algorithm.width(one_seed=True)
        sizes = {"at_once": self._workers.count, "width": width}
        self._forecast = partial(
            forecast_runs, fewest=fewest, most=most, limit=seconds, are_watched=are_watched, **sizes
        )
        if self.seconds_a_run > _SLOW_SECONDS:  # else it waits for a second run, since the first is mostly imports
            self._give_forecast()
        self._store = Store(self._data.cache, self._key())
        try:
            choose_generation(self._store, self.sentinels)
            self._has_witness = self._store.get(WITNESS) is not None
            if self._store.get(name := self.sentinels.run.name) is None:
                self._keep_whole(name, self.sentinels.reference, self.sentinels.seconds_a_run)
            with quiet_replacements():
                yield
                self._finish()
        except NotMadeAlike:
            self._store.discard_generation()
            raise
        finally:
            self._workers.release()
            self._store.close()
            self.bar.close()

    def affordable(self, runs: Sequence[Run], limit: float) -> Sequence[Run]:
        """The first of these, as many as keep `spent` within the limit."""
        new: set[str] = set()
        for place, run in enumerate(runs):
            new |= _names_with_whole(run) - self._asked
            if self.spent + len(new) > limit:
                return runs[:place]
        return runs

    def count_a_failure(self) -> None:
        self._asked.add("a run that failed")

    def whole(self, seed: int) -> Outputs:
        """The run on all the rows with this seed, made by itself."""
        run = Run(WHOLE, seed)
        self._asked.add(run.name)
        outputs = self._whole(run.name)
        if outputs is None:
            self._workers.release()
            outputs = self.sentinels.fresh(run)
            self._keep_whole(run.name, outputs, self.sentinels.seconds_a_run)
        return outputs

    def get(self, runs: Sequence[Run], deadline: float = math.inf) -> Iterator[Made]:
        """Yield these runs, the cached ones first. A deadline may cut them short, once the bank has delivered one."""
        wanted = {Run(WHOLE, seed).name for seed in (self.seed, *(run.seed for run in runs))}
        self._wholes = {name: whole for name, whole in self._wholes.items() if name in wanted}
        missing = []
        try:
            for run in dict.fromkeys(runs):
                if cached := self._cached(run):
                    yield self._counted(cached)
                else:
                    missing.append(run)
            for made in self._make(missing, deadline):
                yield self._counted(made)
        finally:
            self._store.flush()

    def _give_forecast(self) -> None:
        forecast, self._forecast = self._forecast, None
        if forecast is not None:
            forecast(self.seconds_a_run)

    def _key(self) -> str | None:
        data = self._data
        identity = self.algorithm.key() if data.cache.folder else None
        sides = [(side.inputs, side.labels) for side in (data.train, data.test)]
        return data.cache.key(identity, sides, data.device.type) if identity else None

    def _finish(self) -> None:
        if not self._has_made_any:
            return
        self._workers.check_that_they_repeat()
        self.sentinels.check_that_it_repeats()
        if not self.sentinels.repeats:
            self._store.put(REFERENCE, as_reference(self.sentinels))

    def _cached(self, run: Run) -> Made | None:
        kept = self._store.get(run.name)
        if kept is None:
            return None
        if run.is_subset:
            return Made(run, kept.outputs, None)
        whole = self._whole(kept.note)  # the note names it
        return None if whole is None else Made(run, kept.outputs, whole)

    def _make(self, runs: Sequence[Run], deadline: float) -> Iterator[Made]:
        if not runs:
            return
        jobs = self._jobs(runs, deadline)
        # Until a run has been delivered, the jobs up to the first removal are made even past the deadline.
        jobs_to_a_removal = 2 if jobs[0][-1].is_whole else 1
        at_least = 0 if self._has_delivered else jobs_to_a_removal
        started = time.perf_counter()
        for job, results in self._workers.map(jobs, deadline, at_least):
            self._has_made_any = True
            seconds = time.perf_counter() - started
            if self._forecast is not None:
                self.seconds_a_run = min(self.seconds_a_run, seconds)
                self._give_forecast()
            checked = [self._check(run, outputs) for run, outputs in zip(job, results, strict=True)]
            yield from self._keep_job(job, checked, seconds=seconds / len(job))
            started = time.perf_counter()

    def _jobs(self, runs: Sequence[Run], deadline: float) -> list[Job]:
        algorithm = self.algorithm
        width = 1 if runs[0].is_watched else algorithm.width(one_seed=True)
        if math.isinf(deadline):
            by_seed = groupby(runs, lambda run: run.seed)
            runs = [run for _, same in by_seed for run in algorithm.in_order(list(same))]
        else:  # the plan's order decides who is left out, and a stack must not run far past the deadline
            runs_left = (deadline - time.perf_counter()) / self.seconds_a_run
            width = min(width, max(_NARROWEST_IN_A_HURRY, int(2 * runs_left)))
        seeds = {run.seed for run in runs}
        return schedule(
            runs,
            width=width,
            mixed_width=algorithm.width(one_seed=False) if len(seeds) > 1 and width > 1 else width,
            known_wholes={seed for seed in seeds if self._whole(Run(WHOLE, seed).name)},
        )

    def _keep_job(self, job: Job, results: Sequence[Outputs], seconds: float) -> Iterator[Made]:
        """Store each of a job's runs, and yield those that change the data."""
        is_stack = len(job) > 1
        whole_names: dict[int, str] = {}  # by seed
        for run, outputs in zip(job, results, strict=True):
            if run.is_whole:  # a stack's is known by its content, since it may round otherwise
                content = hashlib.sha256(outputs.test.tobytes()).hexdigest()[:20]
                whole_names[run.seed] = f"{run.name} {content}" if is_stack else run.name
                self._keep_whole(whole_names[run.seed], outputs, seconds)
                continue
            whole_name = None if run.is_subset else whole_names.get(run.seed, Run(WHOLE, run.seed).name)
            self._store.put(run.name, Kept(outputs, whole_name, seconds))
            if not is_stack and not self._has_witness:
                self._store.put(WITNESS, as_witness(run, outputs))
                self._has_witness = True
            yield Made(run, outputs, self._wholes[whole_name] if whole_name else None)

    def _whole(self, name: str) -> Outputs | None:
        if name not in self._wholes and (kept := self._store.get(name)):
            self._wholes[name] = kept.outputs
        return self._wholes.get(name)

    def _keep_whole(self, name: str, outputs: Outputs, seconds: float) -> None:
        self._wholes[name] = outputs
        self._store.put(name, Kept(outputs, None, seconds))

    def _counted(self, made: Made) -> Made:
        self._asked |= _names_with_whole(made.run)
        self._has_delivered = True
        self.bar.update(self.spent - self.bar.n)
        return made


def _names_with_whole(run: Run) -> set[str]:
    return {run.name} if run.is_subset else {run.name, Run(WHOLE, run.seed).name}
