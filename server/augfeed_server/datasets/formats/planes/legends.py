"""The files that name the classes of a set's masks, and may give their numbers or colours."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

from augfeed_server.datasets.entries import Legend
from augfeed_server.datasets.formats.yolo.config import find_config, read_config
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Request

_FILES = (
    *("objectinfo150.txt", "_classes.csv", "class_dict.csv", "classes.csv", "labels.csv", "labelmap.txt"),
    *("id2label.json", "classes.txt", "class_names.txt", "labels.txt"),
)
_ADE20K_CLASSES = 150
_IGNORED = 255
_HEADING_LINES = 10
_COLUMNS = {
    "number": re.compile(r"pixel_?value|idx|index|(class_?|label_?)?id|value"),
    "name": re.compile(r"(class_?|label_?)?names?|class|label"),
    **{channel[0]: re.compile(f"{channel[0]}|{channel}") for channel in ("red", "green", "blue")},
}
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
_CVAT_ROW = re.compile(r"(.+?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")
_NUMBERED_ROW = re.compile(r"(\d{1,9})[\s:,;]+(\D.*)")


def find_legend(request: Request, masks: Sequence[Path] = ()) -> Legend:
    """From the file nearest above these masks, or else from one at the dataset's top."""
    top = request.root
    above = [folder for mask in masks for folder in mask.parents if folder.is_relative_to(top)]
    for folder in dict.fromkeys([*filter(None, [request.labels]), *above, top]):
        files = {name.lower(): folder / name for name in request.disk.folder(folder).files}
        if file := next((files[name] for name in _FILES if name in files), None):
            return _read(file, request)
    if any(folder.name == "ADEChallengeData2016" for folder in (top, *above)):
        return _ade20k([str(number) for number in range(_ADE20K_CLASSES)])
    return Legend(read_config(request.afresh()).names or () if find_config(request) else ())


def _read(file: Path, request: Request) -> Legend:
    name = file.name.lower()
    if name.endswith(".json"):
        return _from_json(file, request)
    lines = request.disk.lines(file)
    if name == "objectinfo150.txt":
        return _ade20k([each.split(",")[0] for each in _from_table(file, lines).names[1:]])
    if name.endswith(".csv"):
        return _from_table(file, lines)
    if lines and any(coloured := [_CVAT_ROW.fullmatch(line) for _, line in lines]):
        if not all(coloured):
            raise Fault(file, f"line {lines[coloured.index(None)][0]}: expected name:red,green,blue::")
        rows = enumerate(filter(None, coloured))
        return _numbered([(str(at), row[1], _colour(row.groups()[1:4], file)) for at, row in rows], file)
    if lines and all(numbered := [_NUMBERED_ROW.fullmatch(line) for _, line in lines]):
        return _numbered([(row[1], row[2], None) for row in numbered if row], file)
    return Legend([line for _, line in lines if line != "__ignore__"])  # LabelMe's name for 255


def _ade20k(names: Sequence[str]) -> Legend:
    return Legend(["unlabelled", *names], is_numbered=True, values="reduce-zero")


def _from_json(file: Path, request: Request) -> Legend:
    try:
        content = json.loads(request.disk.text(file))
    except (ValueError, RecursionError) as error:
        raise Fault(file, f"not valid JSON: {error}") from None
    if not (isinstance(content, dict) and all(isinstance(name, str) for name in content.values())):
        raise Fault(file, 'expected the names by their numbers, such as {"0": "road"}')
    return _numbered([(number, name, None) for number, name in content.items()], file)


def _from_table(file: Path, lines: Sequence[tuple[int, str]]) -> Legend:
    """Its heading names a column of classes, and their numbers, their colours or both."""
    for at, (_, heading) in enumerate(lines[:_HEADING_LINES]):
        separator = max(",;\t|", key=heading.count)
        cells = [cell.lower().replace(" ", "_") for cell in _cells(heading, separator)]
        columns = {
            role: places[0]
            for role, pattern in _COLUMNS.items()
            if (places := [place for place, cell in enumerate(cells) if pattern.fullmatch(cell)])
        }
        has_colours = {*"rgb"} <= columns.keys()
        if "name" not in columns or not (has_colours or "number" in columns):
            continue
        rows: list[tuple[str, str, int | None]] = []
        table = [(number, _cells(line, separator)) for number, line in lines[at + 1 :]]
        table = [(number, row) for number, row in table if any(row) and row != _cells(heading, separator)]
        for number, row in table[:-1] if _ends_in_total([row for _, row in table], columns) else table:
            if len(row) <= max(columns.values()) or any(row[len(cells) :]) or not row[columns["name"]]:
                raise Fault(file, f"line {number}: expected a cell for each of {quoted(heading)}")
            value = row[columns["number"]] if "number" in columns else str(len(rows))
            colour = _colour([row[columns[channel]] for channel in "rgb"], file) if has_colours else None
            rows.append((value, row[columns["name"]], colour))
        return _numbered(rows, file)
    raise Fault(file, "expected a heading such as 'id,name' or 'name,r,g,b'")


def _ends_in_total(rows: Sequence[list[str]], columns: dict[str, int]) -> bool:
    """A receipt has a class called total, so the row must also have only blanks and the others' sums."""
    if not rows or not any(map(_TOTAL.fullmatch, rows[-1])):
        return False
    for role, place in columns.items():
        *above, last = ("".join(row[place : place + 1]) for row in rows)
        if role != "name" and last and not _TOTAL.fullmatch(last):
            numbers = [int(cell) for cell in above if re.fullmatch("[0-9]{1,3}", cell)]
            if last != str(sum(numbers)) or (len(columns) == 2 and last == str(max(numbers, default=-1) + 1)):
                return False
    return True


def _cells(line: str, separator: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    ]


def _byte(text: str, what: str, file: Path) -> int:
    if not (match := re.fullmatch(r"\+?0*([0-9]{1,3})([.,]0*)?", text.strip())) or int(match[1]) > 255:
        raise Fault(file, f"{what} is {quoted(text)}; use a whole number from 0 to 255")
    return int(match[1])


def _colour(channels: Sequence[str], file: Path) -> int:
    return int.from_bytes(bytes(_byte(channel, "a part of a colour", file) for channel in channels))


def _numbered(rows: Sequence[tuple[str, str, int | None]], file: Path) -> Legend:
    """From each class's number, name and colour. Numbers that are skipped stay free."""
    by_value: dict[int, tuple[str, int | None]] = {}
    for number, name, colour in rows:
        value = _byte(number, f"the number of {quoted(name)}", file)
        if by_value.setdefault(value, (name.strip(), colour)) != (name.strip(), colour):
            raise Fault(file, f"the number {value} is given twice")
    if not by_value:
        raise Fault(file, "names no classes")
    if by_value.keys() == {0, _IGNORED}:
        return Legend([by_value[0][0], by_value[_IGNORED][0]], is_numbered=True)
    count = 1 + max(by_value.keys() - {_IGNORED}, default=0)
    names = [
        by_value[value][0] if value in by_value else f"unused {value}" if value else "background"
        for value in range(count)
    ]
    colours = {colour: value for value, (_, colour) in by_value.items() if colour is not None}
    if 0 < len(colours) < len(by_value):
        raise Fault(file, "two classes have the same colour")
    return Legend(names, colours, is_numbered=True)
