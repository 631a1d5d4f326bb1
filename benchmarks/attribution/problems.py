"""Small networks on real data, each with the script that trains it."""

import gzip
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset

from benchmarks.cases import images
from lesutil.data.images import Split, standardise

_FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))  # Debian's dataset-fashion-mnist
_FORTUNES = Path(os.environ.get("FORTUNES", "/usr/share/games/fortunes"))  # Debian's fortunes
_TOPICS = ("computers", "science", "politics", "work", "men-women", "songs-poems")
_WORDS, _LENGTH = 1000, 16
TESTS = 500


class Problem(NamedTuple):
    train: TensorDataset
    test: TensorDataset
    network: Callable[[], nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    epochs: int
    batch_size: int
    has_cosine: bool = False
    device: str = "cpu"

    def clock(self) -> float:
        """The processor's seconds, which other work disturbs little. For a GPU, the time once its work is done."""
        if self.device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def fit(self, dataset: Dataset, seed: int) -> nn.Module:
        return self._trained(DataLoader(dataset, self.batch_size, shuffle=True), seed)

    def fit_rows(self, kept: Tensor, seed: int) -> nn.Module:
        """The same training on these rows, which are read a batch at a time since that is quicker."""
        rows = TensorDataset(*self.train[kept])
        batches = BatchSampler(RandomSampler(rows), self.batch_size, drop_last=False)
        return self._trained(DataLoader(rows, batch_size=None, sampler=batches), seed)

    def _trained(self, loader: DataLoader, seed: int) -> nn.Module:
        torch.manual_seed(seed)
        network = self.network().to(self.device)
        optimizer = self.optimizer(network.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.epochs * len(loader))
        for _ in range(self.epochs):
            for inputs, labels in loader:
                optimizer.zero_grad()
                functional.cross_entropy(network(inputs.to(self.device)), labels.to(self.device)).backward()
                optimizer.step()
                if self.has_cosine:
                    schedule.step()
        return network.eval()


def mlp(*widths: int) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _fashion_images(name: str, count: int) -> tuple[Tensor, Tensor]:
    """At 14 pixels."""

    def read(kind: str, header: int) -> Tensor:
        content = gzip.decompress((_FASHION / f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    pixels = read("images-idx3", 16).view(-1, 1, 28, 28)[:count] / 255
    return (functional.avg_pool2d(pixels, 2) - 0.29) / 0.33, read("labels-idx1", 8)[:count].long()


def fashion(m: int = 2000, epochs: int = 50) -> Problem:
    sides = [TensorDataset(x.flatten(1), y) for x, y in (_fashion_images("train", m), _fashion_images("t10k", TESTS))]
    optimizer = partial(torch.optim.SGD, lr=0.01, momentum=0.9)
    return Problem(*sides, partial(mlp, 196, 128, 64, 10), optimizer, epochs, 64)


def cnn(*channels: int) -> list[nn.Module]:
    """For each width, a convolution, BatchNorm, pooling and a ReLU."""
    return [
        layer
        for before, after in pairwise(channels)
        for layer in (nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU())
    ]


def cifar() -> Problem:
    def side(split: Split) -> TensorDataset:
        return TensorDataset(functional.avg_pool2d(standardise(split.images), 2), split.labels)

    def network() -> nn.Module:
        layers = nn.Sequential(*cnn(3, 16, 32, 32), nn.Flatten(), nn.Linear(128, 10))
        return layers.to(memory_format=torch.channels_last)

    drawn = images().draw(200, 0, TESTS // 10)
    return Problem(side(drawn.train), side(drawn.test), network, partial(torch.optim.AdamW, lr=3e-3), 15, 50, True)


def dropout() -> Problem:
    """A plain convolutional network with dropout, in the manner of PyTorch's MNIST example."""

    def network() -> nn.Module:
        body = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25)]
        return nn.Sequential(*body, nn.Linear(288, 48), nn.ReLU(), nn.Linear(48, 10))

    sides = [TensorDataset(*side) for side in (_fashion_images("train", 1000), _fashion_images("t10k", TESTS))]
    return Problem(*sides, network, partial(torch.optim.Adam, lr=3e-3), 20, 50, True)


class Attention(nn.Module):
    """Embeddings, one layer of attention, and a mean over the words."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(_WORDS, width), nn.LayerNorm(width)
        self.attend, self.head = nn.Linear(width, 3 * width), nn.Linear(width, len(_TOPICS))
        nn.init.normal_(self.words.weight, std=0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        words = self.words(tokens)
        queries, keys, values = self.attend(words).chunk(3, -1)
        mixed = (queries @ keys.mT / words.shape[-1] ** 0.5).softmax(-1) @ values
        return self.head(self.norm((words + mixed).mean(1)))


def text() -> Problem:
    """Which of six files of sayings a text comes from, by its first words."""
    by_topic = [(_FORTUNES / topic).read_text("latin-1").lower().split("\n%\n")[:400] for topic in _TOPICS]
    texts = [re.findall(r"[a-z']+", each) for sayings in by_topic for each in sayings]
    common = Counter(word for words in texts for word in words).most_common(_WORDS - 1)
    numbers = {word: number for number, (word, _) in enumerate(common, 1)}
    known = [[numbers[word] for word in words if word in numbers] for words in texts]
    tokens = torch.tensor([(words + [0] * _LENGTH)[:_LENGTH] for words in known])
    labels = torch.tensor([topic for topic, sayings in enumerate(by_topic) for _ in sayings])
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    sides = [TensorDataset(tokens[rows], labels[rows]) for rows in (order[TESTS:], order[:TESTS])]
    return Problem(*sides, Attention, partial(torch.optim.AdamW, lr=3e-3), 10, 50, True)


# The method was fixed on the first three.
PROBLEMS = {
    "Fashion-MNIST, MLP, 2,000 rows": fashion,
    "Fashion-MNIST, MLP, 20,000 rows": partial(fashion, 20_000, epochs=20),
    "CIFAR-10, CNN with BatchNorm": cifar,
    "Fashion-MNIST, CNN with dropout": dropout,
    "sayings, attention": text,
}
