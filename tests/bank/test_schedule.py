from hypothesis import given
from hypothesis import strategies as st

from lesutil.algorithms.algorithm import Run
from lesutil.algorithms.change import WHOLE, Change
from lesutil.bank.schedule import schedule


def removals(*counts):
    return [Run(Change.of_row(row), seed) for seed, count in enumerate(counts) for row in range(count)]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(2, 16), st.integers(1, 16))
def test_stacks_keep_the_order_and_the_widths_and_each_has_its_own_whole_runs(counts, width, mixed_width):
    jobs = schedule(runs := removals(*counts), width=width, mixed_width=mixed_width, known_wholes={0})
    assert [run for job in jobs for run in job if not run.is_whole] == runs
    for job in jobs:
        seeds = {run.seed for run in job}
        assert len(job) <= (width if len(seeds) == 1 else min(width, mixed_width))
        assert {run.seed for run in job if run.is_whole} == seeds


def test_single_runs_share_a_whole_run_that_is_made_once_and_first():
    first, second, third = removals(1, 2)
    jobs = schedule([first, second, third], width=1, mixed_width=1, known_wholes={0})
    assert jobs == [[first], [Run(WHOLE, 1)], [second], [third]]


def test_small_stacks_are_joined_and_subsets_need_no_whole_run():
    assert [len(job) for job in schedule(removals(1, 1, 1, 7), width=8, mixed_width=4, known_wholes=())] == [4, 2, 8]
    subsets = [run._replace(is_subset=True) for run in removals(10)]
    assert schedule(subsets, width=5, mixed_width=5, known_wholes=()) == [subsets[:5], subsets[5:]]
