"""`attribute`, from the caller's side."""

import copy
import time
import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional
from torch.utils import data

import lesutil
from lesutil.algorithms.watching import Watcher
from lesutil.estimators.attribution.calibration import calibrate, fold_sums

pytestmark = pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
DRAWS = torch.Generator().manual_seed(0)
X = torch.randn(180, 12, generator=DRAWS)
SCORES = X[:, :3] + 0.7 * torch.randn(180, 3, generator=DRAWS)
LABELS = {"cross_entropy": SCORES.argmax(1), "binary": (SCORES[:, :1] > 0).float(), "squared": SCORES[:, :1]}
CRITERIA = {"cross_entropy": nn.CrossEntropyLoss(), "binary": nn.BCEWithLogitsLoss(), "squared": nn.MSELoss()}


def sides(labels=LABELS["cross_entropy"]):
    return data.TensorDataset(X[:80], labels[:80]), data.TensorDataset(X[80:], labels[80:])


def descended(model, dataset, loss="cross_entropy", steps=25):
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for _ in range(steps):
        for x, y in data.DataLoader(dataset, 80, shuffle=True):
            optimizer.zero_grad()
            CRITERIA[loss](model(x), y).backward()
            optimizer.step()
    return model


def fit(dataset, seed):
    return descended(nn.Linear(12, 3), dataset)


@pytest.mark.parametrize(
    ("loss", "labels", "outputs"),
    [*((name, LABELS[name], 3 if name == "cross_entropy" else 1) for name in LABELS), ("squared", SCORES, 3)],
    ids=[*LABELS, "several targets"],
)
def test_the_values_are_near_those_of_true_reruns(loss, labels, outputs, device):
    model = nn.Linear(12, outputs)
    nn.init.zeros_(model.weight)
    training = lesutil.Training(model, lesutil.Recipe("sgd", 0.2, 30, 80, loss=loss))
    found = lesutil.attribute(training, *sides(labels), device=device)
    true = lesutil.rerun(training, *sides(labels), seeds=1, device=device)
    assert found.calibration.is_clear and found.calibration.low < found.calibration.slope < found.calibration.high
    assert (found.values - true.values).norm() < 0.5 * true.values.norm()
    assert np.corrcoef(found.to_frame().held_out_loss, true.to_frame().held_out_loss)[0, 1] > 0.9


def test_a_loop_takes_twelve_runs_resumes_and_is_saved(tmp_path, monkeypatch):
    calls = []

    def counted(dataset, seed):
        calls.append(seed)
        return fit(dataset, seed)

    first = lesutil.attribute(lesutil.Loop(counted), *sides(), eval_loss="clipped", cache=tmp_path)
    assert len(calls) == first.facts["runs"] == 12
    monkeypatch.setattr("lesutil.estimators.attribution.networks.Prediction", None)  # all is cached
    again = lesutil.attribute(lesutil.Loop(counted), *sides(), rows=[5, 2], eval_loss="clipped", cache=tmp_path)
    assert len(calls) == 14
    torch.testing.assert_close(again.values, first.values[[5, 2]], atol=1e-12, rtol=1e-9)

    first.save(tmp_path / "s")
    loaded = lesutil.load(tmp_path / "s")
    assert loaded.calibration == first.calibration and repr(loaded) == repr(first) and loaded.gap() == first.gap()
    assert "predicted" in repr(first.constants()) and first.bounds().status["B"] == "worst case"


def test_the_forecast_counts_the_first_training(monkeypatch, capsys):
    clock, pretended = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(pretended))

    def slow(dataset, seed):
        pretended.append(3600)
        return fit(dataset, seed)

    lesutil.attribute(lesutil.Loop(slow), *sides())
    assert "12 runs take up to 12." in capsys.readouterr().err  # hours


def test_workers_give_the_same():
    training = lesutil.Training(nn.Linear(12, 3), lesutil.Recipe("sgd", 0.2, 25, 80))
    alone, shared = (lesutil.attribute(training, *sides(), n_jobs=count).values for count in (1, 2))
    torch.testing.assert_close(shared, alone)


def test_only_what_is_trained_counts_and_a_validation_row_has_no_effect():
    def head_only(dataset, seed):
        body, head = nn.Linear(12, 12), nn.Linear(12, 3)
        body.weight.data = torch.eye(12) + 0.01 * torch.randn(12, 12)  # another in each run, and never trained
        model = nn.Sequential(body.requires_grad_(False), nn.Dropout(0.01), head)
        descended(model, data.Subset(dataset, range(70)))
        with torch.no_grad():
            assert len(list(data.DataLoader(data.Subset(dataset, range(70, 80))))) == 10
        return copy.deepcopy(model)

    found = lesutil.attribute(lesutil.Loop(head_only), *sides())
    assert found.facts["trained"].startswith("the 39 of 195 parameters")
    assert found.values[:70].abs().amax(1).min() > 1e-6
    assert found.values[70:].abs().max() < 1e-12


def test_a_large_embedding_counts_and_a_large_parameter_without_a_rule_is_named(monkeypatch, device):
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.mixing = nn.Embedding(400, 3), nn.Parameter(torch.zeros(12, 3))
            nn.init.zeros_(self.words.weight)

        def forward(self, tokens):
            return (self.words(tokens) + self.mixing).sum(1)

    monkeypatch.setattr("lesutil.estimators.attribution.networks._MOST_WRITTEN_OUT", 30)
    tokens, labels = 30 * torch.arange(12) + (4 * X + 15).long().clamp(0, 29), LABELS["cross_entropy"]
    training = lesutil.Training(Words(), lesutil.Recipe("sgd", 0.2, 10, 80))
    with pytest.warns(lesutil.UnsafeEstimateWarning, match="left out: mixing"):
        found = lesutil.attribute(training, (tokens[:80], labels[:80]), (tokens[80:], labels[80:]), device=device)
    assert found.calibration.is_clear
    assert found.facts["trained"].startswith("the 1,200 of 1,236 parameters")


