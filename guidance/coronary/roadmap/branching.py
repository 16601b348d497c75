"""From a frame's traced vessels to a roadmap's branches: which are kept, and what they are called."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.reconstruction.assembly import divided
from guidance.coronary.reconstruction.growing import POINT_STEP_MM
from guidance.coronary.sensing.observation import Observation
from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Branch, Side, Tree
from guidance.vessels.channels import ARTERIES
from guidance.vessels.tracing import Vessel

WIDE_RADIUS_MM, WIDE_MM = (0.35, 0.5), 3.0  # a side branch needs so much that is a millimetre across, or nearly
FINEST_RADIUS_MM = 0.3  # of an end
FORK_POINTS = 4  # here a branch still has its parent's width


def flat_tree(
    vessels: list[Vessel],
    view: Observation,
    votes: Callable[[Floats], Floats],
    side: str | None,
    start_px: Floats | None,
) -> Tree | None:
    """On the plane through the isocentre. `votes` gives, at pixels, each name's share of the votes.

    The operator may have chosen a `side`, or what lies downstream of a starting point.
    """
    vessels = _worth_wiring(vessels, view)
    depth_mm, branches, seen = view.pixel_mm * view.camera.focal_px, list[Branch](), set[Side]()
    for own in _connected(vessels if start_px is None or not vessels else _downstream(vessels, start_px)):
        lines = (
            Branch("", view.camera.unproject(each.points_px, depth_mm), each.parent, each.radius_px * view.pixel_mm)
            for each in own
        )
        nodes = Nodes.of(Tree(tuple(lines)).resampled(POINT_STEP_MM))
        arteries = votes(view.camera.project(nodes.points_mm))
        is_right = np.average(arteries[:, ARTERIES.index("RCA")], weights=nodes.radius_mm) > 0.5
        found: Side = "right" if is_right else "left"
        if start_px is not None or side in (None, "both", found):
            branches += _named(divided(nodes, arteries, found, FINEST_RADIUS_MM), found, found in seen, len(branches))
            seen.add(found)
    return Tree(tuple(branches)) if branches else None


def _named(tree: Tree, side: Side, detached: bool, first: int) -> list[Branch]:
    """What has no name takes its parent's and a number. A `detached` tree is a second one of its side."""
    names: list[str] = []
    for branch in tree.branches:
        if branch.parent < 0:
            trunk = "RCA" if side == "right" else "LCA"
            names.append(f"{trunk}, detached {first}" if detached else branch.name or trunk)
        else:
            stem = f"{names[branch.parent]}."
            number = 1 + sum(name.removeprefix(stem).isdigit() for name in names)
            names.append(branch.name if branch.name and not detached else f"{stem}{number}")
    return [
        replace(branch, name=name, parent=branch.parent + first * (branch.parent >= 0))
        for branch, name in zip(tree.branches, names, strict=True)
    ]


def _worth_wiring(vessels: list[Vessel], view: Observation) -> list[Vessel]:
    """Those with a wide stretch, in them or beyond. They are kept to their ends, however fine."""
    wide = [np.interp(each.radius_px[FORK_POINTS:] * view.pixel_mm, WIDE_RADIUS_MM, (0, 1)) for each in vessels]
    kept = [view.cell_mm * each.sum() > WIDE_MM for each in wide]
    for index in reversed(range(len(vessels))):
        if kept[index] and vessels[index].parent >= 0:
            kept[vessels[index].parent] = True
    return _only(vessels, kept)


def _connected(vessels: list[Vessel]) -> list[list[Vessel]]:
    roots: list[int] = []
    for index, vessel in enumerate(vessels):
        roots.append(index if vessel.parent < 0 else roots[vessel.parent])
    return [_only(vessels, [own == root for own in roots]) for root in dict.fromkeys(roots)]


def _downstream(vessels: list[Vessel], start_px: Floats) -> list[Vessel]:
    gaps_px = [np.linalg.norm(vessel.points_px[:-1] - start_px, axis=1) for vessel in vessels]
    root = int(np.argmin([gaps.min() - vessel.radius_px.max() for gaps, vessel in zip(gaps_px, vessels, strict=True)]))
    cut, whole = slice(gaps_px[root].argmin(), None), vessels[root]
    vessels = [
        *vessels[:root],
        Vessel(whole.points_px[cut], whole.radius_px[cut], whole.artery[cut], -1),
        *vessels[root + 1 :],
    ]
    kept = [index == root for index in range(len(vessels))]
    for index, vessel in enumerate(vessels):
        if vessel.parent >= 0 and kept[vessel.parent]:
            kept[index] = np.abs(vessels[vessel.parent].points_px - vessel.points_px[0]).sum(axis=1).min() < 1e-6
    return _only(vessels, kept)


def _only(vessels: list[Vessel], kept: Sequence[bool]) -> list[Vessel]:
    renumbered = np.r_[np.cumsum(kept) - 1, -1]
    return [
        replace(each, parent=int(renumbered[each.parent])) for each, keep in zip(vessels, kept, strict=True) if keep
    ]
