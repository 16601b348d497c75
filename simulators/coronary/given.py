"""A user's own tree, laid on a usual heart in the place of the phantom's arteries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Tree
from simulators.coronary.arteries import STEP_MM, Arteries
from simulators.coronary.heart import USUAL_AXES, Heart

HEART = Heart(USUAL_AXES, np.array([48.0, 37.0, 78.0]), 0.9)
LEFT_OSTIUM_MM = HEART.surface(np.array([[76.0, -13.0]]))[0] - [11, 0, 0]
RIGHT_OSTIUM_MM = LEFT_OSTIUM_MM - [21, 20, 9]
RADIUS_MM = ((0, 150), (1.9, 0.6))  # by distance from the ostium, for a tree that has none


class Given(NamedTuple):
    arteries: Arteries  # about the middle of the heart's base
    in_scanner_mm: Floats


def given_arteries(tree: Tree, on_left: Sequence[bool]) -> Given:
    """`on_left` is by branch. The X-ray shows just these vessels, with no twigs beyond them."""
    tree = tree.resampled(STEP_MM)
    nodes, counts = Nodes.of(tree), [len(branch.points_mm) for branch in tree.branches]
    left, upstream = np.repeat(on_left, counts), np.where(nodes.parent < 0, np.arange(len(nodes.parent)), nodes.parent)
    ostium = np.argmax(np.where(nodes.parent < 0, nodes.farthest_mm, 0))
    in_scanner_mm = nodes.points_mm[ostium] - (LEFT_OSTIUM_MM if left[ostium] else RIGHT_OSTIUM_MM)
    branches = tuple(replace(branch, points_mm=branch.points_mm - in_scanner_mm) for branch in tree.branches)
    radius_mm = np.interp(nodes.depth_mm, *RADIUS_MM) if nodes.radius_mm is None else nodes.radius_mm
    return Given(
        Arteries(branches, nodes.points_mm - in_scanner_mm, radius_mm, upstream, nodes.depth_mm, left), in_scanner_mm
    )
