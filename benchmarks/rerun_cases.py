"""The cases of `rerun`, and of training on a busy machine."""

import subprocess
import sys
from collections.abc import Iterator

import torch
from sklearn.svm import SVC
from torch import nn

from benchmarks.calibration.problems import relu_network
from benchmarks.cases import CPU, PYDVL, Row, images, row, share
from benchmarks.leave_one_out import error
from benchmarks.measure import Measured, measure
from benchmarks.reruns import Pair
from lesutil import Recipe, Training
from lesutil.base.seeds import generator, seeded
from lesutil.chapters.stability import shrunk
from lesutil.chapters.two_layer import network as two_layer
from lesutil.models.heads import paper_recipe
from lesutil.models.resnet import linear_head

ROWS = 300
_TIMED = 8  # runs of the plain loop, whose time is scaled to all the rows
_OPTIMISERS = {"imports": ("lesutil", "torch._dynamo")}  # which torch's optimisers import when one is first made


def _share(ours: Measured, train: Pair) -> dict[str, float]:
    return {"share": share(ours, ours.operations, train[0].dtype)} if ours.operations else {}


def _beside_the_loop(
    name: str, model: nn.Module, recipe: Recipe, train: Pair, test: Pair, repeats: int = 1
) -> Iterator[Row]:
    ours = measure(
        "reruns.ours", model, recipe, train, test, range(ROWS), repeats=repeats, profiled=repeats > 1, **_OPTIMISERS
    )
    loop = measure("reruns.plain_loop", model, recipe, train, test, range(_TIMED), repeats=repeats, **_OPTIMISERS)
    yield row(name, "lesutil", ours, error(ours.values[:_TIMED], loop.values), **_share(ours, train))
    yield row(name, "plain torch loop", loop._replace(seconds=loop.seconds * (ROWS + 1)), None, timed=f"{_TIMED} rows")


def _gaussian(count: int, features: int, classes: int, side: str) -> Pair:
    draws = generator(0, side)
    x = torch.randn(count, features, dtype=torch.float64, generator=draws)
    return x, (x[:, :classes] + torch.randn(count, classes, generator=draws)).argmax(1)


def rerun_two_layer() -> Iterator[Row]:
    model, recipe = two_layer.TwoLayer(10, 100, 0), Recipe("sgd", 1.0, 50, 100, 1e-6, "squared", clip_weights=1.0)
    sides = [two_layer.draw_examples(10_000, 10, 0, side, CPU) for side in ("train", "test")]
    yield from _beside_the_loop(f"rerun, the two-layer network, {ROWS} rows", model, recipe, *sides)
    for count in (100, 1000):
        ours = measure("reruns.ours", model, recipe, *sides, range(count), **_OPTIMISERS)
        yield row("rerun, the two-layer network, ten times the rows", f"lesutil, {count:,} rows", ours, None)


def rerun_mlp() -> Iterator[Row]:
    with seeded(0, "benchmark"):
        model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 5)).double()
    sides = [_gaussian(2000, 20, 5, side) for side in ("train", "test")]
    yield from _beside_the_loop(
        f"rerun, a 20-64-5 MLP, {ROWS} rows", model, Recipe("sgd", 0.1, 20, 50), *sides, repeats=5
    )


def rerun_cnn() -> Iterator[Row]:
    with seeded(0, "benchmark"):
        layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.GELU(), nn.Conv2d(16, 32, 3, 2, 1), nn.GELU()]
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))
    drawn = images().draw(100, 0)
    sides = [shrunk(split, 16, CPU) for split in (drawn.train, drawn.test)]
    yield from _beside_the_loop(
        f"rerun, the CNN of stability, {ROWS} rows", model, Recipe("sgd", 0.05, 10, 50, 1e-4), *sides, repeats=5
    )


def _noisy(name: str, training: Training, train: Pair, test: Pair, rows: int, seeds: int) -> Iterator[Row]:
    """Rounding decides these values, so the tests compare them with a plain loop's in float64, and not this."""
    given, runs = (training.model, training.recipe, train, test), (rows + 1) * seeds
    ours = measure("reruns.ours", *given, range(rows), seeds, repeats=5, profiled=True, **_OPTIMISERS)
    loop = measure("reruns.plain_loop", *given, range(2), repeats=5, **_OPTIMISERS)
    yield row(name, "lesutil", ours, None, **_share(ours, train))
    yield row(name, "plain torch loop", loop._replace(seconds=loop.seconds * runs), None, timed="2 rows")


