"""`Loop`, on scripts as people write them."""

import logging

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset

import lesutil
from lesutil.base.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning", "ignore:The largest change")
X = torch.randn(90, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


def network():
    with seeded(0, "weights"):
        return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


def script(dataset, seed, epochs=2, **loading):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for _ in range(epochs):
        for x, y in DataLoader(dataset, 10, shuffle=True, **loading):
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            optimizer.step()
    return model


def with_lightning(dataset, seed):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = network()

        def forward(self, x):
            return self.body(x)

        def training_step(self, batch, number):
            return cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.2)

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(model := Module(), DataLoader(dataset, 10, True))
    return model


def with_trainer(dataset, seed):
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = BertForSequenceClassification(BertConfig(vocab_size=9, num_labels=3, **sizes))
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    Trainer(model, TrainingArguments("out", learning_rate=0.05, seed=seed, **quiet), train_dataset=dataset).train()
    return model


class Jittered(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.x[row] + 0.1 * torch.randn(6), self.y[row]


def as_text(x, y):
    return [{"input_ids": row.abs().mul(3).long() % 9, "labels": label} for row, label in zip(x, y, strict=True)]


@pytest.mark.parametrize(
    ("fit", "form"),
    [
        (script, lambda x, y: (x, y)),
        (script, Jittered),
        (lambda dataset, seed: script(dataset, seed, num_workers=1), Jittered),
        pytest.param(with_lightning, TensorDataset, marks=pytest.mark.slow),
        pytest.param(with_trainer, as_text, marks=pytest.mark.slow),
    ],
    ids=["arrays", "augmentation", "workers", "lightning", "trainer"],
)
def test_the_removed_row_leaves_no_trace(fit, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    without, test = [], as_text(X[60:], Y[60:]) if form is as_text else (X[60:], Y[60:])
    for scale in (1, -3):
        x = X[:20] * torch.where(torch.arange(20) == 4, scale, 1)[:, None]
        result = lesutil.rerun(lesutil.Loop(fit), form(x, Y[:20]), test, rows=[4, 5], seeds=1, device="cpu")
        without.append(result.facts["test_loss"] - result.values.mean(1))
    assert abs(without[0][0] - without[1][0]) < 1e-12 and abs(without[0][1] - without[1][1]) > 1e-6


def test_eight_seeds_give_about_the_B_of_a_training():
    options = {"train": (X[:60], Y[:60]), "test": (X[60:], Y[60:]), "rows": range(8), "seeds": 8, "device": "cpu"}
    loop = lesutil.rerun(lesutil.Loop(lambda dataset, seed: script(dataset, seed, 6)), **options)
    exact = lesutil.rerun(lesutil.Training(network(), lesutil.Recipe("sgd", 0.2, 6, 10)), **options)
    assert 1 / 1.5 < loop.values.abs().mean(1).max() / exact.values.abs().mean(1).max() < 1.5


def test_a_function_that_deletes_its_row_is_pointed_to_loop():
    def fit(x, y, keep, seed):
        return script(TensorDataset(x[keep], y[keep]), seed)

    assert "lesutil.Loop" in repr(lesutil.rerun(fit, (X[:60], Y[:60]), (X[60:], Y[60:]), max_runs=30, device="cpu"))


def test_a_wrong_return_value_is_refused_after_one_training():
    calls = []
    with pytest.raises(lesutil.InputError, match="must return a function"):
        lesutil.rerun(lesutil.Loop(lambda dataset, seed: calls.append(seed)), (X, Y), (X, Y))
    assert calls == [0]


def test_a_data_set_that_augments_is_read_alike_in_every_call():
    training = lesutil.Training(network(), lesutil.Recipe("sgd", 0.2, 1, 10))
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="augmentation"):
        first, second = (lesutil.rerun(training, Jittered(X[:20], Y[:20]), (X, Y), seeds=1).values for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize("workers", [0, 1])
def test_rows_that_the_script_never_reads_do_not_stand_in(workers):
    def fit(dataset, seed):
        loader = torch.utils.data.DataLoader(torch.utils.data.Subset(dataset, range(6)), 6, num_workers=workers)
        mean = next(iter(loader))[1].mean()
        return lambda x: mean.expand(len(x))

    x, y = torch.zeros(10, 1), torch.tensor([7.0, 1, 1, 1, 1, 1, 50, 50, 50, 50])
    found = lesutil.rerun(lesutil.Loop(fit), (x, y), (x[:2], torch.zeros(2)), "squared", rows=[0], seeds=8)
    assert found.values.tolist() == [[2**2 - 1**2] * 2]
