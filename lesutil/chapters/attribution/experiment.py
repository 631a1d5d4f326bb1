"""The chapter's draws of images, and what it keeps of each result."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from lesutil.base.device import resolve_device
from lesutil.base.errors import InputError
from lesutil.base.seeds import generator
from lesutil.data.images import ImageData, Split, standardise
from lesutil.models.resnet import resnet_classifier as resnet_classifier
from lesutil.report.findings import keep_elasticity
from lesutil.report.run import Run
from lesutil.results.attribution import Attribution

LARGE, SMALL, CONTROL = NAMES = ("large", "small", "control")
HELPING, HURTING = 5, 2  # training images beside each test image of a gallery
GALLERY_LINES = 4
_FEW = 0.01  # of the rows


class Task(NamedTuple):
    train: Split
    test: Split

    def datasets(self, pixels: int) -> list[TensorDataset]:
        return [
            TensorDataset(functional.adaptive_avg_pool2d(standardise(images), pixels), labels)
            for images, labels in self
        ]

    def with_shuffled_labels(self, seed: int) -> "Task":
        draws = generator(seed, "shuffled labels")
        return Task(*(Split(images, labels[torch.randperm(len(labels), generator=draws)]) for images, labels in self))


def network_for(device: str) -> str:
    return "cnn" if resolve_device(device).type == "cpu" else "resnet18"


def thumbnails(source: ImageData, per_class: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """Training and test images as 48 numbers each, in float64."""
    drawn = source.draw(per_class, seed)
    return [
        (functional.adaptive_avg_pool2d(standardise(images), 4).flatten(1).double(), labels)
        for images, labels in (drawn.train, drawn.test)
    ]


def draw(run: Run, source: ImageData) -> tuple[dict[str, Task], dict[str, Task]]:
    """The three tasks by name, and for each of the small two a second on other training images."""
    given = run.parameters
    seed, tests = given["seed"], given["test_per_class"]
    if len(source.class_names) < 2:
        raise InputError("This chapter needs two classes or more.")
    if given["pixels"] < 8:
        raise InputError(f"pixels must be at least 8, since the network halves it three times, not {given['pixels']}.")
    large, twice = (source.draw(count, seed, tests) for count in (given["per_class"], 2 * given["small_per_class"]))
    first, second = (Task(Split(*(part[start::2] for part in twice.train)), twice.test) for start in (0, 1))
    tasks = {LARGE: Task(large.train, large.test), SMALL: first, CONTROL: first.with_shuffled_labels(seed)}
    return tasks, {SMALL: second, CONTROL: second.with_shuffled_labels(seed + 1)}


def keep(
    run: Run, tasks: Mapping[str, Task], results: Mapping[str, Attribution], again: Mapping[str, Attribution]
) -> None:
    for name, result in results.items():
        constants, calibration, values = result.constants(), result.calibration, result.values
        numbers = {
            "m": len(values),
            "test_accuracy": 100 * result.facts["test_accuracy"],
            "agreement": calibration.agreement,
            "p_value": calibration.p_value,
            "slope": calibration.slope,
            "slope_low": calibration.low,
            "slope_high": calibration.high,
            "M_beta": constants.M_beta,
            "B": constants.B,
            "D": constants.D,
            "share_of_few": 100 * _share_of_few(values),
            "nearness": 100 * _nearness(tasks[name], values),
        }
        for key, number in numbers.items():
            run.metric(f"{name}_{key}", number)
        run.array(f"{name}_is_clear", calibration.is_clear)
        run.array(f"{name}_map", result.by_class())
        keep_elasticity(run, name, [result.elasticity(again.get(name))])
        _keep_gallery(run, name, tasks[name], values)


def _share_of_few(values: Tensor) -> float:
    """Of a test point's squared changes, what its leading rows make. The median over the points."""
    squares = values.square()
    leading = squares.topk(max(1, int(_FEW * len(values))), 0).values
    return float((leading.sum(0) / squares.sum(0)).nanmedian())


def _nearness(task: Task, values: Tensor) -> float:
    """Of the images with the best helper's label, the share that lie further from the test image, pixel by pixel."""
    helpers = values.argmin(0)
    distances = torch.cdist(task.train.images.flatten(1).float(), task.test.images.flatten(1).float())
    has_its_label = task.train.labels[:, None] == task.train.labels[helpers]
    is_further = distances > distances.gather(0, helpers[None])
    return float(((is_further & has_its_label).sum(0) / has_its_label.sum(0)).median())


def _keep_gallery(run: Run, name: str, task: Task, values: Tensor) -> None:
    """The test images that one row helps most, at most one with each label, and the rows that move them most."""
    by_help = values.amin(0).argsort(stable=True)
    _, firsts = np.unique(task.test.labels[by_help], return_index=True)
    points = by_help[np.sort(firsts)[:GALLERY_LINES]]
    order = values[:, points].argsort(0).T
    rows = torch.cat([order[:, :HELPING], order.flip(1)[:, :HURTING]], 1)
    run.array(f"{name}_gallery_points", points)
    run.array(f"{name}_gallery_rows", rows)
    run.array(f"{name}_gallery_values", values[rows, points[:, None]])


class Removal(NamedTuple):
    points: Tensor  # a few test images, drawn at random
    helpers: Tensor  # the rows that are predicted to help them most
    others: Tensor  # as many rows with the same labels, drawn at random

    @staticmethod
    def of(task: Task, values: Tensor, points: int, rows_each: int, seed: int) -> "Removal":
        draws, labels = generator(seed, "removals"), task.train.labels
        chosen = torch.randperm(values.shape[1], generator=draws)[:points]
        helpers = values[:, chosen].argsort(0)[:rows_each].unique()
        shuffled = torch.randperm(len(labels), generator=draws)
        shuffled = shuffled[~torch.isin(shuffled, helpers)]
        counts = labels[helpers].bincount().tolist()
        others = torch.cat([shuffled[labels[shuffled] == label][:count] for label, count in enumerate(counts)])
        return Removal(chosen, helpers, others)


def keep_removal(run: Run, removal: Removal, values: Tensor, true_rises: Tensor) -> None:
    """`true_rises` has, for each test image, the loss without the helpers less that without the other rows."""
    predicted = values[removal.others].sum(0) - values[removal.helpers].sum(0)
    is_chosen = torch.isin(torch.arange(len(true_rises)), removal.points)
    table = pd.DataFrame({"predicted": predicted, "true": true_rises, "is_chosen": is_chosen})
    run.frame("removal", table)
    run.metric("removed_rows", len(removal.helpers))
    for name, lines in (("chosen", table[table.is_chosen]), ("other", table[~table.is_chosen])):
        run.metric(f"{name}_predicted_rise", lines.predicted.mean())
        run.metric(f"{name}_true_rise", lines.true.mean())
        run.metric(f"{name}_rise_error", lines.true.sem())
