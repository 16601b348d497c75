"""From a mask, a CT or another tool's centrelines to the tree that a session takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal, about
from guidance.formats.centrelines import read_centrelines, read_points
from guidance.formats.centrelines.checks import LARGE_MM, SMALL_MM
from guidance.formats.inspection import kind_of
from guidance.formats.reading import Report, log_note
from guidance.formats.volumes import read_volume
from guidance.formats.volumes.labels import labels_in
from guidance.geometry.curves import arc_length, stretches
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.planning.editing import Edits, edited
from guidance.planning.grafts import targets
from guidance.planning.naming import looks_turned_round, named, recognised, sides

MAX_LABEL_VOXELS = 30_000_000  # the arteries and the aortic root fill a sixth of this in the finest CT
FINEST_VOXEL_MM = 0.11  # finer than any CT of a patient, as a voxel is whose size is given in centimetres


@dataclass(frozen=True, eq=False)
class Prepared:
    tree: Tree
    source: Volume | None = None  # the mask or CT, for the preview

    def summary(self) -> list[str]:
        """A line for each tree, and for each gap that was bridged."""
        tree, lines = self.tree, []
        grafts, side_of = targets(tree), sides(tree)
        for root, own in tree.connected.items():
            names = ", ".join(branch.name for branch in own.branches if "." not in branch.name)
            ostium = ", ".join(f"{value:.1f}" for value in own.points_mm[0])
            size = f"{own.length_mm:.0f} mm in {len(own.branches)} branches"
            lines.append(f"{'graft' if root in grafts else side_of[root]}: {size} ({names}), from LPS ({ostium})")
        for branch in tree.branches:
            if branch.inferred is not None:
                along = arc_length(branch.points_mm)
                for start, stop in stretches(branch.inferred):
                    length_mm = along[min(stop, len(along) - 1)] - along[start]
                    lines.append(f"{branch.name}: {length_mm:.0f} mm inferred, from {along[start]:.0f} mm along it")
        return lines


def prepare(
    path: Path | str,
    *,
    labels: Sequence[int] = (),
    points: Sequence[Path | str] = (),
    ct: Path | str | None = None,
    edits: Edits | None = None,
    units: str | None = None,
    axes: str | None = None,
    report: Report = log_note,
) -> Prepared:
    """`labels` choose from a mask. `points` are files of points clicked on a CT, and `units` and `axes` are theirs.

    `ct` is the scan that a mask or centrelines came from, and gives the calcium.
    """
    path, volume = Path(path), None
    kind = kind_of(path)

    def note(text: str) -> None:
        report(f"{path}: {text}")

    if kind == "centrelines":
        if labels or points:
            raise Refusal(f"{path}: it holds centrelines already, so --label and --points do not apply")
        tree = read_centrelines(path, units=units, axes=axes, divided=True, report=report)
    elif kind == "volume":
        clicks = [line for file in points for line in read_points(Path(file), units=units, axes=axes, report=report)]
        volume = read_volume(path, labels=tuple(labels) or (1,))
        with about(path):
            tree, volume = _traced(volume, labels, clicks, bool(units or axes), note)
            tree = named(_left_first(tree), divided=True, doubt=note)
    else:
        raise Refusal(f"{path}: it is not a mask, a CT or centrelines; `guidance inspect` says what it is")
    with about(path):
        tree = edited(tree, edits or Edits(), note)
    if volume is not None:
        _question(tree, note)
    if ct is not None:
        from guidance.planning.preparation.ct import with_calcium

        volume = read_volume(Path(ct))
        with about(ct):
            if labels_in(volume) is not None:
                raise Refusal("it is a mask, and --ct takes the scan itself")
            tree = with_calcium(tree, volume)
    return Prepared(tree, volume)


def _traced(
    volume: Volume, labels: Sequence[int], clicks: list[Branch], placed: bool, note: Report
) -> tuple[Tree, Volume]:
    if (present := labels_in(volume)) is None:
        from guidance.planning.preparation.ct import tree_from_ct

        if not clicks or labels:
            raise Refusal("it is a CT, not a mask; give --points with each vessel's start and end, and no --label")
        return tree_from_ct(volume, clicks, note), volume
    from guidance.planning.preparation.mask import cropped, tree_from_mask

    if clicks or placed:
        raise Refusal("it is a mask, which gives its own place; --points, --units and --axes do not apply")
    mask = cropped(_chosen(volume, present, labels, note))
    _check_size(mask, volume.spacing_mm)
    return tree_from_mask(mask, note), mask


def _question(tree: Tree, note: Report) -> None:
    loose = sorted(set(tree.roots) - recognised(tree).keys() - targets(tree).keys())
    if looks_turned_round(tree):
        note("the tree looks turned round, as when RAS and LPS are mixed up; check the preview and the file's header")
    elif loose:
        names = ", ".join(tree.branches[root].name for root in loose[:10])
        note(f"could not tell what feeds {names}; check the preview, and give --join, --ostium or --cut")


def _chosen(volume: Volume, present: list[int], labels: Sequence[int], note: Report) -> Volume:
    listed = ", ".join(
        f"{label} ({volume.label_names[label]})" if label in volume.label_names else str(label)
        for label in present[:20]
    )
    if not present:
        raise Refusal("the mask is empty")
    wanted = list(labels) or (present if len(present) == 1 else [1])
    if absent := set(wanted) - set(present):
        raise Refusal(f"it has no label {min(absent)}; choose with --label from {listed}")
    if not labels and len(present) > 1:
        note(f"it has labels {listed}; taking label 1, and --label chooses others")
    values = volume.values.round() if volume.values.dtype.kind == "f" else volume.values
    chosen = values == wanted[0]
    for label in wanted[1:]:
        chosen |= values == label
    if (count := np.count_nonzero(chosen)) > MAX_LABEL_VOXELS:
        raise Refusal(f"the label fills {count:,} voxels; the limit is {MAX_LABEL_VOXELS:,}")
    return replace(volume, values=chosen)


def _check_size(mask: Volume, voxel_mm: Floats) -> None:
    """`voxel_mm` is the file's own, before fine voxels were pooled."""
    span_mm = max(
        np.ptp(np.flatnonzero(mask.values.any(axis=tuple({0, 1, 2} - {axis})))) * side_mm
        for axis, side_mm in enumerate(mask.spacing_mm)
    )
    if span_mm > LARGE_MM or (voxel_mm.max() < FINEST_VOXEL_MM and span_mm < SMALL_MM):
        voxel = " by ".join(f"{side_mm:.3g}" for side_mm in voxel_mm)
        raise Refusal(f"the label spans {span_mm:.3g} mm, as no heart does; are its voxels really {voxel} mm?")


def _left_first(tree: Tree) -> Tree:
    side, roots = sides(tree), tree.roots
    order = sorted(range(len(roots)), key=lambda i: (side[i] != "left", -len(tree.branches[roots[i]].points_mm), i))
    return tree.only(order)