def test_a_network_that_ends_in_probabilities_gives_the_values_of_its_logits():
    def with_softmax(dataset, seed):
        return nn.Sequential(fit(dataset, seed), nn.Softmax(1))

    each = (lesutil.attribute(lesutil.Loop(script), *sides()).values for script in (fit, with_softmax))
    torch.testing.assert_close(*each, atol=1e-4, rtol=1e-2)


def test_a_training_that_ignores_its_data_names_no_rows(tmp_path):
    def ignoring(dataset, seed):
        return descended(nn.Linear(12, 3), data.TensorDataset(torch.randn(80, 12), torch.randint(3, (80,))), steps=3)

    with pytest.warns(lesutil.UnsafeEstimateWarning, match="not clear of chance"):
        found = lesutil.attribute(lesutil.Loop(ignoring), *sides())
    found.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert repr(found).startswith("Warning: The predicted effects are not clear") and found.top() == []
    assert "not clear of chance" in found.elasticity().why_not_tested
    assert "not clear of chance" in page.partition("<h2")[0] and "Look first" not in page and "help most" not in page


@pytest.mark.slow
def test_at_most_8_of_100_trainings_that_ignore_their_data_pass():
    def passes(trial):
        def ignoring(dataset, seed):
            torch.manual_seed(1000 * trial + seed)
            return descended(nn.Linear(12, 3), data.TensorDataset(torch.randn(9, 12), torch.arange(9) % 3), steps=2)

        return lesutil.attribute(lesutil.Loop(ignoring), *sides()).calibration.is_clear

    with warnings.catch_warnings(action="ignore", category=lesutil.UnsafeEstimateWarning):
        passed = sum(map(passes, range(100)))
    print(f"{passed} of 100 passed")
    assert passed <= 8


def test_the_calibration_finds_a_known_slope_and_not_one_in_noise():
    draws, folds = torch.Generator().manual_seed(0), torch.stack([torch.arange(200) % 10, torch.arange(200) // 20])
    changes = torch.randn(200, 50, generator=draws)
    sums, noise = dict.fromkeys(range(20), fold_sums(changes, folds)), 5 * torch.randn(20, 50, generator=draws).double()
    found = calibrate(sums, 2 * sums[0] + noise, tries=1)
    assert found.is_clear and 1.8 < found.low < 2 < found.high < 2.2
    assert not calibrate(sums, noise, tries=1).is_clear


def test_a_watcher_takes_evenly_spaced_states():
    model, train = nn.Linear(12, 3), sides()[0]
    first = copy.deepcopy(model)
    with Watcher() as watcher:
        descended(model, train, steps=20)
    trace = watcher.trace(model, {}, lambda: model(X).detach().numpy())
    expected = [descended(first, train, steps=4)(X).detach() for _ in range(5)]
    torch.testing.assert_close(torch.tensor(trace.history), torch.stack(expected))
    torch.testing.assert_close(model(X), first(X))


@pytest.mark.parametrize(
    ("algorithm", "options", "cause"),
    [
        (Ridge(), {}, r"use lesutil\.rerun"),
        (lambda x, y, keep, seed: None, {}, r"use lesutil\.rerun"),
        (lesutil.Loop(pytest.fail), {"runs": 15}, "multiple of 10"),
        (lesutil.Loop(pytest.fail), {"loss": functional.l1_loss}, "the loss that the training lowers"),
        (lesutil.Loop(pytest.fail), {"test": data.Subset(sides()[1], range(10**12))}, "needs .* GB"),
        (lesutil.Loop(lambda dataset, seed: fit(dataset, seed).forward), {}, "return the module itself"),
    ],
)
def test_what_cannot_be_done_is_refused_at_once(algorithm, options, cause):
    with pytest.raises(lesutil.InputError, match=cause):
        lesutil.attribute(algorithm, **dict(zip(("train", "test"), sides(), strict=True)) | options)


@pytest.mark.slow
@pytest.mark.parametrize("has_lora", [False, True], ids=["every layer", "LoRA"])
def test_a_tiny_bert_under_trainer(has_lora, tmp_path):
    import datasets
    import peft
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    tokens = 3 * torch.arange(12) + (X > -0.5).long() + (X > 0.5).long()
    table = datasets.Dataset.from_dict(
        {"input_ids": tokens[:, :6], "label": LABELS["cross_entropy"], "idx": range(180)}
    )

    def script(dataset, seed):
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        torch.manual_seed(0)
        config = BertConfig(vocab_size=20, num_labels=3, max_position_embeddings=6, initializer_range=0.3, **sizes)
        model = BertForSequenceClassification(config)
        if has_lora:
            model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"]))
        quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        steps = {"num_train_epochs": 20, "per_device_train_batch_size": 40, "learning_rate": 0.02, "seed": seed}
        Trainer(model, TrainingArguments(tmp_path, **steps, **quiet), train_dataset=dataset).train()
        return model

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "train and test overlap")
        found = lesutil.attribute(lesutil.Loop(script), table.select(range(80)), table.select(range(80, 180)))
    assert found.calibration.is_clear and found.facts["trained"].startswith("the" if has_lora else "all")
