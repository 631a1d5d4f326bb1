"""For a budget that cannot remove every row: one round of folds still gives each row a held-out loss.

That is ten-fold cross-validation, which finds wrong labels well. Its values at the test points are nearly all noise.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.rounds import FOLDS, Rounds, folds_of_round, runs_of_round
from lesutil.estimators.reruns.plan.sampler import Sampler, seed_for
from lesutil.estimators.reruns.plan.tally import EFFECT, EVERY_COLUMN, HELD_OUT, OWN, SINGLES, SIZE, TESTS, Estimates
from lesutil.results.facts import Design, Randomness

_FEWEST_FOR_A_DRAW = 10  # rows that were removed alone, to give D and the gap. With fewer, the folds give the gap


def only_folds(sampler: Sampler) -> Findings:
    """One round and no other run, for a caller who wants the held-out losses alone."""
    setup = sampler.scoring.setup
    folds = folds_of_round(0, len(setup.train), setup.classes.train if setup.classes else None)
    runs = runs_of_round(folds, seed_for("subsets", 0))
    losses = sampler.scoring.subsets(runs, math.inf)
    rounds = Rounds(sampler.rows)
    train_losses = torch.stack([losses[run].train for run in runs])
    test_losses = torch.stack([losses[run].test for run in runs])
    rounds.add(folds, train_losses, test_losses)

    numbers, lines = train_losses.new_empty(0), train_losses.new_empty(0, TESTS.start + len(setup.test))
    removed = Estimates(numbers.long(), numbers, lines, lines, numbers, numbers)
    no_pairs = Findings(
        units=removed.units,
        estimates_of=removed.of,
        randomness=Randomness.NOT_TRIED,
        has_errors=True,
        evidence={},
        removed=removed,
    )
    return with_every_row(no_pairs, rounds, sampler.count)


def with_every_row(pairs: Findings, rounds: Rounds, count: int) -> Findings:
    """Add the units that the pairs did not reach. The constants still rest on the pairs alone."""
    removed = pairs.removed
    assert removed is not None and pairs.evidence is not None
    errors = _errors(rounds)

    def estimates_of(units: Tensor, columns: slice = EVERY_COLUMN) -> Estimates:
        means = rounds.means(units, columns)
        counts = torch.full((len(units),), len(rounds), dtype=torch.float64)
        degrees, variances = torch.full_like(counts, FOLDS - 1), torch.full_like(counts, torch.nan)
        folds = Estimates(units, counts, means, errors[columns].expand_as(means), degrees, variances)
        return folds.overridden_by(removed.in_columns(columns))

    # Rows that no pair reached have no upper limit, and a constant that no fresh run confirmed is not known.
    confirmed = {name: each._replace(upper=[]) for name, each in pairs.evidence.items() if each.lower}
    is_a_draw = len(removed.units) >= _FEWEST_FOR_A_DRAW
    return replace(
        pairs,
        units=torch.arange(count),
        estimates_of=estimates_of,
        singles=estimates_of(torch.arange(count), SINGLES),
        design=Design.FOLDS,
        evidence=confirmed or None,
        shared_error=None,
        drawn=removed if is_a_draw else None,
        subsets_own=rounds.own_changes,
    )


def _errors(rounds: Rounds) -> Tensor:
    """One round cannot tell a row's noise from its effect, so the whole spread between folds is taken as noise."""
    errors = torch.empty(TESTS.start + len(rounds.variances), dtype=torch.float64)
    errors[TESTS] = rounds.variances.sqrt()
    errors[[EFFECT, SIZE]] = errors[TESTS].mean()  # as if a row's values all erred together
    errors[[HELD_OUT, OWN]] = rounds.own_changes.std()
    return errors
