import numpy as np
import pytest
import torch

from lesutil.base.errors import InputError
from lesutil.chapters import paper
from lesutil.chapters.fine_grained import page as fine_grained
from lesutil.chapters.replication import page as replication
from lesutil.data.cifar_files import CLASS_NAMES
from lesutil.report import records

TRAIN, TEST = torch.arange(50) % 4, torch.arange(81) % 4
SAME = TRAIN[:, None] == TEST
SIBLINGS = (TRAIN[:, None] // 2 == TEST // 2) & ~SAME


def noise(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_contrasts_are_means_over_pairs_that_share_a_superclass():
    values = noise(50, 81)
    expected = [
        [v[SIBLINGS].mean(), v[SAME].mean(), v[SAME].mean() - v[SIBLINGS].mean()] for v in (values, values.abs())
    ]
    torch.testing.assert_close(fine_grained.contrasts(values, TRAIN, TEST, 0)[..., 0], torch.tensor(expected))


def test_intervals_cover_when_whole_rows_and_columns_move_together():
    """Resampling pairs would give intervals several times too narrow here."""
    covered = 0
    for seed in range(40):
        values = noise(50, 1, seed=seed) + noise(81, seed=100 + seed)
        _, low, high = fine_grained.contrasts(values, TRAIN, TEST, seed)[0, 1]
        covered += bool(low < 0 < high)
    assert 34 <= covered < 40


@pytest.mark.parametrize(
    ("extra", "expected"), [(-1, ["within", "within"]), (1, ["between", "between"]), (0, ["noise", "noise"])]
)
def test_verdicts_count_negative_values_as_help(extra, expected):
    found = fine_grained.contrasts(noise(50, 81) - 3 + extra * SAME, TRAIN, TEST, 0).numpy()
    assert list(map(fine_grained.verdict, found[:, 2, 1], found[:, 2, 2], fine_grained.KINDS)) == expected


def test_compositions_on_other_data():
    assert fine_grained.composition(1, CLASS_NAMES[::-1]) == ("cat", "dog", "automobile", "truck")
    assert fine_grained.composition(1, "0123456789") == ("3", "5", "1", "9")
    for column, names in ((6, CLASS_NAMES), (1, "0123")):
        with pytest.raises(InputError, match="Table 2"):
            fine_grained.composition(column, names)


def test_the_record_holds_all_of_table_2():
    record = records.load("fine_grained")
    rows = fine_grained.contrast_table(fine_grained.by_composition(record), "absolute", beside_paper=True)
    assert [row["paper: between, within"] for row in rows] == [
        f"{v[2]:.2f}, {v[3]:.2f}" for v in paper.TABLE_2.values()
    ]
    found = record.array("contrasts")
    np.testing.assert_allclose(found[..., 1, 0] - found[..., 0, 0], found[..., 2, 0], atol=1e-4 * found.max())


def test_the_page_agrees_with_its_own_table_and_with_the_verdicts():
    record = records.load("fine_grained")
    table = fine_grained.by_composition(record)
    rows = {kind: fine_grained.contrast_table(table, kind, beside_paper=True) for kind in fine_grained.KINDS}
    assert not any("-" in row["ours × −m: between, within"] for row in rows["signed"])
    counts = [
        row["seeds with within stronger, beyond noise"] for pair in zip(*rows.values(), strict=True) for row in pair
    ]
    first = table.query("estimate == 'influence' and seed == 0 and kind == 'signed'")
    assert fine_grained.tally(table, "signed").stronger_within == (first.within < first.between).sum()
    assert counts == [row["seeds beyond noise"] for row in replication.table_2_rows(record)]
