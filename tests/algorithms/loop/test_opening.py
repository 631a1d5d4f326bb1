"""A `Loop`'s first run is the script on the real Dataset, and the model is asked at the rows as it saw them."""

import random

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data

import lesutil
from lesutil.base.seeds import keeping_randomness, reseed

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
X = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


class Items:
    """No subclass of Dataset, as a DataLoader allows."""

    def __init__(self, rows, form=lambda x, y, row: (x, y), transform=None):
        self.rows, self.form, self.transform = list(rows), form, transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, place):
        row = self.rows[place]
        return self.form(self.transform(X[row]) if self.transform else X[row], Y[row], row)


def trained(dataset, inputs=0, label=1):
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    for batch in data.DataLoader(dataset, 5, shuffle=True):
        optimizer.zero_grad()
        cross_entropy(model(batch[inputs]), batch[label]).backward()
        optimizer.step()
    return model


def losses_alone(fit, dataset, inputs=X):
    with keeping_randomness():
        reseed(0)
        return cross_entropy(fit(dataset, 0)(inputs), Y, reduction="none").detach()


def require_the_scripts_losses(result, losses):
    own_loss = result.to_frame().eval("held_out_loss + own_effect").item()
    found = result.facts["train_loss"], result.facts["test_loss"], own_loss
    assert found == pytest.approx([float(part.mean()) for part in (losses[:30], losses[30:], losses[2])], rel=1e-5)


def measured(fit, train, test):
    return lesutil.rerun(lesutil.Loop(fit), train, test, rows=[2], seeds=1, device="cpu")


@pytest.mark.parametrize(
    ("form", "inputs", "label"),
    [
        (lambda x, y, row: (x, y, row), 0, 1),
        (lambda x, y, row: (f"{row}.png", x, y), 1, 2),
        (lambda x, y, row: (x, y, 0.5), 0, 1),
        (lambda x, y, row: {"input": x, "label": y, "text": "words", "length": 4}, "input", "label"),
        (lambda x, y, row: {"pixels": x, "label": y, "idx": row}, "pixels", "label"),
    ],
    ids=["number", "file", "weight", "spare columns", "another name"],
)
def test_fields_that_the_script_ignores_are_ignored(form, inputs, label):
    def fit(dataset, seed):
        return trained(dataset, inputs, label)

    train = Items(range(30), form)
    require_the_scripts_losses(measured(fit, train, Items(range(30, 50), form)), losses_alone(fit, train))


def test_parts_that_could_each_be_the_label_are_refused():
    sides = (Items(rows, lambda x, y, row: (x, y, row % 2)) for rows in (range(30), range(30, 50)))
    with pytest.raises(lesutil.InputError, match="has 3 parts"):
        measured(lambda dataset, seed: trained(dataset), *sides)


def test_the_rows_are_read_with_the_transform_that_the_script_sets():
    def fit(dataset, seed):
        dataset.transform = torch.tanh
        return trained(dataset)

    result = measured(fit, train := Items(range(30)), Items(range(30, 50), transform=torch.tanh))
    assert train.transform is None
    require_the_scripts_losses(result, losses_alone(fit, train, X.tanh()))


def test_a_script_that_shuffles_its_list_does_not_renumber_the_rows():
    def fit(rows, seed):
        random.shuffle(rows)
        return trained(rows)

    rows = list(zip(X[:30], Y[:30], strict=True))
    require_the_scripts_losses(measured(fit, rows, (X[30:], Y[30:])), losses_alone(fit, rows))


def test_a_script_that_the_wrapper_changes_is_refused_before_any_removal():
    calls = []

    def fit(dataset, seed):
        calls.append(seed)
        return trained(dataset if type(dataset) is Items else data.Subset(dataset, range(10)))

    with pytest.raises(lesutil.InputError, match="With no row removed"):
        measured(fit, Items(range(30)), (X[30:], Y[30:]))
    assert len(calls) == 3


def test_a_script_that_ignores_its_seed_is_still_random_in_its_stand_ins():
    def fit(dataset, seed):
        x, y = data.default_collate([dataset[row] for row in range(len(dataset))])
        weights = torch.linalg.lstsq(x, nn.functional.one_hot(y).float()).solution
        return lambda new: new @ weights

    assert measured(fit, Items(range(30)), (X[30:], Y[30:])).facts["random"] is True


def test_rows_that_the_script_reads_itself_to_validate_do_not_stand_in():
    def fit(dataset, seed):
        mean = torch.stack([dataset[row][1] for row in range(6)]).mean()
        assert torch.stack([dataset[row][1] for row in range(6, 10)]).isfinite().all()
        return lambda x: mean.expand(len(x))

    y = torch.tensor([7.0, 1, 1, 1, 1, 1, 50, 50, 50, 50])
    found = lesutil.rerun(lesutil.Loop(fit), (X[:10], y), (X[10:12], torch.zeros(2)), "squared", rows=[0], seeds=8)
    assert found.values.tolist() == [[2**2 - 1**2] * 2]


