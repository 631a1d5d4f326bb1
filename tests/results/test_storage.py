"""What a saved result keeps."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import torch

import lesutil
from lesutil.results.contents import ByRow, Contents, Targets
from lesutil.results.facts import Facts, Kind
from lesutil.results.matrix import Matrix
from lesutil.results.names import Names

FACTS = {"method": "true reruns", "trained": "all", "m": 4, "loss_bound": 9.0}
INDEXES = [
    pd.Index([40, 10, 30, 20], name="patient"),
    pd.Index(["=a", "<b>", "猫", "007"]),
    pd.date_range("2024-01-01", periods=4, tz="UTC", name="day"),
    pd.MultiIndex.from_product([["x", "y"], [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]], names=["a", "b"]),
]


def contents(**parts):
    matrix, facts = Matrix.of(torch.arange(8.0).view(2, 4)), Facts.from_plain(Kind.RERUN, FACTS)
    return Contents(matrix=matrix, rows=torch.tensor([3, 1]), facts=facts, **parts)


def reopened(s, folder):
    s.save(folder / "s.npz")
    return lesutil.load(folder / "s.npz"), json.loads(np.load(folder / "s.npz")["header"].item())["format"]


@pytest.mark.parametrize("index", INDEXES)
def test_the_users_index_and_all_that_is_known_of_a_row_are_kept(index, tmp_path):
    by_row = {"removals": torch.tensor([0, 3]), "drawn_own": torch.tensor([torch.nan, 1.0])}
    targets = Targets(torch.rand(2), torch.rand(4))
    names = {"index": Names.of(index, [3, 1]), "test_index": Names.of(index)}
    result = lesutil.LeaveOneOut(contents(known_by_row=ByRow.from_arrays(by_row), targets=targets, **names))
    loaded, version = reopened(result, tmp_path)
    kept = loaded._contents
    assert version == 1
    assert kept.index == ([index[3], index[1]], list(index.names)) and kept.test_index.labels == list(index)
    torch.testing.assert_close((kept.by_row.arrays(), kept.targets), (by_row, targets), equal_nan=True)


def test_groups_get_a_format_that_older_releases_refuse_and_have_only_their_own_methods(tmp_path):
    result = lesutil.LeaveGroupsOut(contents(groups=Names.of(np.array(["north", "south"]))))
    loaded, version = reopened(result, tmp_path)
    assert (version, loaded.groups, lesutil.LeaveOneOut(contents()).groups) == (2, ["north", "south"], None)
    lacking = {name for name in dir(lesutil.LeaveOneOut) if not name.startswith("_")} - set(dir(loaded))
    assert {"constants", "bounds", "by_class"} < lacking
    for name in lacking:
        assert not hasattr(loaded, name)
        with pytest.raises(lesutil.InputError, match="whole groups"):
            getattr(loaded, name)
    with pytest.raises(lesutil.InputError, match="whole groups"):
        lesutil.LeaveOneOut(contents()).versus(loaded)
