"""From a plan's findings to the result that the caller gets."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lesutil.bank.scoring import Scoring
from lesutil.base.device import workspace
from lesutil.estimators.core import facts_of, with_setup
from lesutil.estimators.reruns.plan.findings import Findings
from lesutil.estimators.reruns.plan.stages import MOSTLY_NOISE
from lesutil.estimators.reruns.plan.tally import EFFECT, HELD_OUT, NUMBERS_AT_ONCE, OWN, SINGLES, TESTS, Estimates
from lesutil.estimators.reruns.units import Units
from lesutil.inputs.setup import glimpse
from lesutil.results.contents import ByRow, Contents, Details
from lesutil.results.facts import Design, Facts, Fit, Kind, Noise, Reruns, Sample
from lesutil.results.groups import LeaveGroupsOut
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import CACHED_NUMBERS, Block, Matrix, is_small, require_room
from lesutil.results.names import Names

_LARGELY_NOISE, _SOME_NOISE = 2, 20  # of a pair's signal over its noise, as mean squares
_METHODS = {
    Design.REMOVALS: "true reruns",
    Design.SUBSETS: "random subsets, with true reruns of the leading rows",
    Design.FOLDS: "ten folds, with true reruns of a few rows",
}


class _Lines(NamedTuple):
    """What is known of the result's lines."""

    singles: Estimates  # the columns before the test points
    mean_square: float  # of the values, less what noise adds
    values: Matrix
    errors: Matrix | None


def result_from(scoring: Scoring, findings: Findings, units: Units) -> Any:
    """A `LeaveOneOut`, or a `LeaveGroupsOut` if the units are groups."""
    lines = units.lines_among(findings.units)
    measured, tests = units.unit_of_line[lines], len(scoring.setup.test)
    is_uniform = scoring.setup.uniform_rows and units.groups is None
    setup = replace(scoring.setup, rows=units.rows[lines], uniform_rows=is_uniform)
    algorithm, fit = scoring.bank.algorithm, scoring.fit(findings.seeds)
    gather = _of_folds if findings.design is Design.FOLDS else _in_one_pass
    singles, mean_square, values, errors = gather(findings, measured, tests)
    details = Details(
        train_variance=fit.pop("train_variance"),
        mean_square=mean_square,
        evidence=findings.evidence,
        start=glimpse(algorithm.start()),
        shared_error=findings.shared_error,
    )
    facts = Facts(
        kind=Kind.RERUN,
        method=_method(findings),
        trained=algorithm.trained,
        reruns=_reruns(scoring, findings, units),
        fit=Fit(**fit),
        others=algorithm.facts(),
        **facts_of(setup),
    )
    contents = Contents(
        matrix=values,
        errors=errors,
        rows=setup.rows,
        facts=facts,
        known_by_row=_by_row(singles, findings),
        details=details,
        predictions=scoring.predictions(),
        groups=None if units.groups is None else Names.of(units.groups, lines.tolist()),
    )
    if units.groups is not None:
        return LeaveGroupsOut(with_setup(contents, setup))
    by_row = replace(contents.known_by_row, unclipped_held_out=scoring.unclipped_held_out(setup.rows))
    return LeaveOneOut(with_setup(replace(contents, known_by_row=by_row), setup))


def _method(findings: Findings) -> str:
    has_no_removal = findings.removed is not None and len(findings.removed.units) == 0
    return "ten folds" if has_no_removal and findings.design is Design.FOLDS else _METHODS[findings.design]