def finishing_each_batch(dataset, seed):
    """As timm's loader does: the Dataset gives arrays of another type, and the loop makes them the model's inputs."""
    whole = getattr(dataset, "dataset", dataset)
    whole.transform = lambda x: x.double().numpy()
    return trained([(torch.tensor(x).float().tanh(), y) for x, y in map(dataset.__getitem__, range(30))])


@pytest.mark.parametrize("wrapped", [lambda items: items, lambda items: data.Subset(items, list(range(len(items))))])
def test_rows_that_the_script_finishes_itself_are_read_with_the_test_sets_transform(wrapped):
    train, test = wrapped(Items(range(30))), wrapped(Items(range(30, 50), transform=torch.tanh))
    result = measured(finishing_each_batch, train, test)
    require_the_scripts_losses(result, losses_alone(finishing_each_batch, train, X.tanh()))


def test_rows_of_the_test_sets_types_keep_their_own_transform():
    def fit(dataset, seed):
        return trained(dataset)

    result = measured(fit, train := Items(range(30)), Items(range(30, 50), transform=torch.tanh))
    require_the_scripts_losses(result, losses_alone(fit, train, torch.cat([X[:30], X[30:].tanh()])))


def test_rows_that_the_model_cannot_take_are_named_as_the_cause():
    def fit(dataset, seed):
        return trained([(x.long().float(), y) for x, y in map(dataset.__getitem__, range(30))])

    with pytest.raises(RuntimeError, match="takes the test points, but not the items of train"):
        measured(fit, Items(range(30), transform=torch.Tensor.long), (X[30:], Y[30:]))


def test_a_script_gets_the_dataset_of_a_loader_and_is_told_so():
    def fit(dataset, seed):
        return trained(dataset)

    loader, test = data.DataLoader(Items(range(30)), 5, shuffle=True), (X[30:], Y[30:])
    require_the_scripts_losses(measured(fit, loader, test), losses_alone(fit, loader.dataset))
    with pytest.raises(AttributeError, match="not that DataLoader"):
        measured(lambda loader, seed: trained(loader.dataset), loader, test)


def test_weak_logits_after_a_relu_are_not_taken_for_probabilities():
    def fit(dataset, seed):
        return nn.Sequential(trained(dataset), nn.Hardtanh(-0.9, 0.9), nn.ReLU())

    train = Items(range(30))
    require_the_scripts_losses(measured(fit, train, (X[30:], Y[30:])), losses_alone(fit, train))


@pytest.mark.parametrize("centre", [1 / 3, 0.7])
def test_weak_logits_of_a_linear_layer_are_not_taken_for_probabilities(centre):
    def fit(dataset, seed):
        model = trained(dataset)
        model.weight.data /= 1000
        model.bias.data.fill_(centre)
        return model

    train = Items(range(30))
    require_the_scripts_losses(measured(fit, train, (X[30:], Y[30:])), losses_alone(fit, train))
    with pytest.raises(lesutil.InputError, match="do not sum to 1"):
        measured(lambda dataset, seed: nn.Sequential(fit(dataset, seed), nn.Sigmoid()), train, (X[30:], Y[30:]))


def test_a_script_that_resumes_from_its_last_checkpoint_is_refused(tmp_path):
    def fit(dataset, seed):
        model = trained(dataset)
        if (tmp_path / "last.pt").exists():
            model.weight.data += torch.load(tmp_path / "last.pt")
        torch.save(model.weight.data, tmp_path / "last.pt")
        return model

    with pytest.raises(lesutil.InputError, match=r"reads .*last\.pt, which the run before it wrote"):
        measured(fit, Items(range(30)), (X[30:], Y[30:]))


def test_a_noisy_script_may_read_the_checkpoint_that_it_has_just_written(tmp_path):
    def fit(dataset, seed):
        model = trained(dataset)
        model.bias.data[0] += random.SystemRandom().random()
        torch.save(model.state_dict(), tmp_path / "best.pt")
        model.load_state_dict(torch.load(tmp_path / "best.pt"))
        return model

    with pytest.warns(lesutil.UnsafeEstimateWarning, match="treated as noise"):
        measured(fit, Items(range(30)), (X[30:], Y[30:]))


def test_a_model_may_change_its_inputs_in_place():
    def values(doubled):
        def fit(dataset, seed):
            mean = torch.stack([dataset[row][1] for row in range(len(dataset))]).mean()
            return lambda inputs: mean + doubled(inputs)[:, 1]

        x = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
        return lesutil.rerun(lesutil.Loop(fit), *((part, part[:, 0]) for part in x.split(6)), "squared", seeds=1).values

    assert torch.equal(values(lambda inputs: inputs.mul_(2)), values(lambda inputs: 2 * inputs))
