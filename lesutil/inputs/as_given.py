"""Examples for a scikit-learn estimator or the caller's own function, which get them as they were given."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lesutil.base.cache import Cache
from lesutil.base.device import resolve_device
from lesutil.base.errors import InputError
from lesutil.inputs.arguments import selected_rows
from lesutil.inputs.batches import as_labels, require_lengths, split_batch
from lesutil.inputs.digests import Digests, digest_parts
from lesutil.inputs.examples import Examples, is_data_set
from lesutil.inputs.labels import checked_names, numbered
from lesutil.inputs.setup import CacheLike, Data, Side
from lesutil.inputs.tables import Columns, aligned, index_of


class AsGiven:
    """One side. The inputs may hold text or gaps, which are the algorithm's own business."""

    def __init__(self, given: Any, name: str, columns: Columns | None = None) -> None:
        if is_data_set(given):
            rows, labels = Examples(given, name).read()
            if len(rows.groups) > 1 or rows.groups[0].is_opaque:
                raise InputError(f"The rows of {name} differ in shape. Give it as an (inputs, labels) pair of lists.")
            inputs = rows.groups[0]
        else:
            inputs, labels = split_batch(given, name, is_whole=True)
        inputs, labels, self.columns = aligned(inputs, labels, columns)
        self.name, self.given_labels, self.labels = name, labels, as_labels(labels, name)
        require_lengths([*inputs.args, *inputs.kwargs.values()], self.labels, name)
        self.inputs: Any = inputs.kwargs or (inputs.args if len(inputs.args) > 1 else inputs.args[0])
        self.halves = digest_parts([*inputs.args, *(inputs.kwargs[key] for key in sorted(inputs.kwargs))])
        self.is_several = self.inputs is inputs.kwargs or self.inputs is inputs.args
        self.count, self.index = len(self.labels), index_of(inputs, labels)
        if not self.count:
            raise InputError(f"{name} holds no examples.")

    def rows(self, numbers: list[int]) -> Any:
        def pick(part: Any) -> Any:
            if isinstance(part, list | tuple):
                return [part[row] for row in numbers]
            return part.iloc[numbers] if hasattr(part, "iloc") else getattr(part, "tocsr", lambda: part)()[numbers]

        if isinstance(self.inputs, Mapping):
            return {name: pick(part) for name, part in self.inputs.items()}
        return tuple(map(pick, self.inputs)) if self.is_several else pick(self.inputs)


class Given(NamedTuple):
    data: Data
    train: AsGiven
    test: AsGiven
    classes: list[Any] | None  # with `any_classes`: the labels as given, in the order of our class numbers


def read_as_given(
    train: Any,
    test: Any,
    *,
    any_classes: bool = False,
    rows: Any = None,
    class_names: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    cache: CacheLike = None,
) -> Given:
    """`any_classes` is for a scikit-learn classifier, which takes any numbers for classes, such as -1 and 1."""
    names, where, kept = checked_names(class_names), resolve_device(device), Cache.of(cache)
    first = AsGiven(train, "train")
    sources = first, AsGiven(test, "test", first.columns)
    selection = selected_rows(rows, first.count, first.index)
    labels, names = numbered([source.labels for source in sources], names)
    has_names, classes = not isinstance(first.labels, Tensor), None
    digests = [
        Digests.of(source.halves, numbers, names if has_names else None)
        for source, numbers in zip(sources, labels, strict=True)
    ]
    if any_classes and has_names:
        classes = list(names or ())
    elif any_classes:
        labels, classes = _renumbered(labels, names)
        names = names or tuple(f"{value:g}" if type(value) is float else str(value) for value in classes)
    train, test = (
        Side(source.name, source.inputs, numbers, where, digested, source.index)
        for source, numbers, digested in zip(sources, labels, digests, strict=True)
    )
    data = Data(train, test, *selection, names, has_names, where, kept)
    return Given(data, *sources, classes)


def _renumbered(sides: list[Tensor], names: Sequence[str] | None) -> tuple[list[Tensor], list[Any]]:
    """The labels as their places among the classes, and the classes in order."""
    labels = [side.squeeze(-1) if side.ndim > 1 else side for side in sides]
    if labels[0].ndim > 1:
        raise InputError("rerun takes one label an example for a scikit-learn classifier. Write a fit function.")
    classes = torch.cat(labels).unique()
    ranked = classes.long() if classes.dtype == torch.bool else classes
    if names and len(names) > len(classes):  # some of the numbered classes are absent
        return sides, list(range(len(names)))
    return [torch.searchsorted(ranked, side.to(ranked.dtype).contiguous()) for side in labels], classes.tolist()
