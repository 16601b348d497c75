"""Points as rows of text: CSV as spreadsheets save it, Slicer's .fcsv, and the Rotterdam (CAT08) layout."""

import csv
import re
import unicodedata
from pathlib import Path

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.centrelines.lines import MAX_POINTS, RADIUS_NAMES, Lines, plain_name
from guidance.formats.centrelines.markups import label_stem
from guidance.formats.reading import is_number, read_text
from guidance.geometry.tree import Branch

AXIS_NAMES = {None: "xyz", "lps": "lps", "ras": "ras"}
BRANCH_NAMES = ["branch", "branchid", "branchname", "vessel", "vesselid", "vesselname", "artery", "line", "lineid"]
BRANCH_NAMES += ["path", "pathid", "centerlineid", "centrelineid", "segment", "segmentid", "name", "label"]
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


def has_axes_header(path: Path) -> bool:
    """Directly above numbers, as against prose that speaks of x, y and z."""
    rows = [cells for _, cells in _rows(read_text(path).splitlines()[:200])]
    return any(
        _axes_columns(cells) and any(sum(map(is_number, below)) >= 3 for below in rows[at + 1 : at + 4])
        for at, cells in enumerate(rows)
    )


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
    stated = [header[1][column] for column in columns]
    if body and not re.search(r"\d", "".join(body[0][1])):  # a row of units under the names
        stated += [f" {cell}" for column, cell in enumerate(body.pop(0)[1]) if column in columns]
    body = _without_footer(body, columns)
    if wide := [number for number, cells in body if any(cells[len(titles) :]) and "associatednodeid" not in titles]:
        raise Refusal(f"line {wide[0]} has more values than the header has names; is a comma also the decimal mark?")

    units = {found[1].lower() for found in map(UNIT.search, stated) if found}
    if len(units) > 1:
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
            names[index] = (
                (label_stem(cell) if title == "label" and not cell.isdigit() else cell) if cell else names[index - 1]
            )
    return Lines(_branches(points, radius, names), next(iter(units), None), axes)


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
