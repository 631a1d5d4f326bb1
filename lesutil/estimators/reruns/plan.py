"""The third layer of reruns: which runs to ask for next, and what they say. It never sees how a run is made.

The runs follow from the inputs and the budget alone, so serial, parallel and resumed calls agree. Each seed is named
for its purpose, and each stage goes through a fixed list, so a larger budget asks again for the runs of a smaller one.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.algorithms.algorithm import Change, Run
from lesutil.bank.scoring import Scoring
from lesutil.base.errors import raise_if_out_of_memory
from lesutil.base.seeds import derived_seed, generator
from lesutil.estimators.reruns import evidence
from lesutil.estimators.reruns.tally import OWN, PARTS, SIZE, TESTS, Removals, Subsets, Tally, parts_of_round
from lesutil.results.limits import Evidence

FEWEST_RUNS = 10  # that seeds="auto" can do with
PROBE_RUNS = 7  # beyond one for each row, if seeds make no difference
_BLOCK = 16  # rows that share one run on all the rows
_SCREEN = 0.7  # of the budget. The rest confirms
_FEWEST_TO_CONFIRM = 6
MOSTLY_NOISE = 0.5  # of a pair's signal over its noise
_WORTH_IT = 5  # times fewer runs, for which the bias of subsets is risked
_ROUNDS_AT_ONCE = 25


class Budget(NamedTuple):
    runs: float = math.inf
    seconds: float = math.inf
    started: float = 0.0

    def until(self, share: float = 1) -> float:
        return self.started + share * self.seconds


@dataclass
class Findings:
    units: Tensor  # those that were measured, as places among those asked for
    tally: Tally  # of those units
    is_random: bool | None  # None if the budget ended before that was seen
    method: str = "true reruns"
    seeds: Sequence[int] | None = None  # if every unit had the same
    errors: Tensor | None = None  # as the tally's means
    evidence: dict[str, Evidence] | None = None
    by_row: dict[str, Tensor] = field(default_factory=dict)
    shared_error: tuple[float, int] | None = (
        None  # of the mean own change, from the runs that rows share, with its degrees
    )
    signal: float = math.inf  # of a typical pair of runs, over its noise, both as mean squares
    doubts: list[str] = field(default_factory=list)


def _seed(purpose: str, number: int) -> int:
    return derived_seed(number, purpose) % 2**30  # far apart, and within what any library takes


class Plan:
    """`changes` has one for each unit: a row, or a group."""

    def __init__(self, scoring: Scoring, changes: Sequence[Change], budget: Budget) -> None:
        self._scoring, self._bank, self._changes, self._budget = scoring, scoring.bank, changes, budget
        self._count, self._has_groups = len(changes), changes[0].group is not None
        # Any first part of it is a uniform draw.
        self._order: list[int] = torch.randperm(self._count, generator=generator(0, "units")).tolist()

    def with_seeds(self, seeds: Sequence[int]) -> Findings:
        """This many pairs for each unit, for as many units as the budget allows."""
        is_random = self._wholes_differ(seeds[0]) if len(seeds) == 1 else False
        others = self._bank.spent + len(seeds) - 1
        units = self._order[: int(min(self._count, max(1, (self._budget.runs - others) / len(seeds))))]
        if math.isinf(self._budget.seconds):
            found = self._remove((unit, seed) for seed in seeds for unit in sorted(units))
        else:  # a few units at a time, so that those begun are finished
            found = self._remove(((units[0], seed) for seed in seeds), until=math.inf)
            size = len(units) if len(seeds) == 1 else max(_BLOCK, self._bank.algorithm.width(one_seed=True) - 1)
            for start in range(1, len(units), size):
                found += self._remove((unit, seed) for seed in seeds for unit in units[start : start + size])
        found = found.where(found.units.bincount()[found.units] == len(seeds))
        measured, found = _renumbered(found)
        findings = Findings(measured, tally := found.tally(len(measured)), is_random, seeds=seeds)
        if len(seeds) > 1:
            findings.errors, findings.is_random = tally.plain_errors(), self._seeds_differ(found, tally)
        if len(seeds) > 1 and findings.is_random:
            by_seed = found.test
            if not math.isinf(self._budget.seconds):
                by_seed = by_seed[torch.cat([(found.seeds == seed).nonzero()[:, 0] for seed in seeds])]
                by_seed = by_seed.view(len(seeds), len(measured), -1)[:, found.units[found.seeds == seeds[0]].argsort()]
            by_seed = by_seed.view(len(seeds), len(measured), -1)
            findings.evidence = evidence.from_equal_seeds(by_seed, tally, tally.errors())
            findings.shared_error, findings.signal = _shared_error(found, tally), _signal_over_noise(tally)
            findings.doubts += _doubt_of_the_largest(by_seed, tally.means[:, TESTS])
        findings.doubts += self._doubt_of_rounding(tally)
        return findings

    def automatically(self) -> Findings:
        probed, seeds = self._order[:3], [self._bank.seed, _seed("probe", 1), _seed("probe", 2)]
        first = [(unit, seed) for seed, many in zip(seeds, (2, 2, 1), strict=True) for unit in probed[:many]]
        found = self._remove(first)
        is_probed = len(found.units) == len(first)
        if not is_probed or not self._seeds_differ(found, found.tally(self._count)):
            found = found.where(found.seeds == seeds[0])
            found += self._remove((unit, seeds[0]) for unit in self._order[len(found.units) :])
            measured, found = _renumbered(found)
            return Findings(measured, found.tally(len(measured)), False if is_probed else None, seeds=seeds[:1])
        self._bank.bar.total = int(self._budget.runs)
        found += self._remove(((unit, seed) for seed in seeds for unit in probed if (unit, seed) not in first), 0.5)
        tally = found.tally(self._count)
        is_noisy = (signal := _signal_over_noise(tally)) < MOSTLY_NOISE
        findings = (is_noisy and not self._has_groups and self._by_subsets(found, tally)) or self._by_pairs(found)
        findings.signal = signal
        return findings

    def _by_pairs(self, found: Removals) -> Findings:
        budget, one_pass = self._budget.runs, self._count + math.ceil(self._count / _BLOCK)
        reserve = 0 if self._has_groups else max(_FEWEST_TO_CONFIRM, 0.1 * budget)
        is_enough = self._bank.spent + one_pass - 3 + reserve <= budget
        screen = 1 if self._has_groups else _SCREEN
        unseen = [unit for unit in self._order if unit not in self._order[:3] or unit not in found.units]
        found += self._remove(_in_blocks(unseen, "pass 0"), 1 if is_enough else screen, self._budget.until(screen))
        for number in count(1):
            # After three passes, half of what is left of the screen goes to the rows that may be the largest.
            share = screen if number < 3 or self._has_groups else 0.55
            if self._bank.spent + one_pass > share * budget or time.perf_counter() > self._budget.until(share):
                break
            found += self._remove(_in_blocks(self._order, f"pass {number}"), share)
        measured = found.units.unique()
        contrasts, fresh = {}, found.where(found.units < 0)
        if not self._has_groups:
            for number, share in enumerate((0.62, _SCREEN)):
                doubtful = self._may_be_largest(found)
                passes = (_in_blocks(doubtful, f"closer look {number} {again}") for again in count())
                found += self._remove((pair for each in passes for pair in each), share)
            tally = _renumbered(found)[1].tally(len(measured))
            contrasts = evidence.leaders(tally.means[:, TESTS], tally.errors()[:, TESTS])
            leading = list(dict.fromkeys(int(measured[contrast.unit]) for contrast in contrasts.values()))
            fresh = self._remove((unit, _seed("confirm", number)) for number in count() for unit in leading)
        found, fresh = _renumbered(found + fresh)[1], fresh._replace(units=torch.searchsorted(measured, fresh.units))
        tally = found.tally(len(measured))
        errors = tally.errors()
        proof = evidence.confirmed(contrasts, fresh, evidence.ceilings(tally, errors)) if contrasts else None
        findings = Findings(measured, tally, True, errors=errors, evidence=proof, by_row={"removals": tally.counts})
        findings.shared_error = _shared_error(found, tally)
        return findings

    def _by_subsets(self, probe: Removals, probed: Tally) -> Findings | None:
        """None if they are not worth their bias, or fail, or true removals disagree with them."""
        subsets = Subsets(torch.tensor([change.removed[0] for change in self._changes]))
        paired = float(probed.squares[:, TESTS].mean(1).sum() / (probed.counts - 1).clamp(min=0).sum())
        if 2 * self._count / PARTS < _WORTH_IT or self._bank.spent + 3 * PARTS > _SCREEN * self._budget.runs:
            return None
        if not self._add_rounds(subsets, _SCREEN, 1) or self._count * paired < _WORTH_IT * PARTS * subsets.variance:
            return None
        leading = drawn = probe.where(probe.units < 0)
        for screen, confirm in ((0.35, 0.45), (0.1 + _SCREEN, 1)) if self._budget.runs >= 240 else ((_SCREEN, 1),):
            if not self._add_rounds(subsets, screen) or len(subsets) < 2:
                return None
            tally = subsets.tally()
            errors = tally.errors()
            contrasts = evidence.leaders(tally.means[:, TESTS], errors[:, TESTS])
            units = list(dict.fromkeys(contrast.unit for contrast in contrasts.values()))
            # Each seed also serves one row of a uniform draw, which the probe began.
            numbers = range(len(drawn.units), len(drawn.units) + int(self._budget.runs * (confirm - screen)))
            turns = {_seed("confirm", number): self._order[(3 + number) % self._count] for number in numbers}
            found = self._remove(
                ((unit, seed) for seed, own in turns.items() for unit in dict.fromkeys([own, *units])), confirm
            )
            is_drawn = found.units == torch.tensor([turns[seed] for seed in found.seeds.tolist()], dtype=torch.int64)
            leading += found.where(torch.isin(found.units, torch.tensor(units)))
            drawn += found.where(is_drawn)
            holds, scale = evidence.agreement(tally, errors, leading, drawn)
            if not holds and confirm < 1:
                return None
        proof = evidence.confirmed(contrasts, leading, evidence.ceilings(tally, errors, scale), adds_upper=True)
        findings = _mixed(tally, errors, leading.tally(self._count), units, (probe + drawn).tally(self._count))
        findings.evidence = proof
        if not holds:
            findings.doubts.append(
                "True removals disagree with the values from subsets, which showed only once the budget was spent. "
                "The limits allow for it. For true values in every row, give a number of seeds."
            )
        return findings

    def _add_rounds(self, subsets: Subsets, share: float, most: float = math.inf) -> bool:
        """Whether they could be made. A subset may lose a category, say, where no single removal does."""
        setup, until = self._scoring.setup, self._budget.until(share)
        m, classes = len(setup.train), setup.classes.train if setup.classes else None
        end = len(subsets) + min(most, (share * self._budget.runs - self._bank.spent) // PARTS)
        size = max(1, min(_ROUNDS_AT_ONCE, int(4e5 / m)))
        while len(subsets) < end and time.perf_counter() < until:
            numbers = range(len(subsets), int(min(end, len(subsets) + size)))
            parts = [parts_of_round(number, m, classes) for number in numbers]
            rounds = [
                [Run(Change(tuple(rows.tolist()), True), _seed("subsets", number)) for rows in _members(each)]
                for number, each in zip(numbers, parts, strict=True)
            ]
            try:
                losses = self._scoring.subsets([run for runs in rounds for run in runs], until)
            except Exception as error:
                raise_if_out_of_memory(error)
                self._bank.count_a_failure()
                return False
            for each, runs in zip(parts, rounds, strict=True):
                if not all(run in losses for run in runs):
                    return bool(subsets)
                subsets.add(each, *map(torch.stack, zip(*(losses[run] for run in runs), strict=True)))
        return bool(subsets)

    def _remove(self, pairs: Iterable[tuple[int, int]], share: float = 1, until: float | None = None) -> Removals:
        """As many of these units and seeds as fit into this share of the budget."""
        limit = share * self._budget.runs
        asked = list(pairs if math.isinf(limit) else islice(pairs, int(limit)))
        runs = self._bank.affordable([Run(self._changes[unit], seed) for unit, seed in asked], limit)
        places, own, held_out, test = self._scoring.removals(runs, until or self._budget.until(share))
        units, seeds = torch.tensor(asked, dtype=torch.int64).view(-1, 2)[places].T.contiguous()
        return Removals(units, seeds, held_out, own, test)

    def _may_be_largest(self, found: Removals) -> list[int]:
        measured, found = _renumbered(found)
        tally = found.tally(len(measured))
        limits = (evidence.highest_limits(tally, tally.errors(), columns).amax(1) for columns in (TESTS, SIZE))
        ranked = torch.stack([each.argsort(descending=True, stable=True) for each in limits], 1).flatten()
        return list(dict.fromkeys(measured[ranked].tolist()))[: max(4, len(measured) // 8)]

    def _wholes_differ(self, seed: int) -> bool | None:
        for other in (seed + 1, seed + 2):
            if self._bank.spent + 2 > self._budget.runs or time.perf_counter() > self._budget.until():
                return None
            try:
                if not self._bank.repeats or self._bank.differs(self._bank.whole(other % 2**32)):
                    return True
            except Exception as error:  # it takes only the seeds that it was given, so they matter
                raise_if_out_of_memory(error)
                return True
        return False

    def _seeds_differ(self, found: Removals, tally: Tally) -> bool:
        allowed = 10 * self._bank.precision * self._scoring.largest_loss
        return self._scoring.seeds_differ or float(tally.squares[:, TESTS].max()) > len(found.units) * allowed**2

    def _doubt_of_rounding(self, tally: Tally) -> list[str]:
        rounding, usual = self._scoring.rounding, float(tally.means[:, TESTS].square().mean(1).sqrt().median())
        if rounding <= max(0.01 * usual, self._bank.precision * self._scoring.largest_loss):
            return []
        return [
            f"Rounding decides these values: this training amplifies it, so that removing nothing changes a loss by "
            f"{rounding:.2g}, and removing a row by {usual:.2g}. seeds='auto' tells the rows' effects from that noise."
        ]


def _members(parts: Tensor) -> list[Tensor]:
    return [(parts == part).nonzero()[:, 0] for part in range(PARTS)]


def _in_blocks(units: Sequence[int], purpose: str) -> Iterator[tuple[int, int]]:
    return ((unit, _seed(purpose, place // _BLOCK)) for place, unit in enumerate(units))


def _renumbered(found: Removals) -> tuple[Tensor, Removals]:
    measured, places = found.units.unique(return_inverse=True)
    return measured, found._replace(units=places)


def _signal_over_noise(tally: Tally) -> float:
    repeated = tally.counts > 1
    signal, noise = tally.means[repeated, TESTS].square().sum(1), tally.squares[repeated, TESTS].sum(1)
    counts = tally.counts[repeated]
    excess = (signal * (counts - 1) / noise - 1 / counts).nan_to_num(math.inf)
    return float(excess.median()) if len(excess) else math.inf


def _shared_error(found: Removals, tally: Tally) -> tuple[float, int] | None:
    """Rows that share a run on all the rows share its luck, so each seed counts as one draw."""
    counts = tally.counts[found.units]
    luck = (found.own - tally.means[found.units, OWN]) / (counts * (counts - 1)).clamp(min=1).sqrt() / len(tally.counts)
    seeds, places = found.seeds[counts > 1].unique(return_inverse=True)
    by_seed = luck.new_zeros(len(seeds)).index_add_(0, places, luck[counts > 1])
    return (float(by_seed.norm()), len(seeds) - 1) if len(seeds) > 1 else None


def _mixed(tally: Tally, errors: Tensor, leading: Tally, units: list[int], drawn: Tally) -> Findings:
    """The subsets' values, with those of true removals for the rows that were confirmed."""
    units = [unit for unit in units if leading.counts[unit] > 1]
    by_row = {"removals": torch.zeros_like(tally.counts), "subsets_own": tally.means[:, OWN].clone()}
    by_row["drawn_own"] = drawn.means[:, OWN].where(drawn.counts > 0, math.nan)
    by_row["drawn_errors"] = drawn.errors()[:, OWN].where(drawn.counts > 0, math.nan)
    by_row["removals"][units], errors[units] = leading.counts[units], leading.errors()[units]
    for mixed, true in zip(tally, leading, strict=True):
        mixed[units] = true[units]
    method = "random subsets, with true reruns of the leading rows"
    return Findings(torch.arange(len(errors)), tally, True, method, errors=errors, by_row=by_row)


def _doubt_of_the_largest(changes: Tensor, values: Tensor) -> list[str]:
    """A seed's distance from the mean holds no signal, and over the root of seeds - 1 it varies as the mean does."""
    noise = sum(float((each - values).abs().max()) for each in changes) / len(changes) / (len(changes) - 1) ** 0.5
    if (share := noise / max(float(values.abs().max()), 1e-300)) <= 0.5:
        return []
    return [
        f"The largest change is mostly noise: differences between seeds alone would give {min(share, 1):.0%} of it. "
        f"Read the limits of constants(). Halving the noise takes {4 * len(changes)} seeds, or less with seeds='auto'."
    ]
