"""The second layer of reruns: which runs exist, and how to get the missing ones, check them and keep them.

A value is the difference of two runs, and is right only if they were made alike. So wherever runs are made (a later
call on a cache, a worker, a stack of runs side by side), a *sentinel* that removes nothing is made in the same way.
"""

import hashlib
import math
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from lesutil.algorithms.algorithm import WHOLE, Algorithm, Outputs, Run
from lesutil.bank.store import Kept, Store
from lesutil.bank.workers import Job, Sentinel, Workers, distance, make
from lesutil.base.errors import InputError, warn_of_doubt
from lesutil.base.progress import row_bar
from lesutil.inputs.setup import Data

_REFERENCE = "reference"  # in the store: the run by which a generation is known
_AS_MUCH = 5  # times the distance between two fresh runs, within which an algorithm that does not repeat is itself


class Bank:
    """The first run is made at once. `open` then finds the cache's generation, and whether the algorithm repeats."""

    def __init__(self, algorithm: Algorithm, data: Data, seed: int) -> None:
        self.algorithm, self.seed, self._data = algorithm, seed, data
        self.doubts: list[str] = []
        self.bar = row_bar("reruns", 0)
        self._asked: set[str] = set()
        self._wholes: dict[str, Outputs] = {}
        self._shape: tuple[int, ...] | None = None
        self._store = Store(data.cache, None)
        self._has_removal = False
        self.first = self._fresh(seed)
        self.precision = max(100 * float(np.finfo(self.first[1].dtype).eps), 1e-8)  # of outputs, beside the largest
        self.tolerance, self.repeats = self.precision * float(np.abs(self.first[1]).max()), True

    @property
    def spent(self) -> int:
        """Runs made or read, with the first one's repeat. The sentinels of stacks and workers come on top."""
        return len(self._asked) + 1

    def open(self, n_jobs: int | None, forecast: Callable[[float], None]) -> None:
        algorithm, data, is_slow = self.algorithm, self._data, self.seconds_a_run > 10
        for doubt in algorithm.doubts(self.first):
            self.doubt(doubt)
        identity = algorithm.key() if data.cache.folder else None
        sides = [(side.inputs, side.labels) for side in (data.train, data.test)]
        key = data.cache.key(identity, sides, data.device.type) if identity else None
        if is_slow:
            forecast(self.seconds_a_run)
        self._store = Store(data.cache, key)
        self._choose_generation()
        if not is_slow:  # the first run of a quick algorithm is mostly imports
            forecast(self.seconds_a_run)
        name = _name(Run(WHOLE, self.seed))
        if self._store.get(name) is None:
            self._keep_whole(name, self.first, self.seconds_a_run)
        allowed = max(self.tolerance, 100 * self.tolerance * (self.first[1].dtype == float))
        self._workers = Workers(algorithm, n_jobs, Sentinel(Run(WHOLE, self.seed), self.first[1], allowed))

    def close(self) -> None:
        self._store.close()
        self.bar.close()

    def doubt(self, message: str) -> None:
        """Said now, and kept with the result."""
        if message not in self.doubts:
            self.doubts.append(message)
            warn_of_doubt(message)

    def affordable(self, runs: Sequence[Run], limit: float) -> Sequence[Run]:
        """The first of these, as many as keep `spent` within the limit."""
        new: set[str] = set()
        for place, run in enumerate(runs):
            new |= {_name(each) for each in _with_whole(run)} - self._asked
            if self.spent + len(new) > limit:
                return runs[:place]
        return runs

    def count_a_failure(self) -> None:
        self._asked.add("a run that failed")

    def differs(self, whole: Outputs) -> bool:
        return not self.repeats or distance(whole[1], self.first[1]) > self.tolerance

    def whole(self, seed: int) -> Outputs:
        """The plain run on all the rows."""
        name = _name(run := Run(WHOLE, seed))
        self._asked.add(name)
        if (outputs := self._whole(name)) is None:
            self._keep_whole(name, outputs := self._fresh(run.seed), self.seconds_a_run)
        return outputs

    def get(self, runs: Sequence[Run], until: float = math.inf) -> Iterator[tuple[Run, Outputs, Outputs | None]]:
        """Each run's outputs and, unless it is a subset's, those of the run on all the rows that was made alike.

        Those that are kept come first. Some are missing if the time runs out, but a call's first removal never is.
        """
        wanted = {_name(Run(WHOLE, seed)) for seed in (self.seed, *(run.seed for run in runs))}
        self._wholes = {name: whole for name, whole in self._wholes.items() if name in wanted}
        missing = []
        try:
            for run in dict.fromkeys(runs):
                kept = self._store.get(_name(run))
                whole = self._whole(kept.note) if kept and kept.note else None
                if kept and (whole or run.change.is_subset):
                    yield self._delivered(run), kept.outputs, whole
                else:
                    missing.append(run)
            yield from self._made(missing, until)
        finally:
            self._store.flush()

    def _made(self, runs: Sequence[Run], until: float) -> Iterator[tuple[Run, Outputs, Outputs | None]]:
        jobs, started = self._jobs(runs, until), time.perf_counter()
        at_least = 0 if self._has_removal or not jobs else 1 + (jobs[0][-1].change == WHOLE)
        for job, results in self._workers.map(jobs, until, at_least):
            seconds, names = (time.perf_counter() - started) / len(job), {}
            checked = [self._checked(*pair) for pair in zip(job, results, strict=True)]
            for run, outputs in zip(job, checked, strict=True):
                if run.change == WHOLE:  # a stack's sentinel is known by its content, since it may round otherwise
                    names[run.seed] = _name(run) + f" {_digest(outputs[1].tobytes())}" * (len(job) > 1)
                    self._keep_whole(names[run.seed], outputs, seconds)
                    continue
                whole = None if run.change.is_subset else names.get(run.seed) or _name(Run(WHOLE, run.seed))
                self._store.put(_name(run), Kept(outputs, whole, seconds))
                yield self._delivered(run), outputs, self._wholes[whole] if whole else None
            started = time.perf_counter()

    def _jobs(self, runs: Sequence[Run], until: float) -> list[Job]:
        """They depend on the runs alone, and not on the workers, so that every call rounds alike."""
        algorithm, jobs = self.algorithm, list[list[Run]]()
        if not runs:
            return []
        room = math.inf if math.isinf(until) else max(4, int(2 * (until - time.perf_counter()) / self.seconds_a_run))
        width, is_open = int(min(algorithm.width(one_seed=True), room)), False
        for seed, same in groupby(runs, lambda run: run.seed):
            some: Sequence[Run] = list(same)
            some = algorithm.in_order(some) if math.isinf(until) else some
            whole = [] if some[0].change.is_subset else [Run(WHOLE, seed)]
            if width == 1:
                needed = [run for run in whole if self._whole(_name(run)) is None]
                jobs += [[run] for run in (*needed, *some)]
                continue
            count = math.ceil(len(some) / (width - len(whole)))
            for part in range(count):
                job = [*whole, *some[part * len(some) // count : (part + 1) * len(some) // count]]
                is_small = 2 * len(job) <= width
                if is_small and is_open and len(jobs[-1]) + len(job) <= min(algorithm.width(one_seed=False), width):
                    jobs[-1] += job
                else:
                    jobs.append(job)
                is_open = is_small
        return list(jobs)

    def _choose_generation(self) -> None:
        generations, fresh = self._store.in_every_generation(_REFERENCE), {self.seed: self.first[1]}

        def gap(kept: Kept) -> float:
            if (seed := kept.note["seed"]) not in fresh:
                fresh[seed] = self._fresh(seed, counts=False)[1]
            return distance(fresh[seed], kept.outputs[1]) if fresh[seed].shape == kept.outputs[1].shape else math.inf

        exact = (name for name, kept in generations.items() if not kept.note["spread"] and gap(kept) <= self.tolerance)
        chosen, spread = next(exact, None), 0.0
        if chosen is None and (spread := self._spread()):
            near = {name: gap(kept) / max(spread, kept.note["spread"]) for name, kept in generations.items()}
            chosen = min((name for name in near if near[name] <= _AS_MUCH), key=near.__getitem__, default=None)
        self._store.use(chosen or uuid.uuid4().hex)
        if chosen is None:
            self._store.put(_REFERENCE, Kept(self.first, {"seed": self.seed, "spread": spread}))
        if chosen is None and generations:
            warnings.warn("The algorithm has changed since its runs were cached, so they are made anew.", stacklevel=2)

    def _spread(self) -> float:
        """How far two fresh runs with one seed are apart, if by more than rounding."""
        if (spread := distance(self._fresh(self.seed)[1], self.first[1])) <= self.tolerance:
            return 0.0
        self.algorithm.require_fresh_starts()
        self.tolerance, self.repeats = _AS_MUCH * spread, False
        self.doubt(
            "Two runs with one seed differ, so that is treated as noise, and the result cannot be repeated. "
            "Take all the algorithm's randomness from the seed, and let each run start afresh."
        )
        return spread

    def _fresh(self, seed: int, *, counts: bool = True) -> Outputs:
        run, started = Run(WHOLE, seed), time.perf_counter()
        outputs = self._checked(run, make(self.algorithm, [run])[0])
        self.seconds_a_run = time.perf_counter() - started
        self._asked |= {_name(run)} if counts else set()
        return outputs

    def _whole(self, name: str) -> Outputs | None:
        if name not in self._wholes and (kept := self._store.get(name)):
            self._wholes[name] = kept.outputs
        return self._wholes.get(name)

    def _keep_whole(self, name: str, outputs: Outputs, seconds: float) -> None:
        self._wholes[name] = outputs
        self._store.put(name, Kept(outputs, None, seconds))

    def _delivered(self, run: Run) -> Run:
        self._asked |= {_name(each) for each in _with_whole(run)}
        self._has_removal = True
        self.bar.update(self.spent - self.bar.n)
        return run

    def _checked(self, run: Run, outputs: Outputs) -> Outputs:
        parts = [part if part.dtype.kind == "f" else part.astype(float) for part in map(np.atleast_1d, outputs)]
        shape = parts[1].shape[1:] if self._shape is None else self._shape
        counts = len(self._data.train if run.change.asked is None else run.change.removed), len(self._data.test)
        for part, count in zip(parts, counts, strict=True):
            if part.shape != (count, *shape):
                raise InputError(
                    f"The {run} gives outputs of shape {part.shape} for {count:,} examples. Every run must give a row "
                    f"for each example{f', of shape {shape}' * (self._shape is not None)}."
                )
            if not np.isfinite(part).all():
                raise InputError(f"The {run} diverged: its outputs are not finite (NaN or infinite).")
        self._shape = shape
        return parts[0], parts[1]


def _with_whole(run: Run) -> list[Run]:
    return [run] if run.change.is_subset else [run, Run(WHOLE, run.seed)]


def _name(run: Run) -> str:
    removed = run.change.removed
    rows = str(removed) if len(removed) < 2 else _digest(np.array(removed).tobytes())
    return f"{run.seed} {'subset' * run.change.is_subset}{rows}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
