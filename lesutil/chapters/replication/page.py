"""Each figure, table and number of Appendix B beside our recorded runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesutil.chapters import paper
from lesutil.chapters.fine_grained import page as fine_grained
from lesutil.chapters.influence import page as influence
from lesutil.chapters.replication.verdicts import (
    INCONCLUSIVE,
    NOT_COUNTED,
    NOT_REPRODUCED,
    VERDICTS,
    judge_accuracy,
    judge_pattern,
    judge_size,
    worst,
)
from lesutil.chapters.stepwise import page as stepwise
from lesutil.report import records
from lesutil.report.records import Record
from lesutil.report.tables import spread

# The records of the set-up that we infer. A later one overrides an earlier one, so only the linear model is in float32.
INFERRED = ("influence.float32", "influence.cifar", "stepwise.cifar", "influence.from_scratch", "fine_grained.cifar")
_MARKS = dict(zip(VERDICTS, "✓≈?✗", strict=True))


class Cause(Enum):
    """What the page offers for a miss. Each has a section there, which says how it was tested."""

    ROUNDING = auto()
    RESNET_VARIANT = auto()


class Claim(NamedTuple):
    item: str
    printed: str
    ours: str
    verdict: str
    numbers: tuple[tuple[float, Sequence[float]], ...] = ()  # each of the paper's, with our seeds'
    is_accuracy: bool = False
    cause: Cause | None = None  # should it be missed


def _accuracy(item: str, printed: tuple[float, float], train: Sequence[float], test: Sequence[float]) -> Claim:
    printed_train, printed_test = printed
    return Claim(
        f"{item}: train / test, %",
        f"{printed_train} / {printed_test}",
        f"{spread(train)} / {spread(test)}",
        worst([judge_accuracy(printed_train, train), judge_accuracy(printed_test, test)]),
        ((printed_train, train), (printed_test, test)),
        is_accuracy=True,
    )


def _size(item: str, printed: float, ours: Sequence[float]) -> Claim:
    return Claim(item, f"{printed:g}", spread(ours), judge_size(printed, ours), ((printed, ours),))


def _picture(item: str, expected: str, ours: str, *, holds: bool) -> Claim:
    return Claim(item, expected, ours, judge_pattern(holds))


def _uncounted(claim: Claim) -> Claim:
    return claim._replace(verdict=NOT_COUNTED)


def _influence(record: Record) -> Iterator[Claim]:
    for (name, title), table in influence.by_seed(record).groupby(["model", "title"], sort=False):
        seeds = table.to_dict("list")
        cause = Cause.ROUNDING if name == "linear" else None
        yield _accuracy(title, paper.INFLUENCE_ACCURACY[name], seeds["train_accuracy"], seeds["test_accuracy"])

        expects_diagonal = name != "linear"  # the paper's maxima for the linear model show none
        holds = all((low > 1) == expects_diagonal for low in seeds["ratio_low"])
        expected = "a diagonal" if expects_diagonal else "no diagonal"
        ratio = f"diagonal ratio {spread(seeds['ratio'])}"
        figure = _picture(f"Figure 4, {title}", expected, ratio, holds=holds)
        yield figure._replace(cause=cause)

        own = seeds["signed_diagonal"]
        figure = _picture(f"Figure 5, {title}", "own class helps", f"mean {spread(own)}", holds=max(own) < 0)
        yield figure._replace(cause=cause)

        for key, printed in paper.CLASS_MAXIMA.get(name, {}).items():
            if key == "largest_column_mean":  # the paper prints one such mean; B averages over test points
                continue
            claim = _size(f"class maxima, {title}: {influence.STATISTICS[key]}", printed, seeds[key])
            # The overall maximum repeats the one on the diagonal or the one off it.
            yield _uncounted(claim) if key == "max" else claim._replace(cause=cause)


def _stepwise(record: Record) -> Iterator[Claim]:
    for (name, title), table in stepwise.probes(record).groupby(["model", "title"], sort=False):
        printed = paper.STEPWISE_ACCURACY[name]
        table = table[table.epoch.isin(printed)]
        for epoch, seeds in table.groupby("epoch"):
            item = f"stepwise {title}, epoch {epoch}"
            claim = _accuracy(item, printed[epoch], seeds.train.tolist(), seeds.test.tolist())
            cause = Cause.RESNET_VARIANT if name == "resnet" and epoch < max(printed) else None
            yield _uncounted(claim) if epoch == 0 else claim._replace(cause=cause)

        least = f"diagonal ratio at least {table.ratio.min():.2f} in every seed and epoch"
        yield _picture(f"Figure 6, {title}", "a diagonal", least, holds=bool((table.low > 1).all()))

        maps = record.floats(f"{name}_signed")[np.isin(record.arrays[f"{name}_epochs"], list(printed))]
        helps = maps.diagonal(axis1=1, axis2=2).mean(1) < 0
        often = f"at {helps.sum()} of {len(helps)} epochs, in the first seed"
        yield _picture(f"Figure 7, {title}", "own class helps", often, holds=bool(helps.all()))


def _two_layer(record: Record) -> Iterator[Claim]:
    printed, M_l = paper.TWO_LAYER, record.metrics["M_l"]
    yield Claim("two layers: M_l", f"{printed['M_l']}", f"{M_l:.5f}", NOT_COUNTED)
    yield _size("two layers: M_β", printed["M_beta"], record.arrays["M_beta"])
    yield _size("two layers: B", printed["B"], record.arrays["B"])
    printed_ratio = round(printed["M_beta"] / printed["M_l"])
    yield _uncounted(_size("two layers: M_β / M_l", printed_ratio, (record.array("M_beta") / M_l).tolist()))


def _table_2_seeds(record: Record) -> list[pd.DataFrame]:
    """For each composition and kind, a line for each seed."""
    table = fine_grained.by_composition(record).query("estimate == 'influence'")
    return [seeds for _, seeds in table.groupby(["title", "kind"], sort=False)]


def _table_2_sizes(seeds: pd.DataFrame) -> Claim:
    """In the unit that we infer for the paper's table: m times the change in loss, with help as positive."""
    first = seeds.iloc[0]
    between = (first.sign * first.m * seeds.between).tolist()
    within = (first.sign * first.m * seeds.within).tolist()
    return Claim(
        f"Table 2, {first.title}: {first.kind}",
        f"{first.paper_between:.2f} / {first.paper_within:.2f}",
        f"{median(between):.2f} / {median(within):.2f}",
        worst([judge_size(first.paper_between, between), judge_size(first.paper_within, within)]),
        ((first.paper_between, between), (first.paper_within, within)),
    )


