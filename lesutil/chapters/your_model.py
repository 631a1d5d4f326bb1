"""The head, the advice, and the figures and tables of the template for the reader's own images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn
from torch.nn import functional

from lesutil.chapters.proofs.comparison import bound_rows
from lesutil.data.images import ImageData, Split
from lesutil.data.planting import found_so_far
from lesutil.data.planting import plant_wrong_labels as plant_wrong_labels
from lesutil.data.sources import SourceImages
from lesutil.models.backbones import Backbone
from lesutil.models.backbones import load_backbone as load_backbone
from lesutil.models.features import extract
from lesutil.models.plans import require_heads
from lesutil.report.findings import elasticity_sentence
from lesutil.report.galleries import show_image
from lesutil.report.outputs import literal
from lesutil.report.run import Run
from lesutil.report.style import WIDTH
from lesutil.report.tables import format_value
from lesutil.report.trials import Advice, droppable
from lesutil.report.trials import conclusion as conclusion
from lesutil.report.trials import show_trials as show_trials
from lesutil.results.attribution import Attribution
from lesutil.results.bounds_report import BoundsReport
from lesutil.results.constants import Check
from lesutil.results.elasticity import Elasticity
from lesutil.results.explanation import Explanation
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.words import counted

_FEWEST_TO_JUDGE = 2
_MOST_STEPS = 1000  # of L-BFGS
_PICTURES = 7
_LONGEST_NAME = 20


def zero_head(body: nn.Module, data: ImageData, device: torch.device) -> nn.Linear:
    """A head of zeros for this body. One too large to measure is refused now, before the features are computed."""
    features, classes = extract(body, data.train.images[:1].to(device)).shape[1], len(data.class_names)
    require_heads((len(data.train.labels), len(data.test.labels)), classes, [features], device, results=3)
    head = nn.Linear(features, classes)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def head_fit(l2: float, class_names: Sequence[str]) -> Callable[..., Any]:
    """The training that `leave_one_out` measures, as a function that `what_if` takes."""

    def fit(features: Tensor, labels: Tensor, keep: Tensor, seed: int) -> Callable[[Tensor], Tensor]:
        x, y = features[keep].double(), labels[keep]
        weights = x.new_zeros(len(class_names), x.shape[1], requires_grad=True)
        bias = x.new_zeros(len(class_names), requires_grad=True)
        optimizer = torch.optim.LBFGS([weights, bias], max_iter=_MOST_STEPS, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimizer.zero_grad()
            loss = functional.cross_entropy(functional.linear(x, weights, bias), y, reduction="sum") / len(keep)
            total = loss + l2 / 2 * (weights.square().sum() + bias.square().sum())
            total.backward()
            return total.detach()

        optimizer.step(objective)
        return lambda new: functional.linear(new.double(), weights.detach(), bias.detach())

    return fit


def halved(data: SourceImages) -> tuple[SourceImages, Split]:
    """The data with every other test image, and the rest. They are sorted by class, so the halves are alike."""
    kept, rest = (Split(data.test.images[start::2], data.test.labels[start::2]) for start in (0, 1))
    return replace(data, test=kept, test_files=data.test_files[::2]), rest


def model_name(run: Run, network: Backbone) -> str:
    if epochs := run.parameters["fine_tune_epochs"]:
        return f"{network.name}, fine-tuned for {counted(epochs, 'epoch')}"
    return f"a new head on {network.name}, whose body is frozen"


def _taken(data: SourceImages) -> str:
    m = len(data.train.labels)
    some = f"a random {m:,} of " if m < data.train_available else ""
    return f"{some}the {data.train_available:,} training images"


def data_note(data: SourceImages) -> str:
    """For the report, whose reader has the files and has not seen the run."""
    return (
        f"A row is one image, and is named by its place in {data.name}. "
        f"The search for wrong labels covered {_taken(data)}, and no test image."
    )


def describe(run: Run, s: LeaveOneOut, data: SourceImages, network: Backbone) -> None:
    m, tests = len(data.train.labels), len(data.test.labels)
    run.metric("pixels", network.pixels)
    run.metric("m", m)
    run.metric("test_images", tests)
    run.metric("test_accuracy", 100 * s.facts["test_accuracy"], ".1f")
    run.array("class_names", data.class_names)
    run.array("by_class", s.by_class())
    whole = {"values": s.values, "self_values": s.self_values, "train_files": data.train_files}
    whole |= {"test_files": data.test_files, "train_labels": data.train.labels, "test_labels": data.test.labels}
    for name, values in whole.items():
        run.array(name, values, recorded=False)
    more = "; raise `m` for more" if m < data.train_available else ""
    run.say(f"""
        This run trains {literal(model_name(run, network))}, on {_taken(data)} of {literal(data.name)}{more}.
        It gets {run.metrics["test_accuracy"]:.0f}% of {tests:,} test images right.
    """)
    if isinstance(s, Attribution):
        run.metric("agreement", s.calibration.agreement)
        run.metric("agreement_p_value", s.calibration.p_value)
        verdict = (
            "is clear of chance" if s.calibration.is_clear else "is **not** clear of chance, so no effect is shown"
        )
        run.say(f"The prediction {verdict}.")


def extremes(s: LeaveOneOut, count: int) -> tuple[list[int], list[int]]:
    """The rows that help most, and those that harm most. None, if the effects are a prediction that failed."""
    if isinstance(s, Attribution) and not s.calibration.is_clear:
        return [], []
    effects = s.values.mean(1).cpu()
    return ranked(-effects)[:count].tolist(), ranked(effects)[:count].tolist()


def advice(data: ImageData, suspects: list[int], harmful: list[int], fresh: tuple[Tensor, Tensor]) -> list[Advice]:
    _, fresh_labels = fresh
    if len(fresh_labels) < _FEWEST_TO_JUDGE:
        return []
    allowed = partial(droppable, classes=data.train.labels.tolist(), m=len(data.train.labels))
    found = []
    if rows := allowed(suspects):
        found.append(Advice("drop_suspects", f"Drop the first {counted(len(rows), 'suspect')}", rows))
    if rows := allowed(harmful):
        found.append(Advice("drop_harmful", f"Drop the {counted(len(rows), 'most harmful image')}", rows))
    return found


def show_images(
    run: Run, s: LeaveOneOut, data: SourceImages, helpful: list[int], harmful: list[int], suspects: pd.DataFrame
) -> None:
    effects, losses = s.values.mean(1).cpu(), torch.tensor(s.to_frame().held_out_loss.to_numpy())
    if helpful or harmful:
        run.metric("helpful_percent", 100 * float((effects < 0).float().mean()), ".0f")
        run.figure(
            "helpful_harmful",
            gallery(data, {"Most helpful": helpful, "Most harmful": harmful}, effects),
            alt="The training images that lower the test loss most, and that raise it most.",
            caption="Above each picture are its label and its effect.",
        )
        rows = image_rows(data, helpful + harmful, {"change in mean test loss": effects})
        run.table("helpful_harmful", rows, shown=False)
    positions = suspects.position.tolist()
    run.figure(
        "suspects",
        gallery(data, {"Suspects": positions}, losses),
        alt="The training images with the highest loss when they are left out.",
        caption="Above each picture are its label and its loss when it is left out.",
    )
    run.table("suspects", image_rows(data, positions, {"held-out loss": losses}))


def show_explanation(run: Run, explanation: Explanation) -> None:
    if len(rows := explanation.to_frame()):
        run.table("worst_mistake", rows, shown=False)
        run.figure(
            "worst_mistake",
            explanation.plot(),
            alt="A test image, beside the training images that help it and that hurt it.",
            caption="The worst test prediction, and the images behind it.",
        )


def show_elasticity(run: Run, s: LeaveOneOut, elasticity: Elasticity) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.6), gridspec_kw={"wspace": 0.08})
    s.plot(left)
    s.plot(right, signed=True)
    run.figure(
        "class_map",
        figure,
        alt="Heat maps of the mean absolute and signed change in loss, by pair of classes.",
        caption="How much each training class moves each test class. On the right, blue helps and red harms.",
    )
    run.say(literal(elasticity_sentence("this model", elasticity)))
    run.metric("diagonal_ratio", elasticity.ratio)
    run.metric("labels_alone_ratio", elasticity.ratio.labels_alone)
    if elasticity.p_value is not None:
        run.metric("resemblance", elasticity.resemblance)
        run.metric("resemblance_p_value", elasticity.p_value)


def show_check(run: Run, check: Check) -> None:
    run.metric("check_error_percent", 100 * check.relative_error)
    run.figure(
        "check",
        check_figure(check),
        alt="Estimated against refitted changes in loss, with the line of equality.",
        caption="Each point is a pair of images. If they stray from the line, set `method` to `retrain`.",
    )


def show_search(run: Run, spoiled: LeaveOneOut, planted: Tensor) -> None:
    found = found_so_far(torch.tensor(spoiled.to_frame().held_out_loss.to_numpy()), planted)
    count, m = len(planted), len(found) - 1
    further = min(3 * count, m)
    run.metric("planted", count)
    run.metric("planted_found", int(found[count]))
    run.metric("planted_found_by_chance", count**2 / m, ".2g")
    run.metric("inspected_further", further)
    run.metric("planted_found_further", int(found[further]))
    run.figure(
        "search",
        search_figure(found),
        alt="Planted wrong labels found, against the number of images inspected.",
        caption=f"The first {count} suspects hold {int(found[count])} of the {count} planted labels.",
    )


def show_bounds(run: Run, bounds: BoundsReport) -> None:
    best = min((bound for bound in bounds.values() if bound.conditions_hold), key=lambda bound: bound.value)
    for name in ("M_beta", "B", "D"):
        run.metric(name, bounds.constants[name])
    run.metric("gap", bounds.gap)
    run.metric("best_bound", best.value)
    run.metric("uniform_bound", bounds["uniform_stability"].value)
    run.table("bounds", bound_rows(bounds), shown=False)
    worth = ", which says nothing, as the gap cannot pass 1" if best.vacuous else ""
    run.say(
        f"Test loss minus training loss is {format_value(bounds.gap)}. "
        f"The best bound on that gap is {format_value(best.value)}{worth}."
    )


def short_names(names: Sequence[str]) -> list[str]:
    """Names that fit beside an axis. Both ends are kept, since long names often share one."""
    half = _LONGEST_NAME // 2
    return [name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}" for name in names]


def gallery(data: ImageData, lines: Mapping[str, Sequence[int]], values: Tensor) -> Figure:
    """For each titled list of training rows, the first few as pictures, each with its value."""
    figure = plt.figure(figsize=(WIDTH, 1.65 * len(lines)))
    for line, (title, rows) in zip(figure.subfigures(len(lines), squeeze=False).flat, lines.items(), strict=True):
        line.suptitle(title if len(rows) else f"{title}: none", x=0, ha="left", fontsize="medium", fontweight="bold")
        axes = line.subplots(1, _PICTURES)
        for ax in axes:
            ax.set_axis_off()
        for ax, row in zip(axes, rows, strict=False):
            show_image(ax, data.train, row, data.class_names, f"{values[row]:+.2g}")
    return figure


def ranked(scores: Tensor) -> Tensor:
    """The rows whose score is positive, highest first."""
    order = scores.argsort(descending=True, stable=True)
    return order[scores[order] > 0]


def image_rows(data: SourceImages, rows: Sequence[int], columns: Mapping[str, Tensor]) -> list[dict[str, Any]]:
    """A table of these training images: where each is in the source, its label, and its entry in each column."""
    return [
        {
            "file": data.train_files[row],
            "label": data.class_names[int(data.train.labels[row])],
            **{name: float(values[row]) for name, values in columns.items()},
        }
        for row in rows
    ]


def check_figure(check: Check) -> Figure:
    figure, ax = plt.subplots(figsize=(4.2, 3.4))
    ax.axline((0, 0), slope=1, color="black", linestyle=":", linewidth=1, label="no error")
    ax.plot(check.refitted.flatten(), check.estimated.flatten(), ".", markersize=3, label="pairs", rasterized=True)
    ax.set(xlabel="change in loss, by refitting", ylabel="change in loss, as estimated")
    ax.set_title(f"{len(check.rows)} refits: relative error {100 * check.relative_error:.3g}%")
    ax.legend(loc="upper left")
    return figure


def search_figure(found: Tensor) -> Figure:
    """Planted labels found against images inspected, from `found_so_far`."""
    images, planted = len(found) - 1, int(found[-1])
    figure, ax = plt.subplots(figsize=(5.5, 2.8))
    ax.plot(found, drawstyle="steps-post", label="by their loss when left out")
    ax.plot([0, planted, images], [0, planted, planted], "--", linewidth=1, label="the best possible")
    ax.plot([0, images], [0, planted], color="black", linestyle=":", linewidth=1, label="at random")
    ax.set(xlabel="training images inspected", ylabel="planted labels found")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="lower right")
    return figure
