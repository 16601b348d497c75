"""The vessel tree that one frame of an angiogram shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from guidance.arrays import Floats, Ints, Pixels
from guidance.coronary.roadmap.catheter import find_catheters
from guidance.coronary.roadmap.clearance import clearance_mm
from guidance.coronary.roadmap.known import with_known
from guidance.coronary.roadmap.linking import Forest, link
from guidance.coronary.roadmap.novelty import earlier_lines, familiarity
from guidance.coronary.roadmap.strokes import NODE_STEP_MM, Strokes, trace_strokes
from guidance.coronary.roadmap.width import radii_mm
from guidance.geometry.curves import even_positions, sample
from guidance.imaging.attenuation import Attenuation, attenuation
from guidance.imaging.ridges import Level, find_ridges, scale_space
from guidance.work import Work

# The salience at which a node is as likely to be vessel as not, and the least worth of an injected tree.
BAR, BAR_ALONE = (4.5, 45.0), (5.8, 130.0)  # with no earlier frame, bones and lungs are in the running too
FAINT_HEIGHT = 0.05  # a tree whose trunk is lower than this must be worth more
LENGTH_WEIGHT, CHANCE_LENGTH = 0.15, 18  # noise seldom chains into a stroke of more nodes than this
SHADE_WEIGHT = 0.8  # behind the spine few photons arrive, and the logarithm makes much of little
PALEST = 0.42  # contrast is equally dense throughout a tree; a line paler than this share, for its width, is tissue
OLD_PRIZE = -0.25  # small, as the earlier frame may already hold some contrast
MIN_SHARE = 0.15  # of the best tree's worth, for a further one
SHORTEST_BRANCH = 4  # nodes
CATHETER_REACH_MM = 12.0
WIDEST_FIELD_MM = 1000.0  # in a wider one an artery is less than a working pixel across


@dataclass(frozen=True, eq=False)
class Vessel:
    """A line that runs downstream, with points about a millimetre apart. Its first point lies on its parent."""

    points_px: Floats
    radius_px: Floats
    parent: int  # the index of an earlier vessel; -1 for a root. The first vessel starts at the ostium.


def extract_vessels(
    pixels: Pixels, pixel_mm: float, before: Pixels | None = None, known: Sequence[Vessel] = ()
) -> Work[list[Vessel]]:
    """Yields between slices of a few milliseconds, and returns the vessels: none if nothing is injected.

    `pixel_mm` is the rough size of a pixel at the heart. `before` is a frame of the same size from before the
    contrast came, and need not be aligned. `known` are earlier frames' vessels, as they lie in this one.
    """
    if before is not None and before.shape != pixels.shape:
        before = None
    image = attenuation(pixels, pixel_mm)
    if image.size_mm.max() > WIDEST_FIELD_MM:
        return []
    levels = scale_space(image)
    strokes = trace_strokes(find_ridges(levels))
    yield 1
    clear_mm = clearance_mm(strokes.position_mm, image, levels[-1])
    strokes, clear_mm = strokes.only(clear_mm > 0), clear_mm[clear_mm > 0]
    if not len(strokes.stroke):
        return []
    radius_mm = radii_mm(strokes, levels[0])
    familiar: Floats = np.zeros(len(radius_mm))
    if before is not None:
        lines = earlier_lines(find_ridges(scale_space(attenuation(before, pixel_mm))), image.size_mm)
        yield 1
        familiar = strokes.smoothed(familiarity(strokes, lines), 3)
        yield 1
    catheters = find_catheters(strokes, radius_mm, familiar, clear_mm)
    even_salience, least_worth = BAR_ALONE if before is None else BAR
    prize = _prizes(strokes, np.maximum(catheters.certain | catheters.likely, familiar), even_salience, levels[-1])
    candidates = ~catheters.certain
    strokes, radius_mm, prize = strokes.only(candidates), radius_mm[candidates], prize[candidates]
    if prize.clip(0).sum() < least_worth:
        return []
    if known:
        scale = image.pixel_mm / image.binning
        lines_mm = [np.c_[image.mm_from_px(vessel.points_px), scale * vessel.radius_px] for vessel in known]
        strokes, radius_mm, prize = with_known(strokes, radius_mm, prize, lines_mm)
    yield 1
    forest = link(strokes, radius_mm, prize, levels[0])
    yield 1
    vessels: list[Vessel] = []
    trunk_height = np.quantile(strokes.height[forest.tree == forest.worth.argmax()], 0.8)
    least_worth *= max(FAINT_HEIGHT / trunk_height, 1) ** 2
    worthy = np.flatnonzero(forest.worth >= max(least_worth, MIN_SHARE * forest.worth.max()))
    for tree in worthy[np.argsort(-forest.worth[worthy])]:
        root = _root(forest, tree, strokes, radius_mm, catheters.tips_mm)
        _add_tree(vessels, _branches(forest, root, radius_mm), np.c_[strokes.position_mm, radius_mm], image)
    return vessels


def _prizes(strokes: Strokes, old: Floats, even_salience: float, coarse: Level) -> Floats:
    """Roughly the log odds, for each millimetre, that it is a vessel full of contrast."""
    salient = np.clip(np.log(strokes.smoothed(strokes.salience, 1) / even_salience), -0.6, 1.0)
    lengths = np.diff(strokes.bounds)[:, 0]
    salient += LENGTH_WEIGHT * np.log(np.clip(np.repeat(lengths, lengths), 8, 60) / CHANCE_LENGTH)
    columns, rows = (strokes.position_mm / coarse.pixel_mm).astype(int).T
    shade = np.maximum(coarse.smooth[rows, columns] - strokes.height - np.median(coarse.smooth[::4, ::4]), 0)
    density = strokes.smoothed(np.log(strokes.height / strokes.scale_mm**0.3) - SHADE_WEIGHT * shade, 2)
    surest = np.argsort(strokes.smoothed(salient * (1 - old), 8))[-80:]
    pale = np.clip(np.median(density[surest]) + np.log(PALEST) - density, 0, 1)
    newness = 1 - np.clip(old / 0.6, 0, 1)
    return newness * (salient - 1.2 * pale) + (1 - newness) * OLD_PRIZE


def _root(forest: Forest, tree: int, strokes: Strokes, radius_mm: Floats, tips_mm: Floats) -> int:
    """The end that is thickest, nearest a catheter's tip, and nearest the top left, where the aorta usually is."""
    degree = np.bincount(np.concatenate(forest.edges.nonzero()), minlength=len(radius_mm))
    nodes = np.flatnonzero(forest.tree == tree)
    position_mm = strokes.position_mm[nodes]
    to_tip_mm = np.linalg.norm(position_mm[:, None] - tips_mm, axis=2).min(1, initial=CATHETER_REACH_MM)
    merit = np.minimum(strokes.smoothed(radius_mm, 6)[nodes], 1.7) - position_mm @ (0.014, 0.014) - to_tip_mm / 8
    return int(nodes[np.argmax(merit + 0.6 * (degree[nodes] == 1))])