def _table_2(record: Record) -> Iterator[Claim]:
    return map(_table_2_sizes, _table_2_seeds(record))


_PARTS = {"influence": _influence, "stepwise": _stepwise, "two_layer": _two_layer, "fine_grained": _table_2}


def claims_by_experiment(recorded: Mapping[str, Record]) -> dict[str, list[Claim]]:
    return {notebook: list(part(recorded[notebook])) for notebook, part in _PARTS.items()}


def claims(recorded: Mapping[str, Record]) -> list[Claim]:
    return [claim for found in claims_by_experiment(recorded).values() for claim in found]


def inferred_claims() -> dict[str, Claim]:
    """By item, the claims that were run again in the set-up that we infer."""
    recorded = [records.load(name) for name in INFERRED]
    return {claim.item: claim for record in recorded for claim in _PARTS[record.notebook](record)}


def tally(found: Iterable[Claim]) -> dict[str, int]:
    counts = Counter(claim.verdict for claim in found)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def tally_rows(stated: Sequence[Claim], inferred: Mapping[str, Claim]) -> list[dict[str, str | int]]:
    """The set-ups are compared on the claims that were run in both."""
    lines = {
        "stated set-up: every claim": stated,
        "stated set-up: those run in both": [claim for claim in stated if claim.item in inferred],
        "inferred set-up: the same claims": list(inferred.values()),
    }
    return [{"": title, **tally(found)} for title, found in lines.items()]


def misses(stated: Sequence[Claim], inferred: Mapping[str, Claim], cause: Cause | None) -> list[Claim]:
    """The claims that are missed in either set-up, and have this cause."""
    missed = {claim.item for claim in (*stated, *inferred.values()) if claim.verdict in (INCONCLUSIVE, NOT_REPRODUCED)}
    return [claim for claim in stated if claim.item in missed and claim.cause is cause]


def _marked(verdict: str) -> str:
    return f"{_MARKS.get(verdict, '–')} {verdict}"


def table_rows(found: Sequence[Claim]) -> list[dict[str, str]]:
    return [
        {"item": claim.item, "paper": claim.printed, "ours": claim.ours, "verdict": _marked(claim.verdict)}
        for claim in found
    ]


def side_by_side(stated: Sequence[Claim], inferred: Mapping[str, Claim]) -> list[dict[str, str]]:
    """The same rows, with the inferred set-up's value and verdict where it was run."""
    rows = table_rows(stated)
    for row in rows:
        other = inferred.get(row["item"])
        row["inferred"] = other.ours if other else "not run"
        row["its verdict"] = _marked(other.verdict) if other else ""
    return rows


def table_2_rows(record: Record) -> list[dict[str, str]]:
    """Two verdicts for each row: on its sizes, and on the significance of its difference."""
    rows = []
    for seeds in _table_2_seeds(record):
        first, sizes = seeds.iloc[0], _table_2_sizes(seeds)
        rows.append(
            {
                "classes": first.title,
                "kind": first.kind,
                "paper: between / within": sizes.printed,
                "ours": sizes.ours,
                "sizes": _marked(sizes.verdict),
                "seeds beyond noise": fine_grained.count(seeds, "within"),
            }
        )
    return rows
