"""The results of `what_if` on the page: whether acting on the rows helped."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from lesutil.base.errors import InputError
from lesutil.results.contents import Contents
from lesutil.results.page import markup
from lesutil.results.page.markup import Markup, tag
from lesutil.results.what_if import BETTER, CANNOT_TELL, WORSE, Difference, WhatIf
from lesutil.results.words import counted, short

HEADING = "Did acting on it help?"
_OUTCOMES = {
    BETTER: "it made the model better",
    WORSE: "it made the model worse",
    CANNOT_TELL: "we cannot tell whether it helps",
}
OTHER_POINTS = (
    "These changes were judged on a second set of test points, which played no part in choosing the rows. So the "
    "figures under “before” differ from those elsewhere on this page."
)
_SLIGHT = 5  # per cent of the test loss. A limit that is no wider is worth saying
_SAME_POINTS = (
    "It was judged on test points that this page also uses. If the rows were chosen by their effect on those points, "
    "it looks better than it is."
)


class Trial(NamedTuple):
    name: str
    result: WhatIf
    shares_points: bool  # with the result that the page is about
    changes: Mapping[int, Any]  # as the trial has them, but by that result's rows. Empty if its rows are others

    def outcome(self) -> str:
        sentences = [f"{self.name}: {_OUTCOMES[self.result.verdict]}.", self._size()]
        return " ".join(filter(None, [*sentences, _SAME_POINTS if self.shares_points else ""]))

    def _size(self) -> str:
        result = self.result
        if result.before <= 0:
            return ""
        if result.verdict != CANNOT_TELL:
            verb = "fell" if result.verdict == BETTER else "rose"
            least, most = sorted(100 * abs(end) / result.before for end in (result.low, result.high))
            estimate = short(100 * abs(result.value) / result.before)
            return f"Its test loss {verb} by about {estimate}%, and likely by {short(least)}% to {short(most)}%."
        most = math.floor(100 * max(-result.low, result.high) / result.before) + 1
        return f"Either way, it moves the test loss by less than {most}%." if most <= _SLIGHT else ""

    def section(self) -> list[Markup]:
        result, control = self.result, self.result.control
        measures = {"test loss (lower is better)": result, "accuracy": result.accuracy}
        if control is not None:
            measures |= {"test loss, random rows": control, "accuracy, random rows": control.accuracy}
        known: dict[str, Difference] = {name: each for name, each in measures.items() if each is not None}
        columns = {
            "": list(known),
            "before": [f"{each.before:,.4g}" for each in known.values()],
            "after": [f"{each.after:,.4g}" for each in known.values()],
            f"change, {100 * result.level:g}% sure": [each.in_words(with_estimate=False) for each in known.values()],
        }
        points = counted(len(result.test_digests.inputs), "test point" if self.shares_points else "other test point")
        sentences = [f"The model was trained again after {result.description}, and judged on {points}.", result.advice]
        if control is not None:
            sentences.append(f"For comparison, {control.description}: {_OUTCOMES[control.verdict]}.")
        return [
            tag("h3", self.name),
            tag("p", tag("strong", f"{_OUTCOMES[result.verdict].capitalize()}. "), " ".join(filter(None, sentences))),
            markup.table(columns),
            *(tag("p", doubt, kind="doubt") for doubt in result.doubts),
        ]


def trials_of(given: Any, contents: Contents) -> list[Trial]:
    """From one result of `what_if`, a list of them, or a mapping from their names."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        names, results = list(map(str, given)), list(given.values())
    else:
        names, results = [], list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(result, WhatIf) for result in results):
        raise InputError("what_if must be a result of lesutil.what_if, or a dictionary of them by their names.")
    names = names or [result.description.capitalize() for result in results]
    return [_trial(name, result, contents) for name, result in zip(names, results, strict=True)]


def _trial(name: str, result: WhatIf, contents: Contents) -> Trial:
    identity = contents.details.identity
    if identity is None:
        return Trial(name, result, False, {})
    places = result.train_digests.places_in(identity.train)
    changes = {} if places is None else {int(places[row]): label for row, label in result.changes.items()}
    return Trial(name, result, result.test_digests.count_also_in(identity.test) > 0, changes)
