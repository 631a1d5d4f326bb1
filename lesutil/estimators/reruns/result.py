"""From a plan's findings to the result that the caller gets."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from lesutil.bank.scoring import Scoring
from lesutil.estimators.core import facts_of, with_setup
from lesutil.estimators.reruns.plan import MOSTLY_NOISE, Findings
from lesutil.estimators.reruns.tally import EFFECT, HELD_OUT, OWN, TESTS
from lesutil.estimators.reruns.units import Units
from lesutil.inputs.batches import as_tensor
from lesutil.inputs.rows import Rows
from lesutil.inputs.setup import glimpse
from lesutil.results.contents import ByRow, Contents, Details
from lesutil.results.facts import Design, Facts, Fit, Kind, Noise, Randomness, Reruns, Sample
from lesutil.results.groups import LeaveGroupsOut
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Matrix
from lesutil.results.names import Names

_LARGELY_NOISE, _SOME_NOISE = 2, 20  # of a pair's signal over its noise, as mean squares


def result_from(scoring: Scoring, findings: Findings, units: Units) -> Any:
    """A `LeaveOneOut`, or a `LeaveGroupsOut` if the units are groups."""
    algorithm, tally = scoring.bank.algorithm, findings.tally
    lines, places = units.lines(findings.units)
    is_uniform = scoring.setup.uniform_rows and units.groups is None
    setup = replace(scoring.setup, rows=units.rows[lines], uniform_rows=is_uniform)
    fit = scoring.fit(findings.seeds)
    details = Details(
        train_variance=fit.pop("train_variance"),
        mean_square=tally.mean_square(),
        evidence=findings.evidence,
        start=glimpse(algorithm.start()),
        shared_error=findings.shared_error,
    )
    facts = Facts(
        kind=Kind.RERUN,
        method=findings.method,
        trained=algorithm.trained,
        reruns=_reruns(scoring, findings, units),
        fit=Fit(**fit),
        others=algorithm.facts(),
        **facts_of(setup),
    )
    contents = Contents(
        matrix=Matrix.of(tally.means[places, TESTS]),
        errors=None if findings.errors is None else Matrix.of(findings.errors[places, TESTS]),
        rows=setup.rows,
        facts=facts,
        known_by_row=_by_row(findings, places),
        details=details,
        groups=None if units.groups is None else Names.of(units.groups, lines.tolist()),
        doubts=tuple(scoring.bank.doubts),
    )
    if units.groups is not None:
        return LeaveGroupsOut(with_setup(contents, setup))
    return LeaveOneOut(with_setup(contents, setup), images=_images(setup.train.inputs))


def _reruns(scoring: Scoring, findings: Findings, units: Units) -> Reruns:
    sample = Sample(measured=len(findings.units), asked_for=len(units.changes))
    return Reruns(
        design=Design.SUBSETS if "subsets_own" in findings.by_row else Design.REMOVALS,
        seeds=None if findings.seeds is None else len(findings.seeds),
        runs=scoring.bank.spent,
        randomness=Randomness.of(findings.is_random),
        noise=_noise(findings),
        if_seedless=scoring.bank.algorithm.if_seedless,
        if_noisy=scoring.bank.algorithm.if_noisy,
        sample=sample if sample.measured < sample.asked_for else None,
    )


def _noise(findings: Findings) -> Noise:
    if findings.errors is None:
        return Noise.NOT_MEASURED
    if findings.signal < MOSTLY_NOISE:
        return Noise.MOST
    if findings.signal < _LARGELY_NOISE:
        return Noise.LARGE
    return Noise.SOME if findings.signal < _SOME_NOISE else Noise.SLIGHT


def _by_row(findings: Findings, places: Tensor) -> ByRow:
    """`places` has, for each line of the result, its place among the units that were measured."""
    tally, errors = findings.tally, findings.errors
    by_row = replace(
        ByRow.from_arrays({name: array[places] for name, array in findings.by_row.items()}),
        self_values=tally.means[places, OWN],
        held_out_losses=tally.means[places, HELD_OUT],
    )
    if errors is None:
        return by_row
    degrees = tally.degrees if findings.seeds is None else tally.counts - 1
    return replace(
        by_row, own_errors=errors[places, OWN], effect_errors=errors[places, EFFECT], degrees=degrees[places]
    )


def _images(inputs: Any) -> Tensor | None:
    """The training inputs, if they are pictures with their channels first."""
    if isinstance(inputs, Rows) and inputs.is_one_batch:
        inputs = inputs.groups[0].tensors[0]
    is_image = isinstance(inputs, Tensor | np.ndarray) and inputs.ndim == 4 and inputs.shape[1] in (1, 3)
    return as_tensor(inputs, "train") if is_image else None
