"""A CSV of boxes as a table: its separator, its heading and its way of writing numbers."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import NamedTuple

from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats.parsing import number, read_blocks, read_lines
from augfeed_server.datasets.labels.fields import Ambiguous
from augfeed_server.datasets.locate.lists import is_image
from augfeed_server.datasets.problems import Fault, quoted

from .fields import box_roles, roles_of

_SEPARATORS = ",;\t| "
_HEADING_LINES = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_POINT_GROUPED = re.compile(r"[1-9]\d?\.\d{3}")
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_LINE_END = re.compile(r"\r\n?|\n")


class Heading(NamedTuple):
    separator: str
    names: tuple[str, ...]
    first_line: int  # of the rows, from 0
    is_made_up: bool = False  # the file has none, so its box's values may be in any format


def find_heading(start: str, given: tuple[str, ...] = ()) -> Heading | None:
    """In a file's first lines, where a spreadsheet may have put a title. `given` replaces the file's own."""
    lines = _LINE_END.split(start, _HEADING_LINES)[:_HEADING_LINES]
    headings = (_heading([_cells(line, mark) for line in lines], mark, given) for mark in _SEPARATORS)
    return next(filter(None, headings), None)


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    return []


def _heading(rows: list[list[str]], separator: str, given: tuple[str, ...]) -> Heading | None:
    first = None  # the first line that names an image, with or without a box
    has_words = False  # a line of words before it is a heading, and may give the columns another order
    for at, cells in enumerate(rows):
        filled = list(filter(None, cells))
        is_row = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) >= 4 or any(map(is_image, filled))
        if given:
            if len(filled) <= len(given) <= len(cells) and (is_row or filled[2:]):
                return Heading(separator, given, at + (not is_row))
        elif not is_row:
            if names_boxes(tuple(cells)) and not cells[0].startswith(("{", "[", "<")):
                return Heading(separator, tuple(cells), at + 1)
            has_words = has_words or len(filled) >= 5
        elif not has_words:
            first = at if first is None else first
            if names := _names_for(filled):
                return Heading(separator, names, first, is_made_up=True)
    return None


def names_boxes(names: tuple[str, ...]) -> bool:
    roles = roles_of(names)
    return "image" in roles and bool(box_roles(roles)[0])


def _names_for(cells: list[str]) -> tuple[str, ...]:
    """An image, and a class before or after a box. SKU-110K's rows go on with the image's size."""
    kinds = "".join("n" if _NUMBER.fullmatch(cell) else "t" for cell in cells).removeprefix("t")
    box = "xmin ymin xmax ymax"
    layouts = {"nnnn": box, "tnnnn": f"class {box}", "nnnnt": f"{box} class"}
    layouts["nnnntnn"] = f"{box} class image_width image_height"
    return ("image", *layouts[kinds].split()) if is_image(cells[0]) and kinds in layouts else ()


class Table:
    """It is read anew for each question, as it may be larger than the memory."""

    def __init__(self, disk: Disk, file: Path, heading: Heading) -> None:
        self.file, self.heading, self._disk = file, heading, disk

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and trimmed cells, but for empty rows and headings that are repeated."""
        first, names = self.heading.first_line, list(self.heading.names)
        lines = islice(read_lines(self._disk, self.file), first, None)
        reader = csv.reader(lines, delimiter=self.heading.separator, skipinitialspace=True)
        line = first + 1
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                spans_lines = first + reader.line_num > line
                if spans_lines and any(cell.count(self.heading.separator) >= len(names) for cell in cells):
                    raise csv.Error("a quote is not closed, so its cell holds the rows after it")
                if any(cells) and cells != names:
                    yield line, cells
                line = first + reader.line_num + 1
        except csv.Error as error:
            raise Fault(self.file, f"line {line}: {error}") from None

    def _box_cells(self) -> Iterator[str]:
        roles = roles_of(self.heading.names)
        columns = [roles[role] for role in box_roles(roles)[0]]
        return (row[at] for _, row in self.rows() for at in columns if at < len(row))

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """1,234 may be a thousand or one, but 0,5 and 12,25 tell."""
        sign = b'"' if self.heading.separator == "," else b","  # that a cell has a comma
        if not any(sign in block for block in read_blocks(self._disk, self.file)):
            return False
        cells = (cell for cell in self._box_cells() if "," in cell)
        return any(_NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell) for cell in cells)

    @cached_property
    def _has_decimal_points(self) -> bool:
        return any("." in cell and not _POINT_GROUPED.fullmatch(cell) for cell in self._box_cells())

    def numbers(self, cells: Sequence[str], names: Sequence[str]) -> list[float]:
        """As `number` gives them, but quicker for the usual ones."""
        try:
            values = list(map(float, cells))
        except ValueError:
            values = []
        is_usual = values and isfinite(sum(values)) and not self._has_decimal_commas
        if is_usual and ("." not in "".join(cells) or self._has_decimal_points):
            return values
        return list(map(self.number, cells, names))

    def field(self, cell: str, column: int) -> str:
        """A number with a decimal point, if the boxes show that the table has commas. Other text stays."""
        swapped = cell.translate(_SWAPPED_MARKS)
        if self._has_decimal_commas and (_GROUPED.fullmatch(swapped) or "," not in swapped):
            return swapped.replace(",", "") if _NUMBER.fullmatch(swapped.replace(",", "")) else cell
        if "," in cell and _GROUPED.fullmatch(swapped):  # as in 1.234,5
            return cell.replace(".", "")
        may_be_grouped = self.heading.separator == ";" and "." in cell and _GROUPED.fullmatch(swapped)
        if may_be_grouped and not self._has_decimal_points and column not in self._columns_with_points:
            return Ambiguous(cell)
        return cell

    @cached_property
    def _columns_with_points(self) -> set[int]:
        cells = ((at, cell) for _, row in self.rows() for at, cell in enumerate(row) if "." in cell)
        return {at for at, cell in cells if not _GROUPED.fullmatch(cell.translate(_SWAPPED_MARKS))}

    def number(self, cell: str, what: str) -> float:
        if self._has_decimal_commas:
            if "." in cell and not _GROUPED.fullmatch(cell.translate(_SWAPPED_MARKS)):
                raise Fault(self.file, f"{what} is {quoted(cell)}, but other numbers have a decimal comma")
            cell = cell.replace(".", "").replace(",", ".")
        elif "," in cell and "." in cell and _GROUPED.fullmatch(cell):
            cell = cell.replace(",", "")
        elif ("," in cell and _GROUPED.fullmatch(cell)) or (
            cell[-4:-3] == "." and _POINT_GROUPED.fullmatch(cell) and not self._has_decimal_points
        ):
            cause = "which may mean thousands or decimals; save numbers without a thousands separator"
            raise Fault(self.file, f"{what} is {quoted(cell)}, {cause}")
        return number(cell or None, self.file, what)
