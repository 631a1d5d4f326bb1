"""Each figure, table and number of Appendix B beside our recorded runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lesutil.chapters import paper
from lesutil.chapters.fine_grained import page as fine_grained
from lesutil.chapters.influence import page as influence
from lesutil.chapters.replication.verdicts import (
    NOT_COUNTED,
    REPRODUCED,
    VERDICTS,
    judge_accuracy,
    judge_pattern,
    judge_size,
    worst,
)
from lesutil.chapters.stepwise import page as stepwise
from lesutil.report.records import Record
from lesutil.report.tables import spread

_MARKS = dict(zip(VERDICTS, "✓≈?✗", strict=True))


class Claim(NamedTuple):
    item: str
    printed: str
    ours: str
    verdict: str
    cause: str  # the name of the note on the page that discusses a miss; none if only a picture is lacking
    numbers: tuple[tuple[float, Sequence[float]], ...] = ()  # each of the paper's, with our seeds'
    is_accuracy: bool = False


def _accuracy(item: str, printed: Sequence[float], train: Sequence[float], test: Sequence[float], cause: str) -> Claim:
    verdict = worst([judge_accuracy(printed[0], train), judge_accuracy(printed[1], test)])
    texts = f"{item}: train / test, %", "{} / {}".format(*printed), f"{spread(train)} / {spread(test)}"
    return Claim(*texts, verdict, cause, tuple(zip(printed, (train, test), strict=True)), is_accuracy=True)


def _size(item: str, printed: float, ours: Sequence[float], cause: str) -> Claim:
    return Claim(item, f"{printed:g}", spread(ours), judge_size(printed, ours), cause, ((printed, ours),))


def _picture(item: str, expected: str, ours: str, holds: bool, cause: str) -> Claim:
    return Claim(item, expected, ours, judge_pattern(holds), "" if holds else cause)


def _labels_alone(record: Record) -> str:
    return f"labels alone {len(record.arrays['class_names']) - 1}"


def _influence(record: Record) -> Iterator[Claim]:
    for (name, title), table in influence.by_seed(record).groupby(["model", "title"], sort=False):
        seeds = table.to_dict("list")
        cause = {"pretrained": "body", "random_features": "images", "linear": "linear"}[name]
        yield _accuracy(title, paper.INFLUENCE_ACCURACY[name], seeds["train_accuracy"], seeds["test_accuracy"], cause)
        expected = name != "linear"  # the paper's maxima for the linear model show no diagonal
        found, ratio = min(seeds["ratio_low"]) > 1, f"ratio {spread(seeds['ratio'])}; {_labels_alone(record)}"
        yield _picture(
            f"Figure 4, {title}", "a diagonal" if expected else "no diagonal", ratio, found == expected, cause
        )
        helps = max(seeds["signed_diagonal"]) < 0
        yield _picture(
            f"Figure 5, {title}", "own class helps", f"mean {spread(seeds['signed_diagonal'])}", helps, cause
        )
        for key, printed in paper.CLASS_MAXIMA.get(name, {}).items():
            if key != "largest_column_mean":  # the paper prints one such mean; B averages over test points
                yield _size(f"class maxima, {title}: {influence.STATISTICS[key]}", printed, seeds[key], cause)


def _stepwise(record: Record) -> Iterator[Claim]:
    for (name, title), table in stepwise.probes(record).groupby(["model", "title"], sort=False):
        cause, printed = "pace" if name == "resnet" else "images", paper.STEPWISE_ACCURACY[name]
        table = table[table.epoch.isin(printed)]
        for epoch, seeds in table.groupby("epoch"):
            ours = seeds.train.tolist(), seeds.test.tolist()
            claim = _accuracy(f"stepwise {title}, epoch {epoch}", printed[epoch], *ours, cause)
            yield claim if epoch else claim._replace(verdict=NOT_COUNTED, cause="")
        ratio = f"ratio {spread(table.ratio)}; {_labels_alone(record)}"
        yield _picture(f"Figure 6, {title}", "a diagonal", ratio, bool((table.low > 1).all()), cause)
        maps = record.floats(f"{name}_signed")[np.isin(record.arrays[f"{name}_epochs"], list(printed))]
        helps = maps.diagonal(axis1=1, axis2=2).mean(1) < 0
        often = f"at {helps.sum()} of {len(helps)} epochs"
        yield _picture(f"Figure 7, {title}", "own class helps", often, bool(helps.all()), cause)


def _two_layer(record: Record) -> Iterator[Claim]:
    printed, derived = paper.TWO_LAYER, record.metrics["M_l"]
    yield Claim("two layers: M_l", f"{printed['M_l']}", f"{derived:.5f}", NOT_COUNTED, "")
    yield _size("two layers: M_β", printed["M_beta"], record.arrays["M_beta"], "two layers")
    yield _size("two layers: B", printed["B"], record.arrays["B"], "two layers")
    yield _size(
        "two layers: M_β / M_l",
        round(printed["M_beta"] / printed["M_l"]),
        record.array("M_beta") / derived,
        "two layers",
    )


def _table_2(record: Record) -> Iterator[Claim]:
    table = fine_grained.by_composition(record).query("estimate == 'influence'")
    for (title, kind), seeds in table.groupby(["title", "kind"], sort=False):
        first = seeds.iloc[0]
        printed, m = (first.paper_between, first.paper_within), first.m
        ours = first.sign * seeds[["between", "within"]].to_numpy().T
        sizes = [judge_size(*pair) for pair in zip(printed, ours, strict=True)]
        yield Claim(
            f"Table 2, {title}: {kind}, between / within",
            "{:.2f} / {:.2f}".format(*printed),
            f"{spread(ours[0])} / {spread(ours[1])}; as β, {spread(m * ours[0])} / {spread(m * ours[1])}; "
            f"beyond noise in {fine_grained.count(seeds, 'within')} seeds",
            judge_pattern(bool((seeds.stronger == "within").all()), sizes),
            "table 2",
            tuple(zip(printed, m * ours, strict=True)),
        )


def claims_by_experiment(recorded: Mapping[str, Record]) -> dict[str, list[Claim]]:
    parts = {"influence": _influence, "stepwise": _stepwise, "two_layer": _two_layer, "fine_grained": _table_2}
    return {notebook: list(part(recorded[notebook])) for notebook, part in parts.items()}


def claims(recorded: Mapping[str, Record]) -> list[Claim]:
    return [claim for found in claims_by_experiment(recorded).values() for claim in found]


def table_rows(found: Sequence[Claim]) -> list[dict[str, str]]:
    return [
        {
            "item": c.item,
            "paper": c.printed,
            "ours": c.ours,
            "verdict": f"{_MARKS.get(c.verdict, '–')} {c.verdict}",
            "cause": "" if c.verdict == REPRODUCED else c.cause,
        }
        for c in found
    ]
