"""Where runs are made: here, or on joblib's workers, each of which must first repeat the reference run.

This module does without torch, as a worker may.
"""

import os
import threading
import time
import uuid
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import count, takewhile
from numbers import Integral
from pickle import PicklingError
from typing import Any, NamedTuple

import joblib
import numpy as np

from lesutil.algorithms.algorithm import Algorithm, NotMadeAlike, Outputs, Run
from lesutil.algorithms.surroundings import Surroundings
from lesutil.bank.making import distance, make
from lesutil.bank.parcel import Parcel
from lesutil.bank.schedule import Job
from lesutil.bank.sentinels import STATE_OUTLIVES_ITS_RUN, Sentinels
from lesutil.base.errors import InputError, warn_the_caller

_OTHER_THREADS = 100  # times the rounding that float64 outputs are allowed, where a worker has fewer threads
_OBJECTIONS: dict[str, str] = {}  # in a worker: for each call, why its sentinel failed. Empty if it passed
_POOLS = count(1)


class _Task(NamedTuple):
    """All that a worker needs, apart from the job."""

    call: str
    algorithm: Algorithm
    surroundings: Surroundings
    sentinel: Run
    expected: np.ndarray  # the sentinel's outputs at the test points
    tolerance: float


class _Pool:
    """joblib's workers and their task. While it is open, joblib keeps the files in which it has sent the data."""

    def __init__(self, task: _Task, n_jobs: int | None, number: int) -> None:
        backend, _ = joblib.parallel.get_active_backend()
        parallel = joblib.Parallel(
            n_jobs,
            backend=None if backend.supports_return_generator else "loky",  # each run is kept as soon as it is made
            return_as="generator",
            mmap_mode="c",  # a job may write into its data, and no other job sees that
            initializer=_end_with,
            initargs=(os.getpid(), number),
        )
        self._parcel, self._open = Parcel(task), ExitStack()
        self._parallel = self._open.enter_context(parallel)

    def results(self, jobs: Iterable[Job]) -> Generator[list[Outputs], None, None]:
        results = self._parallel(joblib.delayed(_make_in_a_worker)(self._parcel, job) for job in jobs)
        try:
            for result in results:
                if isinstance(result, Exception):  # it was returned, so that the jobs before it are not lost
                    raise result
                yield result
        except PicklingError as error:
            raise InputError("The algorithm cannot be pickled, so no worker can run it. Use n_jobs=1.") from error
        finally:
            with warnings.catch_warnings(action="ignore"):  # joblib would tell of the tasks that it cancels
                results.close()

    def close(self) -> None:
        self._open.close()


class _Unfit(Exception):
    """A worker failed its sentinel, for this reason."""


