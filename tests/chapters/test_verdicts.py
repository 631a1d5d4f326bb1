import pytest
from hypothesis import given
from hypothesis import strategies as st

from lesutil.chapters import paper
from lesutil.chapters.replication import page as replication
from lesutil.chapters.replication.verdicts import (
    IN_KIND,
    INCONCLUSIVE,
    NOT_COUNTED,
    NOT_REPRODUCED,
    REPRODUCED,
    VERDICTS,
    judge_accuracy,
    judge_pattern,
    judge_size,
)
from lesutil.report import records


@pytest.mark.parametrize(
    ("judge", "printed", "verdict"),
    [
        *((judge_accuracy, value, REPRODUCED) for value in (17, 25, 33)),
        *((judge_accuracy, value, IN_KIND) for value in (10, 16.9, 33.1, 40)),
        *((judge_accuracy, value, NOT_REPRODUCED) for value in (9.9, 40.1)),
        *((judge_size, value, REPRODUCED) for value in (20, 30, 31.25)),
        *((judge_size, value, IN_KIND) for value in (19.9, 31.3, 90)),
        *((judge_size, value, NOT_REPRODUCED) for value in (6, 91)),
    ],
)
def test_distance_is_from_the_range_of_the_seeds(judge, printed, verdict):
    assert judge(printed, [30, 20]) == verdict


@pytest.mark.parametrize(
    ("printed", "verdict"),
    [(20, REPRODUCED), (82, INCONCLUSIVE), (5, INCONCLUSIVE), (3, NOT_REPRODUCED), (301, NOT_REPRODUCED)],
)
def test_a_wide_spread_confirms_nothing(printed, verdict):
    assert judge_size(printed, [10, 20, 100]) == verdict


@pytest.mark.parametrize(("printed", "verdict"), [(52, REPRODUCED), (80, INCONCLUSIVE), (95, NOT_REPRODUCED)])
def test_accuracies_that_lie_far_apart_confirm_only_their_median(printed, verdict):
    assert judge_accuracy(printed, [20, 50, 80]) == verdict


@given(st.floats(0.1, 100), st.lists(st.floats(0.1, 100), min_size=1, max_size=5))
def test_no_size_is_judged_better_than_by_its_distance_from_the_range(printed, ours):
    distance = max(min(ours) / printed, printed / max(ours))
    by_range = REPRODUCED if distance <= 1.25 else IN_KIND if distance <= 3 else NOT_REPRODUCED
    assert VERDICTS.index(judge_size(printed, ours)) >= VERDICTS.index(by_range)


def test_a_pattern_is_reproduced_in_kind_at_best_and_a_wrong_sign_never():
    assert judge_pattern(True) == IN_KIND
    assert judge_pattern(False) == judge_size(1, [-1, 1]) == NOT_REPRODUCED


@pytest.fixture(scope="module")
def claims():
    names = ("influence", "stepwise", "two_layer", "fine_grained")
    return replication.claims({name: records.load(name) for name in names})


def test_every_part_of_appendix_b_has_a_row(claims):
    counts = {"Figure 4": 3, "Figure 5": 3, "Figure 6": 3, "Figure 7": 3, "Table 2": 10, "class maxima": 12}
    counts |= {"two layers": 4, "stepwise": sum(map(len, paper.STEPWISE_ACCURACY.values()))}
    assert {start: sum(claim.item.startswith(start) for claim in claims) for start in counts} == counts


def test_each_of_the_papers_sizes_counts_once(claims):
    counted = [printed for claim in claims if claim.verdict != NOT_COUNTED for printed, _ in claim.numbers]
    assert [counted.count(printed) for printed in (3.05, 314, 3464.97, 29)] == [1, 1, 1, 0]
    # Beside those three, only M_l and the three accuracies before training are left out.
    assert sum(claim.verdict == NOT_COUNTED for claim in claims) == 3 + 1 + 3
