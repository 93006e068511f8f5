"""The fields of objects' annotations, such as a track's id: as readers give them, and as columns."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import limits
from augfeed_server.datasets.problems import DatasetError, folded, quoted, some

Fields = Mapping[str, Any]  # one object's values as they are written: numbers, text or None
# A field's value for each box, or the reason why it cannot be served. They are int64 if all are whole.
FieldColumn = NDArray[np.int64] | NDArray[np.float64] | str

_NO_VALUE = np.iinfo(np.int64).min  # in a column of whole numbers; others have NaN
_EXACT = 2**53  # float64 holds every whole number up to here
_WORDS: dict[str, int | None] = {
    **dict.fromkeys(("", "-", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "__undefined__")),
    **{"true": 1, "yes": 1, "false": 0, "no": 0},
}
_WHOLE = re.compile(r"([-+]?[0-9]{1,40})(\.0*)?")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_WITH_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+(e[-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_AMBIGUOUS = "which may mean thousands or decimals: save it without a thousands separator"
_ROUNDED_ID = re.compile(r"[1-9]\.[0-9]{1,5}e\+1[1-8]")  # as a spreadsheet saves a long id


class Ambiguous(str):
    """A number such as 1.250, in a table that does not show whether its point marks thousands."""


def fields_in(record: Mapping[str, Any]) -> Fields:
    """Of a JSON object. Those under `attributes` go by their own names, and others as "outer.inner"."""
    fields = {name: _scalar(value) for name, value in record.items() if not isinstance(value, dict)}
    for outer, inner in record.items():
        for name, value in inner.items() if isinstance(inner, dict) else ():
            is_bare = outer == "attributes" and name not in record
            fields[name if is_bare else f"{outer}.{name}"] = _scalar(value)
    return fields


def _scalar(value: Any) -> Any:
    """A list is no number, and may be a long one to keep."""
    return ("[...]" if value else None) if isinstance(value, list | dict) else value


def field_columns(
    objects: Sequence[Fields | None], place_of: Callable[[int], str], *, skips_text: bool
) -> dict[str, FieldColumn]:
    """Those that some object has a value for. With `skips_text`, text among numbers counts as no value."""
    columns: dict[str, FieldColumn] = {}
    for name, _ in Counter(chain.from_iterable(filter(None, objects))).most_common(limits.FIELDS):
        written = [fields.get(name) if fields else None for fields in objects]
        numbers, wrong = _numbers(written)
        has_numbers = numbers.count(None) < len(numbers)
        if wrong and not (skips_text and has_numbers):
            row, cause = wrong
            way = "; the option faulty_samples=skip serves such values as missing" * has_numbers
            columns[name] = f"{place_of(row)}: its {quoted(name)} is {quoted(written[row])}, {cause}{way}"
        elif has_numbers:
            columns[name] = _column(numbers, f"the field {quoted(name)}")
    return columns


def _numbers(written: Sequence[Any]) -> tuple[list[int | float | None], tuple[int, str] | None]:
    """With the row of the first value that is no number, and why."""
    texts = (value.strip() for value in written if isinstance(value, str) and "," in value)
    has_commas = any(_WITH_COMMA.fullmatch(text) and not _GROUPED.fullmatch(text) for text in texts)
    numbers, wrong = list[int | float | None](), None
    for row, value in enumerate(written):
        try:
            numbers.append(_number(value, has_decimal_commas=has_commas))
        except ValueError as error:
            numbers.append(None)
            wrong = wrong or (row, str(error))
    return numbers, wrong


def _number(value: Any, *, has_decimal_commas: bool) -> int | float | None:
    """3, 3.0 and "3" are one value, as programs that save a table turn each into the others."""
    if isinstance(value, Ambiguous):
        raise ValueError(_AMBIGUOUS)
    if isinstance(value, str | Decimal):
        value = _parsed(str(value).strip().lower(), has_decimal_commas=has_decimal_commas)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and math.isfinite(value):
        if _EXACT <= abs(value) < -_NO_VALUE:
            raise ValueError("which has lost digits as a float: write it as a whole number")
        return int(value) if value.is_integer() and abs(value) < _EXACT else value
    if not isinstance(value, int):
        raise ValueError("not a number")
    if not _NO_VALUE < value < -_NO_VALUE:
        raise ValueError("which int64 cannot hold")
    return int(value)


def _parsed(text: str, *, has_decimal_commas: bool) -> int | float | None:
    if text in _WORDS:
        return _WORDS[text]
    if has_decimal_commas:
        if "." in text:
            raise ValueError("but others have a decimal comma")
        text = text.replace(",", ".")
    elif _GROUPED.fullmatch(text):
        if _WITH_COMMA.fullmatch(text):
            raise ValueError(_AMBIGUOUS)
        text = text.replace(",", "")
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _ROUNDED_ID.fullmatch(text):
        raise ValueError("which a spreadsheet seems to have rounded: write all of its digits")
    if not _REAL.fullmatch(text):
        raise ValueError("not a number")
    return float(text)


def _column(numbers: Sequence[int | float | None], what: str) -> FieldColumn:
    whole = np.array([number if type(number) is int else _NO_VALUE for number in numbers], np.int64)
    if float not in map(type, numbers):
        return whole
    return np.array(numbers, np.float64) if _fit_floats(whole) else _mixed(what)


def _fit_floats(whole: NDArray[Any]) -> bool:
    return bool((np.abs(whole[whole != _NO_VALUE]) <= _EXACT).all())


def _mixed(what: str) -> str:
    return f"{what} has both fractions and whole numbers too large for float64: make it two fields"


def has_value(column: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(column) if column.dtype.kind == "f" else column != _NO_VALUE)


def _spelling(name: str, names: Collection[str]) -> str | None:
    """As a table's other columns are, a field is found in any case and punctuation, if only one fits."""

    def plain(text: str) -> str:
        return re.sub(r"[\W_]+", "", folded(text))

    fitting = [name] if name in names else [own for own in names if plain(own) == plain(name)]
    return fitting[0] if len(fitting) == 1 else None


def joined_field(
    name: str, parts: Sequence[Mapping[str, FieldColumn]], boxes: Sequence[int], title: str
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Its values in datasets of so many boxes, with -1 or NaN for a box that has none, and which have one."""
    names = [_spelling(name, part) for part in parts]
    if not any(names):
        numeric = {own: None for part in parts for own, column in part.items() if not isinstance(column, str)}
        others = f"their numeric fields are {some(numeric, 30)}" if numeric else "they have no numeric field"
        raise DatasetError(f"no object of {title} has the field {quoted(name)}: {others}")
    columns: list[NDArray[Any]] = []
    for part, own, count in zip(parts, names, boxes, strict=True):
        if isinstance(column := part[own] if own else np.full(count, _NO_VALUE), str):
            raise DatasetError(column)
        columns.append(column)
    values, given = np.concatenate(columns), np.concatenate([*map(has_value, columns)])
    is_whole = values.dtype.kind == "i"
    if not (is_whole or all(_fit_floats(column) for column in columns if column.dtype.kind == "i")):
        raise DatasetError(_mixed(f"{title}: the field {quoted(name)}"))
    values[~given] = -1 if is_whole else np.nan
    return values, given
