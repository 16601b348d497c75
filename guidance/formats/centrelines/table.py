"""Points as rows of text: CSV as spreadsheets save it, Slicer's .fcsv, and the Rotterdam (CAT08) layout."""

import csv
import re
from pathlib import Path

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.centrelines.lines import MAX_POINTS, RADIUS_NAMES, Lines, plain_name
from guidance.formats.centrelines.markups import label_stem
from guidance.formats.reading import read_text
from guidance.geometry.tree import Branch

AXIS_NAMES = {None: "xyz", "lps": "lps", "ras": "ras"}
BRANCH_NAMES = ("branch", "branchid", "branchname", "vessel", "vesselid", "vesselname", "artery", "line", "lineid")
BRANCH_NAMES += ("path", "pathid", "centerlineid", "centrelineid", "segment", "segmentid", "name", "label")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
UNIT = re.compile(r"[\s_(\[/]+(mm|cm|m)[)\]]?$", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line's number, and its cells


def read_table(path: Path) -> Lines:
    text = read_text(path)
    lines = text.replace("\N{MINUS SIGN}", "-").splitlines()
    if len(lines) > MAX_POINTS:
        raise Refusal(f"it has more than the limit of {MAX_POINTS:,} rows")
    rows = _rows(lines)
    header = next((row for row in rows if _axes_columns(row[1])), None)
    found = _with_header(header, rows) if header else _without_header(rows)
    if stated := re.search(r"^#\s*CoordinateSystem\s*=\s*(RAS|LPS|0|1)\b", text, re.MULTILINE):
        found.axes = "ras" if stated[1] in ("RAS", "0") else "lps"
    return found


def _rows(lines: list[str]) -> list[Row]:
    """Split by the separator that yields the most numbers. A comma comes last, as it may be a decimal mark."""
    lines = [
        re.sub(r"^\s*#\s*(columns\s*=)?" if _is_commented_header(line) else r"^\s*#.*", "", line) for line in lines
    ]

    def split(part: list[str], separator: str) -> list[list[str]]:
        if separator == " ":
            return [line.split() for line in part]
        rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in part)
        return [[cell.strip() for cell in row] for row in rows]

    def rows_of_numbers(separator: str) -> int:
        return sum(sum(map(_is_number, cells)) >= 3 for cells in split(lines[:200], separator))

    separator = max(";\t| ,", key=rows_of_numbers)
    return [(number, cells) for number, cells in enumerate(split(lines, separator), 1) if any(cells)]


def _is_commented_header(line: str) -> bool:
    return line.lstrip().startswith("#") and _axes_columns(re.split(r"[\s,;|=#]+", line)) is not None


def _is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def _titles(cells: list[str]) -> list[str]:
    titles = (plain_name(UNIT.sub("", cell)) for cell in cells)
    return [re.sub(r"^(pos|position|coord|point)(?=[xyz]$)", "", title) for title in titles]


def _axes_columns(cells: list[str]) -> tuple[list[int], str | None] | None:
    titles = _titles(cells)
    for axes, names in [*AXIS_NAMES.items(), (None, ("points0", "points1", "points2"))]:  # the last is ParaView's
        if all(name in titles for name in names):
            return [titles.index(name) for name in names], axes
    return None


def _with_header(header: Row, rows: list[Row]) -> Lines:
    columns, axes = _axes_columns(header[1]) or ([], None)
    titles = _titles(header[1])
    if twice := [titles[column] for column in columns if titles.count(titles[column]) > 1]:
        raise Refusal(f"line {header[0]} has two columns named {twice[0]}")
    body = [row for row in rows if row[0] > header[0] and _titles(row[1]) != titles]
    body = _without_footer(body, columns)
    if wide := [number for number, cells in body if any(cells[len(titles) :]) and "associatednodeid" not in titles]:
        raise Refusal(f"line {wide[0]} has more values than the header has names; is a comma also the decimal mark?")

    units = {(found[1].lower() if (found := UNIT.search(header[1][column])) else None) for column in columns}
    if len(units - {None}) > 1:
        raise Refusal(f"line {header[0]} gives its coordinates in different units")
    points = np.column_stack([_numbers(body, column) for column in columns])
    radius = None
    for name, share in [*((name, 1.0) for name in (*RADIUS_NAMES, "r")), ("diameter", 0.5)]:
        if name in titles and titles.index(name) not in columns:
            radius = share * _numbers(body, titles.index(name), blank=np.nan)
            break

    names = [""] * len(body)
    if title := next((name for name in BRANCH_NAMES if name in titles), None):
        for index, (_, cells) in enumerate(body):
            cell = "".join(cells[titles.index(title) :][:1])
            # A spreadsheet may name a branch on its first row alone.
            names[index] = (label_stem(cell) if title == "label" else cell) if cell else names[index - 1]
    return Lines(_branches(points, radius, names), next(iter(units - {None}), None), axes)


def _without_header(rows: list[Row]) -> Lines:
    """x, y, z, then the radius. A blank line between rows starts nothing new: lines are told apart by their gaps."""
    start = next((index for index, (_, cells) in enumerate(rows) if sum(map(_is_number, cells)) >= 3), None)
    if start is None:
        raise Refusal("it has no rows of x, y and z")
    if start and len(rows[start - 1][1]) == len(rows[start][1]) and any(map(_is_title, rows[start - 1][1])):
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
    """Drops remarks, which have no digit where the coordinates belong, or are one cell of words."""

    def is_remark(cells: list[str]) -> bool:
        placed = [cells[column] for column in columns if column < len(cells)]
        return not any(map(_is_number, placed)) and sum(map(_is_number, cells)) < 2

    while body and is_remark(body[-1][1]):
        body = body[:-1]
    if not body:
        raise Refusal("it has no rows of x, y and z")
    return body


def _numbers(body: list[Row], column: int, blank: float | None = None) -> Floats:
    values = np.empty(len(body))
    for index, (number, cells) in enumerate(body):
        cell = cells[column] if column < len(cells) else ""
        if _is_number(cell):
            values[index] = float(cell.replace(",", "."))
        elif blank is not None and cell.lower() in ("", "nan", "na", "n/a", "#n/a", "null", "-"):
            values[index] = blank
        else:
            raise Refusal(f"line {number}, column {column + 1}: {cell[:20]!r} is not a number")
    return values


def _branches(points: Floats, radius: Floats | None, names: list[str]) -> list[Branch]:
    rows: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        rows.setdefault(name, []).append(index)
    if len(rows) == len(names) > 2:  # the column names points, not branches
        rows = {"": list(range(len(names)))}
    return [
        Branch("" if _is_number(name) else name, points[index], -1, None if radius is None else radius[index])
        for name, index in rows.items()
    ]
