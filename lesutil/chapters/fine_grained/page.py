"""Table 2: sensitivity within and between the fine classes of a superclass, with intervals."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.chapters import paper
from lesutil.chapters.fine_grained.task import superclass_examples as superclass_examples
from lesutil.chapters.fine_grained.task import with_fine_classes
from lesutil.data.cifar_files import CLASS_NAMES
from lesutil.data.images import ImageData
from lesutil.models import plans
from lesutil.models.resnet import FEATURES
from lesutil.models.resnet import random_body as random_body
from lesutil.report.class_maps import class_map_panels
from lesutil.report.records import Record
from lesutil.report.run import Run
from lesutil.report.style import COLOURS, WIDTH
from lesutil.results.elasticity import resamples
from lesutil.results.sensitivity import Sensitivity

KINDS = ("signed", "absolute")
PARTS = ("between", "within", "difference")
_ENDS = ("", "_low", "_high")
_SIZES = ["between", "within"]
_PRINTED: dict[tuple[str, ...], tuple[float, ...]] = {
    positive + negative: values for (positive, negative), values in paper.TABLE_2.items()
}


def composition(column: int, class_names: Sequence[str]) -> tuple[str, ...]:
    """The four classes of a column of Table 2. Other data use the classes that have the same numbers."""
    if not 1 <= column <= len(_PRINTED):
        raise InputError(f"compositions holds {column}, but Table 2 has columns 1 to {len(_PRINTED)}.")
    names = list(_PRINTED)[column - 1]
    if set(names) <= set(class_names):
        return names
    if len(class_names) < len(CLASS_NAMES):
        raise InputError(f"Table 2 needs ten classes, and the data have {len(class_names)}. Name four in `classes`.")
    return tuple(class_names[CLASS_NAMES.index(name)] for name in names)


def pools(run: Run, images: ImageData) -> list[ImageData]:
    """The images of each composition that the parameters name. Sizes that cannot fit are refused."""
    given = run.parameters
    chosen = (
        [given["classes"]] if given["classes"] else [composition(c, images.class_names) for c in given["compositions"]]
    )
    found = [with_fine_classes(images, names) for names in chosen]
    sizes = max(plans.drawn_sizes(pool, given["per_class"], given["test_per_class"]) for pool in found)
    plans.require_resnets(sum(sizes), 32, given["batch_size"], run.device, variant=given["resnet"])
    plans.require_heads(sizes, 2, [FEATURES], run.device, results=len(found) * (given["seeds"] + 2))
    return found


def contrasts(values: Tensor, train_fine: Tensor, test_fine: Tensor, seed: int) -> Tensor:
    """KINDS x PARTS x (estimate, low, high), over the pairs that share a superclass.

    The 95% intervals resample images within fine classes, on both sides. The difference is within minus between.
    """
    left, right = resamples(train_fine, test_fine, seed)
    sums, pairs = values.new_zeros(len(KINDS), 2, len(left)), values.new_zeros(2, 1)
    for fine in range(4):
        for part, other in enumerate((fine ^ 1, fine)):  # the sibling class, then the class itself
            rows, columns = train_fine == fine, test_fine == other
            block = values[rows][:, columns]
            sums[:, part] += (left[:, rows] @ torch.stack([block, block.abs()]) * right[:, columns]).sum(-1)
            pairs[part] += block.numel()
    between, within = (sums / pairs).unbind(1)
    draws = torch.stack([between, within, within - between], 1)
    return torch.stack([draws[..., 0], *draws[..., 1:].quantile(values.new_tensor([0.025, 0.975]), -1)], -1)


def fine_class_map(values: Tensor, drawn: ImageData) -> list[list[float]]:
    """The mean of the values, train fine class x test fine class."""
    return [
        [float(values[drawn.train.labels == a][:, drawn.test.labels == b].mean()) for b in range(4)] for a in range(4)
    ]


def keep(
    run: Run,
    draws: Sequence[ImageData],
    results: Sequence[Mapping[int, Sensitivity]],
    newton: Mapping[float, Sequence[Sensitivity]],
) -> None:
    """For each composition: its first seed's images, the influence estimates by seed, and Newton's by penalty.

    Every draw is sorted by class, so all the seeds have the same labels.
    """

    def of(result: Sensitivity, drawn: ImageData, seed: int = run.parameters["seed"]) -> list[Any]:
        return contrasts(result.values, drawn.train.labels, drawn.test.labels, seed).tolist()

    first, pairs = [next(iter(by_seed.values())) for by_seed in results], zip(draws, results, strict=True)
    found = np.array([[of(s, drawn, seed) for seed, s in by_seed.items()] for drawn, by_seed in pairs])
    run.array("classes", [drawn.class_names for drawn in draws])
    run.array("training_points", [len(drawn.train.labels) for drawn in draws])
    run.array("contrasts", found)
    run.array("signed_maps", [fine_class_map(s.values, drawn) for s, drawn in zip(first, draws, strict=True)])
    run.array("newton_l2", list(newton))
    run.array("newton_contrasts", [list(map(of, each, draws)) for each in newton.values()])
    for number, (result, estimates) in enumerate(zip(first, found[:, 0, ..., 0], strict=True), 1):
        for split in ("train", "test"):
            run.metric(f"composition_{number}_{split}_accuracy", 100 * result.facts[f"{split}_accuracy"])
        for (kind, part), estimate in zip(product(KINDS, PARTS), estimates.flat, strict=True):
            run.metric(f"composition_{number}_{kind}_{part}", estimate)
    for kind, lines in _first(by_composition(run.snapshot())).groupby("kind", sort=False):
        run.metric(f"{kind}_stronger_within", int((lines.stronger == "within").sum()))


def by_composition(record: Record) -> pd.DataFrame:
    """The experiment: a line for each estimate, composition, seed and kind, with the paper's numbers beside ours."""
    columns = [part + end for part in PARTS for end in _ENDS]
    ours = record.tidy("contrasts", columns, place=None, seed=None, kind=KINDS)
    newton = record.tidy("newton_contrasts", columns, l2=record.arrays["newton_l2"], place=None, kind=KINDS)
    table = pd.concat(
        [ours.assign(estimate="influence", l2=record.parameters["l2"]), newton.assign(estimate="Newton", seed=0)],
        ignore_index=True,
    )
    printed = [_PRINTED.get(tuple(names), [np.nan] * 4) for names in record.arrays["classes"]]
    table[["paper_between", "paper_within"]] = np.reshape(printed, (-1, 2, 2))[table.place, table.kind.map(KINDS.index)]
    return table.assign(
        title=np.array(_titles(record))[table.place],
        m=record.array("training_points")[table.place],
        sign=np.where(table.kind == "signed", -1, 1),  # by which more help, or more change, is positive
        stronger=list(map(verdict, table.difference_low, table.difference_high, table.kind)),
    )


