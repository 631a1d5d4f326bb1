"""How the stepwise chapter describes a model, and the settings that the paper leaves open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from torch import nn

from lesutil.base.errors import InputError
from lesutil.base.float64_speed import is_slow_at_float64
from lesutil.base.seeds import seeded
from lesutil.chapters import paper
from lesutil.chapters.stepwise import trajectories as stepwise
from lesutil.chapters.stepwise.page import MODELS, SMALL_WEIGHTS
from lesutil.chapters.stepwise.trajectories import Preparation, Trajectory
from lesutil.data.images import ImageData
from lesutil.inputs.arguments import checked_name
from lesutil.models import plans
from lesutil.models.resnet import random_body as random_body
from lesutil.report.run import Run
from lesutil.training.train import Recipe


@dataclass(frozen=True)
class Model:
    network: Callable[[int], nn.Module]  # what is trained, from a seed
    recipe: Recipe
    probes: Sequence[int]  # the epochs at which a step is measured
    per_class: int = 20
    seeds: int = 1
    method: str = "exact"
    body: Callable[[int], nn.Module] | None = None  # turns the images into fixed features first
    rows: int | None = None  # how many training images take a step, if not all

    def __post_init__(self) -> None:
        checked_name(self.method, "method", ("exact", "first-order"))


def chosen(known: Mapping[str, Model], names: Sequence[str]) -> dict[str, Model]:
    """Those of the paper's models that are named, and all of the reader's."""
    left_out = [title for name, title in MODELS.items() if name not in names]
    return {title: model for title, model in known.items() if title not in left_out}


def trained(run: Run, model: Model, images: ImageData, seed: int) -> Trajectory:
    with seeded(seed, "model"):
        network, body = model.network(seed), model.body(seed) if model.body else None
    drawn = images.draw(model.per_class, seed)
    return stepwise.follow(
        network, body, drawn, model.recipe, model.probes, seed=seed, device=run.device, cache=run.cache
    )


def resnet_method(run: Run) -> str:
    """The one that was asked for, or else exact steps where they are affordable."""
    is_fast = run.device.type == "cuda" and not is_slow_at_float64(run.device)
    affordable = "exact" if run.parameters["profile"] == "paper" and is_fast else "first-order"
    run.parameters["resnet_method"] = run.parameters["resnet_method"] or affordable
    return run.parameters["resnet_method"]


def require_sizes(run: Run, models: Mapping[str, Model], images: ImageData) -> None:
    largest = max(plans.drawn_sizes(images, model.per_class) for model in models.values())
    plans.require_matrices(largest, sum(model.seeds * len(model.probes) for model in models.values()))
    classes, variant = len(images.class_names), run.parameters["resnet"]
    for title, model in models.items():
        if model.rows is not None and model.rows < classes:
            raise InputError(f"The {title} takes steps on {model.rows} rows, which cannot cover {classes} classes.")
    if resnet := models.get(MODELS["resnet"]):
        (m, tests), probes = plans.drawn_sizes(images, resnet.per_class), resnet.seeds * len(resnet.probes)
        held, rows = resnet.seeds * (m + tests), min(resnet.rows or m, m)
        plans.require_resnets(held, 32, resnet.recipe.batch_size, run.device, copies=probes, variant=variant)
        checked = len(resnet.probes) * min(run.parameters["exact_rows"], rows)
        steps = probes * rows if resnet.method == "exact" else checked
        plans.forecast_exact_steps(variant, steps * tests, run.device)


def vary(run: Run, models: Mapping[str, Model], images: ImageData) -> None:
    """Train the paper's three networks with other preparations of the images, and other first weights."""
    seed, varied = run.parameters["seed"], dict[tuple[str, str], Trajectory]()
    preparations = {
        "resnet": [Preparation((-1, 1))],
        "linear": [Preparation((-1, 1)), Preparation((0, 1))],
        "random_features": [Preparation(side=96), Preparation(side=224)],
    }
    variant = run.parameters["resnet"]
    train = partial(run.bind(stepwise.train_trajectory), variant=variant)
    for name in [name for name, title in MODELS.items() if run.parameters["variations"] and title in models]:
        model, listed = models[MODELS[name]], list(paper.STEPWISE_ACCURACY[name])
        given = (name, images.draw(model.per_class, seed), model.recipe)
        for way in preparations[name]:
            varied[name, str(way)] = train(*given, [10] if name == "resnet" else listed, seed=seed, preparation=way)
        if name == "resnet" and variant == "torchvision":  # the other has such weights already
            varied[name, SMALL_WEIGHTS] = train(*given, listed, seed=seed, small_weights=True)
    run.array("variation_labels", [(*label, str(epoch)) for label, each in varied.items() for epoch in each.models])
    run.array("variation_accuracy", [pair for each in varied.values() for pair in each.accuracies()])
