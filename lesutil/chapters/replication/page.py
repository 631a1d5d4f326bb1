"""Each figure, table and number of Appendix B beside our recorded runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesutil.chapters import paper, stability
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
from lesutil.chapters.two_layer.reruns import by_seed, overstated, what_elasticity_adds
from lesutil.report.records import Record
from lesutil.report.tables import format_value, spread

_MARKS = dict(zip(VERDICTS, "✓≈?✗", strict=True))
_TALLY = "{} are reproduced, {} are reproduced in kind, {} are inconclusive and {} are not reproduced"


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
            "cause": c.cause * (c.verdict != REPRODUCED),
        }
        for c in found
    ]


def headlines(found: Sequence[Claim]) -> dict[str, str]:
    """The tally of the verdicts."""
    counts = Counter(claim.verdict for claim in found)
    return {
        "counted": f"{len(found) - counts[NOT_COUNTED]}",
        "tally": _TALLY.format(*(counts[verdict] for verdict in VERDICTS)),
    }


def rerun_headlines(recorded: Mapping[str, Record]) -> dict[str, str]:
    """What the first page says of the reruns."""
    small, networks = recorded["two_layer"], stability.networks(recorded["stability"])
    adds, real = what_elasticity_adds(small), networks.found[~networks.is_control]
    return {
        "rerun_M_beta": f"{small.metrics['rerun_M_beta']:.0f}",
        "overstated": f"{median(overstated(by_seed(small), 'M_beta')):.0f}",
        "least_ratio": f"{int(networks.least_ratio[stability.ORDINARY])}",
        "resembling": f"{sum(each.verdict == 'follows resemblance' for each in real)} of {len(real)}",
        "uniform_bound": f"{adds['uniform']:.2f}",
        "elastic_bound": f"{adds['elastic']:.2f}",
        "observed_gap": f"{abs(small.metrics['rerun_gap']):.1g}",
    }


def evidence(recorded: Mapping[str, Record]) -> dict[str, str]:
    """The figures that the notes on causes quote."""
    return (
        _influence_evidence(recorded["influence"])
        | _stepwise_evidence(recorded["stepwise"])
        | _table_2_evidence(recorded["fine_grained"])
    )


def _influence_evidence(record: Record) -> dict[str, str]:
    varied, seeds = influence.variations(record).set_index(["model", "setting"]), influence.by_seed(record)
    linear, rounded = seeds[seeds.model == "linear"], varied.loc["linear"].loc[influence.IN_FLOAT32]
    exact = pd.concat([varied.loc["linear"].drop(influence.IN_FLOAT32), linear])
    lengths = ["a fifth of the epochs", "ours", "four times the epochs"]
    return {
        "data": record.provenance["data"],
        "body_accuracy": spread(record.arrays["pretrained_test_accuracy"], ".1f"),
        "body_whole_accuracy": spread(record.arrays["pretrained_whole_test_accuracy"], ".1f"),
        "pretrained_by_epochs": "{:.2g}, {:.2g} and {:.2g}".format(*varied.loc["pretrained"].loc[lengths, "max"]),
        "linear_range": f"{linear['max'].min():.0f} to {linear['max'].max():,.0f}",
        "linear_diagonal": f"{(exact.diagonal_mean / exact.off_diagonal_mean).min():.1f}",
        **{f"float32_{key}": format_value(rounded[key]) for key in ("max", "diagonal_mean", "off_diagonal_mean")},
    }


def _stepwise_evidence(record: Record) -> dict[str, str]:
    lines = pd.concat([stepwise.variations(record), stepwise.probes(record).query("seed == 0").assign(setting="ours")])
    found = {
        (each.model, each.setting, each.epoch): f"{each.train:.1f} / {each.test:.1f}" for each in lines.itertuples()
    }
    return {
        "features_at_224": found["random_features", "standardised, enlarged to 224", 250],
        "features_at_32": found["random_features", "ours", 250],
        **{f"small_weights_{epoch}": found["resnet", stepwise.SMALL_WEIGHTS, epoch] for epoch in (10, 50)},
    }


def _table_2_evidence(record: Record) -> dict[str, str]:
    everything = fine_grained.by_composition(record)
    table = everything.query("estimate == 'influence'")
    first, stronger = table.query("seed == 0 and kind == 'absolute'"), table.sign * table.difference > 0
    newton = everything.query(f"estimate == 'Newton' and kind == 'absolute' and l2 == {record.parameters['l2']}")
    scaled = pd.concat(first.m * first[part] / first[f"paper_{part}"] for part in ("between", "within"))
    return {
        "table_2_times_m": f"{scaled.min():.2f} to {scaled.max():.2f}",
        "table_2_direction": f"{stronger.sum()} of {stronger.size}",
        "table_2_influence": fine_grained.count(first, "within"),
        "table_2_newton": fine_grained.count(newton, "within"),
    }
