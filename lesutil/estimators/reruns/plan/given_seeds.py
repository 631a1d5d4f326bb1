"""With `seeds=` given there is nothing to plan: each unit gets a pair for each seed, as far as the budget goes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lesutil.algorithms.algorithm import NotMadeAlike
from lesutil.base.errors import raise_if_out_of_memory, warn_of_doubt
from lesutil.estimators.reruns.plan import evidence
from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.probe import seeds_differ
from lesutil.estimators.reruns.plan.sampler import UNITS_A_SEED, Pair, Sampler
from lesutil.estimators.reruns.plan.tally import TESTS, Removals
from lesutil.results.facts import Randomness

_OTHER_SEEDS = 2  # that are tried on all the rows, to see whether a single seed matters
_MOSTLY = 0.5  # of the largest change
_HARMLESS_ROUNDING = 0.01  # of a typical change


def with_given_seeds(sampler: Sampler, seeds: Sequence[int]) -> Findings:
    randomness = _whether_it_matters(sampler, seeds[0]) if len(seeds) == 1 else None
    found = _equal_pairs(sampler, seeds)
    tally = found.tally()
    findings = Findings(
        units=tally.units,
        estimates_of=tally.plain_estimates().of,
        randomness=randomness or Randomness.of(seeds_differ(sampler, found)),
        has_errors=len(seeds) > 1,
        seeds=seeds,
    )
    if len(seeds) > 1 and findings.randomness is Randomness.SEEDS_MATTER:
        changes = _by_seed(found, seeds)
        _doubt_a_noisy_maximum(changes, tally.means[:, TESTS])
        findings = replace(
            findings,
            evidence=evidence.from_equal_seeds(changes, tally.estimates()),
            shared_error=found.shared_error(tally),
            signal=tally.signal_over_noise(),
        )
    _doubt_amplified_rounding(sampler, tally.means[:, TESTS])
    return findings


def _whether_it_matters(sampler: Sampler, seed: int) -> Randomness:
    """Compare the run on all the rows with those of the next seeds."""
    bank = sampler.bank
    if bank.algorithm.removes_at_random:
        return Randomness.SEEDS_MATTER
    for other in range(seed + 1, seed + 1 + _OTHER_SEEDS):
        if sampler.runs_left() < 2 or not sampler.budget.has_time():  # one is kept for a removal
            return Randomness.NOT_TRIED
        try:
            if not bank.sentinels.repeats or bank.sentinels.differs(bank.whole(other % 2**32)):
                return Randomness.SEEDS_MATTER
        except NotMadeAlike:
            raise
        except Exception as error:  # it takes only the seeds that it was given, so they matter
            raise_if_out_of_memory(error)
            return Randomness.SEEDS_MATTER
    return Randomness.NONE


def _equal_pairs(sampler: Sampler, seeds: Sequence[int]) -> Removals:
    """Those of the units that got all their seeds."""
    other_wholes = len(seeds) - 1
    sampler.warn_unless_it_covers(len(seeds), other_wholes)
    affordable = max(1, (sampler.runs_left() - other_wholes) / len(seeds))
    units = sampler.order[: int(min(sampler.count, affordable))]

    def pairs(some: Sequence[int]) -> list[Pair]:
        return [Pair(unit, seed) for seed in seeds for unit in some]

    if not sampler.budget.is_timed:
        return sampler.remove(pairs(sorted(units)))
    # A few units at a time, so that those begun are finished. The first one always is.
    parts = [sampler.remove(pairs(units[:1]), deadline=math.inf)]
    size = len(units) if len(seeds) == 1 else max(UNITS_A_SEED, sampler.bank.algorithm.width(one_seed=True) - 1)
    for start in range(1, len(units), size):
        parts.append(sampler.remove(pairs(units[start : start + size])))
        if not parts[-1].size:
            break
    found = Removals.joined(*parts)
    return found.where(found.units.bincount()[found.units] == len(seeds))


def _by_seed(found: Removals, seeds: Sequence[int]) -> Tensor:
    """The changes as seeds x units x test points."""
    places = {seed: place for place, seed in enumerate(seeds)}
    seed_places = torch.tensor([places[seed] for seed in found.seeds.tolist()])
    order = (seed_places * (found.units.max() + 1) + found.units).argsort()
    is_in_order = torch.equal(order, torch.arange(found.size))  # then no copy is needed
    return (found.test if is_in_order else found.test[order]).unflatten(0, (len(seeds), -1))


def _doubt_a_noisy_maximum(changes: Tensor, values: Tensor) -> None:
    """A seed's distance from the mean holds no signal, and over the root of seeds - 1 it varies as the mean does."""
    seeds = len(changes)
    largest_distance = sum(float((each - values).abs().max()) for each in changes) / seeds
    share = largest_distance / (seeds - 1) ** 0.5 / max(float(values.abs().max()), 1e-300)
    if share > _MOSTLY:
        warn_of_doubt(
            f"The largest change is mostly noise: differences between seeds alone would give {min(share, 1):.0%} of "
            f"it. Read the limits of constants(). Halving the noise takes {4 * seeds} seeds, or less with seeds='auto'."
        )


def _doubt_amplified_rounding(sampler: Sampler, values: Tensor) -> None:
    rounding, usual = sampler.scoring.rounding, float(values.square().mean(1).sqrt().median())
    if rounding > max(_HARMLESS_ROUNDING * usual, sampler.bank.sentinels.precision * sampler.scoring.largest_loss):
        warn_of_doubt(
            f"Rounding decides these values: this training amplifies it, so that removing nothing changes a loss by "
            f"{rounding:.2g}, and removing a row by {usual:.2g}. seeds='auto' tells the rows' effects from that noise."
        )
