"""The stage of pairs: true removals of every unit, more of those that may be the largest, and fresh ones to confirm.

The first 70% of the budget *screens*: it finds the likely maxima, and gives the upper limits. The rest *confirms* them
with new seeds, which gives the estimates and the lower limits. Groups have no constants, and only screen.
"""

from itertools import count

import torch

from lesutil.estimators.reruns.plan import evidence
from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.probe import PROBED_UNITS
from lesutil.estimators.reruns.plan.sampler import Pair, Sampler, in_blocks, seed_for
from lesutil.estimators.reruns.plan.tally import SIZE, TESTS, Removals
from lesutil.results.facts import Randomness

# Shares of the budget, each counted from the start of the call.
SCREEN = 0.7
_LATE_PASSES_END = 0.55  # a pass after the third must fit below this, so that the closer looks have room
_CLOSER_LOOKS_END = (0.62, SCREEN)  # two looks, each at the units that lead after the one before
_EARLY_PASSES = 3
# To reach every unit, the first pass may go past the screen. It must leave this share, and so many runs, to confirm.
_KEPT_TO_CONFIRM, _FEWEST_TO_CONFIRM = 0.1, 6
_LOOKED_AT_ONE_IN, _FEWEST_LOOKED_AT = 8, 4  # of the units


def runs_to_reach_every_unit(sampler: Sampler) -> float:
    """The runs that give a pair to each unit that the probe lacks, plus the fewest that must be kept to confirm."""
    kept = 0 if sampler.has_groups else max(_FEWEST_TO_CONFIRM, _KEPT_TO_CONFIRM * sampler.budget.runs)
    return sampler.runs_of_a_pass - PROBED_UNITS + kept


def by_pairs(sampler: Sampler, probe: Removals) -> Findings:
    found = _passes(sampler, probe)
    contrasts: dict[str, evidence.Contrast] = {}
    fresh = sampler.nothing()
    if not sampler.has_groups:
        found = _closer_looks(sampler, found)
        screened = found.tally().estimates()
        contrasts = evidence.leaders(screened.units, screened.means[:, TESTS], screened.errors[:, TESTS])
        leading = evidence.units_of(contrasts)
        fresh = sampler.remove(Pair(unit, seed_for("confirm", number)) for number in count() for unit in leading)

    found = Removals.joined(found, fresh)
    tally = found.tally()
    estimates = tally.estimates()
    return Findings(
        units=tally.units,
        estimates_of=estimates.of,
        randomness=Randomness.SEEDS_MATTER,
        has_errors=True,
        evidence=evidence.confirmed(contrasts, fresh, evidence.ceilings(estimates)) if contrasts else None,
        shared_error=found.shared_error(tally),
        removed=estimates,
    )


def _passes(sampler: Sampler, probe: Removals) -> Removals:
    """Give one pair to each unit that the probe lacks. Then pass over all, as often as a whole pass fits."""
    screen = 1 if sampler.has_groups else SCREEN
    probed = set(probe.units.tolist())
    unseen = [unit for unit in sampler.order if unit not in probed]
    share = 1 if runs_to_reach_every_unit(sampler) <= sampler.runs_left() else screen
    found = [probe, sampler.remove(in_blocks(unseen, "pass 0"), share, sampler.budget.deadline(screen))]
    for number in count(1):
        share = screen if number < _EARLY_PASSES or sampler.has_groups else _LATE_PASSES_END
        if sampler.runs_of_a_pass > sampler.runs_left(share) or not sampler.budget.has_time(share):
            break
        found.append(sampler.remove(in_blocks(sampler.order, f"pass {number}"), share))
    return Removals.joined(*found)


def _closer_looks(sampler: Sampler, found: Removals) -> Removals:
    """Spend what is left of the screen on the units whose upper limits are highest."""
    for number, share in enumerate(_CLOSER_LOOKS_END):
        units = _may_be_largest(found)
        passes = (in_blocks(units, f"closer look {number} {again}") for again in count())
        found = Removals.joined(found, sampler.remove((pair for each in passes for pair in each), share))
    return found


def _may_be_largest(found: Removals) -> list[int]:
    """Take in turn the units that lead for M_beta, and for B."""
    estimates = found.tally().estimates()
    limits = [evidence.highest_limits(estimates, columns).amax(1) for columns in (TESTS, SIZE)]
    in_turn = torch.stack([each.argsort(descending=True, stable=True) for each in limits], 1).flatten()
    ranked = list(dict.fromkeys(estimates.units[in_turn].tolist()))
    return ranked[: max(_FEWEST_LOOKED_AT, len(ranked) // _LOOKED_AT_ONE_IN)]
