"""Gives depth to one view's tree, by dynamic programming along its rooted paths against all the other views.

Each point of the leading view may lie anywhere along its ray. A state is a depth and a slope in depth, so it has a
place and a direction in every other view, and gains by the traced artery that it finds there. A stretch that runs
along the epipolar lines, or is hidden, is carried by the smoothness of the rest. The others' trees are used as lines
alone, since a tracer often takes a crossing for a fork.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.reconstruction.views import EDGE_MM, STEP_MM, Sight
from guidance.coronary.reconstruction.wall import Wall
from guidance.vessels.channels import ARTERIES

DEEPEST_MM = 80.0  # either side of the tree's middle
# A gain is a length of new artery in one picture. With no second view to bear it out, a path pays only where it
# lies on the wall and is hidden from the others, or outside them.
PRICE, OFF_WALL = 0.7, 0.7  # for each millimetre in space, and more where that is far from the heart's wall
CHANCE = 0.2  # and more with several other views, in one of which something is bound to match
MISS = 0.35  # for each millimetre in space, in each view that has no artery there
TURN_PRICE = 3.2  # for each radian of turning in depth
AGAINST_FLOW = 0.2  # what is left of a match that runs upstream
LOG_RADIUS_SPREAD = 0.38
END_ON = 0.5  # what is left of a match in a view that looks along the vessel
USUAL_RADIUS_MM = 0.9

_FAMILIES: list[set[str | None]] = [{"LM", "LAD", "diagonal", None}, {"LM", "LCX", "marginal"}, {"LM", "RCA"}]
KINSHIP = np.array([[0.96 if any({a, b} <= kin for kin in _FAMILIES) else 0.85 for a in ARTERIES] for b in ARTERIES])
np.fill_diagonal(KINSHIP, 1)


@dataclass(frozen=True)
class Grain:
    step_mm: float  # along the leading view's lines
    depth_mm: float
    steepest: int  # depths in one step
    tolerance_mm: float


COARSE, MEDIUM, FINE = Grain(3.0, 2.0, 4, 1.8), Grain(2.0, 1.2, 5, 1.3), Grain(1.5, 0.75, 6, 0.8)


def weight_of(radius_mm: Floats) -> Floats:
    """Wide vessels are traced more surely, and have fewer look-alikes."""
    return np.minimum(radius_mm / USUAL_RADIUS_MM, 2)


class Lead:
    """The rays of one sight, at every step along its tree."""

    def __init__(self, sight: Sight, wall: Wall, grain: Grain) -> None:
        self.sight, self.grain = sight, grain
        self.point, self.parent = _thinned(sight.parent, round(grain.step_mm / STEP_MM))
        camera = sight.camera
        self.rays = camera.unproject(sight.points[self.point], 1.0) - camera.source_mm
        self.depths_mm = camera.depth_mm(np.zeros(3)) + np.arange(-DEEPEST_MM, DEEPEST_MM, grain.depth_mm)
        self.weight = weight_of(sight.radius_mm[self.point])
        self._slopes = np.arange(-grain.steepest, grain.steepest + 1)
        self._turns = (TURN_PRICE * np.arctan(self._slopes * grain.depth_mm / grain.step_mm)).astype(np.float32)
        middle_mm = self.depths_mm.mean() * (self.rays - self.rays[self.parent])
        self._steps_mm = middle_mm[:, None] + grain.depth_mm * self._slopes[:, None] * self.rays[:, None]
        self._lengths_mm = np.linalg.norm(self._steps_mm, axis=2)
        prices = PRICE + OFF_WALL * wall.off(camera.source_mm + self.rays[:, None] * self.depths_mm[:, None])
        lengths_mm = (self.weight[:, None] * self._lengths_mm).astype(np.float32)
        self._costs = lengths_mm[..., None] * prices.astype(np.float32)[:, None]

    def points_mm(self, nodes: Ints, depths: Ints) -> Floats:
        return self.sight.camera.source_mm + self.rays[nodes] * self.depths_mm[depths, None]

    def gains(self, worth: Floats, others: Sequence[tuple[Sight, Floats]], shift_mm: Floats | float = 0.0) -> Floats:
        """(nodes, slopes, depths): for the step from each node's parent. `worth` is that of each point of a sight."""
        sight, lengths_mm = self.sight, self._lengths_mm
        led = self.weight * worth[self.point] * lengths_mm[:, self.grain.steepest]
        chance = CHANCE * (len(others) > 1) * self.weight[:, None] * lengths_mm
        gains = (led[:, None] - chance).astype(np.float32)[..., None] - self._costs
        own = np.c_[np.log(sight.radius_mm[self.point]), sight.artery[self.point], self.weight]
        for other, other_worth in others:
            matrix, offset = other.camera.projection[:, :3], other.camera.projection[:, 3]
            jacobian = other.camera.jacobian(self.points_mm(np.arange(len(own)), np.array([len(self.depths_mm) // 2])))
            steps = self._steps_mm @ jacobian.transpose(0, 2, 1)
            widths = np.c_[other.radius_mm, np.log(other.radius_mm)]
            theirs = np.c_[other.points, other.tangents, widths, other.artery, other_worth]
            source, rays = matrix @ (sight.camera.source_mm + shift_mm) + offset, self.rays @ matrix.T
            _add_view(
                gains,
                source,
                rays,
                self.depths_mm,
                steps,
                lengths_mm,
                own,
                theirs,
                other.nearest,
                self.grain.tolerance_mm,
            )
        return gains

    def whole_gain(self, gains: Floats) -> float:
        """Of the best connected part of the tree, forks and all. This uses up `gains`."""
        return float(_gather(gains, self.parent, self._turns, True).max())

    def best_path(self, gains: Floats, start_costs: Floats) -> tuple[float, Ints, Ints]:
        """Its gain, nodes and depths. `start_costs` is (nodes, depths). This uses up `gains`."""
        starts = _gather(gains, self.parent, self._turns, False) - start_costs
        node, depth = divmod(int(starts.argmax()), starts.shape[1])
        nodes, depths = _follow(gains, self.parent, self._turns, node, depth)
        return float(starts[node, depth]), nodes, depths


@kernel
def _thinned(parent: Ints, stride: int) -> tuple[Ints, Ints]:
    """Every `stride`th point from the root, and the index among those of the one upstream."""
    steps, above = np.zeros(len(parent), np.int64), np.full(len(parent), -1)
    kept, upstream, count = np.empty(len(parent), np.int64), np.empty(len(parent), np.int64), 0
    for point in range(len(parent)):
        if parent[point] >= 0:
            steps[point], above[point] = steps[parent[point]] + 1, above[parent[point]]
        if steps[point] % stride == 0:
            kept[count], upstream[count], above[point] = point, above[point], count
            count += 1
    return kept[:count], upstream[:count]


@kernel
def _add_view(
    gains: Floats,
    source: Floats,
    rays: Floats,
    depths_mm: Floats,
    steps: Floats,
    lengths_mm: Floats,
    own: Floats,
    theirs: Floats,
    nearest: Ints,
    tolerance_mm: float,
) -> None:
    """`source` and `rays` are in the other view's homogeneous coordinates, and `steps` in its picture.

    `own` has each node's log radius, artery and weight. `theirs` has each of the other view's points (0, 1), its
    tangent (2, 3), radius (4), log radius (5), artery (6) and worth (7).
    """
    count = len(depths_mm)
    along_x, along_y = np.zeros(count, np.float32), np.zeros(count, np.float32)
    reward, miss = np.zeros(count, np.float32), np.zeros(count, np.float32)
    height, width = STEP_MM * (nearest.shape[0] - 1), STEP_MM * (nearest.shape[1] - 1)
    for node in range(len(gains)):
        for depth in range(count):
            scale = 1 / (source[2] + depths_mm[depth] * rays[node, 2])
            x = (source[0] + depths_mm[depth] * rays[node, 0]) * scale
            y = (source[1] + depths_mm[depth] * rays[node, 1]) * scale
            reward[depth], miss[depth] = 0, MISS / 3
            if not (0 <= x < width and 0 <= y < height):
                continue
            at = nearest[int(y / STEP_MM + 0.5), int(x / STEP_MM + 0.5)]
            squared = (x - theirs[at, 0]) ** 2 + (y - theirs[at, 1]) ** 2
            near = 1 / (1 + (squared / (1.4 * tolerance_mm**2)) ** 2)
            if EDGE_MM < x < width - EDGE_MM and EDGE_MM < y < height - EDGE_MM and squared > theirs[at, 4] ** 2:
                miss[depth] = MISS
            wider = (own[node, 0] - theirs[at, 5]) / LOG_RADIUS_SPREAD
            alike = 1 / (1 + wider**4)
            miss[depth] *= 1 - near * (alike if wider > 0 else 1)  # a vessel can hide only behind a wider one
            alike *= KINSHIP[int(own[node, 1]), int(theirs[at, 6])]
            reward[depth], along_x[depth], along_y[depth] = near * alike * theirs[at, 7], theirs[at, 2], theirs[at, 3]
        for slope in range(gains.shape[1]):
            size = np.sqrt(steps[node, slope, 0] ** 2 + steps[node, slope, 1] ** 2) + 1e-6
            dx, dy = np.float32(steps[node, slope, 0] / size), np.float32(steps[node, slope, 1] / size)
            length = np.float32(own[node, 2] * lengths_mm[node, slope])
            shown = np.float32(END_ON * length + (1 - END_ON) * own[node, 2] * size)
            row = gains[node, slope]
            for depth in range(count):
                cosine = dx * along_x[depth] + dy * along_y[depth]
                aligned = min(max(np.float32(3) * abs(cosine) - np.float32(1.8), np.float32(0)), np.float32(1))
                aligned *= np.float32(1) if cosine > 0 else np.float32(AGAINST_FLOW)
                row[depth] += shown * aligned * reward[depth] - length * miss[depth]


@kernel
def _gather(gains: Floats, parent: Ints, turns: Floats, forking: bool) -> Floats:
    """From the tips up, adds to each state the best that can follow it: in every child if `forking`, else in one.

    Returns (nodes, depths): the best that can follow a start there.
    """
    nodes, slopes, count = gains.shape
    starts, onward = np.zeros((nodes, count), np.float32), np.empty((slopes, count), np.float32)
    best, spread = np.zeros((nodes, slopes, count), np.float32), np.empty((slopes, count), np.float32)
    for node in range(nodes - 1, -1, -1):
        above = parent[node]
        if above < 0:
            continue
        onward[:] = 0
        for slope in range(slopes):
            row, ahead = gains[node, slope], best[node, slope]
            for depth in range(count):
                row[depth] += ahead[depth]
            shift = slope - slopes // 2
            source, target = row[max(shift, 0) : count + min(shift, 0)], onward[slope, max(-shift, 0) :]
            for depth in range(len(source)):
                target[depth] = max(source[depth], np.float32(0))
        for slope in range(1, slopes):
            _raise(onward[slope], onward[slope - 1], turns[slope] - turns[slope - 1])
        for slope in range(slopes - 2, -1, -1):
            _raise(onward[slope], onward[slope + 1], turns[slope + 1] - turns[slope])
        for slope in range(slopes):  # to step between neighbouring slopes is how the ones between them are made
            row, here = spread[slope], onward[slope]
            lower, higher = onward[max(slope - 1, 0)], onward[min(slope + 1, slopes - 1)]
            for depth in range(count):
                row[depth] = max(lower[depth], here[depth], higher[depth])
            _raise(starts[above], row, np.float32(0))
            if forking:
                ahead = best[above, slope]
                for depth in range(count):
                    ahead[depth] += row[depth]
            else:
                _raise(best[above, slope], row, np.float32(0))
    return starts


@kernel
def _raise(values: Floats, others: Floats, cost: np.float32) -> None:
    for index in range(len(values)):
        values[index] = max(values[index], others[index] - cost)


@kernel
def _follow(gains: Floats, parent: Ints, turns: Floats, node: int, depth: int) -> tuple[Ints, Ints]:
    """Retraces the choices of `_gather`."""
    _, slopes, count = gains.shape
    nodes, depths, low, high = [node], [depth], 0, slopes - 1
    while True:
        most, chosen, chosen_slope = 0.0, -1, 0
        for child in range(nodes[-1] + 1, len(parent)):
            if parent[child] == nodes[-1]:
                for slope in range(slopes):
                    reached = depths[-1] + slope - slopes // 2
                    if 0 <= reached < count:
                        turn = max(turns[low] - turns[slope], turns[slope] - turns[high], 0)
                        gain = gains[child, slope, reached] - turn
                        if gain > most:
                            most, chosen, chosen_slope = gain, child, slope
        if chosen < 0:
            return np.array(nodes), np.array(depths)
        nodes.append(chosen)
        depths.append(depths[-1] + chosen_slope - slopes // 2)
        low, high = max(chosen_slope - 1, 0), min(chosen_slope + 1, slopes - 1)
