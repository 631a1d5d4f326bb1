"""`explain` and `worst`, for every kind of result."""

import pickle
import warnings
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeRegressor
from torch import nn
from torch.utils import data

import lesutil
from lesutil.results.calibration import Calibration
from lesutil.results.gallery import Shelf
from lesutil.results.matrix import Block, Matrix

DRAWS = np.random.default_rng(0)
X = pd.DataFrame(DRAWS.normal(size=(45, 3)), [f"$p{row}_$" for row in range(45)], ["a", "b", "c"])
Y = pd.Series(np.where(X.a + DRAWS.normal(size=45) > 0, "yes", "no"), X.index)
TRAIN, TEST = (X[:30], Y[:30]), (X[30:], Y[30:])
IMAGES, LABELS = torch.rand(32, 1, 5, 5, generator=torch.Generator().manual_seed(0)), torch.arange(32) % 2
PICTURES = data.TensorDataset(IMAGES[:24], LABELS[:24]), data.DataLoader(data.TensorDataset(IMAGES[24:], LABELS[24:]))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(25, 2))


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def result():
    return lesutil.rerun(LogisticRegression(), TRAIN, TEST)


def test_the_worst_points_are_those_of_the_fitted_model(result, tmp_path):
    model = LogisticRegression().fit(*TRAIN)
    losses = -np.log(model.predict_proba(TEST[0])[range(15), (TEST[1] == "yes").astype(int)])
    expected = pd.DataFrame({"position": range(15), "label": TEST[1], "predicted": model.predict(TEST[0])})
    expected = expected.assign(loss=losses).nlargest(4, "loss")
    result.save(tmp_path / "s")
    clipped = lesutil.rerun(LogisticRegression(), TRAIN, TEST, rows=2, eval_loss="clipped", loss_bound=0.1)
    for each in (result, lesutil.load(tmp_path / "s"), clipped):
        pd.testing.assert_frame_equal(each.worst(4), expected)
        assert each.explain().name == expected.index[0]
    assert "bounded loss" in repr(clipped.explain())


def test_the_rows_are_the_ends_of_the_points_column(result):
    column = pd.Series(result.values[:, 4], TRAIN[0].index)
    for point in (4, np.int64(4), torch.tensor(4), "$p34_$"):
        frame = result.explain(point, k=3).to_frame()
        assert frame.effect.equals(pd.concat([column.nsmallest(3), column.nlargest(3)]))
        assert frame.role.tolist() == 3 * ["helps"] + 3 * ["hurts"] and frame.label.equals(Y[frame.index])
        assert X.index[frame.position].equals(frame.index)
    assert len(result.explain(4, k=100).to_frame()) == 30
    figure = result.explain(4, k=3).plot()
    figure.canvas.draw()  # which would fail if the names were read as formulas
    assert sorted(bar.get_width() for bar in figure.axes[0].patches) == sorted(frame.effect)


@pytest.mark.parametrize("point", [15, -1, "nobody", 1.5, True, [1, 2]])
def test_a_point_that_does_not_exist(point, result):
    with pytest.raises(lesutil.InputError, match="test point"):
        result.explain(point)


def test_an_index_of_numbers_repeats_or_dates():
    def with_index(index):
        return lesutil.rerun(Ridge(), (X[:9], X.a[:9]), (X[9:12].set_axis(index), X.a[9:12].to_numpy()))

    numbered = with_index([2, 70, 0])
    with pytest.warns(UserWarning, match="read as a position"):
        assert numbered.explain(2).position == 2
    with warnings.catch_warnings(action="error"):
        assert [numbered.explain(2, by=by).position for by in ("position", "label")] == [2, 0]
        assert numbered.explain(70).position == 1
    with pytest.raises(lesutil.InputError, match="labels 2 test points"):
        with_index(["a", "b", "a"]).explain("a")
    assert with_index(pd.date_range("2020-01-01", periods=3)).explain("2020-01-02").position == 1


@pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda: lesutil.rerun(lesutil.Training(network(), lesutil.Recipe("sgd", 0.1, 2, 24)), *PICTURES, seeds=1),
        lambda: lesutil.leave_one_out(network(), *PICTURES, l2=0.1),
        lambda: lesutil.sgd_step(network(), *PICTURES),
    ],
)
def test_the_pictures_are_those_of_the_named_rows(call, tmp_path):
    found = call()
    found.save(tmp_path / "s")
    loaded = lesutil.load(tmp_path / "s")
    for each in (found, loaded.with_examples(IMAGES[:24].permute(0, 2, 3, 1).numpy(), (IMAGES[24:], LABELS[24:]))):
        explanation = each.explain(3, k=2)
        drawn = [ax.images[0].get_array().ravel() for ax in explanation.plot().axes]
        for picture, row in zip(drawn, [27, *explanation.to_frame().position], strict=True):
            assert np.corrcoef(picture, IMAGES[row].ravel())[0, 1] > 0.999
    assert loaded.explain(3).plot().axes[0].patches
    with pytest.raises(lesutil.InputError, match="each of the 24 rows"):
        loaded.with_examples(IMAGES)


def test_a_pickled_result_holds_no_examples(result):
    assert pickle.loads(pickle.dumps(result))._contents.gallery.train.inputs is None


def test_a_folders_files_and_a_tables_cells(tmp_path):
    from torchvision.datasets import ImageFolder

    for name in ("cat/0.png", "cat/1.png", "dog/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (300, 150)).save(tmp_path / name)
    look = Shelf.of(data.Subset(ImageFolder(tmp_path), [2, 0]), 2).look(0)
    assert look.file == str(tmp_path / "dog/2.png") and look.picture.size == (128, 64)
    table = pd.DataFrame({"id": [2**60 + 1, 3, 4], "size": [0.5, 1, 2]})
    assert Shelf.of((table, [0, 1, 0]), 3).look(0).cells == {"id": 2**60 + 1, "size": 0.5}
    assert Shelf.of((["one", "two", "six"], [0, 1, 0]), 3).look(1).cells == {"input": "two"}
    assert Shelf.of(data.DataLoader(PICTURES[0], sampler=[1, 2]), 2).look(0).picture is None


def test_groups_given_values_and_a_matrix_that_is_not_held(result):
    groups = lesutil.rerun(LogisticRegression(), TRAIN, TEST, groups=list("ABC") * 10)
    assert groups.explain(2).to_frame().effect.sort_index().tolist() == groups.values[:, 2].tolist()
    assert groups.worst(3).equals(result.worst(3))
    given = lesutil.from_values(result.values, m=30)
    assert given.explain(2).to_frame().effect.tolist() == result.explain(2).to_frame().effect.tolist()
    with pytest.raises(lesutil.InputError, match="point of your own"):
        given.explain()
    lazy = Matrix((30, 15), lambda: map(Block, result.values.split(7)))
    explanation = lesutil.LeaveOneOut(replace(result._contents, matrix=lazy)).explain(2)
    assert explanation.to_frame().equals(result.explain(2).to_frame()) and not lazy.is_held


def test_a_prediction_that_is_chance_names_no_rows(result):
    details = replace(result._contents.details, calibration=Calibration(0.0, 0.5, 0.1, -1, 1))
    explanation = lesutil.Attribution(replace(result._contents, details=details)).explain(2)
    assert explanation.to_frame().empty and "not clear of chance" in repr(explanation)
    assert not explanation.plot().axes[0].patches


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_is_claimed_of_unmeasured_rows_or_of_noise():
    some = lesutil.rerun(LogisticRegression(), TRAIN, TEST, rows=[3, 5, 3]).explain(0)
    assert sorted(some.to_frame().position) == [3, 5] and "Only 2 rows were measured" in repr(some)

    def ignoring(inputs, labels, keep, seed):
        level = np.random.default_rng([seed, *keep.tolist()]).normal()
        return lambda new: np.full(len(new), level)

    sides = (X[:30], X.a[:30]), (X[30:], X.a[30:])
    noise = lesutil.rerun(ignoring, *sides, "squared", seeds=4).explain(0)
    assert not noise.to_frame().is_clear.any() and "None of these effects is clear" in repr(noise)
    assert "single draw" in repr(lesutil.rerun(ignoring, *sides, "squared", seeds=1).explain(0))
    folds = lesutil.rerun(ExtraTreeRegressor(), *sides, max_runs=20)
    assert set(folds.explain(0).to_frame().index) <= set(folds.to_frame().query("source == 'true reruns'").index)
