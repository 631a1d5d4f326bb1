import numpy as np
import pytest
import torch

from lesutil.report.elasticity import diagonal_ratio, maxima_statistics, resamples

LABELS = torch.tensor([0] * 12 + [1] * 20 + [2] * 8)
SAME = LABELS[:, None] == LABELS


def test_the_ratio_and_its_interval_equal_resampling_the_images_one_draw_at_a_time():
    values = torch.randn(40, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * (1 + 2 * SAME)
    left, right = (weights[1:].long() for weights in resamples(LABELS, LABELS, 3))
    ratios = []
    for rows, columns in zip(left, right, strict=True):
        drawn = values.abs().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        ratios.append(float(drawn[SAME].mean() / drawn[~SAME].mean()))
    expected = (float(values.abs()[SAME].mean() / values.abs()[~SAME].mean()), *np.quantile(ratios, [0.025, 0.975]))
    assert diagonal_ratio(values, LABELS, LABELS, 3) == pytest.approx(expected)


def test_maxima_statistics():
    assert maxima_statistics([[1, 7], [2, 4]]) == {
        "max": 7,
        "largest_row_mean": 4,
        "largest_column_mean": 5.5,
        "diagonal_max": 4,
        "diagonal_mean": 2.5,
        "off_diagonal_max": 7,
        "off_diagonal_mean": 4.5,
    }
