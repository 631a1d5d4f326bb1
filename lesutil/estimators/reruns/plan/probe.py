"""The *probe*, which is the first two stages: do seeds matter, and if so, how noisy is a pair of runs?"""

from lesutil.estimators.reruns.plan.sampler import Pair, Sampler, seed_for
from lesutil.estimators.reruns.plan.tally import TESTS, Removals
from lesutil.results.facts import Randomness

PROBED_UNITS = 3  # the first in the sampler's order
_UNITS_BY_SEED = (2, 2, 1)  # how many the first look removes with each seed: the reference's, and two others
PROBE_RUNS = sum(_UNITS_BY_SEED) + 2  # with the two other seeds' runs on all the rows
SPARE_RUNS = PROBE_RUNS - _UNITS_BY_SEED[0]  # those that give no value, if seeds make no difference
FEWEST_RUNS = PROBE_RUNS + 3  # with the reference, and up to two sentinels
_NOISE_SHARE = 0.5  # of the budget, at most, for the look at the noise
_ROUNDINGS = 10  # by which a change may differ between seeds that make no difference


def first_look(sampler: Sampler) -> tuple[Removals, Randomness]:
    """Remove two units with several seeds, and see whether the seeds make a difference."""
    pairs = _first_pairs(sampler)
    found = sampler.remove(pairs)
    if found.size < len(pairs):
        return found, Randomness.NOT_TRIED
    return found, Randomness.of(seeds_differ(sampler, found))


def look_at_the_noise(sampler: Sampler, found: Removals) -> Removals:
    """Complete three units times three seeds, with four more removals."""
    first = _first_pairs(sampler)
    every = (Pair(unit, seed) for seed in _seeds(sampler) for unit in sampler.order[:PROBED_UNITS])
    return Removals.joined(found, sampler.remove((pair for pair in every if pair not in first), _NOISE_SHARE))


def seeds_differ(sampler: Sampler, found: Removals) -> bool:
    """Whether the runs on all the rows, or these removals, differ between seeds by more than rounding."""
    if sampler.bank.algorithm.removes_at_random or sampler.scoring.seeds_differ:
        return True
    allowed = _ROUNDINGS * sampler.bank.sentinels.precision * sampler.scoring.largest_loss
    return float(found.tally().squares[:, TESTS].max()) > found.size * allowed**2


def _seeds(sampler: Sampler) -> list[int]:
    return [sampler.bank.seed, seed_for("probe", 1), seed_for("probe", 2)]


def _first_pairs(sampler: Sampler) -> list[Pair]:
    by_seed = zip(_seeds(sampler), _UNITS_BY_SEED, strict=True)
    return [Pair(unit, seed) for seed, count in by_seed for unit in sampler.order[:count]]
