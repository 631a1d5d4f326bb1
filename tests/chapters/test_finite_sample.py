"""What the chapter says of its figure of the bounds against m."""

import numpy as np
import pytest
from claims import check_claims

from lesutil.bounds import compare
from lesutil.chapters.proofs.comparison import DELTAS, SHARES, SIZES, curves

GIVEN = {"M_l": 1, "M_beta": 100}


@pytest.mark.parametrize("share", [SHARES[0], SHARES[3], SHARES[-1]])
@pytest.mark.parametrize("delta", [DELTAS[0], DELTAS[-1]])
def test_the_lowest_solid_line_is_the_best_bound_that_applies(share, delta):
    B = share * GIVEN["M_beta"]
    solid = curves(**GIVEN, B=B, delta=delta)
    del solid["Theorem 3.1's formula"]
    for place in (4, 8, 14, 24):
        bounds = compare(m=SIZES[place], **GIVEN, B=B, D=B, delta=delta)
        best = min(bound.value for bound in bounds.values() if bound.conditions_hold)
        assert min(curve[place] for curve in solid.values()) == pytest.approx(best)


def test_the_sentences_under_the_figure():
    usual, tiny = (curves(**GIVEN, B=3, delta=delta) for delta in (0.05, 1e-9))
    gain = np.minimum(usual["Theorem 3, worst case alone"], 1) / np.minimum(usual["Theorem 3"], 1)
    check_claims(
        "finite_sample",
        gain_peaks_inside=gain.max() > 2 * max(gain[0], gain[-1]),
        all_start_vacuous=all(curve[0] >= 1 for curve in usual.values()),
        others_win_at_a_tiny_delta=all((tiny[title] < tiny["Theorem 3"]).any() for title in ("Theorem 1", "Theorem 4")),
    )
