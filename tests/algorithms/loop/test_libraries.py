"""Scripts on the real timm, datasets, Trainer and Lightning give the same test loss in a `Loop` as alone."""

import logging
import tempfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data

import lesutil
from lesutil.base.seeds import keeping_randomness, reseed
from lesutil.base.torch_settings import using_settings

pytestmark = pytest.mark.slow
X = torch.randn(80, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


def require_the_same_as_alone(fit, train, test, loss_of):
    result = lesutil.rerun(lesutil.Loop(fit), train, test, rows=[4], seeds=1, device="cpu")
    with keeping_randomness():
        reseed(0)
        model = fit(train, 0).eval()
    with torch.no_grad():
        assert result.facts["test_loss"] == pytest.approx(float(loss_of(model)), rel=1e-5)
    assert result.values.abs().max() > 0
    return result


@pytest.mark.parametrize("use_prefetcher", [False, True])
def test_timm_sets_the_transform_of_a_folder_of_images(tmp_path, use_prefetcher):
    import timm
    from timm.data import create_dataset, create_loader, create_transform

    for row in range(36):
        folder = tmp_path / ("train" if row < 24 else "validation") / str(row % 2)
        folder.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(row).integers(0, 128, (40, 40, 3)) + 100 * (row % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")

    def fit(dataset, seed):
        model = timm.create_model("test_resnet", num_classes=len(dataset.reader.class_to_idx))
        options = {"is_training": True, "num_workers": 0, "persistent_workers": False, "device": torch.device("cpu")}
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for x, y in create_loader(dataset, 32, 8, use_prefetcher=use_prefetcher, **options):
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            optimizer.step()
        return model

    train = create_dataset("", str(tmp_path), "train")
    test = create_dataset("", str(tmp_path), "validation", transform=create_transform(32))
    x, y = next(iter(data.DataLoader(test, 12)))
    require_the_same_as_alone(fit, train, test, lambda model: cross_entropy(model(x), y))


def test_trainer_in_bfloat16_on_a_table_with_spare_columns():
    import datasets
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    tokens = torch.cat([1 + Y[:, None], 4 + X.abs().long()], 1)
    columns = {"input_ids": tokens.tolist(), "label": Y.tolist(), "idx": range(80), "text": ["some words"] * 80}
    table = datasets.Dataset.from_dict(columns)

    def fit(dataset, seed):
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
        model = BertForSequenceClassification(BertConfig(vocab_size=9, num_labels=len(set(dataset["label"])), **sizes))
        quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(folder, num_train_epochs=8, learning_rate=0.01, bf16=True, seed=seed, **quiet)
            Trainer(model, arguments, train_dataset=dataset.shuffle(seed)).train()
        return model

    def loss_of(model):
        return cross_entropy(model(input_ids=tokens[48:]).logits.double(), Y[48:])

    result = require_the_same_as_alone(fit, table.select(range(48)), table.select(range(48, 80)), loss_of)
    assert result.facts["test_accuracy"] > 0.9


def test_a_table_whose_transform_is_set_only_on_a_split():
    import datasets

    def transform(batch):
        return {"input": torch.tensor(batch["raw"]).tanh(), "label": batch["label"]}

    def fit(dataset, seed):
        model = nn.Linear(6, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for batch in data.DataLoader(dataset.select(range(40)).with_transform(transform), 8):
            optimizer.zero_grad()
            cross_entropy(model(batch["input"]), batch["label"]).backward()
            optimizer.step()
        return model

    table = datasets.Dataset.from_dict({"raw": X.tolist(), "label": Y.tolist()})
    train, test = table.select(range(48)), table.select(range(48, 80)).with_transform(transform)
    result = require_the_same_as_alone(fit, train, test, lambda model: cross_entropy(model(X[48:].tanh()), Y[48:]))
    with keeping_randomness():
        reseed(0)
        train_loss = cross_entropy(fit(train, 0)(X[:48].tanh()), Y[:48]).item()
    assert result.facts["train_loss"] == pytest.approx(train_loss, rel=1e-5)


def test_lightning_with_a_split_and_its_best_checkpoint(tmp_path):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = nn.Linear(6, 3)

        def forward(self, x):
            return self.body(x)

        def training_step(self, batch, number):
            return cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch, number):
            self.log("validation", self.training_step(batch, number))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    def fit(dataset, seed):
        torch.set_float32_matmul_precision("high")
        best = ModelCheckpoint(tmp_path, "best", monitor="validation")
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[best], **quiet)
        train, validation = data.Subset(dataset, range(36)), data.Subset(dataset, range(36, 48))
        trainer.fit(Module(), data.DataLoader(train, 6, shuffle=True), data.DataLoader(validation, 6))
        return Module.load_from_checkpoint(best.best_model_path)

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    train, test = data.TensorDataset(X[:48], Y[:48]), data.TensorDataset(X[48:], Y[48:])
    with using_settings({}):  # the script alone would leave its precision behind
        require_the_same_as_alone(fit, train, test, lambda model: cross_entropy(model(X[48:]), Y[48:]))
