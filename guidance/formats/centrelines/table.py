"""Points as rows of text: CSV as spreadsheets save it, Slicer's .fcsv, and the Rotterdam (CAT08) layout."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal, check_limit
from guidance.formats.centrelines.lines import MAX_POINTS, UNIT, Lines, plain_name, radius_among, stated_unit
from guidance.formats.centrelines.markups import label_stem
from guidance.formats.reading import is_number, read_bytes, read_text
from guidance.formats.space import AXES, length_unit
from guidance.geometry.tree import Branch

AXIS_NAMES: list[tuple[str | None, Sequence[str]]] = [(None, "xyz"), ("lps", "lps"), ("ras", "ras")]
# ParaView and Slicer number the parts of a vector.
AXIS_NAMES += [(axes, [f"{axes or 'points'}{part}" for part in range(3)]) for axes in (None, "lps", "ras")]
BRANCH_NAMES = ["branch", "branchid", "branchname", "vessel", "vesselid", "vesselname", "artery", "line", "lineid"]
BRANCH_NAMES += ["path", "pathid", "centerlineid", "centrelineid", "segment", "segmentid", "name", "label"]

Row = tuple[int, list[str]]  # a line's number, and its cells


def read_table(path: Path) -> Lines:
    return _table(read_text(path))


def holds_points(path: Path) -> bool:
    """Judged by its ASCII alone, so that a table in another encoding is refused and not passed over."""
    text = re.sub(rb"[\0\x80-\xff]", b"", read_bytes(path)).decode()
    rows = [cells for _, cells in _rows(text.splitlines()[:200])]
    # A header lies directly above numbers, as against prose that speaks of x, y and z.
    return any(
        _axes_columns(cells) and any(sum(map(is_number, below)) >= 3 for below in rows[at + 1 : at + 4])
        for at, cells in enumerate(rows)
    ) or bool(_table(text).lines)


def _table(text: str) -> Lines:
    lines = text.replace("\N{MINUS SIGN}", "-").splitlines()
    check_limit(len(lines), MAX_POINTS, "rows")
    rows = _rows(lines)
    header = next((row for row in rows if _axes_columns(row[1])), None)
    units = _remark(lines, "(?:coordinate ?)?units?")
    units = units and length_unit(units)
    found = _with_header(header, rows, units) if header else replace(_without_header(rows), units=units)
    if stated := _remark(lines, "coordinate ?system|space"):
        axes = {"0": "ras", "1": "lps"}.get(stated, stated.lower())
        if axes not in AXES or found.axes not in (None, axes):
            raise Refusal(f"its coordinate system is {stated}; it must be LPS or RAS, and agree with its columns")
        found.axes = axes
    return found


def _remark(lines: list[str], key: str) -> str | None:
    """The value in a line such as Slicer's `# CoordinateSystem = RAS`."""
    stated = (re.match(rf"[#\s]*(?:{key})\s*[=:]\s*(\w+)", line, re.IGNORECASE) for line in lines[:200])
    return next((found[1] for found in stated if found), None)


def _rows(lines: list[str]) -> list[Row]:
    """Split by the separator that yields the most numbers. A comma comes last, as it may be a decimal mark."""
    lines = list(map(_uncommented, lines))

    def split(part: list[str], separator: str) -> list[list[str]]:
        if separator == " ":
            return [line.split() for line in part]
        rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in part)
        return [[cell.strip() for cell in row] for row in rows]

    def rows_of_numbers(separator: str) -> int:
        return sum(sum(map(is_number, cells)) >= 3 for cells in split(lines[:200], separator))

    separator = max(";\t| ,", key=rows_of_numbers)
    return [(number, cells) for number, cells in enumerate(split(lines, separator), 1) if any(cells)]


def _uncommented(line: str) -> str:
    """A header may be written as a comment. A spreadsheet's #N/A or #DIV/0! is a bad value, not a comment."""
    if not re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])", line):
        return line
    return re.sub(r"^\s*#\s*(columns\s*=)?", "", line) if _axes_columns(re.split(r"[\s,;|=#]+", line)) else ""


def _titles(cells: list[str]) -> list[str]:
    prefix = r"^((pos|position|coord|point)(?=[xyz]$)|ras(?=[ras]$)|lps(?=[lps]$))"
    return [re.sub(prefix, "", plain_name(cell)) for cell in cells]


def _axes_columns(cells: list[str]) -> tuple[list[int], str | None] | None:
    titles = _titles(cells)
    for axes, names in AXIS_NAMES:
        if all(name in titles for name in names):
            return [titles.index(name) for name in names], axes
    return None


