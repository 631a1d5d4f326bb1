"""Records of runs: results.json, and the small committed records of `paper` runs that the book draws."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError
from lesutil.base.files import atomic_path
from lesutil.base.progress import describe_seconds

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
DOUBT = "Doubt: "  # starts the line on which a run says one
RECORDED_PREFIX = "recorded_"  # of the file of a figure or a table that shows a committed record
PROVENANCE = ("data", "data_hash", "device", "versions", "commit", "date", "seconds", "cached_seconds")


@dataclass(frozen=True)
class Record:
    """A run's results. results.json holds all but the arrays; record.json holds the small arrays too."""

    notebook: str
    parameters: dict[str, Any]
    metrics: dict[str, float]
    provenance: dict[str, Any]
    arrays: dict[str, Any] = field(default_factory=dict)

    def array(self, name: str) -> np.ndarray:
        return np.asarray(self.arrays[name])

    def floats(self, name: str) -> np.ndarray:
        """The same, with NaN for the entries that were not finite."""
        return self.array(name).astype(float)

    def frame(self, name: str, columns: Iterable[str] | None = None) -> "pd.DataFrame":
        """A table that `Run.frame` kept. Give its columns if other arrays' names begin alike."""
        import pandas as pd

        start = column_key(name, "")
        columns = columns or [key.removeprefix(start) for key in self.arrays if key.startswith(start)]
        return pd.DataFrame({column: self.arrays[start + column] for column in columns})

    def tidy(self, name: str, columns: Sequence[str], **axes: Sequence[Any] | None) -> "pd.DataFrame":
        """An array as a table. Each keyword labels a leading axis, or numbers it if None; the rest are the columns."""
        import pandas as pd

        array = self.floats(name)
        labels = [range(size) if own is None else own for own, size in zip(axes.values(), array.shape, strict=False)]
        index = pd.MultiIndex.from_product(labels, names=list(axes))
        return pd.DataFrame(array.reshape(len(index), len(columns)), index, list(columns)).reset_index()

    def duration(self) -> str:
        return describe_seconds(self.provenance["seconds"] + self.provenance["cached_seconds"])

    def origin(self) -> str:
        """One line on what made these results."""
        made = self.provenance
        return (
            f"profile {self.parameters['profile']}; data: {made['data']}; device: {made['device']}; "
            f"commit {made['commit']}; {self.duration()} of computing"
        )

    def cautions(self) -> list[str]:
        """What the run said in the terminal: its notices, then its doubts."""
        return [*self.provenance.get("notices", ()), *(DOUBT + doubt for doubt in self.provenance.get("doubts", ()))]

    def as_json(self, *, arrays: bool) -> str:
        content = {"format": FORMAT, **asdict(self)}
        compact = json.dumps(content.pop("arrays"), separators=(",", ":"), allow_nan=False)
        text = json.dumps(content, indent=1, allow_nan=False)
        if arrays:
            text = text.removesuffix("\n}") + f',\n "arrays": {compact}\n}}'
        return text + "\n"

    def write(self, path: Path, *, arrays: bool) -> None:
        with atomic_path(path) as partial:
            partial.write_text(self.as_json(arrays=arrays), encoding="utf-8")


class CommittedRecord(Record):
    """A record that comes with the book. Whatever draws it is marked as recorded."""


def column_key(table: str, column: str) -> str:
    """An underscore joins them, unless the table's name is empty or ends in a full stop."""
    if not table or table.endswith("."):
        return table + column
    return f"{table}_{column}"


def read(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"The record {path} cannot be read: {error}.") from None
    if not isinstance(content, dict) or "format" not in content:
        raise InputError(f"{path} is not a record of a lesutil run.")
    if (found := content.pop("format")) != FORMAT:
        raise InputError(f"{path} has format {found}, and this release reads format {FORMAT}. Upgrade lesutil.")
    if missing := [name for name in PROVENANCE if name not in content.get("provenance", {})]:
        raise InputError(f"{path} lacks its provenance: {', '.join(missing)}.")
    return Record(**content)


def record_path(name: str, root: Path | None = None) -> Path:
    """`name` is a notebook's, or a set-up's."""
    return (root or source_root()) / "book" / "records" / f"{name}.json"


def setup_files(root: Path | None = None) -> dict[str, Path]:
    """The parameter files of the notebooks' further records, by their names, which are NOTEBOOK.SETUP."""
    folder = (root or source_root()) / "book" / "records"
    return {path.stem: path for path in sorted(folder.glob("*.*.yml"))}


def picture_path(name: str, root: Path | None = None) -> Path:
    """Where a recorded figure of images is kept, since a record holds no images."""
    return (root or source_root()) / "book" / "_static" / f"{name}.png"


def calibration(study: str) -> "pd.DataFrame":
    """A table that `make calibrate` wrote."""
    import pandas as pd

    return pd.read_csv(source_root() / "book" / "records" / "calibration" / f"{study}.csv")


def load(name: str) -> Record:
    """The committed record of a notebook's `paper` run, or of a set-up."""
    return CommittedRecord(**vars(read(record_path(name))))
