"""From a plan's findings to the result that the caller gets."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from lesutil.algorithms.algorithm import Algorithm
from lesutil.bank.scoring import Scoring
from lesutil.estimators.core import result_of
from lesutil.estimators.reruns.plan import MOSTLY_NOISE, Findings
from lesutil.estimators.reruns.tally import EFFECT, HELD_OUT, OWN, TESTS
from lesutil.estimators.reruns.units import Units
from lesutil.inputs.batches import as_tensor
from lesutil.inputs.rows import Rows
from lesutil.inputs.setup import glimpse
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.matrix import Matrix

_LARGELY_NOISE, _SOME_NOISE = 2, 20  # of a pair's signal over its noise, as mean squares


def _randomness(algorithm: Algorithm, findings: Findings) -> str:
    if findings.is_random is None:
        return "not known: the budget ended before a second seed was tried"
    if not findings.is_random:
        return f"seeds {algorithm.if_seedless}"
    if findings.errors is None:
        return f"seeds matter, and this is a single draw. {algorithm.if_noisy}".strip()
    share = "mostly" if findings.signal < MOSTLY_NOISE else "largely" if findings.signal < _LARGELY_NOISE else ""
    said = f"seeds matter, and one pair of runs is {share} noise" if share else "seeds matter"
    return f"{said}. {algorithm.if_noisy}" if algorithm.if_noisy and findings.signal < _SOME_NOISE else said


def _images(inputs: Any) -> Tensor | None:
    """The training inputs, if they are pictures with their channels first."""
    if isinstance(inputs, Rows) and inputs.is_one_batch:
        inputs = inputs.groups[0].tensors[0]
    is_image = isinstance(inputs, Tensor | np.ndarray) and inputs.ndim == 4 and inputs.shape[1] in (1, 3)
    return as_tensor(inputs, "train") if is_image else None


def result_from(scoring: Scoring, findings: Findings, units: Units) -> LeaveOneOut:
    bank, setup, tally, errors = scoring.bank, scoring.setup, findings.tally, findings.errors
    lines, places = units.lines(findings.units)
    by_row = {"self_values": tally.means[:, OWN], "held_out_losses": tally.means[:, HELD_OUT], **findings.by_row}
    if errors is not None:
        by_row |= {
            "standard_errors": errors[:, TESTS],
            "own_errors": errors[:, OWN],
            "effect_errors": errors[:, EFFECT],
        }
        by_row["degrees"] = tally.degrees if findings.seeds is None else tally.counts - 1
    fit = scoring.fit(findings.seeds)
    details = {
        "train_variance": fit.pop("train_variance"),
        "mean_square": tally.mean_square(),
        "evidence": findings.evidence,
        "start": glimpse(bank.algorithm.start()),
        "shared_error": findings.shared_error,
    }
    facts = {
        "method": findings.method,
        "trained": bank.algorithm.trained,
        "seeds": "auto" if findings.seeds is None else len(findings.seeds),
        "runs": bank.spent,
        "random": findings.is_random,
        "randomness": _randomness(bank.algorithm, findings),
        **bank.algorithm.facts(),
        **fit,
    }
    if len(findings.units) < len(units.changes):
        facts["sample"] = f"the budget bought a uniform draw of {len(findings.units):,} of the {len(units.changes):,}"
    matrix = Matrix.of(tally.means[places, TESTS], **{name: part[places] for name, part in by_row.items()})
    groups = None if units.groups is None else [units.groups[line] for line in lines.tolist()]
    setup = replace(setup, rows=units.rows[lines], uniform_rows=setup.uniform_rows and groups is None)
    about = {"details": details, "groups": groups, "images": None if groups else _images(setup.train.inputs)}
    return result_of(setup, LeaveOneOut, matrix, facts, kind="rerun", cautions=bank.doubts, **about)
