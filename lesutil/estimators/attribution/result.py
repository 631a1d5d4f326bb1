"""From the prediction, and the runs' own losses, to the result that the caller gets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lesutil.bank.bank import Made
from lesutil.bank.scoring import Scoring
from lesutil.estimators.attribution.calibration import FOLDS
from lesutil.estimators.attribution.ensemble import Predicted
from lesutil.estimators.attribution.networks import Counted, Networks
from lesutil.estimators.core import facts_of, with_setup
from lesutil.inputs.setup import glimpse
from lesutil.results.attribution import Attribution
from lesutil.results.contents import ByRow, Contents, Details
from lesutil.results.facts import Design, Facts, Fit, Kind, Randomness, Reruns
from lesutil.results.matrix import Block, Matrix

_NUMBERS_AT_ONCE = 2**18  # so that the sum over the runs stays in the processor's cache


class _OwnLosses(NamedTuple):
    held_out: Tensor
    change: Tensor  # the loss in the runs with the row, less that


def result_from(
    scoring: Scoring, networks: Networks, made: Sequence[Made], folds: Tensor, predicted: Predicted
) -> Attribution:
    setup, algorithm, rows = scoring.setup, scoring.bank.algorithm, scoring.setup.rows
    own, fit = _own_losses(scoring, made, folds), scoring.fit()
    scoring.note_held_out(made)
    details = Details(
        train_variance=fit.pop("train_variance"), start=glimpse(algorithm.start()), calibration=predicted.calibration
    )
    reruns = Reruns(design=Design.PREDICTED, runs=scoring.bank.spent, randomness=Randomness.SEEDS_MATTER)
    facts = Facts(
        kind=Kind.ATTRIBUTE,
        method=f"predicted from {len(made):,} networks, each trained without a tenth of the rows",
        trained=_in_words(networks.counted),
        reruns=reruns,
        fit=Fit(**fit),
        others={"damping": predicted.damping},
        **facts_of(setup),
    )
    contents = Contents(
        matrix=_values(networks, predicted, rows),
        rows=rows,
        facts=facts,
        known_by_row=ByRow(
            self_values=own.change[rows],
            held_out_losses=own.held_out[rows],
            unclipped_held_out=scoring.unclipped_held_out(rows),
        ),
        details=details,
        predictions=scoring.predictions(),
    )
    return Attribution(with_setup(contents, setup))


def _values(networks: Networks, predicted: Predicted, rows: Tensor) -> Matrix:
    tests, slope = predicted.changes.shape[1], max(predicted.calibration.slope, 0)
    some_rows = rows.split(max(1, _NUMBERS_AT_ONCE // tests))
    changes = (slope * predicted.changes[some].double() for some in some_rows)
    matrix = Matrix((len(rows), tests), lambda: (Block(networks.link.changes_in_loss(each)) for each in changes))
    matrix.whole()
    return matrix


def _own_losses(scoring: Scoring, made: Sequence[Made], folds: Tensor) -> _OwnLosses:
    losses = torch.stack([scoring.train_losses(each.outputs) for each in made]).unflatten(0, (-1, FOLDS))
    held_out = losses.gather(1, folds[:, None]).mean((0, 1))
    with_it = (FOLDS * losses.mean((0, 1)) - held_out) / (FOLDS - 1)
    return _OwnLosses(held_out, with_it - held_out)


def _in_words(counted: Counted) -> str:
    if counted.parameters == counted.of_all:
        return f"all {counted.of_all:,} parameters"
    words = f"the {counted.parameters:,} of {counted.of_all:,} parameters that the training moves"
    return f"{words}, without {', '.join(counted.left_out)}" if counted.left_out else words
