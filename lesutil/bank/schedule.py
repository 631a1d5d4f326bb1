"""Which runs go side by side. It depends on the runs alone, and not on the workers, so that every call rounds alike."""

import math
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise

from lesutil.algorithms.algorithm import Run
from lesutil.algorithms.change import WHOLE

Job = list[Run]  # one run, or a stack of runs that are made side by side


def schedule(runs: Sequence[Run], *, width: int, mixed_width: int, known_wholes: Collection[int]) -> list[Job]:
    """Share these runs out into jobs, in their order, with the runs on all the rows that they are compared with.

    Args:
        runs: those of one seed are next to each other.
        width: the most runs of one seed in a job.
        mixed_width: the most in a job that has several seeds.
        known_wholes: the seeds whose run on all the rows has been made by itself.
    """
    by_seed = [list(same) for _, same in groupby(runs, lambda run: run.seed)]
    if width == 1:
        return [[run] for same in by_seed for run in (*_missing_whole(same, known_wholes), *same)]
    stacks = [stack for same in by_seed for stack in _stacks(same, width)]
    return _joined(stacks, small=width // 2, largest=min(width, mixed_width))


def _missing_whole(runs: Sequence[Run], known_wholes: Collection[int] = ()) -> list[Run]:
    first = runs[0]
    return [] if first.is_subset or first.seed in known_wholes else [Run(WHOLE, first.seed)]


def _stacks(runs: Sequence[Run], width: int) -> list[Job]:
    """Stacks of about one size. A stack may round otherwise than a single run, so each has its own whole run."""
    whole = _missing_whole(runs)
    count = math.ceil(len(runs) / (width - len(whole)))
    ends = [number * len(runs) // count for number in range(count + 1)]
    return [[*whole, *runs[start:end]] for start, end in pairwise(ends)]


def _joined(stacks: Sequence[Job], small: int, largest: int) -> list[Job]:
    """Join neighbours that are each `small` at most, as far as they fit into the `largest` job."""
    jobs: list[Job] = []
    last_was_small = False
    for stack in stacks:
        is_small = len(stack) <= small
        if is_small and last_was_small and len(jobs[-1]) + len(stack) <= largest:
            jobs[-1] = jobs[-1] + stack
        else:
            jobs.append(stack)
        last_was_small = is_small
    return jobs