def _blocks(findings: Findings, units: Tensor, tests: int) -> Iterator[Estimates]:
    # Small blocks stay in the cache. But each block goes through every run of the subsets, which may be thousands.
    at_once = NUMBERS_AT_ONCE if findings.design is Design.SUBSETS else CACHED_NUMBERS
    return map(findings.estimates_of, units.split(max(1, at_once // tests)))


def _made_for_each_use(findings: Findings, units: Tensor, tests: int) -> tuple[Matrix, Matrix | None]:
    def blocks(part: str) -> Iterator[Block]:
        return (Block(getattr(block, part)[:, TESTS]) for block in _blocks(findings, units, tests))

    shape = len(units), tests
    values = Matrix(shape, partial(blocks, "means"))
    return values, Matrix(shape, partial(blocks, "errors")) if findings.has_errors else None


def _of_folds(findings: Findings, units: Tensor, tests: int) -> _Lines:
    """The values are mostly ten lines repeated, and few callers want them. So none is made until it is used."""
    assert findings.singles is not None and findings.removed is not None
    singles = findings.singles.of(units)
    truly_removed = findings.removed.of(units[torch.isin(units, findings.removed.units)])
    _, mean_square = _gathered([truly_removed])
    return _Lines(singles, mean_square, *_made_for_each_use(findings, units, tests))


def _in_one_pass(findings: Findings, units: Tensor, tests: int) -> _Lines:
    """Values from subsets are far more numbers than their runs gave. If they are many, each use makes them anew."""
    shape = len(units), tests
    if findings.design is Design.SUBSETS and not is_small(*shape):
        singles, mean_square = _gathered(_blocks(findings, units, tests))
        return _Lines(singles, mean_square, *_made_for_each_use(findings, units, tests))

    require_room(shape)
    values = workspace(*shape, device=torch.device("cpu"))
    errors = workspace(*shape, device=torch.device("cpu")) if findings.has_errors else None

    def filling() -> Iterator[Estimates]:
        done = 0
        for block in _blocks(findings, units, tests):
            lines = slice(done, done + len(block.units))
            values[lines] = block.means[:, TESTS]
            if errors is not None:
                errors[lines] = block.errors[:, TESTS]
            done = lines.stop
            yield block

    singles, mean_square = _gathered(filling())
    return _Lines(singles, mean_square, Matrix.of(values), None if errors is None else Matrix.of(errors))


def _gathered(blocks: Iterable[Estimates]) -> tuple[Estimates, float]:
    """The single numbers, and the mean square of the values less what noise adds."""
    kept, mean_squares = [], []
    for block in blocks:
        kept.append(block.in_columns(SINGLES))
        values = block.means[:, TESTS]
        mean_squares.append(values.norm(dim=1).square() / values.shape[1])
    singles = Estimates(*map(torch.cat, zip(*kept, strict=True)))
    usual = float(singles.variances.nanmedian().nan_to_num())  # a row with one draw is taken to be as noisy as most
    noise = singles.variances.nan_to_num(usual) / singles.counts
    return singles, max(0.0, float(torch.cat(mean_squares).mean() - noise.mean()))


def _reruns(scoring: Scoring, findings: Findings, units: Units) -> Reruns:
    sample = Sample(measured=len(findings.units), asked_for=len(units.changes))
    return Reruns(
        design=findings.design,
        seeds=None if findings.seeds is None else len(findings.seeds),
        runs=scoring.bank.spent,
        randomness=findings.randomness,
        noise=_noise(findings),
        if_seedless=scoring.bank.algorithm.if_seedless,
        if_noisy=scoring.bank.algorithm.if_noisy,
        sample=sample if sample.measured < sample.asked_for else None,
    )


def _noise(findings: Findings) -> Noise:
    if not findings.has_errors:
        return Noise.NOT_MEASURED
    if findings.signal < MOSTLY_NOISE:
        return Noise.MOST
    if findings.signal < _LARGELY_NOISE:
        return Noise.LARGE
    return Noise.SOME if findings.signal < _SOME_NOISE else Noise.SLIGHT


def _by_row(estimates: Estimates, findings: Findings) -> ByRow:
    units, means, errors = estimates.units, estimates.means, estimates.errors
    by_row = ByRow(self_values=means[:, OWN], held_out_losses=means[:, HELD_OUT])
    if findings.design is Design.FOLDS:
        by_row = replace(by_row, fold_effects=means[:, EFFECT])
    if findings.has_errors:
        by_row = replace(by_row, own_errors=errors[:, OWN], effect_errors=errors[:, EFFECT], degrees=estimates.degrees)
    if (removed := findings.removed) is not None:
        by_row = replace(by_row, removals=_spread_over(units, removed.units, removed.counts, missing=0))
    if (drawn := findings.drawn) is not None and findings.subsets_own is not None:
        by_row = replace(
            by_row,
            subsets_own=findings.subsets_own[units],
            drawn_own=_spread_over(units, drawn.units, drawn.means[:, OWN], missing=math.nan),
            drawn_errors=_spread_over(units, drawn.units, drawn.errors[:, OWN], missing=math.nan),
        )
    return by_row


def _spread_over(units: Tensor, known: Tensor, numbers: Tensor, missing: float) -> Tensor:
    """A number for each of these units, from those of the known ones."""
    every = torch.full((int(units.max()) + 1,), missing, dtype=torch.float64)
    every[known] = numbers
    return every[units]
