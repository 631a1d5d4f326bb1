import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import lesutil
from lesutil.inputs.labels import Classes
from lesutil.results.contents import Contents
from lesutil.results.facts import Facts, Kind
from lesutil.results.matrix import Block, Matrix

NAMES = ("a$b_{", "$x^$", "absent")


def make(m=9, n=7, block=4, seed=0, classes=True):
    draws = torch.Generator().manual_seed(seed)
    values = torch.randn(m, n, dtype=torch.float64, generator=draws)
    train, test = torch.randint(2, (m,), generator=draws), torch.randint(3, (n,), generator=draws)
    matrix = Matrix((m, n), lambda: map(Block, values.split(block)))
    labels = Classes(train, test, NAMES) if classes else None
    facts = Facts(kind=Kind.SGD_STEP, method="exact", trained="all")
    contents = Contents(matrix=matrix, rows=torch.arange(m) + 100, facts=facts, classes=labels)
    return lesutil.Sensitivity(contents), values, train, test


@given(m=st.integers(1, 40), n=st.integers(1, 30), block=st.integers(1, 12), k=st.integers(1, 300))
def test_summaries_in_blocks_equal_plain_loops(m, n, block, k):
    result, values, train, test = make(m, n, block, seed=k)
    pairs = sorted(((i + 100, j, float(values[i, j])) for i in range(m) for j in range(n)), key=lambda p: -abs(p[2]))
    assert result.top(k) == pairs[:k]
    for stat in ("mean", "max"):
        for signed in (False, True):
            for a, b in np.ndindex(3, 3):
                part = (values if signed else values.abs())[train == a][:, test == b]
                expected = float(getattr(part, stat)()) if part.numel() else np.nan
                assert float(result.by_class(stat, signed)[a, b]) == pytest.approx(expected, nan_ok=True)


def test_plot_puts_test_classes_down_and_keeps_names_as_text():
    result, figure = make()[0], Figure()
    ax = result.plot(figure.subplots(), signed=True)
    figure.draw_without_rendering()
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), result.by_class(signed=True).T)
    assert sum(ax.images[0].get_clim()) == 0
    assert (ax.get_ylabel(), tuple(label.get_text() for label in ax.get_yticklabels())) == ("test class", NAMES)


def test_refusals():
    result = make(classes=False)[0]
    with pytest.raises(lesutil.InputError, match="regression"):
        result.by_class()
    with pytest.raises(lesutil.InputError, match="Did you mean 'max'"):
        make()[0].by_class("maxi")
    with pytest.raises(AttributeError):
        result.values = 0
    with pytest.raises(AttributeError, match="not a learning algorithm"):
        result.constants()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    result, values, *_ = make(classes=False)
    result.save(tmp_path / "s.npz")

    def disk_full(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(lesutil.InputError, match="No space"):
        make(seed=1)[0].save(tmp_path / "s.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["s.npz"]
    assert torch.equal(lesutil.load(tmp_path / "s.npz").values, values)


def test_format_1_opens(tmp_path):
    """The layout that users have stored. It must open in every later release."""
    facts = {"method": "newton", "loss": "binary", "m": 2, "largest_leverage": 0.1, "loss_bound": None}
    header = {"format": 1, "kind": "leave_one_out", "facts": facts, "class_names": ["no", "yes"]}
    arrays = {"values": [[1.0, -3.0], [0.5, 0.0]], "rows": [1, 0], "self_values": [-1.0, -2.0]}
    np.savez(tmp_path / "s.npz", header=json.dumps(header), train_labels=[0, 1], test_labels=[1, 0], **arrays)
    loaded = lesutil.load(tmp_path / "s.npz")
    assert dict(loaded.constants()) == {"M_beta": 6, "B": 4, "D": 3}
    assert loaded.top(1) == [(1, 1, -3.0)] and loaded.by_class().tolist() == [[3, 1], [0, 0.5]]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot be read"),
        (lambda path: (make()[0].save(path), path.write_bytes(path.read_bytes()[:300])), "cut short"),
        (lambda path: np.savez(path, header=np.array([{}], dtype=object)), "not a saved lesutil result"),
        (lambda path: np.savez(path, header='{"format": 4}'), "format 4.*Upgrade"),
    ],
)
def test_files_that_cannot_be_loaded(tmp_path, write, message):
    write(tmp_path / "s.npz")
    with pytest.raises(lesutil.InputError, match=message):
        lesutil.load(tmp_path / "s.npz")