def verdict(low: float, high: float, kind: str) -> str:
    """Where the effect is stronger, if the interval of the difference can tell. A signed effect is help: negative."""
    low, high = (-high, -low) if kind == "signed" else (low, high)
    return "within" if low > 0 else "between" if high < 0 else "noise"


def _titles(record: Record) -> list[str]:
    return ["{}, {} / {}, {}".format(*names) for names in record.arrays["classes"]]


def _first(table: pd.DataFrame, *kinds: str) -> pd.DataFrame:
    """The first seed's lines, by the paper's estimate."""
    return table[(table.estimate == "influence") & (table.seed == 0) & table.kind.isin(kinds or KINDS)]


def contrast_table(table: pd.DataFrame, kind: str, *, beside_paper: bool) -> list[dict[str, Any]]:
    """Half of Table 2, for the first seed, with a row for each composition."""
    rows, power = [], int(np.floor(np.log10(_first(table, kind)[_SIZES].abs().max(axis=None) or 1)))
    for _, seeds in table[(table.estimate == "influence") & (table.kind == kind)].groupby("place"):
        first = seeds.iloc[0]
        row: dict[str, Any] = {"positive / negative": first.title}
        for part in PARTS:
            interval = (first[part + end] / 10.0**power for end in _ENDS)
            row[f"{part}, in 1e{power}"] = "{:.2f} ({:.2f} to {:.2f})".format(*interval)
        row["stronger"] = first.stronger.replace("noise", "cannot tell")
        if len(seeds) > 1:
            row["seeds with within stronger, beyond noise"] = count(seeds, "within")
        if beside_paper:
            factor = "−m" if kind == "signed" else "m"
            heading = f"ours × {factor}: between, within"
            row[heading] = "{:.2f}, {:.2f}".format(*first.sign * first.m * first[_SIZES])
            printed = f"{first.paper_between:.2f}, {first.paper_within:.2f}"
            row["paper: between, within"] = None if np.isnan(first.paper_between) else printed
        rows.append(row)
    return rows


