"""The plan for `seeds="auto"`: which stage follows which. It never sees how a run is made.

| Stage            | When                                                     | File       |
|------------------|----------------------------------------------------------|------------|
| first look       | always. It takes 7 runs                                  | probe.py   |
| each unit once   | seeds make no difference. This ends the plan             | here       |
| look at noise    | seeds matter. It takes 4 runs                            | probe.py   |
| a trial round    | a pair is mostly noise. It takes 10 runs                 | subsets.py |
| subsets          | the trial shows that they save enough runs. Rounds of    | subsets.py |
|                  | ten runs take turns with true removals, in the steps     |            |
|                  | listed there. This ends the plan, unless they disagree   |            |
| one round        | the budget cannot give every row a pair                  | tenths.py  |
| pairs            | with whatever budget is left                             | pairs.py   |

`sampler.py` says what a unit and a pair are, and `rounds.py` what a round is. Groups get no rounds.

Without a limit of time, the runs follow from the inputs and the budget alone, so serial, parallel and resumed calls
agree. Each seed is named for its purpose, and each stage goes through a fixed list, so a larger budget asks again for
the runs of a smaller one. Two runs are counted before any stage begins: the reference run, and the sentinel that
repeats it at the very end (bank/sentinels.py). A `Loop` counts a third, which checks its wrapping of the data.
Only a `Training` makes runs side by side.
"""

from dataclasses import replace

from lesutil.estimators.reruns.plan import pairs, probe, subsets, tenths
from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.rounds import FOLDS, Rounds, add_rounds
from lesutil.estimators.reruns.plan.sampler import Pair, Sampler
from lesutil.estimators.reruns.plan.tally import Removals
from lesutil.results.facts import Randomness

MOSTLY_NOISE = 0.5  # a pair's signal over its noise, below which subsets are tried


def with_planned_seeds(sampler: Sampler) -> Findings:
    if sampler.has_groups or sampler.runs_left() < probe.PROBE_RUNS + FOLDS:  # then no round can come to the rescue
        sampler.warn_unless_it_covers(runs_a_unit=1, other_runs=probe.SPARE_RUNS)
    found, randomness = probe.first_look(sampler)
    if randomness is not Randomness.SEEDS_MATTER:
        return _each_unit_once(sampler, found, randomness)

    sampler.bank.bar.total = int(sampler.budget.runs)
    found = probe.look_at_the_noise(sampler, found)
    signal = found.tally().signal_over_noise()
    if sampler.has_groups:
        return replace(pairs.by_pairs(sampler, found), signal=signal)
    findings = _rows_when_seeds_matter(sampler, found, is_mostly_noise=signal < MOSTLY_NOISE)
    return replace(findings, signal=signal)


def _each_unit_once(sampler: Sampler, found: Removals, randomness: Randomness) -> Findings:
    seed = sampler.bank.seed
    found = found.where(found.seeds == seed)
    sampler.warn_unless_it_covers(runs_a_unit=1, units_done=found.size)
    others = sampler.remove(Pair(unit, seed) for unit in sampler.order[found.size :])
    estimates = Removals.joined(found, others).tally().plain_estimates()
    return Findings(
        units=estimates.units, estimates_of=estimates.of, randomness=randomness, has_errors=False, seeds=[seed]
    )


def _rows_when_seeds_matter(sampler: Sampler, found: Removals, *, is_mostly_noise: bool) -> Findings:
    rounds = Rounds(sampler.rows)
    if is_mostly_noise and subsets.try_one_round(sampler, found, rounds):
        findings = subsets.by_subsets(sampler, found, rounds)
        if findings is not None:
            return findings

    reaches_every_row = pairs.runs_to_reach_every_unit(sampler) <= min(sampler.runs_left(), sampler.runs_in_time())
    has_a_round = False
    if not reaches_every_row:
        has_a_round = add_rounds(sampler, rounds, share=1, until_there_are=1)
        if not has_a_round:
            sampler.warn_unless_it_covers(runs_a_unit=1 / pairs.SCREEN)
    findings = pairs.by_pairs(sampler, found)
    if has_a_round and len(findings.units) < sampler.count:
        return tenths.with_every_row(findings, rounds, sampler.count)
    return findings
