"""A few trials of each study at fixed seeds. Code that changes their numbers has changed what the study measured.

They leave out the ReLU and BatchNorm networks, whose training magnifies rounding errors, which differ between machines.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.calibration import elasticity, gap, limits

Lines = list[dict[str, Any]]
# Finding the truth takes most of a study's time, and the limits do not depend on it.
_NO_TRUTH = limits.Truth(dict.fromkeys(("M_beta", "B", "D"), (0.0, 0.0)), [], torch.empty(0))

SAMPLES: dict[str, list[Callable[[], Lines]]] = {
    "known": [
        partial(limits.known_truth, 0, times=0.02, is_heavy=False, budgets=(5,)),
        partial(limits.known_truth, 1, times=0.3, is_heavy=True, budgets=(2, 20)),
        partial(limits.known_truth, 2, times=2, is_heavy=False, budgets=(5,)),
        partial(limits.only_noise, 3),
    ],
    "real": [partial(limits.real, 0, "one tree", _NO_TRUTH), partial(limits.real, 1, "forest", _NO_TRUTH)],
    "ordinary": [partial(limits.real, 0, "forest of 15 classifiers", _NO_TRUTH, budget=5)],
    "versus": [partial(limits.versus, 0, times=0.02), partial(limits.versus, 1, times=0.1)],
    "gap": [
        partial(gap.gap, 0, "ridge"),
        partial(gap.gap, 1, "forest"),
        partial(gap.gap, 2, "ridge, 60 features"),
        partial(gap.gap, 3, "one tree"),
    ],
    "elasticity": [partial(elasticity.elasticity, trial, kind) for trial, kind in enumerate(elasticity.KINDS)],
}


def sample(study: str) -> Lines:
    """The lines that the study's sample trials give with today's code."""
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        return [line for trial in SAMPLES[study] for line in trial()]