def _with_header(header: Row, rows: list[Row], units: str | None) -> Lines:
    columns, axes = _axes_columns(header[1]) or ([], None)
    titles = _titles(header[1])
    if twice := [titles[column] for column in columns if titles.count(titles[column]) > 1]:
        raise Refusal(f"line {header[0]} has two columns named {twice[0]}")
    body = [row for row in rows if row[0] > header[0] and _titles(row[1]) != titles]
    below = body.pop(0)[1] if body and not any(map(is_number, body[0][1])) else []  # a row of units under the names
    below = [cell.strip("()[]-") for cell in (*below, *[""] * len(titles))]
    body = _without_footer(body, columns)
    if wide := [number for number, cells in body if any(cells[len(titles) :]) and "associatednodeid" not in titles]:
        raise Refusal(f"line {wide[0]} has more values than the header has names; is a comma also the decimal mark?")

    stated = {units, *(stated_unit(header[1][column]) for column in columns)}
    if all(below[column] for column in columns):
        stated |= {length_unit(below[column]) for column in columns}
    if len(stated := stated - {None}) > 1:
        raise Refusal(f"line {header[0]} gives its coordinates in different units")
    units = next(iter(stated), None)
    points = np.column_stack([_numbers(body, column) for column in columns])
    others = {
        f"{title} {below[column]}": partial(_numbers, body, column, blank=np.nan)
        for column, title in enumerate(header[1])
        if column not in columns
    }
    radius = radius_among(others, units)

    names = [""] * len(body)
    if title := next((name for name in BRANCH_NAMES if name in titles), None):
        for index, (_, cells) in enumerate(body):
            cell = "".join(cells[titles.index(title) :][:1])
            # A spreadsheet may name a branch on its first row alone.
            names[index] = (
                (label_stem(cell) if title == "label" and not cell.isdigit() else cell) if cell else names[index - 1]
            )
    return Lines(_branches(points, radius, names), units, axes)


def _without_header(rows: list[Row]) -> Lines:
    """x, y, z, then the radius. Where one line ends and the next begins shows only as a jump."""
    start = next((index for index, (_, cells) in enumerate(rows) if sum(map(is_number, cells)) >= 3), None)
    if start is None:
        raise Refusal("it has no rows of x, y and z")
    if start and len(rows[start - 1][1]) == len(rows[start][1]) and sum(map(is_number, rows[start - 1][1])) == 2:
        start -= 1  # a first point with a bad value, not a title
    elif start and len(rows[start - 1][1]) == len(rows[start][1]) and any(map(_is_title, rows[start - 1][1])):
        raise Refusal(f"its columns are {', '.join(rows[start - 1][1])[:60]}; centrelines need x, y and z")
    body = _without_footer(rows[start:], [0, 1, 2])
    widths = [len(" ".join(cells).split()) for _, cells in body]
    if odd := [row[0] for row, width in zip(body, widths, strict=True) if width != widths[0]]:
        raise Refusal(f"line {odd[0]} does not have {widths[0]} values, as line {body[0][0]} has")
    values = np.column_stack([_numbers(body, column) for column in range(widths[0])])
    whole = (values == values.round()).all(axis=0)
    if values.shape[1] > 3 and whole[0] and (values.shape[1] > 5 or not whole[1:3].all()):
        raise Refusal("its first column could be an index or x; add a header line, such as branch,x,y,z,radius")
    if values.shape[1] > 3 and whole[3] and not whole[:3].all() and np.ptp(values[:, 3]):
        raise Refusal("its fourth column could be a radius or a branch; add a header line, such as x,y,z,branch")
    return Lines(_branches(values[:, :3], values[:, 3] if values.shape[1] > 3 else None, [""] * len(body)))


def _is_title(cell: str) -> bool:
    return UNIT.search(cell) is not None or "_" in cell or plain_name(cell) in ("x", "y", "z", "time")


def _without_footer(body: list[Row], columns: list[int]) -> list[Row]:
    """Drops totals, and remarks that have no number where the coordinates belong."""

    def is_remark(cells: list[str]) -> bool:
        if cells[0].lower().rstrip(":") in ("total", "sum", "mean", "average"):
            return True
        placed = [cells[column] for column in columns if column < len(cells)]
        return not any(map(is_number, placed)) and sum(map(is_number, cells)) < 2

    while body and is_remark(body[-1][1]):
        body = body[:-1]
    if not body:
        raise Refusal("it has no rows of x, y and z")
    return body


def _numbers(body: list[Row], column: int, blank: float | None = None) -> Floats:
    values = np.empty(len(body))
    for index, (number, cells) in enumerate(body):
        cell = cells[column] if column < len(cells) else ""
        if is_number(cell):
            values[index] = float(cell.replace(",", "."))
        elif blank is not None and cell.lower() in ("", "nan", "na", "n/a", "#n/a", "null", "-"):
            values[index] = blank
        else:
            raise Refusal(f"line {number}, column {column + 1}: {cell[:20]!r} is not a number")
    return values


def _branches(points: Floats, radius: Floats | None, names: list[str]) -> list[Branch]:
    rows: dict[str, list[int]] = {}
    spellings: dict[str, str] = {}
    for index, name in enumerate(names):
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        rows.setdefault(spellings.setdefault(key, name), []).append(index)
    if len(rows) == len(names):  # the column names points, not branches
        rows = {"": list(range(len(names)))}
    if lone := [name for name, index in rows.items() if len(index) == 1]:
        raise Refusal(f"branch {lone[0]!r} has only one point; is its name misspelt?")
    return [
        Branch("" if is_number(name) else name, points[index], -1, None if radius is None else radius[index])
        for name, index in rows.items()
    ]