def estimator_table(table: pd.DataFrame) -> list[dict[str, Any]]:
    """How the size of the values and the verdicts depend on the estimator and the penalty."""
    return [
        {"estimate": name, "λ": l2, "absolute, between": _range(lines.between[lines.kind == "absolute"])}
        | {f"{kind}: within, beyond noise": count(lines[lines.kind == kind], "within") for kind in KINDS}
        for (name, l2), lines in table[table.seed == 0].groupby(["estimate", "l2"], sort=False)
    ]


def _range(values: Any, spec: str = ".2g") -> str:
    return " to ".join(format(value, spec) for value in sorted({np.min(values), np.max(values)}))


def count(lines: pd.DataFrame, stronger: str) -> str:
    return f"{(lines.stronger == stronger).sum()} of {len(lines)}"


def accuracy_table(record: Record) -> list[dict[str, Any]]:
    return [
        {"positive / negative": title}
        | {
            f"{split} accuracy, %": record.metrics[f"composition_{number}_{split}_accuracy"]
            for split in ("train", "test")
        }
        for number, title in enumerate(_titles(record), 1)
    ]


def signed_maps(record: Record) -> Figure:
    """The first composition's four fine classes."""
    return class_map_panels(
        {_titles(record)[0]: record.array("signed_maps")[0]}, record.arrays["classes"][0], signed=True
    )


def differences(table: pd.DataFrame) -> Figure:
    """Within minus between, as a share of the mean absolute value between, so that the paper's scale drops out."""
    titles, table = _first(table, "signed").title, table[table.estimate == "influence"].set_index(["place", "seed"])
    figure, axes = plt.subplots(1, 2, sharey=True, figsize=(WIDTH, 1.3 + 0.4 * len(titles)))
    places, scale = np.arange(len(titles)), table[table.kind == "absolute"]
    for ax, kind in zip(axes, KINDS, strict=True):
        lines = table[table.kind == kind]
        factor = 100 * lines.sign / scale.between
        middle, low, high = ((factor * lines[f"difference{end}"]).unstack() for end in _ENDS)  # place x seed
        ax.hlines(places, low[0], high[0], color=COLOURS[0])
        ax.plot(middle.pop(0), places, "o", color=COLOURS[0], label="ours, with its 95% interval")
        for seed, others in middle.items():
            ax.plot(others, places - 0.2, ".", color=COLOURS[-1], label="other seeds" if seed == 1 else None)
        theirs = (100 * (lines.paper_within - lines.paper_between) / scale.paper_between).unstack()[0]
        ax.plot(theirs, places + 0.2, "x", color=COLOURS[1], label="the paper")
        ax.axvline(0, color="black", linestyle=":", linewidth=1)
        ax.set(title=kind, xlabel=f"extra {'help' if kind == 'signed' else 'size'} within a fine class, %")
    axes[0].set_yticks(places, titles, parse_math=False)
    axes[0].set_ylim(len(titles) - 0.5, -0.5)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


class Tally(NamedTuple):
    """Counts of the first seed's compositions."""

    compositions: int
    stronger_within: int  # by the estimate alone
    beyond_noise: int  # by its whole interval


def tally(table: pd.DataFrame, kind: str) -> Tally:
    lines = _first(table, kind)
    return Tally(len(lines), (lines.sign * lines.difference > 0).sum(), (lines.stronger == "within").sum())
