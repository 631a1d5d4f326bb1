"""The change in loss to first order in the learning rate: -lr times the inner product of two gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.device import block_size
from lesutil.base.progress import track
from lesutil.estimators.step.gram import PIECE, inner_products
from lesutil.gradients.per_example import Gradients, RuleDoesNotApply, calls_with_rule, example_gradients
from lesutil.gradients.tracing import Call
from lesutil.inputs.objective import Loss
from lesutil.inputs.rows import Rows, in_order
from lesutil.inputs.setup import Setup

_CPU_BYTES_A_SIDE = 800e6
_MOST_ROWS = 2048


class _Side(NamedTuple):
    inputs: Rows
    loss: Loss
    targets: Tensor


class FirstOrder:
    """Holds the gradients of one block of training points and one of test points at a time."""

    def __init__(self, setup: Setup, lr: float) -> None:
        self._network, self._lr = setup.network, lr
        self._train = _Side(setup.train.inputs, setup.loss, setup.train.targets(setup.loss))
        self._test = _Side(setup.test.inputs, setup.measured, setup.test.targets(setup.measured))
        forms = {group.form for side in (setup.train, setup.test) for group in side.inputs.groups}
        self._follow(calls_with_rule(setup.network, linear_only=len(forms) > 1))
        self.block_rows = self._rows_held

    def block(self, rows: Tensor) -> Tensor:
        try:
            return torch.cat([self._products(some) for some in rows.split(self._rows_held)]) * -self._lr
        except RuleDoesNotApply:
            self._follow([])
            return self.block(rows)

    def _follow(self, plan: list[Call]) -> None:
        """Use the rules for these calls, and size the blocks for what an example then takes."""
        self._plan = plan
        network, sides = self._network, (self._train.inputs, self._test.inputs)
        factored = {call.weight for call in plan}
        written_out = sum(weight.numel() for name, weight in network.trainable.items() if name not in factored)
        in_factors = sum(call.inputs[0].numel() + call.output[0].numel() for call in plan)
        growth = max(map(network.growth, sides))

        bytes_a_row = network.dtype.itemsize * (written_out + in_factors * growth + PIECE)
        self._rows_held = min(block_size(bytes_a_row, network.device, _CPU_BYTES_A_SIDE), _MOST_ROWS)
        rows_written_out = block_size(network.dtype.itemsize * written_out, network.device, _CPU_BYTES_A_SIDE / 4)
        self._batch_size = min(*map(network.batch_size, sides), rows_written_out)

    def _products(self, rows: Tensor) -> Tensor:
        """The inner products of these training rows' gradients with those of every test point."""
        train_places, train_gradients = self._gradients(self._train, rows)
        strips = []
        for columns in track(torch.arange(len(self._test.inputs)).split(self._rows_held), "test blocks"):
            test_places, test_gradients = self._gradients(self._test, columns)
            products = inner_products(train_gradients, test_gradients)
            strips.append(in_order(test_places, products.T).T)
            del test_gradients, products  # before the next block's are made
        return in_order(train_places, torch.cat(strips, 1))

    def _gradients(self, side: _Side, rows: Tensor) -> tuple[list[Tensor], list[Gradients]]:
        """Each batch's places among `rows`, and its gradients. A batch holds rows of one shape."""
        places, gradients = [], []
        for batch_places, batch in track(side.inputs.batches(self._batch_size, rows), "gradients"):
            targets = side.targets[rows[batch_places]]
            places.append(batch_places)
            gradients.append(example_gradients(self._network, self._plan, side.loss, batch, targets))
        return places, gradients
