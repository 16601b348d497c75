"""Centreline files of every supported kind, to and from a `Tree`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from guidance.errors import Refusal, check_limit
from guidance.formats.centrelines.checks import in_lps_mm, without_jumps
from guidance.formats.centrelines.lines import MAX_LINES, Lines
from guidance.formats.centrelines.markups import read_simvascular, read_slicer, splined
from guidance.formats.centrelines.table import holds_points, read_table
from guidance.formats.centrelines.vmtk import read_vmtk, write_vmtk
from guidance.formats.output import atomic_path
from guidance.formats.reading import Report, log_note, read_bytes, refusing, visible_files
from guidance.geometry.tree import Branch, Tree
from guidance.planning.grafts import grafts_apart
from guidance.planning.naming import looks_turned_round, named, recognised

READERS: dict[str, Callable[[Path], Lines]] = {
    **dict.fromkeys((".vtp", ".vtk", ".vtu"), read_vmtk),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".fcsv", ".dat", ".xyz"), read_table),
    ".json": read_slicer,
    ".pth": read_simvascular,
}


def is_centreline_file(path: Path) -> bool:
    """By its name, or by its header, so that a damaged one is refused and not passed over.

    Other text may be anything, so it counts only if it reads as lines.
    """
    reader = READERS.get(path.suffix.lower())
    if reader in (read_vmtk, read_simvascular) or path.name.lower().endswith(".mrk.json"):
        return True
    try:
        with refusing(path, "centrelines"):
            if reader is read_table:
                return holds_points(path)
            return reader is read_slicer and re.search(rb'"markups"\s*:', read_bytes(path)) is not None
    except Refusal:
        return False


def read_centrelines(
    path: Path | str,
    *,
    units: str | None = None,
    axes: str | None = None,
    divided: bool = False,
    report: Report = log_note,
) -> Tree:
    """A file, or a folder with a file for each vessel, as one tree in LPS millimetres.

    `units` (mm, cm or m) and `axes` (lps or ras) outrank what the file says; without either, mm and LPS are taken.
    If `divided`, lines with no names are divided as `prepare` divides them, with the left main as a branch.
    """
    path = Path(path)
    with refusing(path, "centrelines"):
        tree, notes = assemble([_lines(file) for file in _files(path)], units, axes, divided)
    for note in notes:
        report(f"{path}: {note}")
    return tree


def assemble(
    sources: Sequence[Lines], units: str | None = None, axes: str | None = None, divided: bool = False
) -> tuple[Tree, list[str]]:
    """One checked and named tree, wherever its lines came from, and what the user should be told about it."""
    notes: list[str] = []
    lines = [
        splined(line) if found.control_points else line
        for found in sources
        for line in in_lps_mm(found, units, axes, notes.append)
    ]
    check_limit(len(lines), MAX_LINES, "lines")
    tree = Tree(tuple(lines))
    if len(sources) > 1 or not sources[0].is_tree:
        from guidance.geometry.merging import merge_lines  # SciPy takes longer to import than a file to read

        tree = merge_lines(without_jumps(lines, notes.append))
        if tree.branches and recognised(apart := grafts_apart(tree)):
            tree = apart
    if not tree.branches:
        raise Refusal("its lines have no length")
    if looks_turned_round(tree):
        other = "lps" if (axes or sources[0].axes or "").lower() == "ras" else "ras"
        notes.append(f"the tree looks turned round, as when RAS and LPS are mixed up; if so, give --axes {other}")
    tree = replace(tree, patient_hash=sources[0].patient_hash, from_angiograms=sources[0].from_angiograms)
    return named(tree, divided=divided, doubt=notes.append if divided else len), list(dict.fromkeys(notes))


def read_points(
    path: Path, *, units: str | None = None, axes: str | None = None, report: Report = log_note
) -> list[Branch]:
    """Clicked points in LPS millimetres, as they are listed: one `Branch` for each vessel."""
    with refusing(path, "points"):
        sources = map(_lines, _files(path))  # a few clicks say nothing of their unit by their span
        return [line for found in sources for line in in_lps_mm(found, units or found.units or "mm", axes, report)]


def write_centrelines(tree: Tree, path: Path | str) -> None:
    """As a .vtp that 3D Slicer and ParaView open, and that reads back as the same tree."""
    with atomic_path(path) as partial:
        write_vmtk(tree, partial)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = visible_files(path, "**/*")
    # A Rotterdam folder keeps single points (pointS.txt and others) beside each vessel's reference.txt.
    chosen = [file for file in files if file.name == "reference.txt"] or list(filter(is_centreline_file, files))
    if not chosen:
        raise Refusal("the folder holds no centreline files")
    return chosen


def _lines(path: Path) -> Lines:
    with refusing(path, "centrelines"):
        path.stat()
        if path.suffix.lower() not in READERS:
            raise Refusal(
                f"it is not a centreline file ({', '.join(READERS)}); `guidance prepare` makes one from a mask or CT"
            )
        return READERS[path.suffix.lower()](path)