def checked_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of processes, or -1 for all cores, not {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


class Workers:
    _pool_number = 0  # joblib keeps its workers from call to call, until the arguments of their initializer change

    def __init__(self, algorithm: Algorithm, surroundings: Surroundings, sentinels: Sentinels, n_jobs: int | None):
        self._algorithm, self._surroundings, self._sentinels = algorithm, surroundings, sentinels
        self._n_jobs = n_jobs
        self._call = uuid.uuid4().hex
        self._were_used = self._were_replaced = False
        self._idle: _Pool | None = None  # kept from one stage of the plan to the next

    @property
    def count(self) -> int:
        return joblib.effective_n_jobs(self._n_jobs)

    def map(self, jobs: Sequence[Job], deadline: float, at_least: int) -> Iterator[tuple[Job, list[Outputs]]]:
        """Yield the jobs in order, with their outputs. After the first `at_least`, none begins past the deadline."""
        done = 0

        def waiting() -> Iterator[Job]:
            places = range(done, len(jobs))
            in_time = takewhile(lambda place: place < at_least or time.perf_counter() < deadline, places)
            return (jobs[place] for place in in_time)

        while (job := next(waiting(), None)) is not None:
            if len(jobs) == 1 or self._algorithm.is_on_trial or self.count == 1:
                self.release()
                yield job, make(self._algorithm, self._surroundings, job)
                done += 1
                continue
            if any(len(job) > 1 for job in jobs):  # workers get the algorithm once, so settle a later stage's way now
                self._algorithm.width(one_seed=False)
            try:
                for outputs in self._elsewhere(waiting()):
                    yield jobs[done], outputs
                    done += 1
                return
            except _Unfit as objection:
                self._distrust(str(objection))
            except BrokenExecutor as error:
                raise InputError(
                    f"A worker died in the {jobs[done][-1]}, or in one of the next few: a crash, or too little "
                    "memory. n_jobs=1 will show which."
                ) from error

    def check_that_they_repeat(self) -> None:
        """After the last removal: refuse if a worker's sentinel, which passed at first, now fails."""
        if not self._were_used or not self._sentinels.repeats or self._n_jobs == 1:
            return
        task = self._task()
        try:
            results = list(self._elsewhere([[task.sentinel]] * 2))
        except _Unfit:  # a worker that has made no run
            return
        finally:
            self.release()
        if any(distance(outputs.test, task.expected) > task.tolerance for (outputs,) in results):
            self._sentinels.check_that_it_repeats()
            if self._sentinels.repeats:  # so it is not noise
                raise NotMadeAlike(STATE_OUTLIVES_ITS_RUN)

    def release(self) -> None:
        """Delete the data that was sent. Do so before a run in this process, whose own use of joblib ends the pool."""
        pool, self._idle = self._idle, None
        if pool is not None:
            pool.close()

    def _task(self) -> _Task:
        sentinels, expected = self._sentinels, self._sentinels.reference.test
        tolerance = sentinels.tolerance * (_OTHER_THREADS if expected.dtype == np.float64 else 1)
        return _Task(self._call, self._algorithm, self._surroundings, sentinels.run, expected, tolerance)

    def _elsewhere(self, jobs: Iterable[Job]) -> Iterator[list[Outputs]]:
        pool, self._idle = self._idle or _Pool(self._task(), self._n_jobs, Workers._pool_number), None
        try:
            with closing(pool.results(jobs)) as results:
                for outputs in results:
                    self._were_used = True
                    yield outputs
        except BaseException:  # joblib ends its workers, and would start others without our settings
            pool.close()
            raise
        self._idle = pool

    def _distrust(self, objection: str) -> None:
        """Try new workers once, since those of an earlier call may hold old code. After that, work here."""
        self._call = uuid.uuid4().hex
        repeated = self._sentinels.repeats
        if not self._were_replaced:
            self._sentinels.check_that_it_repeats()
        if repeated and not self._sentinels.repeats:  # the algorithm is at fault, and its noise is now allowed for
            return
        Workers._pool_number = next(_POOLS)
        if self._were_replaced:
            self._n_jobs = 1
            warn_the_caller(
                f"A worker does not repeat this process's run on all the rows, so the runs are made here. {objection}"
            )
        self._were_replaced = True


@contextmanager
def quiet_replacements() -> Iterator[None]:
    """joblib replaces a worker whose memory grows, as when it imports torch, and warns from a thread of its own.

    Where warnings are errors, that thread would die, and the call would wait for ever.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield


def _make_in_a_worker(parcel: Parcel[Any], job: Job) -> list[Outputs] | Exception:
    task: _Task | Exception = parcel.contents
    if isinstance(task, Exception):
        return _Unfit(f"It cannot load the algorithm: {task!r}.")
    # A run's own use of joblib stays here. On a Dask cluster it would wait for threads that are waiting for this run.
    own_jobs_here = joblib.parallel_config(backend="threading", n_jobs=1)
    with own_jobs_here, task.surroundings.in_a_worker() as surroundings:
        if task.call not in _OBJECTIONS:
            _OBJECTIONS[task.call] = _objection(task, surroundings)
        if _OBJECTIONS[task.call]:
            return _Unfit(_OBJECTIONS[task.call])
        try:
            return make(task.algorithm, surroundings, job)
        except Exception as error:
            return error


def _objection(task: _Task, surroundings: Surroundings) -> str:
    """Make the sentinel, and say what is wrong with it."""
    try:
        (outputs,) = make(task.algorithm, surroundings, [task.sentinel])
    except Exception as error:
        advice = " Give the script's loader num_workers=0." if "daemonic" in str(error) else ""
        return f"There it fails with {error!r}.{advice}"
    if distance(outputs.test, task.expected) <= task.tolerance:
        return ""
    return "It may lack a setting that was changed after import, or round otherwise with its share of the threads."


def _end_with(parent: int, pool_number: int) -> None:
    def watch() -> None:
        import psutil

        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
