"""The cases. Each yields one row for each contender, ours first."""

import statistics
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import sgd_step
from benchmarks.leave_one_out import Case, by_cholesky, by_conjugate_gradients, error, scikit_learn
from benchmarks.measure import Measured, matmul_rate, measure
from lesutil.base.cache import Cache, default_cache_folder
from lesutil.base.seeds import generator
from lesutil.data.images import ImageData
from lesutil.data.sources import load_images
from lesutil.estimators.last_layer.leave_one_out import finished_head
from lesutil.models.heads import paper_recipe, train_head
from lesutil.models.pretrained import imagenet_body
from lesutil.models.resnet import linear_head

Row = dict[str, Any]
PYDVL = Path(sys.prefix, "pydvl")  # it needs NumPy 1, so `make bench` installs it apart
OURS = {"imports": ("lesutil",)}
CPU = torch.device("cpu")
rate = cache(matmul_rate)


def row(case: str, contender: str, measured: Measured, fault: float | None, **more: Any) -> Row:
    sizes = {"seconds": measured.seconds, "peak_gb": measured.peak_gb, "working_gb": measured.working_gb}
    profile = {"profile": measured.profile} if measured.profile else {}
    if len(times := measured.times) >= 5:  # as shares of the median, since a peer's time may have been scaled
        sizes["range"] = [min(times) / statistics.median(times), max(times) / statistics.median(times)]
    return {"case": case, "contender": contender, **sizes, "error": fault, **profile, **more}


def share(measured: Measured, operations: float, dtype: torch.dtype = torch.float64) -> float:
    return operations / measured.seconds / 1e9 / rate(dtype)


@cache
def images() -> ImageData:
    return load_images(None, cache=Cache(default_cache_folder()))


def real_case(model: str, l2: float, *, at_minimiser: bool) -> Case:
    body, kept = nn.Flatten() if model == "linear" else imagenet_body(), Cache(default_cache_folder())
    if body is None or not images().is_cifar10:
        raise SystemExit("The benchmarks need CIFAR-10 (set LESUTIL_DATA) and the ImageNet weights.")
    trained = train_head(body, images().draw(100, 0), paper_recipe(model, l2), 0, CPU, kept)
    head = finished_head(trained.head, trained.train, l2, kept) if at_minimiser else trained.head.double()
    return Case(head, *((x.double(), y) for x, y in (trained.train, trained.test)), l2)


def gaussian_case(m: int, n: int, classes: int) -> Case:
    train, test = (
        (torch.randn(count, 512, dtype=torch.float64, generator=generator(0, side)), torch.arange(count) % classes)
        for count, side in ((m, "train"), (n, "test"))
    )
    return Case(linear_head(512, classes, 0).double(), train, test, 1e-3)


def influence_operations(case: Case) -> float:
    """What the route executes in products, solves and factorisations. A symmetric product is 7/12 of a full one."""
    (m, d), n, classes = case.train[0].shape, len(case.test[0]), case.head.out_features
    d += 1
    projection = 4 * m * m * (d - m / 3) + 2 * n * d * m if d > m else 0
    d = min(d, m)
    size = (classes - 1) * d
    if m >= size / 2:
        return 7 / 6 * m * d * d * classes * (classes - 1) / 2 + size**3 / 3 + (m + n) * size**2 + 2 * m * n * size
    each_class = 7 / 6 * m * d * d + d**3 / 3 + (m + n) * d * d + 7 / 6 * m * m * d + 2 * m * n * d
    return projection + classes * each_class + 2 * m * m * d + m**3 / 3 + (m + n) * m * m + 2 * m * m * n


def influence() -> Iterator[Row]:
    name, case = "influence, 1,000 x 1,000, 512 features", real_case("pretrained", 1e-7, at_minimiser=False)
    ours = measure("leave_one_out.ours", case, repeats=5, profiled=True, **OURS)
    dattri = measure("leave_one_out.dattri", case, repeats=2, imports=("dattri.algorithm.influence_function",))
    pydvl = measure("leave_one_out.pydvl", case, repeats=2, imports=("pydvl.influence.torch",), packages=PYDVL)
    yield row(name, "lesutil", ours, error(ours.values, dattri.values), share=share(ours, influence_operations(case)))
    yield row(name, "dattri, explicit", dattri, None)
    yield row(name, "pyDVL, DirectInfluence", pydvl, error(pydvl.values, dattri.values))


def wide() -> Iterator[Row]:
    for name, case, reference in (
        ("influence, 1,000 x 1,000, raw pixels", real_case("linear", 1e-7, at_minimiser=False), by_cholesky),
        ("influence, 1,000 x 1,000, 100 classes", gaussian_case(1000, 1000, 100), by_conjugate_gradients),
    ):
        ours = measure("leave_one_out.ours", case, repeats=3, **OURS)
        fault = error(ours.values[0], reference(case, torch.tensor([0])))
        yield row(name, "lesutil", ours, fault, share=share(ours, influence_operations(case)))


