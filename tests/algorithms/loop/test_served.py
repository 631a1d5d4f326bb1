"""Whatever a script does with its Dataset works as it does alone, and never shows it a removed row."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import lesutil
from lesutil.algorithms.loop.reads import call_script
from lesutil.algorithms.loop.served import serve
from lesutil.algorithms.loop.stand_ins import StandIns
from lesutil.base.seeds import seeded

M, REMOVED = 40, 7


class Numbers(data.Dataset):
    """Row i holds the number i, and has the label 100 + i."""

    def __init__(self):
        self.data, self.targets = torch.arange(M), list(range(100, 100 + M))
        self.transform, self.lock, self.classes = None, threading.Lock(), ["a", "b"]

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, row):
        return self.transform(self.data[row]) if self.transform else self.data[row], self.targets[row]

    def total(self):
        return int(self.data.sum())


class Halves(data.Dataset):
    """A wrapper that reads a row's input and its label apart."""

    def __init__(self, inner, rows):
        self.inner, self.rows = inner, rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, place):
        return self.inner[self.rows[place]][0], self.inner[self.rows[place]][1]


def run(script, dataset=None, removed=(REMOVED,), seed=0):
    with seeded(0, "script"):
        served = serve(Numbers() if dataset is None else dataset, StandIns(M, removed, seed, None))
        return call_script(lambda given, _: script(given), served, seed)


def epochs(loader, count=6):
    return torch.stack([torch.cat([x for x, _ in loader]) for _ in range(count)])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_gets_fresh_stand_ins_and_the_same_batches(workers):
    def script(dataset):
        return epochs(data.DataLoader(dataset, 8, shuffle=True, num_workers=workers))

    plain, changed = run(script, removed=()), run(script)
    assert torch.equal(plain != changed, plain == REMOVED) and len(changed[plain == REMOVED].unique()) > 2


@pytest.mark.parametrize(
    "loader_of",
    [
        lambda dataset: data.DataLoader(data.Subset(dataset, range(10)), 4),
        lambda dataset: data.DataLoader(Halves(dataset, range(10)), 1, shuffle=True),
        lambda dataset: data.DataLoader(dataset, 4, sampler=data.SubsetRandomSampler(range(10)), num_workers=1),
        lambda dataset: data.DataLoader(dataset, 4, sampler=data.WeightedRandomSampler([1] * 10 + [0] * 30, 20)),
    ],
    ids=["subset", "wrapper", "sampler in a worker", "weights"],
)
def test_a_stand_in_is_one_of_the_rows_that_its_loader_reads(loader_of):
    batches = run(lambda dataset: [batch for _ in range(8) for batch in loader_of(dataset)])
    x, y = map(torch.cat, zip(*batches, strict=True))
    assert set(x.tolist()) == set(range(10)) - {REMOVED} and torch.equal(y, x + 100)


def two_passes(dataset):
    loader = data.DataLoader(dataset, 8)
    return torch.cat([x for x, _ in loader]), torch.cat([y for _, y in loader])


def shuffled_in_place(dataset):
    order = torch.randperm(M)
    dataset.data, dataset.targets = dataset.data[order], [dataset.targets[row] for row in order]
    return two_passes(dataset)


@pytest.mark.parametrize(
    "script",
    [
        lambda dataset: (dataset.data, dataset.targets),
        lambda dataset: (vars(dataset)["data"], [dataset[row][1] for row in range(M)]),
        lambda dataset: ([dataset[row - M][0] for row in range(M)], [y for _, y in dataset]),
        lambda dataset: dataset[:],
        lambda dataset: (copy.deepcopy(copy.copy(dataset).data), dataset.targets),
        lambda dataset: (dataset.data, two_passes(dataset)[1]),
        two_passes,
        shuffled_in_place,
    ],
)
def test_every_way_to_read_lacks_the_row_and_keeps_labels_with_their_inputs(script):
    x, y = map(torch.as_tensor, run(script))
    assert set(x.tolist()) == set(range(M)) - {REMOVED} and len(x) == M and torch.equal(y, x + 100)


def test_methods_attributes_and_the_class_are_the_users_own():
    def script(dataset):
        validation = copy.copy(dataset)
        validation.transform, dataset.transform = torch.neg, torch.square
        assert isinstance(dataset, Numbers) and dataset.classes == ["a", "b"] and not hasattr(dataset, "samples")
        assert (dataset[3][0], validation[3][0]) == (9, -3)
        return dataset.total() - int(dataset.data[REMOVED])

    given = Numbers()
    assert run(script, given) == sum(range(M)) - REMOVED
    assert given.transform is None and given.data[REMOVED] == REMOVED


def test_a_copy_for_a_spawned_worker_lacks_the_row_too():
    served = serve(data.TensorDataset(torch.arange(M), torch.arange(M)), StandIns(M, [REMOVED], 0, None))
    for twin in (pickle.loads(pickle.dumps(served)), copy.deepcopy(served)):
        assert twin[REMOVED] == served[REMOVED] and REMOVED not in twin.tensors[0]


def test_a_list_may_be_shuffled_and_a_subset_looked_into():
    def shuffled(rows):
        random.shuffle(rows)
        return {x for x, _ in rows}

    assert run(shuffled, [(row, 0) for row in range(M)]) == set(range(M)) - {REMOVED}
    backwards = data.Subset(Numbers(), range(M - 1, -1, -1))
    seen = run(lambda part: part.dataset.data[list(part.indices)].tolist(), backwards)
    assert set(seen) == set(range(M)) - {M - 1 - REMOVED}


def test_what_cannot_be_served_without_the_row_is_refused_by_name():
    parts = data.ConcatDataset([data.Subset(Numbers(), range(20))] * 2)
    assert len(run(lambda dataset: dataset.datasets, parts, removed=())) == 2
    with pytest.raises(lesutil.InputError, match=r"reads dataset\.datasets"):
        run(lambda dataset: dataset.datasets, parts)


class Augmented(Numbers):
    """A row takes as many draws as its number, from its own generator and from torch's."""

    def __init__(self):
        super().__init__()
        self.draws = np.random.default_rng(0)

    def __getitem__(self, row):
        return torch.rand(1 + row)[0] + self.draws.random(1 + row)[0], 0


def test_the_other_rows_are_augmented_as_in_the_run_on_all_the_rows():
    plain, changed = (
        run(lambda rows: epochs(data.DataLoader(rows, 8)), Augmented(), gone) for gone in ((), (REMOVED,))
    )
    assert torch.equal(plain[:, torch.arange(M) != REMOVED], changed[:, torch.arange(M) != REMOVED])


@pytest.mark.parametrize("as_given", [np.array, torch.tensor])
def test_a_missing_value_is_no_sign_that_a_row_has_changed(as_given):
    dataset = Numbers()
    dataset.data = as_given([[row, np.nan] for row in range(M)])
    assert 100 + REMOVED not in run(lambda given: given.targets, dataset)
