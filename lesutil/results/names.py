"""What the user calls each row and test point: a table's index, or the groups' labels."""

import datetime
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


class Names(NamedTuple):
    labels: list[Any]  # plain values; a tuple each, for an index of several levels
    levels: list[Any]  # what the index itself is called

    @staticmethod
    def of(given: Iterable[Any], rows: Iterable[int] | None = None) -> "Names":
        """From a pandas index or any list. With `rows`, only those of its entries."""
        labels = list(given)
        chosen = labels if rows is None else [labels[row] for row in rows]
        return Names([_plain(label) for label in chosen], [_plain(name) for name in getattr(given, "names", [None])])

    @staticmethod
    def numbers(count: int) -> "Names":
        return Names(list(range(count)), [None])

    def only(self, places: Iterable[int]) -> "Names":
        return Names([self.labels[place] for place in places], self.levels)

    def places_of(self, label: Any) -> list[int]:
        """Where this label stands. A date may be given as text, as it is printed."""
        label = _plain(label)
        found = [place for place, each in enumerate(self.labels) if (each == label) is True]
        if not found and isinstance(label, str):
            dates = {place: each for place, each in enumerate(self.labels) if isinstance(each, datetime.date)}
            return [place for place, date in dates.items() if label in (str(date), str(date).removesuffix(" 00:00:00"))]
        return found

    def to_index(self) -> "pd.Index":
        import pandas as pd

        if len(self.levels) > 1:
            return pd.MultiIndex.from_tuples(self.labels, names=self.levels)
        return pd.Index(self.labels, name=self.levels[0], tupleize_cols=False)

    def to_json(self) -> dict[str, list[Any]]:
        return {part: [_encoded(each) for each in values] for part, values in self._asdict().items()}

    @staticmethod
    def from_json(stored: dict[str, list[Any]]) -> "Names":
        return Names(*([_decoded(each) for each in stored[part]] for part in Names._fields))


def _plain(label: Any) -> Any:
    if type(label) in (int, str):  # as nearly all are, and there is one for each row
        return label
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if getattr(getattr(label, "dtype", None), "kind", "") == "M":  # NumPy's finest dates would become integers
        label = label.astype("datetime64[us]")
    return label.item() if hasattr(label, "item") else label


def _encoded(label: Any) -> Any:
    if isinstance(label, tuple):
        return [_encoded(part) for part in label]
    if isinstance(label, datetime.date) and label == label:  # a missing time differs from itself
        kind = "datetime" if isinstance(label, datetime.datetime) else "date"
        return {kind: label.isoformat()}
    return label if label is None or isinstance(label, str | int | float) else str(label)


def _decoded(stored: Any) -> Any:
    if isinstance(stored, dict):
        ((kind, text),) = stored.items()
        return {"date": datetime.date, "datetime": datetime.datetime}[kind].fromisoformat(text)
    return tuple(map(_decoded, stored)) if isinstance(stored, list) else stored
