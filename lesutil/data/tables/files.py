"""The cells of a CSV, Excel or Parquet file, under its header, with each row's number as a spreadsheet shows it."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import pandas as pd

from lesutil.base.errors import InputError, first_few, raise_if_out_of_memory, unknown_name

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # those in which Excel saves a CSV in Western countries
_TITLE_ROWS = 50  # at most, above the header


class Sheet(NamedTuple):
    cells: pd.DataFrame
    has_semicolons: bool = False  # as a spreadsheet writes them where the decimal mark is a comma
    note: str = ""
    numbering: str = "as a spreadsheet shows them, which counts the header too"


def read_sheet(path: Path, target: str) -> Sheet:
    """The header is the first row that names the target, so titles may stand above it."""
    if not path.is_file():
        raise InputError(f"The table {str(path.absolute())!r} is not a file. Give a CSV, Excel or Parquet file.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"A {suffix} file cannot be read. Save {path.name} as .xlsx or as CSV.")
    reader = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".pq": _parquet}.get(suffix, _csv)
    try:
        return reader(path, target)
    except InputError:
        raise
    except Exception as error:  # each format's library has errors of its own
        raise_if_out_of_memory(error)
        raise InputError(f"The table {path.name} cannot be read: {str(error).strip()}") from None


def find_column(name: str, columns: Iterable[str]) -> str:
    """The column that was meant, whatever its case or spacing."""
    columns = list(columns)
    alike = [column for column in columns if _key(column) == _key(name)]
    if not alike:
        raise unknown_name("column", name, columns)
    return name if name in alike else alike[0]


def _csv(path: Path, target: str) -> Sheet:
    decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise InputError(f"{path.name} is not text in a known encoding. Save it as CSV UTF-8.")
    text = io.StringIO(str(decoded), newline=None)

    def rows(delimiter: str) -> Iterable[list[str]]:
        text.seek(0)
        return csv.reader(text, delimiter=delimiter, skipinitialspace=True)

    tops = {delimiter: list(islice(rows(delimiter), _TITLE_ROWS)) for delimiter in _DELIMITERS}
    delimiter, place = _find_header(tops, target)
    *_, header = islice(rows(delimiter), place + 1)  # pandas reads on from here
    cells = pd.read_csv(
        text,
        sep=delimiter,
        names=range(2 * len(header)),  # with room, so that a row that is too long can be named
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    if not isinstance(cells.index, pd.RangeIndex):
        raise InputError(f"Row {place + 2} of {path.name} has many more cells than the header.")
    cells.index += place + 2
    is_too_long = cells.iloc[:, len(header) :].fillna("").ne("").any(axis=1)
    if is_too_long.any():
        raise InputError(
            f"Row {is_too_long.idxmax()} of {path.name} has more cells than the header. "
            f"A cell that holds {delimiter!r} must be in double quotes."
        )
    return Sheet(_named(cells.iloc[:, : len(header)], header), has_semicolons=delimiter == ";")


def _excel(path: Path, target: str) -> Sheet:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        options: dict[str, Any] = {"header": None, "dtype": object, "keep_default_na": False}
        tops = {
            name: pd.read_excel(book, name, nrows=_TITLE_ROWS, **options).to_numpy().tolist()
            for name in book.sheet_names
        }
        name, place = _find_header(tops, target)
        cells = pd.read_excel(book, name, **options).iloc[place:]
    cells.index += 1
    note = f"Only the sheet {name!r} is read." if len(tops) > 1 else ""
    return Sheet(_named(cells.iloc[1:], cells.iloc[0].fillna("").tolist()), note=note)


def _parquet(path: Path, target: str) -> Sheet:
    cells = pd.read_parquet(path)
    cells = cells.reset_index(drop=cells.index.names == [None])
    return Sheet(_named(cells, cells.columns.tolist()), numbering="from 0")


def _find_header(tops: dict[Any, list[list[Any]]], target: str) -> tuple[Any, int]:
    """Which of these readings of the first rows has the header, and in which row."""
    widest: list[str] = []
    for reading, rows in tops.items():
        for place, row in enumerate(rows):
            names = [_tidy(cell) for cell in row if _tidy(cell)]
            if len(names) > 1 and _key(target) in map(_key, names):
                return reading, place
            widest = max(widest, names, key=len)
    if len(widest) < 2:
        raise InputError("The table needs a header and two columns or more, apart by commas, semicolons or tabs.")
    raise unknown_name("column", target, widest)


def _named(cells: pd.DataFrame, header: Sequence[Any]) -> pd.DataFrame:
    """A column with no name, such as a saved index, is left out."""
    names = pd.Index([_tidy(name) for name in header])
    cells = cells.set_axis(names, axis=1).loc[:, names != ""]
    if cells.columns.has_duplicates:
        repeated = cells.columns[cells.columns.duplicated()].unique().tolist()
        raise InputError(f"Each column needs a name of its own, and these repeat: {first_few(repeated)}.")
    return cells


def _tidy(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def _key(name: str) -> str:
    return _tidy(name).casefold()
