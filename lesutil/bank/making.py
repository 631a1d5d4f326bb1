"""Making a job's runs, and checking that their outputs can be used. This module does without torch, as a worker may."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lesutil.algorithms.algorithm import Algorithm, Outputs, Refusal, Run, naming
from lesutil.algorithms.surroundings import Surroundings


def make(algorithm: Algorithm, surroundings: Surroundings, job: Sequence[Run]) -> list[Outputs]:
    with surroundings.entered(), naming(job, algorithm):
        return algorithm.run_together(job) if len(job) > 1 else [algorithm.run(job[0])]


def distance(some: np.ndarray, others: np.ndarray) -> float:
    """The largest difference between two runs' outputs."""
    if some.shape != others.shape:
        return np.inf
    return float(np.abs(np.subtract(some, others, dtype=float)).max())


@dataclass
class OutputCheck:
    """Requires a finite row of outputs for each example, of the shape that the first run gave."""

    train_count: int
    test_count: int
    shape: tuple[int, ...] | None = None

    def __call__(self, run: Run, outputs: Outputs) -> Outputs:
        train, test = _as_floats(outputs.train), _as_floats(outputs.test)
        shape = test.shape[1:] if self.shape is None else self.shape
        asked = self.train_count if run.asked_rows is None else len(run.asked_rows)
        for part, count in ((train, asked), (test, self.test_count)):
            if part.shape != (count, *shape):
                expected = "" if self.shape is None else f", of shape {shape}"
                raise Refusal(
                    f"The {run} gives outputs of shape {part.shape} for {count:,} examples. Every run must give a row "
                    f"for each example{expected}."
                )
            if not np.isfinite(part).all():
                raise Refusal(f"The {run} diverged: its outputs are not finite (NaN or infinite).")
        self.shape = shape
        return outputs._replace(train=train, test=test)


def _as_floats(outputs: np.ndarray) -> np.ndarray:
    outputs = np.atleast_1d(outputs)
    return outputs if outputs.dtype.kind == "f" else outputs.astype(float)
