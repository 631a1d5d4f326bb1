"""Contenders for `sgd_step` on ResNet-18. Each maps (model, train, test, lr) to train x test values.

How their times scale, so that the slow ones can be timed on a subset:

- The plain loop's is proportional to the number of training points.
- A gradient takes 45 MB, so a peer holds `held` of them at a time, and streams the whole other side past each such
  block. Its time is proportional to the number of blocks, and within a block it is linear, with an offset, in the
  number of streamed points. Captum holds test points, and dattri training points.
- dattri differentiates through slices of one flat vector, which makes each gradient many times slower than Captum's.
  Its `peer_gradients` times its measured time for one gradient is a lower bound on its time.
"""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from lesutil.base.seeds import generator
from lesutil.estimators.step import gram
from lesutil.estimators.step.sgd_step import sgd_step
from lesutil.gradients.per_example import Factors, calls_with_rule
from lesutil.gradients.tracing import Call
from lesutil.inputs.setup import prepare
from lesutil.models.resnet import FEATURES, linear_head, random_body

Examples = tuple[Tensor, Tensor]
LR = 1e-6


def inputs(n_train: int, n_test: int) -> tuple[nn.Module, Examples, Examples]:
    """ResNet-18 without batch normalisation, and random 32-pixel images. A small draw is the start of a larger one."""

    def draw(count: int, side: str) -> Examples:
        draws = generator(0, side)
        return torch.stack([torch.randn(3, 32, 32, generator=draws) for _ in range(count)]), torch.arange(count) % 10

    model = nn.Sequential(random_body(0, batch_norm=False), linear_head(FEATURES, 10, 0)).eval()
    return model, draw(n_train, "train"), draw(n_test, "test")


def ours(model: nn.Module, train: Examples, test: Examples, lr: float) -> Tensor:
    return sgd_step(model, train, test, lr=lr, method="first-order", device=train[0].device).values


def ours_exact(model: nn.Module, train: Examples, test: Examples, lr: float) -> Tensor:
    return sgd_step(model, train, test, lr=lr, method="exact", device=train[0].device).values


def plain_loop(model: nn.Module, train: Examples, test: Examples, lr: float) -> Tensor:
    """Exact steps on float64 copies of the model. These differ from first-order values by about 0.1%."""
    model, images = copy.deepcopy(model).double().eval(), test[0].double()

    @torch.no_grad()
    def losses(network: nn.Module) -> Tensor:
        return functional.cross_entropy(torch.cat([network(x) for x in images.split(250)]), test[1], reduction="none")

    before, rows = losses(model), []
    for x, y in zip(*train, strict=True):
        moved = copy.deepcopy(model)
        functional.cross_entropy(moved(x[None].double()), y[None]).backward()
        torch.optim.SGD(moved.parameters(), lr).step()
        rows.append(losses(moved) - before)
    return torch.stack(rows).cpu()


def captum(model: nn.Module, train: Examples, test: Examples, lr: float, held: int = 200, streamed: int = 25) -> Tensor:
    """`TracInCP` with one checkpoint, and its batched per-example gradients, which need a summed loss."""
    from captum.influence import TracInCP

    tracin = TracInCP(
        copy.deepcopy(model),
        TensorDataset(*train),
        ["loaded"],
        checkpoints_load_func=lambda *_: lr,
        loss_fn=nn.CrossEntropyLoss(reduction="sum"),
        batch_size=streamed,
        sample_wise_grads_per_batch=True,
    )
    blocks = zip(test[0].split(held), test[1].split(held), strict=True)
    return -torch.cat([tracin.influence(block).detach() for block in blocks]).T.double().cpu()


def dattri(model: nn.Module, train: Examples, test: Examples, lr: float, held: int = 100, streamed: int = 10) -> Tensor:
    """`TracInAttributor` as the gradient dot product: one checkpoint, no normalisation, and no projection."""
    from dattri.algorithm.tracin import TracInAttributor
    from dattri.task import AttributionTask

    model = copy.deepcopy(model)

    def loss(parameters: dict[str, Tensor], example: Examples) -> Tensor:
        outputs = torch.func.functional_call(model, parameters, example[0][None])
        return functional.cross_entropy(outputs, example[1][None])

    task = AttributionTask(loss, model, model.state_dict())
    attributor = TracInAttributor(task, torch.ones(1), normalized_grad=False, device=str(train[0].device))
    attributor.projector_kwargs = None  # the constructor takes None to mean a projection on 512 dimensions
    with torch.no_grad():
        products = attributor.attribute(
            DataLoader(TensorDataset(*train), held), DataLoader(TensorDataset(*test), streamed)
        )
    return -lr * products.double()


def peer_gradients(held_side: int, streamed_side: int, held: int) -> int:
    """How many per-example gradients a peer computes."""
    return held_side + math.ceil(held_side / held) * streamed_side


def _layers(model: nn.Module, train: Examples) -> Iterator[tuple[Call, Factors, int]]:
    """Each with its multiply-adds for one example. Products with padding are not counted."""
    with torch.no_grad():
        few = (train[0][:2], train[1][:2])
        calls = calls_with_rule(prepare(model, few, few, dtype=torch.float32, device=train[0].device).network)
    for call in calls:
        slopes = torch.empty(0, call.reads.shape[1], call.output.shape[call.channel_axis])
        yield (
            call,
            Factors(call.inputs, slopes, call.reads),
            int((call.reads >= 0).sum()) * call.inputs.shape[2] * slopes.shape[2],
        )


def exact_operations(model: nn.Module, train: Examples, test: Examples) -> float:
    """Those of `ours_exact`: a pass over the test points before any step, and one after each."""
    return 2.0 * sum(products for *_, products in _layers(model, train)) * (len(train[0]) + 1) * len(test[0])


def operations(model: nn.Module, train: Examples, test: Examples) -> float:
    """The floating-point operations in the matrix products of `ours`, when each side fits in one block."""
    each_example = each_pair = 0
    for call, layer, products in _layers(model, train):
        each_example += products * (1 + call.follows_trainable)  # the first layer needs no backward pass
        if gram.cost_by_positions(layer) < gram.cost_by_entries(layer):
            each_pair += gram.cost_by_positions(layer, lookup_cost=1)
        else:
            each_pair += gram.cost_by_entries(layer)
            each_example += products
    rows, columns = len(train[0]), len(test[0])
    return 2.0 * (each_example * (rows + columns) + each_pair * rows * columns)