def rerun_own_seeds() -> Iterator[Row]:
    problem = relu_network()
    sides = [tuple(map(torch.tensor, side)) for side in (problem.train, problem.test)]
    yield from _noisy("rerun, the network of noise, 500 runs on 125 seeds", problem.algorithm, *sides, 3, 125)


def rerun_batch_norm() -> Iterator[Row]:
    with seeded(0, "benchmark"):
        maps = [nn.Conv2d(*sizes, 3, padding=1, bias=False) for sizes in ((3, 16), (16, 32))]
        blocks = [
            layer for each in maps for layer in (each, nn.BatchNorm2d(each.out_channels), nn.ReLU(), nn.MaxPool2d(2))
        ]
        model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(512, 10))
    drawn, training = images().draw(30, 0), Training(model, Recipe("sgd", 0.03, 5, 50, 5e-4, momentum=0.9))
    sides = [shrunk(split, 16, CPU) for split in (drawn.train, drawn.test)]
    yield from _noisy("rerun, the ordinary network of stability, 30 rows", training, *sides, 30, 1)


def rerun_cache() -> Iterator[Row]:
    for contender, is_cached in (("without a cache", False), ("with a new cache", True)):
        yield row("200 tiny reruns", contender, measure("reruns.tiny_runs", is_cached, repeats=9), None)


def start_up() -> Iterator[Row]:
    for words in (("-c", "import torch"), ("-m", "lesutil", "list"), ("-m", "lesutil", "--help")):
        yield row("starting", " ".join(words[1:]), measure("reruns.command", *words, repeats=5), None)


def rerun_svm() -> Iterator[Row]:
    sides = [[part.numpy() for part in _gaussian(2000, 20, 2, side)] for side in ("train", "test")]
    name, imports = f"rerun, an SVM on 2,000 points, {ROWS} rows", {"imports": ("lesutil", "sklearn.svm")}
    ways = ("ours_scikit_learn", "loop_of_fits", "two_loops_of_fits")
    ours, loop, halves = (measure(f"reruns.{way}", SVC(), *sides, range(ROWS), **imports) for way in ways)
    yield row(name, "lesutil, n_jobs=2", ours, error(ours.values, loop.values))
    yield row(name, "plain loop of fits", loop, None)
    yield row(name, "that loop, in two forked halves", halves, error(halves.values, loop.values))


def rerun_pydvl() -> Iterator[Row]:
    sides = [[part.numpy() for part in _gaussian(n, 20, 2, side)] for n, side in ((400, "train"), (2000, "test"))]
    name = "rerun, an SVM on 400 points, every row"
    ours = measure("reruns.ours_scikit_learn", SVC(), *sides, range(400), repeats=5, imports=("lesutil", "sklearn.svm"))
    for n_jobs in (1, 2):
        peer = measure("reruns.pydvl", SVC(), *sides, n_jobs, repeats=5, imports=("pydvl.valuation",), packages=PYDVL)
        if n_jobs == 1:
            yield row(name, "lesutil, n_jobs=2", ours, error(ours.values.mean(1), peer.values))
        yield row(name, f"pyDVL, n_jobs={n_jobs}", peer, None)


def widths() -> Iterator[Row]:
    """The plain loop's values are ours with `seeds=`, and its time is that of its runs."""
    problem = relu_network()
    sides = [tuple(map(torch.tensor, side)) for side in (problem.train, problem.test)]
    given, m = (problem.algorithm.model, problem.algorithm.recipe, *sides), len(sides[0][1])
    one_run = measure("reruns.plain_loop", *given, range(2), repeats=5, **_OPTIMISERS).seconds
    for budget in (2, 5, 10, 20):
        ours, equal = (
            measure("reruns.width_of_limits", *given, plan, **_OPTIMISERS)
            for plan in ({"max_runs": budget * m}, {"seeds": budget})
        )
        name, loop = f"limits on B, {budget * m:,} runs", equal._replace(seconds=one_run * budget * m)
        yield row(name, "lesutil", ours, None, width=float(ours.values))
        yield row(name, "equal seeds a row, plain loop", loop, None, width=float(loop.values), timed="2 rows")


def busy() -> Iterator[Row]:
    x, y = _gaussian(1000, 512, 10, "train")
    name, arguments = (
        "a linear head's 500 epochs",
        (linear_head(512, 10, 0), paper_recipe("random_features", 1e-7), (x.float(), y)),
    )
    idle = measure("reruns.head", *arguments, **_OPTIMISERS)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            loaded = measure("reruns.head", *arguments, **_OPTIMISERS)
        finally:
            spinning.kill()
    yield row(name, "lesutil, idle", idle, None)
    yield row(name, "lesutil, one core busy", loaded, error(loaded.values, idle.values))
