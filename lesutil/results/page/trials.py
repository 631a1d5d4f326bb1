"""The results of `what_if` on the page: whether acting on the rows helped."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lesutil.base.errors import InputError
from lesutil.results.contents import Contents
from lesutil.results.limits import describe_range
from lesutil.results.page import markup
from lesutil.results.page.markup import Markup, tag
from lesutil.results.what_if import BETTER, CANNOT_TELL, WORSE, Difference, WhatIf
from lesutil.results.words import counted

HEADING = "Did acting on it help?"
_OUTCOMES = {
    BETTER: "it made the model better",
    WORSE: "it made the model worse",
    CANNOT_TELL: "we cannot tell whether it helps",
}
_SAME_POINTS = (
    "It was judged on test points that this page also uses. If the rows were chosen by their effect on those points, "
    "it looks better than it is."
)


class Trial(NamedTuple):
    name: str
    result: WhatIf
    shares_points: bool  # with the result that the page is about

    def outcome(self) -> str:
        sentence = f"{self.name}: {_OUTCOMES[self.result.verdict]}."
        return f"{sentence} {_SAME_POINTS}" if self.shares_points else sentence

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
            f"change, {100 * result.level:g}% sure": [describe_range(each.low, each.high) for each in known.values()],
        }
        points = counted(len(result.test_digests.inputs), "test point")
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
    identity = contents.details.identity
    return [
        Trial(name, result, identity is not None and result.test_digests.count_also_in(identity.test) > 0)
        for name, result in zip(names, results, strict=True)
    ]
