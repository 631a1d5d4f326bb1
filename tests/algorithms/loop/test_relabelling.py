"""However a Dataset holds its labels, the script sees the new ones, and the user's own Dataset keeps the old."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data

import lesutil
from lesutil.algorithms.loop.relabelling import relabelled
from lesutil.algorithms.loop.served import serve
from lesutil.algorithms.loop.stand_ins import StandIns

OLD, NEW, EXPECTED = [0, 0, 1, 1, 2, 2], {1: 2, 4: 0}, [0, 2, 1, 1, 0, 2]
X, NAMES = torch.arange(6.0)[:, None], ("ant", "bee", "cat")


class Table(data.Dataset):
    def __init__(self):
        self.table = pd.DataFrame({"x": np.arange(6.0), "y": OLD}, index=list("abcdef"))

    def __len__(self):
        return 6

    def __getitem__(self, row):
        return self.table.x.iloc[row], self.table.y.iloc[row], row


class Computed(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, row):
        return X[row], torch.tensor([row // 2], dtype=torch.float32)


def hugging_face(_):
    datasets = pytest.importorskip("datasets")
    return datasets.Dataset.from_dict({"x": X.tolist(), "label": OLD}).with_format("torch")


def folder(path):
    from torchvision import datasets, transforms

    for row, label in enumerate(OLD):
        (path / NAMES[label]).mkdir(exist_ok=True)
        Image.new("L", (2, 2), row).save(path / NAMES[label] / f"{row}.png")
    return datasets.ImageFolder(path, transforms.ToTensor())


FORMS = {
    "tensors": lambda _: data.TensorDataset(X, torch.tensor(OLD)),
    "list": lambda _: list(zip(X, OLD, strict=True)),
    "mappings": lambda _: [{"x": x, "labels": label} for x, label in zip(X, OLD, strict=True)],
    "subset": lambda _: data.Subset(data.TensorDataset(X, torch.tensor(OLD[::-1])), [5, 4, 3, 2, 1, 0]),
    "repeats": lambda _: data.Subset(data.TensorDataset(X, torch.arange(6)), OLD),
    "joined": lambda _: (
        data.TensorDataset(X[:2], torch.tensor(OLD[:2])) + data.Subset(FORMS["tensors"](_), range(2, 6))
    ),
    "table": lambda _: Table(),
    "computed": lambda _: Computed(),
    "folder": folder,
    "hugging face": hugging_face,
}


def labels_of(dataset):
    (batch,) = data.DataLoader(dataset, 6)
    labels = batch.get("label", batch.get("labels")) if isinstance(batch, dict) else batch[1]
    return labels.flatten().tolist()


@pytest.mark.parametrize("form", FORMS)
def test_the_items_have_the_new_labels(form, tmp_path):
    dataset = FORMS[form](tmp_path)
    served = serve(relabelled(dataset, OLD, NEW, None), StandIns(6, [], 0, None))
    for each in (served, copy.deepcopy(served), pickle.loads(pickle.dumps(served))):
        assert labels_of(each) == EXPECTED
    assert labels_of(dataset) == OLD


def test_the_attributes_have_them_too(tmp_path):
    images = relabelled(folder(tmp_path), OLD, NEW, None)
    assert images.targets == [label for _, label in images.samples] == EXPECTED
    assert relabelled(FORMS["tensors"](None), OLD, NEW, None)[:][1].tolist() == EXPECTED
    assert relabelled(Table(), OLD, NEW, None).table.y.tolist() == EXPECTED


def test_names_stay_names():
    dataset = [(x, NAMES[label]) for x, label in zip(X, OLD, strict=True)]
    assert [label for _, label in relabelled(dataset, OLD, NEW, NAMES)] == [NAMES[label] for label in EXPECTED]


def test_labels_that_the_script_sets_up_are_refused():
    with pytest.raises(lesutil.InputError, match="Set up the Dataset's labels before"):
        relabelled(Computed(), [label % 2 for label in OLD], {0: 1}, None)
