"""Models and examples as people have them, and a named cause for those that cannot be used."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import lesutil
from lesutil.estimators.last_layer import hessian, methods
from lesutil.estimators.last_layer.leave_one_out import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")

FORMS = {
    "numpy": lambda x, y: (x.numpy(), y.numpy()),
    "reversed numpy view": lambda x, y: (x.flip(0).numpy()[::-1], y.numpy()),
    "lists": lambda x, y: [x.numpy().tolist(), y.tolist()],
    "column of labels": lambda x, y: (x, y[:, None]),
    "float labels": lambda x, y: (x, y.float()),
    **{kind: lambda x, y, kind=kind: (x, y.numpy().astype(kind)) for kind in ("int8", "uint8", "uint16", "uint64")},
    "inputs with a graph": lambda x, y: (x.clone().requires_grad_() * 1, y),
    "dataset": lambda x, y: Subset(TensorDataset(x, y), range(len(y))),
    "25 + 25 + 10": lambda x, y: DataLoader(TensorDataset(x, y), 25),
    "shuffled, last dropped": lambda x, y: DataLoader(TensorDataset(x, y), 25, shuffle=True, drop_last=True),
    "subset sampler": lambda x, y: DataLoader(
        TensorDataset(torch.cat([x, x]), torch.cat([y, y])), 7, sampler=SubsetRandomSampler(range(len(y)))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_examples_gives_one_matrix(make_case, assert_within, form):
    case = make_case(m=60)
    state = torch.get_rng_state()
    result = lesutil.leave_one_out(
        case.model, FORMS[form](*case.train), FORMS[form](*case.test), l2=case.l2, method="influence"
    )
    assert torch.equal(state, torch.get_rng_state())
    assert_within(result.values, case.reference("influence"))
    assert not result.values.requires_grad


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(make_case, mode, method):
    case = make_case()
    expected = lesutil.leave_one_out(**case.arguments, method=method, eval_loss="ramp")
    with mode():
        model, train = copy.deepcopy(case.model), tuple(part.clone() for part in case.train)
        result = lesutil.leave_one_out(model, train, case.test, l2=case.l2, method=method, eval_loss="ramp")
        assert result.check(2).relative_error == expected.check(2).relative_error
    assert torch.equal(result.values, expected.values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_body_in_train_mode_is_evaluated_and_left_alone(make_case, assert_within, device, dtype):
    case = make_case()
    torch.manual_seed(0)
    body = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Dropout()).requires_grad_(False)
    model = nn.Sequential(body, case.model).to(device, dtype).train()
    train, test = ((x.to(dtype), y) for x, y in (case.train, case.test))
    before, inputs = copy.deepcopy(model.state_dict()), train[0].clone()
    result = lesutil.leave_one_out(model, train, test, l2=case.l2, method="newton")
    assert all(layer.training for layer in model.modules()) and torch.equal(inputs, train[0])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    model.to("cpu", torch.float64).eval()
    case.train, case.test = ((body(x.double()), y) for x, y in (train, test))
    assert_within(result.values[:3], case.reference("newton", range(3)), 1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_saturated_half_precision_logits_stay_finite(make_case, method):
    case = make_case()
    case.model.weight.data *= 3000
    train, test = ((x.half(), y) for x, y in (case.train, case.test))
    result = lesutil.leave_one_out(case.model.half(), train, test, l2=1e-7, method=method)
    assert result.values.dtype == torch.float64 and result.values.isfinite().all() and result.values.any()


@pytest.mark.parametrize("method", METHODS)
def test_a_point_helps_itself(make_case, assert_within, method):
    case = make_case().fitted()
    result = lesutil.leave_one_out(case.model, case.train, case.train, l2=case.l2, method=method)
    assert (result.values.diagonal() < 0).all()
    assert_within(result.self_values, result.values.diagonal())


def test_the_head_is_the_layer_that_runs_last_and_its_output_may_be_squeezed(make_case, assert_within):
    case = make_case(loss="binary", outputs=1)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.unused = case.model, nn.Linear(2, 2)

        def forward(self, x):
            return self.head(x).squeeze()

    result = lesutil.leave_one_out(Model(), case.train, case.test, l2=case.l2, method="influence", loss="binary")
    assert_within(result.values, case.reference("influence"))


@pytest.mark.parametrize(
    "after", [nn.Tanh(), nn.Sequential(nn.Tanh(), nn.Softmax(1)), nn.ReLU(inplace=True), nn.Hardtanh(-20, 20)]
)
def test_an_output_that_is_not_the_last_linear_layers_is_refused(make_case, after):
    case = make_case()
    with pytest.raises(lesutil.InputError, match="not its last linear layer's.*sgd_step"):
        lesutil.leave_one_out(nn.Sequential(case.model, after), case.train, case.test, l2=1)


def spoiled(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"train": (spoiled(x, (140, 2), torch.nan), y)}, "train inputs are not finite.*row 140"),
        (lambda x, y: {"test": (spoiled(x, (3, 0), torch.inf), y)}, "test inputs are not finite.*row 3"),
        (lambda x, y: {"train": (x, spoiled(y, 5, 3))}, "label 3 in row 5 is out of range"),
        (lambda x, y: {"test": (x, spoiled(y, 5, -1))}, "label -1 in row 5"),
        (lambda x, y: {"train": (x, y + 0.5)}, "whole numbers"),
        (lambda x, y: {"train": (x, np.array(["cat"] * 150))}, "names on one side"),
        (lambda x, y: {"train": (x, 1 - functional.one_hot(y))}, "use loss='binary'"),
        (lambda x, y: {"train": (x, y[:-1])}, "150 inputs but 149 labels"),
        (lambda x, y: {"test": (x[:0], y[:0])}, "test holds no examples"),
        (lambda x, y: {"test": (x[:, :2], y)}, "fails on a batch of inputs of float64 of shape .2,"),
        (lambda x, y: {"train": x}, "must be an .inputs, labels. pair"),
        (lambda x, y: {"train": DataLoader(TensorDataset(x, y), sampler=WeightedRandomSampler([1], 9))}, "sampler"),
        (lambda x, y: {"train": (spoiled(x, (slice(None), 1), 0), y), "l2": 0}, "singular at l2=0"),
        (lambda x, y: {"train": (spoiled(x, (slice(None), 1), x[:, 0]), y), "l2": 0}, "singular at l2=0"),
        (lambda x, y: {"train": (x[:3], y[:3]), "l2": 0}, "singular at l2=0"),
        (lambda x, y: {"train": (x, x[:, :3].argmax(1)), "l2": 0, "method": "newton"}, "separable. Raise l2"),
        (lambda x, y: {"l2": -1}, "l2 must be"),
        (lambda x, y: {"l2": "1e-7"}, "l2 must be"),
        (lambda x, y: {"method": "newtn"}, "Did you mean 'newton'"),
        (lambda x, y: {"loss": "binary"}, "needs one logit"),
        (lambda x, y: {"rows": [150]}, "rows holds 150"),
        (lambda x, y: {"rows": []}, "non-empty"),
        (lambda x, y: {"class_names": ["a"]}, "1 names, but the model has 3"),
        (lambda x, y: {"device": "gpu"}, "device must be"),
        (lambda x, y: {"model": nn.Identity()}, "no nn.Linear"),
        (lambda x, y: {"loss_bound": 1}, "eval_loss"),
        (lambda x, y: {"eval_loss": lambda f, y: f.abs().sum(), "loss_bound": 0.01}, "outside .0, loss_bound"),
        (lambda x, y: {"eval_loss": lambda f, y: f}, "one number an example"),
        (
            lambda x, y: {"eval_loss": lambda f, y: (f.argmax(1) != y).double(), "method": "influence"},
            "no usable gradient",
        ),
    ],
)
def test_bad_input_is_named(make_case, change, message):
    case = make_case(m=150)
    with pytest.raises(lesutil.InputError, match=message):
        lesutil.leave_one_out(**case.arguments | change(*case.train))


def test_the_only_row_with_a_feature_cannot_be_removed_without_a_penalty(make_case):
    case = make_case(loss="squared", outputs=1, l2=0)
    case.train[0][:, 0] = torch.arange(30) == 4
    with pytest.raises(lesutil.InputError, match="Without training row 4"):
        lesutil.leave_one_out(**case.arguments, method="newton")


def test_work_too_large_for_memory_is_refused_before_the_features():
    class Endless(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, row):
            assert row < 10
            return torch.ones(2048), 0

    with pytest.raises(lesutil.InputError, match=r"needs [\d,.]+ GB.*Use fewer"):
        lesutil.leave_one_out(nn.Linear(2048, 1000), Endless(), Endless(), l2=1e-3)


def test_an_interrupted_call_resumes_and_a_changed_one_does_not(make_case, tmp_path, monkeypatch):
    case, measured, real = make_case(m=12), [], methods.Refit.block

    def interrupted(self, rows):
        measured.append(rows.tolist())
        if len(measured) == 2:
            raise KeyboardInterrupt
        return real(self, rows)

    def values(**changes):
        return lesutil.leave_one_out(**case.arguments | {"method": "retrain", "cache": tmp_path} | changes).values

    monkeypatch.setattr(hessian, "block_size", lambda *_, **__: 4)
    monkeypatch.setattr(methods.Refit, "block", interrupted)
    with pytest.raises(KeyboardInterrupt):
        values()
    torch.testing.assert_close(values(), values(cache=None))
    assert [rows[0] for rows in measured] == [0, 4, 4, 8, 0, 4, 8]
    for changes in ({"l2": 1.0}, {"method": "newton"}, {"eval_loss": "ramp"}, {"test": case.train}):
        torch.testing.assert_close(values(**changes), values(**changes, cache=None))
