"""Time and memory at large sizes. Neither depends on the weights, so the trainings are of one step."""

import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.models import resnet18

import lesutil
from benchmarks.attribution.problems import cnn
from benchmarks.cases import images
from benchmarks.measure import measure
from lesutil.estimators.attribution.networks import Networks

TESTS = 1000
SIZES = [("CNN", 5000), ("CNN", 50_000), ("ResNet-18", 1000)]
_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "CNN": lambda: nn.Sequential(*cnn(3, 24, 48, 80, 80), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(80, 10)),
    "ResNet-18": lambda: resnet18(num_classes=10),
}


def one_network(name: str, m: int) -> tuple[Tensor, float]:
    """A whole call, in which the first network's prediction stands for all ten. Returns that one's seconds."""

    def fit(dataset: Dataset, seed: int) -> nn.Module:
        network = _NETWORKS[name]().to(memory_format=torch.channels_last)
        inputs, labels = next(iter(DataLoader(dataset, 64, shuffle=True)))
        functional.cross_entropy(network(inputs), labels).backward()
        torch.optim.SGD(network.parameters(), 0.01).step()
        return network.eval()

    predict, first, seconds = Networks.margin_changes, [], []

    def predict_once(*arguments: Any) -> Tensor:
        if not first:
            started = time.process_time()
            first.append(predict(*arguments))
            seconds.append(time.process_time() - started)
        return first[0].clone()

    drawn = images().draw(m // 10, 0, TESTS // 10)
    sides = [TensorDataset(*split.examples(torch.device("cpu"))) for split in (drawn.train, drawn.test)]
    with patch.object(Networks, "margin_changes", predict_once):
        found = lesutil.attribute(lesutil.Loop(fit), *sides, device="cpu")
    return found.values[:1].clone(), seconds[0]


def time_and_memory(name: str, m: int) -> dict[str, Any]:
    measured = measure("attribution.sizes.one_network", name, m)
    return {"tests": TESTS, "seconds": measured.seconds, "peak GB": measured.peak_gb}