def scale() -> Iterator[Row]:
    for m in (5_000, 50_000):
        case = gaussian_case(m, 10_000, 10)
        ours = measure("leave_one_out.our_summaries", case, **OURS)
        reference = by_conjugate_gradients(case, torch.arange(0, m, 10)).view(-1, 10).mean(0)
        name, fault = f"influence summaries, {m:,} x 10,000", error(ours.values[0], reference)
        yield row(name, "lesutil", ours, fault, share=share(ours, influence_operations(case)))


def newton() -> Iterator[Row]:
    name, case = "Newton steps, 1,000 x 1,000, fit finished", real_case("pretrained", 1e-7, at_minimiser=True)
    for contender, method in (("lesutil", "newton"), ("lesutil, influence", "influence")):
        yield row(name, contender, measure("leave_one_out.ours", case, method, repeats=4, **OURS), None)


def retrain() -> Iterator[Row]:
    for l2 in (1e-3, 1e-7):
        name, case = f"refits, 1,000 x 1,000, l2 = {l2:g}", real_case("pretrained", l2, at_minimiser=True)
        rows = range(0, 1000, 50)
        reference = scikit_learn(case, rows, "newton-cg", 1e-12)[0]
        ours = measure("leave_one_out.ours", case, "retrain", **OURS)
        yield row(name, "lesutil", ours, error(ours.values[rows], reference))
        for solver, count in (("newton-cg", len(rows)), ("lbfgs", 1)):
            arguments = (case, rows[:count], solver, reference[:count])
            peer = measure("leave_one_out.scikit_learn_at_its_best", *arguments, imports=("sklearn.linear_model",))
            whole, fault = peer._replace(seconds=peer.seconds * 1000 / count), error(peer.values, reference[:count])
            yield row(name, f"scikit-learn, {solver}", whole, fault, timed=f"{count} of the rows")


def default_method() -> Iterator[Row]:
    name, case = "leave_one_out's default, 1,000 x 1,000, l2 = 0.001", real_case("pretrained", 1e-3, at_minimiser=True)
    rows = range(0, 1000, 200)
    reference = scikit_learn(case, rows, "newton-cg", 1e-12)[0]
    ours = measure("leave_one_out.ours", case, "auto", repeats=5, profiled=True, **OURS)
    yield row(name, "lesutil", ours, error(ours.values[rows], reference), share=share(ours, ours.operations))
    peer = measure("leave_one_out.scikit_learn", case, rows, "newton-cg", 1e-6, repeats=5)
    whole = peer._replace(seconds=peer.seconds * 1000 / len(rows))
    yield row(name, "scikit-learn, newton-cg", whole, error(peer.values, reference), timed=f"{len(rows)} of the rows")


def step() -> Iterator[Row]:
    name, (model, train, test) = "first-order SGD step, ResNet-18, 1,000 x 1,000", sgd_step.inputs(1000, 1000)

    def on(function: str, rows: int, columns: int, library: str) -> Measured:
        parts = (tuple(part[:count] for part in side) for side, count in ((train, rows), (test, columns)))
        return measure(f"sgd_step.{function}", model, *parts, sgd_step.LR, imports=(library,))

    ours, loop = on("ours", 1000, 1000, "lesutil"), on("plain_loop", 3, 1000, "lesutil")
    operations = sgd_step.operations(model, train, test)
    yield row(name, "lesutil", ours, error(ours.values[:3], loop.values), share=share(ours, operations, torch.float32))
    # The loop's first pass over the test images is shared by all rows.
    yield row(name, "plain float64 loop", loop._replace(seconds=loop.seconds / 4 * 1001), None, timed="3 rows")

    # The first call pays for touching 19 GB, which would spoil the slope between the other two.
    _, few, more = (on("captum", rows, 200, "captum.influence") for rows in (25, 25, 100))
    if more.seconds <= few.seconds:
        raise SystemExit("Captum took no longer for more rows, so its time cannot be scaled. Is the machine idle?")
    block = more.seconds + (more.seconds - few.seconds) / 75 * 900
    fault = error(more.values[:3], loop.values[:, :200])
    yield row(name, "Captum, TracInCP", more._replace(seconds=5 * block), fault, timed="100 x 200 pairs")

    dattri = on("dattri", 10, 10, "dattri.algorithm.tracin")
    scaled = dattri.seconds / sgd_step.peer_gradients(10, 10, 200) * sgd_step.peer_gradients(1000, 1000, 200)
    fault = error(dattri.values[:3], loop.values[:, :10])
    yield row(name, "dattri, gradient products", dattri._replace(seconds=scaled), fault, timed="10 x 10 pairs")


def exact_step() -> Iterator[Row]:
    name, (model, train, test) = "exact SGD step, ResNet-18, 10 x 1,000", sgd_step.inputs(10, 1000)
    ours = measure("sgd_step.ours_exact", model, train, test, sgd_step.LR, repeats=2, profiled=True, **OURS)
    loop = measure("sgd_step.plain_loop", model, train, test, sgd_step.LR, repeats=2, **OURS)
    operations = sgd_step.exact_operations(model, train, test)
    yield row(name, "lesutil", ours, error(ours.values, loop.values), share=share(ours, operations))
    yield row(name, "plain float64 loop", loop, None)
