"""A tree that remembers the caller's own points, and how those follow the points that are tracked."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.centrelines import assemble, read_centrelines, write_centrelines
from guidance.formats.centrelines.lines import Lines
from guidance.formats.output import check_suffix
from guidance.geometry import tree as branched
from guidance.library.arguments import dimensions, listed, naming, numbers, path_of, points, without_options

SHARES = np.linspace(0, 1, 6)  # the places on each step of a line to which a point can be tied


@dataclass(frozen=True, eq=False, repr=False)
class Tree(branched.Tree):
    """A patient's coronary centrelines, in the LPS millimetres of their CT. Make one with `from_lines` or `read`.

    Attributes
    ----------
    lines_mm : tuple of (n, 3) ndarray
        The lines as they were given. Results have a value for each of their points, in order.
    branches : tuple
        The same vessels with each stretch once. Each has a ``name``, ``points_mm``, ``radius_mm`` and the index of
        its ``parent``, which is -1 at an ostium.
    """

    lines_mm: tuple[Floats, ...] = ()

    @classmethod
    def from_lines(
        cls,
        lines_mm: Sequence[ArrayLike],
        radii_mm: Any = None,
        *,
        names: Sequence[str] | None = None,
    ) -> Self:
        """Make a tree from polylines.

        Parameters
        ----------
        lines_mm : list of (n, 3) array_like
            In LPS millimetres, with any origin and spacing. They may be whole paths from an ostium that overlap, or
            stretches between junctions, of one tree or both.
        radii_mm : list of (n,) array_like, optional
            The lumen's radius at each point. Without them, usual radii are taken.
        names : list of str, optional
            One for each line. Without them, the branches are named from their course.

        Examples
        --------
        >>> import guidance
        >>> lad = [[0, 0, 0], [12, -3, 0], [30, -25, -5], [42, -48, -30]]
        >>> lcx = [[0, 0, 0], [12, -3, 0], [25, 15, -12], [32, 30, -35]]
        >>> guidance.Tree.from_lines([lad, lcx], names=["LAD", "LCX"])
        <Tree of 131 mm, from 8 points: LAD, LCX>
        """
        with naming("lines_mm"):
            given = listed(lines_mm, "an (n, 3) array for each line")
        if dimensions(given) == 2:
            given, radii_mm = [given], [radii_mm] if radii_mm is not None and dimensions(radii_mm) == 1 else radii_mm
        lines, radii, titles = [], _for_each(radii_mm, "radii_mm", len(given)), _for_each(names, "names", len(given))
        for index, (line, radius_mm, name) in enumerate(zip(given, radii, titles, strict=True)):
            with naming(f"lines_mm[{index}]"):
                if len(line := points(line, "n", 3)) < 2:
                    raise Refusal("a line needs at least 2 points")
            with naming(f"radii_mm[{index}]"):
                radius_mm = None if radius_mm is None else numbers(radius_mm, len(line)).astype(float)
                if radius_mm is not None and (radius_mm < 0).any():
                    raise Refusal("a radius cannot be negative")
            lines.append(branched.Branch(str(name or ""), line, radius_mm=radius_mm))
        with naming("lines_mm" if radii_mm is None else "lines_mm and radii_mm"):
            tree, notes = assemble([Lines(lines)])
        for note in notes:
            warnings.warn(f"lines_mm: {without_options(note)}", stacklevel=2)
        return cls.of(tree, [line.points_mm for line in lines])

    @classmethod
    def read(cls, path: Path | str, *, units: str | None = None, axes: str | None = None) -> Self:
        """Read any centreline file or folder that ``--patient`` takes. Its lines are then its branches.

        Parameters
        ----------
        path : path
        units : {"mm", "cm", "m"}, optional
        axes : {"lps", "ras"}, optional
            These two outrank what the file says.

        Examples
        --------
        >>> import guidance
        >>> tree = guidance.Tree.read("coronaries.vtp")
        >>> tree.lines_mm[0].shape[1]
        3
        """
        return cls.of(read_centrelines(path_of(path, "path"), units=units, axes=axes))

    @classmethod
    def of(cls, tree: Any, lines_mm: Sequence[Floats] = ()) -> Self:
        """From the plain tree that readers and simulators give."""
        if not (isinstance(tree, branched.Tree) and all(isinstance(own, branched.Branch) for own in tree.branches)):
            raise Refusal("tree: it must come from Tree.from_lines or Tree.read")
        lines_mm = lines_mm or getattr(tree, "lines_mm", ()) or [branch.points_mm for branch in tree.branches]
        return cls(**{field.name: getattr(tree, field.name) for field in fields(branched.Tree)}, lines_mm=(*lines_mm,))

    def write(self, path: Path | str) -> None:
        """Save the branches as a ``.vtp``, for ``--patient``, 3D Slicer and ParaView."""
        check_suffix(path := path_of(path, "path"), ".vtp")
        write_centrelines(self, path)

    def __repr__(self) -> str:
        count, names = sum(map(len, self.lines_mm)), ", ".join(branch.name for branch in self.branches)
        return f"<Tree of {self.length_mm:.0f} mm, from {count} points: {names}>"


def _for_each(values: Any, argument: str, count: int) -> list[Any]:
    with naming(argument):
        found = [None] * count if values is None else listed(values, "an entry for each line")
        if len(found) != count:
            raise Refusal(f"it must have an entry for each of the {count} lines, not {len(found)}")
    return found


class Ties:
    """Ties each of some points to the nearest place on some lines, so that it can follow them."""

    def __init__(self, points_mm: Floats, lines_mm: Sequence[Floats]) -> None:
        along_mm = np.vstack(lines_mm)
        starts = np.delete(np.arange(len(along_mm)), np.cumsum([len(line) for line in lines_mm]) - 1)
        places_mm = along_mm[starts, None] + SHARES[:, None] * np.diff(along_mm, axis=0)[starts, None]
        step, place = np.divmod(KDTree(places_mm.reshape(-1, 3)).query(points_mm)[1], len(SHARES))
        self._start, self._share = starts[step], SHARES[place, None]
        self.offset_mm = points_mm - self.carry(along_mm)

    def carry(self, values: Floats) -> Floats:
        """From (..., points of the lines, d) to (..., tied points, d)."""
        return values[..., self._start, :] * (1 - self._share) + values[..., self._start + 1, :] * self._share
