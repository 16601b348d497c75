"""Centreline files of every supported kind, to and from a `Tree`."""

from dataclasses import replace
from pathlib import Path

from guidance.coronary.naming import named
from guidance.errors import Refusal
from guidance.formats.centrelines.vtp import read_vtp, write_vtp
from guidance.formats.output import atomic_path
from guidance.formats.reading import Report, log_note, refusing
from guidance.geometry.merging import merge_lines
from guidance.geometry.tree import Tree


def is_centreline_file(path: Path) -> bool:
    return path.suffix.lower() == ".vtp"


def read_centrelines(
    path: Path | str, *, units: str | None = None, axes: str | None = None, report: Report = log_note
) -> Tree:
    path = Path(path)
    with refusing(path, "centrelines"):
        found = read_vtp(path)
        tree = Tree(tuple(found.lines)) if found.is_tree else merge_lines(found.lines)
        if not tree.branches:
            raise Refusal("its lines have no length")
    return named(replace(tree, patient_hash=found.patient_hash))


def write_centrelines(tree: Tree, path: Path | str) -> None:
    """As a .vtp that 3D Slicer and ParaView open, and that reads back as the same tree."""
    with atomic_path(path) as partial:
        write_vtp(tree, partial)