def _branches(forest: Forest, root: int, radius_mm: Floats) -> list[Ints]:
    """Runs of nodes, each but the first beginning on an earlier one. At a fork the bigger side carries on."""
    order, parents = breadth_first_order(forest.edges, root, directed=False)
    parent, volume = parents.tolist(), (radius_mm**2).tolist()
    heir: dict[int, int] = {}
    for node in order[:0:-1].tolist():
        volume[parent[node]] += volume[node]
        if volume[node] >= volume[heir.setdefault(parent[node], node)]:
            heir[parent[node]] = node
    runs = []
    for node in order.tolist():
        if node == root or heir[parent[node]] != node:
            run = [node] if node == root else [parent[node], node]
            while run[-1] in heir:
                run.append(heir[run[-1]])
            runs.append(np.array(run))
    return runs


def _add_tree(vessels: list[Vessel], runs: list[Ints], nodes_mm: Floats, image: Attenuation) -> None:
    """`nodes_mm` holds each node's position and radius."""
    vessel_of: dict[int, int] = {}
    for run in runs:
        parent = vessel_of.get(run[0], -1)
        if len(run) < SHORTEST_BRANCH or (parent < 0 and run is not runs[0]):
            continue
        line_mm = nodes_mm[run]
        line_mm[0, 2] = line_mm[1, 2]
        line_mm = sample(line_mm, even_positions(line_mm[:, :2], NODE_STEP_MM))
        line_mm[1:-1] = (line_mm[:-2] + 2 * line_mm[1:-1] + line_mm[2:]) / 4
        points_px = image.px_from_mm(line_mm[:, :2])
        if parent >= 0:
            parent_px = vessels[parent].points_px
            points_px[0] = parent_px[((parent_px - points_px[0]) ** 2).sum(1).argmin()]
        vessel_of |= dict.fromkeys(run[parent >= 0 :].tolist(), len(vessels))
        vessels.append(Vessel(points_px, line_mm[:, 2] * image.binning / image.pixel_mm, parent))
