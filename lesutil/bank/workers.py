"""Where runs are made: here, or on joblib's workers, each of which must first repeat the run on all the rows.

This module does without torch, as a worker may.
"""

import os
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pickle import PicklingError
from typing import Any, NamedTuple

import joblib
import numpy as np

from lesutil.algorithms.algorithm import Algorithm, Outputs, Run, naming
from lesutil.base.errors import InputError
from lesutil.base.seeds import keeping_randomness

Job = Sequence[Run]  # one run, or several that go side by side
_VERDICTS: dict[str, bool] = {}  # in a worker: for each call, whether its sentinel matched
_RESTARTS = [0]  # joblib keeps its workers until the arguments of their initializer change


class Sentinel(NamedTuple):
    """The run that removes nothing, and what it must give."""

    run: Run
    outputs: np.ndarray  # at the test points
    tolerance: float

    def is_met(self, outputs: np.ndarray) -> bool:
        return outputs.shape == self.outputs.shape and distance(outputs, self.outputs) <= self.tolerance


def distance(some: np.ndarray, others: np.ndarray) -> float:
    return float(np.abs(np.subtract(some, others, dtype=float)).max())


def make(algorithm: Algorithm, job: Job) -> list[Outputs]:
    with keeping_randomness(), naming(job, algorithm):
        return algorithm.run_together(job) if len(job) > 1 else [algorithm.run(job[0])]


class Workers:
    def __init__(self, algorithm: Algorithm, n_jobs: int | None, sentinel: Sentinel) -> None:
        self._algorithm, self._n_jobs, self._sentinel = algorithm, n_jobs, sentinel
        self._call, self._has_restarted = uuid.uuid4().hex, False

    def map(self, jobs: Sequence[Job], until: float, at_least: int) -> Iterator[tuple[Job, list[Outputs]]]:
        """In order. After the first `at_least`, no job begins once `time.perf_counter` has passed `until`."""
        done = 0

        def waiting() -> Iterator[Job]:
            places = takewhile(lambda place: place < at_least or time.perf_counter() < until, range(done, len(jobs)))
            return (jobs[place] for place in places)

        while len(jobs) > 1 and joblib.effective_n_jobs(self._n_jobs) > 1:
            task, settings = joblib.delayed(_make_elsewhere), _settings()
            tasks = (task(self._algorithm, job, settings, self._call, self._sentinel) for job in waiting())
            with _quietly_closed(self._pool()(tasks)) as results:
                try:
                    for result in results:
                        if isinstance(result, Exception):  # returned, so that the jobs before it are not lost
                            raise result
                        if result is None:
                            break
                        yield jobs[done], result
                        done += 1
                    else:
                        return
                except PicklingError as error:
                    raise InputError(
                        "The algorithm cannot be pickled, so no worker can run it. Use n_jobs=1."
                    ) from error
                except BrokenExecutor as error:
                    raise InputError(
                        f"A worker died in the {jobs[done][-1]}, or in one of the next few: a crash, or too little "
                        "memory. n_jobs=1 will show which."
                    ) from error
            self._distrust()
        for job in waiting():
            yield job, make(self._algorithm, job)

    def _pool(self) -> joblib.Parallel:
        initial = {"initializer": _end_with, "initargs": (os.getpid(), _RESTARTS[0])}
        return joblib.Parallel(self._n_jobs, return_as="generator", **initial)

    def _distrust(self) -> None:
        """A worker that was kept from an earlier call may hold old code, so new ones get one try."""
        _RESTARTS[0] += 1
        self._call = uuid.uuid4().hex
        if self._has_restarted:
            self._n_jobs = 1
            warnings.warn(
                "A worker does not repeat this process's run on all the rows, so the runs are made here. It may lack a "
                "setting that was changed after import, or round otherwise with its share of the threads.",
                stacklevel=2,
            )
        self._has_restarted = True


@contextmanager
def quiet_replacements() -> Iterator[None]:
    """joblib replaces a worker whose memory grows, as when it imports torch, and warns from a thread of its own.

    Where warnings are errors, that thread would die, and the call would wait for ever.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield


@contextmanager
def _quietly_closed(results: Any) -> Iterator[Any]:
    try:
        yield results
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib would tell of the tasks that it cancels
            results.close()


def _settings() -> dict[str, Any]:
    """What a new process or thread would lack."""
    torch, sklearn = sys.modules["torch"], sys.modules.get("sklearn")
    return {"dtype": str(torch.get_default_dtype()).removeprefix("torch."), "sklearn": sklearn and sklearn.get_config()}


def _make_elsewhere(
    algorithm: Algorithm, job: Job, settings: dict[str, Any], call: str, sentinel: Sentinel
) -> list[Outputs] | Exception | None:
    """None if this worker fails the sentinel."""
    with keeping_randomness(), ExitStack() as modes:
        if torch := sys.modules.get("torch"):
            from lesutil.inputs.setup import measuring

            modes.enter_context(measuring())
            modes.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(getattr(torch, settings["dtype"]))
        if settings["sklearn"] and (sklearn := sys.modules.get("sklearn")):
            modes.enter_context(sklearn.config_context(**settings["sklearn"]))
        try:
            if call not in _VERDICTS:
                _VERDICTS[call] = False
                _VERDICTS[call] = sentinel.is_met(make(algorithm, [sentinel.run])[0][1])
            return make(algorithm, job) if _VERDICTS[call] else None
        except Exception as error:
            return error if _VERDICTS[call] else None


def _end_with(parent: int, restarts: int) -> None:
    def watch() -> None:
        import psutil

        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
