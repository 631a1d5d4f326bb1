"""The stage of subsets: where a pair of runs is mostly noise, rounds of folds measure all the rows at once.

They have a bias, since a row may matter otherwise among nine tenths of the rows. So true removals, of the rows that
lead and of random ones, confirm them. If those disagree early, the stage gives way to pairs.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.base.errors import warn_of_doubt
from lesutil.estimators.reruns.plan import evidence
from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.pairs import SCREEN
from lesutil.estimators.reruns.plan.probe import PROBED_UNITS
from lesutil.estimators.reruns.plan.rounds import FOLDS, Rounds, add_rounds
from lesutil.estimators.reruns.plan.sampler import Pair, Sampler, seed_for
from lesutil.estimators.reruns.plan.tally import BORROWED, TESTS, Estimates, Removals
from lesutil.results.facts import Design, Randomness

_WORTH_IT = 5  # times fewer runs than pairs would take, for which the bias is risked
_FEWEST_UNITS = 25  # a round costs ten runs, so it cannot save that much on fewer
_FEWEST_ROUNDS = 3  # that must fit into the screen


class Step(NamedTuple):
    """Shares of the budget, each counted from the start of the call."""

    rounds_end: float
    removals_end: float


_ONE_STEP = (Step(rounds_end=SCREEN, removals_end=1),)
# A larger budget checks the subsets early, while enough is left for pairs. That check takes 10%, and the rounds
# still get the whole screen, in two halves.
_TWO_STEPS = (Step(rounds_end=0.35, removals_end=0.45), Step(rounds_end=SCREEN + 0.1, removals_end=1))
_FEWEST_FOR_TWO_STEPS = 240  # runs


def try_one_round(sampler: Sampler, probe: Removals, rounds: Rounds) -> bool:
    """Make one round, and say whether rounds would take far fewer runs than pairs, for the same noise."""
    if sampler.count < _FEWEST_UNITS or sampler.runs_left(SCREEN) < _FEWEST_ROUNDS * FOLDS:
        return False
    if not add_rounds(sampler, rounds, SCREEN, until_there_are=1):
        return False
    pool = probe.tally().pool
    variance_of_a_pair = float(pool.squares[TESTS].mean()) / pool.degrees
    variance_of_a_round = float(rounds.variances.mean())
    # To reach a given noise, each way takes its variance times the runs that give every unit one draw.
    return sampler.count * variance_of_a_pair >= _WORTH_IT * FOLDS * variance_of_a_round


def by_subsets(sampler: Sampler, probe: Removals, rounds: Rounds) -> Findings | None:
    """None if a run on a subset fails, or if true removals disagree while there is still budget for pairs."""
    leading, drawn = sampler.nothing(), sampler.nothing()
    for step in _TWO_STEPS if sampler.budget.runs >= _FEWEST_FOR_TWO_STEPS else _ONE_STEP:
        if not add_rounds(sampler, rounds, step.rounds_end) or len(rounds) < 2:
            return None
        estimates_of, shortlist = _screened(rounds)
        contrasts = evidence.leaders(shortlist.units, shortlist.means[:, TESTS], shortlist.errors[:, TESTS])
        leaders = evidence.units_of(contrasts)
        more_leading, more_drawn = _true_removals(sampler, step, leaders, seeds_used=drawn.size)
        leading, drawn = Removals.joined(leading, more_leading), Removals.joined(drawn, more_drawn)
        agreement = evidence.agreement(estimates_of, contrasts, leading, drawn, sampler.count)
        if not agreement.holds and step.removals_end < 1:
            return None

    if not agreement.holds:
        warn_of_doubt(
            "True removals disagree with the values from subsets, which showed only once the budget was spent. "
            "The limits allow for it. For true values in every row, give a number of seeds."
        )
    removed = _repeated(leading, leaders)
    ceilings = evidence.ceilings(shortlist, agreement.scale)
    return Findings(
        units=torch.arange(sampler.count),
        estimates_of=lambda units: estimates_of(units).overridden_by(removed),
        randomness=Randomness.SEEDS_MATTER,
        has_errors=True,
        design=Design.SUBSETS,
        evidence=evidence.confirmed(contrasts, leading, ceilings, adds_upper=True),
        removed=removed,
        drawn=Removals.joined(probe, drawn).tally().estimates(),
        subsets_own=rounds.own_changes,
    )


def _screened(rounds: Rounds) -> tuple[Callable[[Tensor], Estimates], Estimates]:
    """A way to get any units' estimates, and those of the units that may decide a constant."""
    pool = rounds.pool()

    def estimates_of(units: Tensor) -> Estimates:
        return rounds.tally(units).estimates(pool)

    shortlist = [evidence.shortlist(tally.estimates(pool)) for tally in rounds.tallies()]
    return estimates_of, estimates_of(torch.cat(shortlist))


def _true_removals(sampler: Sampler, step: Step, leaders: list[int], seeds_used: int) -> tuple[Removals, Removals]:
    """With each new seed, remove the leaders and the next unit of the uniform draw that the probe began.

    There is a leader for M_beta and one for B. With its run on all the rows a seed takes four runs, or fewer if the
    two leaders are one unit, or the drawn unit is a leader. Returns the leaders' removals, and the drawn units'.
    A drawn leader's is in both.
    """
    most_seeds = int(sampler.budget.runs * (step.removals_end - step.rounds_end))  # ample: `remove` keeps the budget
    drawn_by_seed = {
        seed_for("confirm", number): sampler.order[(PROBED_UNITS + number) % sampler.count]
        for number in range(seeds_used, seeds_used + most_seeds)
    }

    def pairs() -> Iterator[Pair]:
        for seed, drawn in drawn_by_seed.items():
            yield Pair(drawn, seed)
            yield from (Pair(leader, seed) for leader in leaders if leader != drawn)

    found = sampler.remove(pairs(), step.removals_end)  # the budget may end within a seed
    drawn_units = torch.tensor([drawn_by_seed[seed] for seed in found.seeds.tolist()], dtype=torch.int64)
    is_leader = torch.isin(found.units, torch.tensor(leaders))
    is_drawn = found.units == drawn_units
    return found.where(is_leader), found.where(is_drawn)


def _repeated(leading: Removals, leaders: list[int]) -> Estimates:
    """The estimates of the final leaders that were removed more than once."""
    estimates = leading.tally().estimates()
    is_kept = torch.isin(estimates.units, torch.tensor(leaders)) & (estimates.counts > 1)
    kept = estimates.of(estimates.units[is_kept])
    return kept._replace(degrees=kept.counts - 1 + BORROWED)
