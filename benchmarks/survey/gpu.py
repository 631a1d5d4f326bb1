"""The work that a GPU takes over, each piece beside the same machine's CPU or a peer on the same GPU."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import lesutil
from benchmarks.attribution import peers, problems, scores
from benchmarks.survey import targets
from benchmarks.survey.calls import L2, RECIPE, network, zero_head
from benchmarks.survey.lines import Contest, Line, Seconds, Sizes, examples
from lesutil.base.seeds import seeded
from lesutil.models.resnet import resnet_classifier

Work = Callable[[str], Tensor]  # from a device to the values


def _default_method(classes: int) -> Work:
    call = targets.default_method(classes)
    return lambda device: call(device=device).values


def _influence() -> Work:
    sizes = Sizes(rows=5000, tests=5000, classes=10, features=512)
    given = (zero_head(sizes), *examples(sizes))
    return lambda device: lesutil.leave_one_out(*given, l2=L2, method="influence", device=device).values


def _reruns() -> Work:
    sizes = Sizes(rows=1000, tests=1000, classes=10, features=100)
    given = (lesutil.Training(network(sizes), RECIPE), *examples(sizes))
    return lambda device: lesutil.rerun(*given, seeds=1, device=device).values


def _resnet_step(method: str, rows: int) -> Work:
    with seeded(0, "survey"):
        model = resnet_classifier(10, batch_norm=False)
        sides = [(torch.randn(count, 3, 32, 32), torch.arange(count) % 10) for count in (rows, 500)]
    return lambda device: lesutil.sgd_step(model, *sides, method=method, device=device).values


def _beside_the_cpu(make: Callable[[], Work]) -> Contest:
    work = make()
    return Contest(partial(work, "cuda"), partial(work, "cpu"))


def _more_classes() -> Contest:
    many, few = _default_method(80), _default_method(20)
    return Contest(lambda: many("cuda").shape, lambda: few("cuda").shape)  # their values are not to be compared


def _beside_kronfluence() -> Contest:
    """The seconds for one network, beyond its training. They do not depend on the epochs, so two will do."""
    problem = problems.cifar()._replace(device="cuda", epochs=2)
    trained = problem.fit(problem.train, 0)
    return Contest(
        lambda: Seconds(scores.timed_attribution(problem)[1]),
        lambda: Seconds(peers.kronfluence(problem, [trained]).seconds),
    )


def lines() -> Iterator[Line]:
    line, few_features = partial(Line, "target"), "leave_one_out, 1,000 rows, 8 features"
    yield line(f"{few_features}, 80 classes", "20 classes", _more_classes, most=12)
    for work, make in {
        f"{few_features}, 100 classes": partial(_default_method, 100),
        "influence, 5,000 x 5,000, 512 features": _influence,
        "rerun, a small network, 1,000 rows": _reruns,
        "sgd_step, ResNet-18, first-order, 500 x 500": partial(_resnet_step, "first-order", 500),
        "sgd_step, ResNet-18, exact, 5 x 500": partial(_resnet_step, "exact", 5),
    }.items():
        yield line(work, "the CPU", partial(_beside_the_cpu, make))
    yield line("attribute, a CNN on 2,000 images, for each network", "kronfluence", _beside_kronfluence, most=0.5)
