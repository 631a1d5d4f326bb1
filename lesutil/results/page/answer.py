"""The page's opening sentences: whether the model is stable, by how much a row moves it, and how sure that is."""

import math

import numpy as np

from lesutil.results.constants import Constants
from lesutil.results.contents import Contents
from lesutil.results.facts import Design
from lesutil.results.limits import describe_range
from lesutil.results.table import Table
from lesutil.results.words import short

_STABLE_SHARE = 0.1  # of the mean test loss, which a row may move the test losses by, on average
_CANNOT_TELL = "These runs cannot tell whether the model is stable."
RULE = (
    "This page calls a model stable if no single row moves the test losses by more than a tenth of their mean, on "
    "average over the test points. That is a rule of thumb, and proves nothing about new data."
)


def verdict(contents: Contents, table: Table, constants: Constants | None) -> str:
    """It rests on the limits, so noise and unmeasured rows give no verdict."""
    facts, typical = contents.facts, contents.facts.fit.test_loss
    if constants is None:
        return _verdict_on_groups(contents, table)
    if facts.design is Design.FOLDS and math.isnan(constants.M_beta):
        return "These runs were enough to look for wrong labels, and too few to tell whether the model is stable."
    if typical is None or typical <= 0 or not constants.M_beta > 0:
        return _CANNOT_TELL
    is_predicted = facts.design is Design.PREDICTED and contents.has_every_row
    if is_predicted:  # which has no limits, so the sentence says that it is a prediction
        (low, high), at_a_point = (constants.B, constants.B), constants.M_beta
    else:
        (low, high), (at_a_point, _) = constants.limits["B"], constants.limits["M_beta"]
    scale = facts.m * typical
    subject = "The model is predicted to be" if is_predicted else "The model is"
    if low / scale > _STABLE_SHARE:
        percent = short(100 * low / scale)
        return f"{subject} unstable: one training row can move the test losses by {percent}% of their mean."
    if not high / scale <= _STABLE_SHARE:
        return _CANNOT_TELL
    stable = f"{subject} stable on the whole: no single training row changes its predictions much, on average."
    return f"{stable} Yet a single prediction can hang on one row." if at_a_point > scale else stable


def _verdict_on_groups(contents: Contents, table: Table) -> str:
    helping, hurting = (int((table.is_clear & side).sum()) for side in (table.effect < 0, table.effect > 0))
    return (
        f"Groups that were seen to help the test points: {helping:,}. Groups that were seen to hurt them: {hurting:,}."
    )


def how_much(contents: Contents, table: Table, constants: Constants | None) -> str:
    m, test_loss = contents.facts.m, contents.facts.fit.test_loss
    scale = "" if test_loss is None else f", where a typical test loss is {short(test_loss)}"
    is_unknown = contents.facts.design is Design.FOLDS if constants is None else math.isnan(constants.M_beta)
    if is_unknown:
        return f"The runs were too few to show how much one {contents.unit} moves the loss."
    if constants is None:
        largest = np.abs(table.effect[table.is_clear]).max(initial=0)
        if not largest:
            return "No group was clearly seen to move the mean test loss."
        return (
            f"Removing one of {len(table.effect):,} groups moves the mean test loss by up to {short(largest)}{scale}."
        )
    if not constants.M_beta:
        return "No row was clearly seen to move the loss at any test point. That does not show that none does."
    verb, by = ("can move", "by about") if constants.lower_estimates else ("moves", "by up to")
    at_a_point = short(constants.M_beta / m)
    sentence = f"Removing one of the {m:,} training rows {verb} the loss at a single test point {by} {at_a_point}"
    if constants.B > 0:
        sentence += f", and {by} {short(constants.B / m)} on average over the test points, up or down"
    return f"{sentence}{scale}."


def how_sure(contents: Contents, table: Table, constants: Constants | None) -> str:
    facts, unit, has_margins = contents.facts, contents.unit, table.margin is not None
    only_some = f"Only {len(contents.rows.unique()):,} {unit}s were measured, so others may matter more."
    if facts.design is Design.FOLDS:
        return (
            f"The runs went to leaving out many {unit}s at a time. That gives each a held-out loss, but no effect "
            "that can be relied on, and no upper limit."
        )
    if (calibration := contents.details.calibration) is not None:
        least, most = (max(end, 0) / calibration.slope for end in (calibration.low, calibration.high))
        sentence = (
            "These effects are predicted, and not measured. The prediction was checked on trainings that each "
            f"lacked a tenth of the rows, and is clear of chance (p = {calibration.p_value:.1g}). Its sizes are "
            f"right on average to within {least:.1f} to {most:.1f} times, and a single one can be further off."
        )
        return f"{sentence} {only_some}" if contents.is_partial else sentence
    if facts.may_be_random and not has_margins:
        sentence = "These come from a single seed of a training that may be random, so they may be mostly luck."
        return f"{sentence} {only_some}" if contents.is_partial else sentence
    if contents.is_partial:
        return only_some
    if constants is not None and constants.runs:
        at_a_point = describe_range(*(end / facts.m for end in constants.limits["M_beta"]))
        on_average = describe_range(*(end / facts.m for end in constants.limits["B"]))
        return (
            f"The training is random, and after {constants.runs:,} runs we are {constants.level:.0%} sure of the "
            f"range {at_a_point} at a single test point, and likewise of {on_average} on average."
        )
    if facts.reruns is None:
        return "These are estimates, and only for the part that was treated as trained."
    if has_margins:
        return f"The training is random, so each effect below has its margin, from {facts.reruns.runs or 0:,} runs."
    if contents.doubts:
        return "The model was trained again without each, but there is reason to doubt the figures: see the warnings."
    return "These are exact for this data: the model was trained again without each, and chance plays no part."
