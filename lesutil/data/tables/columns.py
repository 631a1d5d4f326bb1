"""From cells to columns of numbers, dates or categories. A column that is only partly of one kind is refused."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from lesutil.base.errors import InputError

Mark = Literal["point", "comma"]

_GAPS = ["", "NA", "N/A", "n/a", "#N/A", "#NV", "NaN", "nan", "NULL", "null", "<NA>"]
_GAPS_AMONG_NUMBERS = ["-", "–", "?", "None"]  # among words, these may be categories
_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{groups} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
_SYMBOLS: dict[Mark, dict[str, str]] = {"point": {"mark": ".", "groups": ","}, "comma": {"mark": ",", "groups": "."}}
_UNIT = " ?[€$£¥%] ?"
_NUMBER_WITH_TEXT = r"(?:[^\w ]{1,2} ?|[A-Z]{3} )?\d[\d.,' ]*[^\d ]{0,8}"  # as in "12 kg", "<5" and "USD 1,200"
_FEW_CATEGORIES = 10  # so many values, such as "0", "1" and "2+", may well be categories
_NEARLY_ALL = 0.95

_DAYS = ["%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"]
_DAYS += ["%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE_FORMATS = ["ISO8601", *(day + time for day in _DAYS for time in _TIMES)]
_ROWS_TO_FIND_A_FORMAT = 20


def with_gaps(column: pd.Series) -> pd.Series:
    """Numbers, dates and categories that the file gives as such stay. All else becomes trimmed text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if types.is_object_dtype(column):
        column = column.mask(column.map(lambda cell: isinstance(cell, str) and not cell)).infer_objects()
    if types.is_datetime64_any_dtype(column) or (types.is_numeric_dtype(column) and not types.is_bool_dtype(column)):
        return column
    text = column.astype("string").str.normalize("NFC").str.replace("[\\s\u00a0\u202f]+", " ", regex=True).str.strip()
    return text.mask(text.isin(_GAPS))


def as_text(column: pd.Series) -> pd.Series:
    """Whole numbers lose the ".0" that a gap in their column gave them."""
    text = column.astype("string")
    return text.str.removesuffix(".0") if types.is_float_dtype(column) else text


def as_categories(column: pd.Series) -> pd.Series:
    return as_text(column).astype(object).where(column.notna(), np.nan).astype("category")


def marks_in(cells: pd.DataFrame) -> set[Mark]:
    """The decimal marks of the columns that can be read in only one way."""
    readings = (_readings(cells[name]) for name in cells if _is_text(cells[name]))
    return {mark for each in readings if len(each) == 1 for mark in each}


def is_ambiguous(column: pd.Series) -> bool:
    """Whether it holds numbers such as 1.234, and none that shows what the mark means."""
    readings = _readings(column) if _is_text(column) else {}
    return len(readings) == 2 and not readings["point"].equals(readings["comma"])


def typed(column: pd.Series, mark: Mark) -> pd.Series:
    """A column from `with_gaps` as floats, dates or categories. `mark` decides only where both marks would fit."""
    if types.is_datetime64_any_dtype(column):
        return _without_zone(pd.to_datetime(column, utc=True))
    if isinstance(column.dtype, pd.CategoricalDtype) or _is_code(column):
        return as_categories(column)
    if not _is_text(column):
        return _finite(column.astype(float))
    if readings := _readings(column):
        return _finite(readings[mark if mark in readings else next(iter(readings))])
    dates = _dates(column)
    if dates is not None:
        return dates
    _refuse_if_mostly_numbers(column)
    return as_categories(column)


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def _is_code(column: pd.Series) -> bool:
    """Such as a postcode, whose leading zeros show that it is no amount."""
    return _is_text(column) and column.str.fullmatch(r"0\d+").any() and column.str.fullmatch(r"\d+").all()


def _filled(column: pd.Series) -> pd.Series:
    return column[column.notna() & ~column.isin(_GAPS_AMONG_NUMBERS)]


