"""The paper's three models in the influence chapter: which of them run, and the settings that it leaves open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from torch import nn

from lesutil.base.errors import InputError
from lesutil.chapters.influence.page import IN_FLOAT32, maxima_statistics
from lesutil.chapters.pretrained import pretrained as pretrained
from lesutil.chapters.stepwise.trajectories import Preparation
from lesutil.data.images import ImageData
from lesutil.estimators.last_layer.leave_one_out import leave_one_out
from lesutil.estimators.last_layer.single_precision import influence_in_float32 as influence_in_float32
from lesutil.estimators.last_layer.single_precision import is_quick_in_float32
from lesutil.models import plans
from lesutil.models.features import accuracy, extract
from lesutil.models.heads import TITLES
from lesutil.models.heads import TrainedHead as TrainedHead
from lesutil.models.resnet import resnet_body as resnet_body
from lesutil.report.run import Run
from lesutil.results.sensitivity import Sensitivity

Bodies = Mapping[str, Callable[[], nn.Module]]


def require_sizes(run: Run, source: ImageData) -> None:
    given = run.parameters
    sizes, widths = plans.drawn_sizes(source, given["per_class"]), plans.feature_counts(source, given["models"])
    results = given["seeds"] + 6 * given["variations"]
    plans.require_heads(sizes, len(source.class_names), widths, run.device, results=results)
    is_quick = all(is_quick_in_float32(sizes[0], width, len(source.class_names)) for width in widths)
    if given["precision"] == "float32" and not is_quick:
        raise InputError("In float32 the Hessian is written out whole, and this one is too large. Lower per_class.")


def chosen(bodies: Bodies, models: Sequence[str], pretrained: nn.Module | None) -> Bodies:
    """Those of the paper's models that `models` names, and all of the reader's."""
    left_out = [
        title for name, title in TITLES.items() if name not in models or (name == "pretrained" and not pretrained)
    ]
    if not (kept := {title: body for title, body in bodies.items() if title not in left_out}):
        raise InputError("No model is left to run. Name another in `models`.")
    return kept


def vary(run: Run, heads: Mapping[str, Sequence[TrainedHead]], drawn: ImageData) -> None:
    """Change one setting at a time, for the two models whose maxima the paper prints."""
    varied, l2 = dict[tuple[str, str], tuple[TrainedHead, Sensitivity]](), run.parameters["l2"]
    for name in [name for name in ("pretrained", "linear") if run.parameters["variations"] and TITLES[name] in heads]:
        ours = heads[TITLES[name]][0]
        tried = {"ours": (ours, l2), "Hessian damped by 1e-3": (ours, 1e-3)}
        for label, factor in {"a fifth of the epochs": 0.2, "four times the epochs": 4}.items():
            recipe = replace(ours.recipe, epochs=max(1, round(factor * ours.recipe.epochs)))
            tried[label] = (ours.again(run.cache, recipe=recipe), l2)
        for way in [Preparation((0, 1)), Preparation((-1, 1))] if name == "linear" else []:
            sides = (drawn.train, drawn.test)
            train, test = ((way(s.images).flatten(1).to(run.device), s.labels.to(run.device)) for s in sides)
            tried[str(way)] = (ours.again(run.cache, train=train, test=test), l2)
        for label, (t, damping) in tried.items():
            varied[name, label] = (t, run.bind(leave_one_out)(t.head, t.train, t.test, l2=damping, method="influence"))
        m, features = ours.train[0].shape
        if is_quick_in_float32(m, features, len(drawn.class_names)):
            varied[name, IN_FLOAT32] = (ours, influence_in_float32(ours.head, ours.train, ours.test, l2))
    run.array("variation_labels", list(varied))
    run.array("variation_accuracy", [trained.accuracies() for trained, _ in varied.values()])
    run.array("variation_maxima", [list(maxima_statistics(s.by_class("max")).values()) for _, s in varied.values()])


def score_on_whole_test_set(
    run: Run, heads: Mapping[str, Sequence[TrainedHead]], bodies: Bodies, source: ImageData
) -> None:
    if run.parameters["variations"] and (title := TITLES["pretrained"]) in heads:
        images, labels = source.test.examples(run.device)
        examples = extract(bodies[title](), images, run.cache), labels
        run.array("pretrained_whole_test_accuracy", [accuracy(t.head, examples) for t in heads[title]])