def _bare(cells: pd.Series) -> pd.Series:
    """Without what a spreadsheet's number formats add: one currency or per cent sign, and an accountant's brackets."""
    cells = cells.str.replace("−", "-").str.replace("’", "'").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    units = [unit for unit in "€$£¥%" if cells.str.contains(unit, regex=False).any()]
    if len(units) != 1 or (units == ["%"] and not cells.str.endswith("%").all()):
        return cells
    return cells.str.replace(_UNIT, "", regex=True)


def _is_number(cells: pd.Series, mark: Mark) -> pd.Series:
    return cells.str.fullmatch(_NUMBER.format(**_SYMBOLS[mark]))


def _readings(column: pd.Series) -> dict[Mark, pd.Series]:
    """The column's numbers, under each decimal mark with which every cell is one."""
    filled = _filled(column)
    cells, divisor = _bare(filled), 100 if filled.str.endswith("%").all() else 1
    readings = {}
    for mark, symbols in _SYMBOLS.items():
        if _is_number(cells, mark).all():
            digits = cells.str.replace(f"[{symbols['groups']} ']", "", regex=True).str.replace(symbols["mark"], ".")
            readings[mark] = digits.astype(object).astype(float).reindex(column.index) / divisor
    return readings


def _finite(numbers: pd.Series) -> pd.Series:
    too_large = numbers[numbers.abs() > np.finfo(np.float32).max]
    if len(too_large):
        raise _refusal(too_large.astype(str), "numbers", "a finite number")
    return numbers


def _refuse_if_mostly_numbers(column: pd.Series) -> None:
    cells = _filled(column)
    is_number = max((_is_number(_bare(cells), mark) for mark in _SYMBOLS), key=pd.Series.sum)
    looks_like_one = is_number | cells.str.fullmatch(_NUMBER_WITH_TEXT)
    has_many_values = looks_like_one.mean() > 0.5 and cells[looks_like_one].nunique() > _FEW_CATEGORIES
    if has_many_values or is_number.mean() >= _NEARLY_ALL:
        raise _refusal(cells[~is_number], "numbers", "a plain number in the form of the others")


def _dates(column: pd.Series) -> pd.Series | None:
    """None if most cells are not dates."""
    cells = _filled(column)
    first = cells.head(_ROWS_TO_FIND_A_FORMAT)
    if not first.str.contains(r"\d[-./ ,]+\w+[-./ ,]+\d|[a-z] \d+, \d").any():
        return None
    formats = [form for form in _DATE_FORMATS if _parsed(first, form).notna().any()]
    readings = sorted((_parsed(cells, form) for form in formats), key=pd.Series.count, reverse=True)
    if not readings or readings[0].notna().mean() <= 0.5:
        return None
    best, *others = readings
    if best.isna().any():
        raise _refusal(cells[best.isna()], "dates", "a date in the form of the others")
    for other in others:
        if other.notna().all() and not other.equals(best):
            row = (other != best).idxmax()
            raise InputError(
                f"In the column {column.name!r}, the day or the month may come first, as in {cells[row]!r} in row "
                f"{row}. Save the dates as 2024-12-31, or name the column in the parameter ignore."
            )
    return best.reindex(column.index)


def _parsed(cells: pd.Series, form: str) -> pd.Series:
    return _without_zone(pd.to_datetime(cells, format=form, errors="coerce", utc=True))


def _without_zone(dates: pd.Series) -> pd.Series:
    return dates.dt.tz_localize(None).dt.as_unit("us")


def _refusal(odd: pd.Series, kind: str, wanted: str) -> InputError:
    return InputError(
        f"The column {odd.name!r} holds {kind}, but {odd.iloc[0]!r} in row {odd.index[0]} is not {wanted} "
        f"({_count(odd)}). Correct or empty such cells, or name the column in the parameter categories or ignore."
    )


def _count(cells: Collection[object]) -> str:
    return "the only such cell" if len(cells) == 1 else f"one of {len(cells):,} such cells"
