"""From a frame's features to a tree: strokes are hung on one another, and what does not pay for its link is pruned."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.geometry.curves import even_positions, lengths, sample, unit
from guidance.vessels.channels import ARTERIES
from guidance.vessels.features import Features
from guidance.vessels.strokes import FLOW_POINTS, HEADING_POINTS, from_both_ends, gap_cost, trace_strokes

# Lengths are in the maps' pixels, of about 0.5 mm. A prize is a length of sure artery.
LONGEST_LINK_PX, NEAREST = 26.0, 60
DOUBTFUL = 0.22  # a point of this probability earns nothing
LINK_PRICE, LEAST_PRIZE = 0.45, 1.2  # for each pixel of a link's cost, and for any branch at all
ROOT_PRIZE, SECOND_ROOT_PRIZE = 14.0, 22.0
SMOOTHING_PX, RADIUS_SMOOTHING_PX, STEP_PX = 1.2, 2.5, 1.0
RENAMING = 9.0  # the log odds against a vessel's changing its name at any one point


@dataclass(frozen=True, eq=False)
class Vessel:
    """A branch in the picture, running downstream from a point of its parent."""

    points_px: Floats  # (n, 2): column and row
    radius_px: Floats
    artery: Ints  # for each point, an index into ARTERIES
    parent: int  # the index of an earlier vessel; -1 for one that starts at an ostium

    @property
    def name(self) -> str | None:
        return ARTERIES[np.bincount(self.artery).argmax()]


@dataclass(eq=False)
class _Limb:
    stroke: Ints
    parent: "_Limb | None" = None
    fork: int = 0  # the place along the parent's stroke
    cost: float = 0.0
    prize: float = 0.0  # with all that hangs on it

    def descends_from(self, other: "_Limb") -> bool:
        return self is other or bool(self.parent and self.parent.descends_from(other))


def trace_vessels(features: Features, least_prize_px: float = LEAST_PRIZE) -> list[Vessel]:
    """The arteries in a frame, parents first and the largest tree first. Empty where there is no contrast.

    Examples
    --------
    >>> import guidance
    >>> trunk, *_ = guidance.trace_vessels(guidance.find_features(guidance.read_run("run.dcm").frames[-1]))
    >>> trunk.points_px.shape[1]  # column and row, running downstream
    2
    """
    limbs = [_Limb(stroke) for stroke in trace_strokes(features)] if features.opacified else []
    if not limbs:
        return []
    _hang(limbs, features)
    children: dict[_Limb | None, list[_Limb]] = {limb: [] for limb in (None, *limbs)}
    for limb in limbs:
        children[limb.parent].append(limb)
    for root in children[None]:
        _prune(root, children, features.centres.probability, least_prize_px)
    roots = sorted(children[None], key=lambda limb: -limb.prize)
    vessels: list[Vessel] = []
    for root in roots:
        if root.prize > (SECOND_ROOT_PRIZE if vessels else ROOT_PRIZE):
            _add(vessels, root, -1, children, features)
    return vessels


def _hang(limbs: list[_Limb], features: Features) -> None:
    """Gives each stroke the parent that is cheapest to reach from its start, as long as that makes no loop."""
    centres = features.centres
    sizes = np.array([len(limb.stroke) for limb in limbs])
    members, owner = np.concatenate([limb.stroke for limb in limbs]), np.repeat(np.arange(len(limbs)), sizes)
    place = np.arange(len(members)) - (sizes.cumsum() - sizes)[owner]
    points = features.map_from_px(centres.points_px)
    # A stroke may also hang by its far end, at the price of the flow that it then runs against.
    ways, within = from_both_ends([limb.stroke for limb in limbs], FLOW_POINTS)
    against = np.outer(1 + 0.6 * np.bincount(owner, centres.directed[members] ** 2), [0, 1]).ravel()
    starts = points[ways[:, 0]]
    backwards = unit(starts - points[ways[:, HEADING_POINTS - 1]])
    start_radius = centres.radius_px[ways].mean(1, where=within)
    gaps, near = KDTree(points[members][::2]).query(starts, NEAREST, distance_upper_bound=LONGEST_LINK_PX)
    way, near = np.nonzero(np.isfinite(gaps))[0], 2 * near[np.isfinite(gaps)]
    way, near = way[owner[near] != way // 2], near[owner[near] != way // 2]
    fork = members[near]
    start, heading, reached = starts.take(way, 0), backwards.take(way, 0), points.take(fork, 0)
    costs = gap_cost(features, start, reached) + against[way]
    costs += (1 - _dot(unit(reached - start), heading)) * np.minimum(0.6 * lengths(reached - start), 8)
    costs += 8 * np.maximum(np.log(start_radius[way] / centres.radius_px[fork]) - 0.1, 0)  # a child is the thinner
    costs += 2 * (1 + _dot(centres.tangents.take(fork, 0), heading)) * centres.directed[fork]  # and seldom turns back
    costs += 3 * (1 - centres.probability[fork])
    ostia = _at_ostium(features, limbs)

    turned, order = set(), np.argsort(costs)[: np.count_nonzero(costs < LONGEST_LINK_PX)]
    for index, child in zip(order.tolist(), (way[order] // 2).tolist(), strict=True):
        if not (
            (limb := limbs[child]).parent or limb in ostia or (parent := limbs[owner[near[index]]]).descends_from(limb)
        ):
            limb.parent, limb.fork, limb.cost = parent, place[near[index]], costs[index] - against[way[index]] / 2
            turned |= {limb} if way[index] % 2 else set()
    for limb in limbs:
        if limb.parent and limb.parent in turned:
            limb.fork = len(limb.parent.stroke) - 1 - limb.fork
        if limb in turned:
            limb.stroke = limb.stroke[::-1]


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)


def _at_ostium(features: Features, limbs: list[_Limb]) -> set[_Limb]:
    """The widest stroke that starts at each catheter's tip."""
    centres, found = features.centres, set()
    heads, within = (each[::2] for each in from_both_ends([limb.stroke for limb in limbs], 25))
    sizes = (centres.radius_px * centres.probability)[heads].sum(1, where=within)
    for tip in features.tips:
        near = lengths(centres.points_px[heads[:, 0]] - tip[:2]) < 9 * features.step_px
        if near.any():
            found.add(limbs[np.argmax(near * sizes)])
    return found


def _prune(limb: _Limb, children: dict[_Limb | None, list[_Limb]], probability: Floats, least: float) -> None:
    """Cuts a limb where its running prize is greatest."""
    prizes = probability[limb.stroke] - DOUBTFUL
    for child in list(children[limb]):
        _prune(child, children, probability, least)
        if (profit := child.prize - LINK_PRICE * child.cost - least) > 0:
            prizes[child.fork] += profit
        else:
            children[limb].remove(child)
    running = np.cumsum(prizes)
    end = max(int(running.argmax()), 1)
    limb.stroke, limb.prize = limb.stroke[: end + 1], running[end]
    children[limb] = [child for child in children[limb] if child.fork <= end]


def _add(
    vessels: list[Vessel], limb: _Limb, parent: int, children: dict[_Limb | None, list[_Limb]], features: Features
) -> None:
    centres, step_px, stroke, offspring = features.centres, features.step_px, limb.stroke, children[limb]
    fork_px = centres.points_px[limb.parent.stroke[limb.fork]] if limb.parent else None
    # A limb that hangs on the very end of this one is its continuation.
    while onward := [child for child in children[limb] if child.fork >= len(limb.stroke) - 3]:
        following = max(onward, key=lambda child: child.prize)
        stroke = np.append(stroke[: len(stroke) - len(limb.stroke) + following.fork + 1], following.stroke)
        offspring, limb = [child for child in offspring if child is not following] + children[following], following
    line = np.column_stack([centres.points_px[stroke], centres.radius_px[stroke]])
    if parent >= 0:
        above_px = vessels[parent].points_px
        line = np.vstack([[*above_px[lengths(above_px - fork_px).argmin()], line[0, 2]], line])
    line = sample(line, even_positions(line[:, :2], STEP_PX * step_px))
    points_px = _smoothed(line[:, :2], SMOOTHING_PX)
    points_px[[0, -1]] = line[[0, -1], :2]
    radius_px = _smoothed(line[:, 2:], RADIUS_SMOOTHING_PX)[:, 0]
    vessels.append(Vessel(points_px, radius_px, _names(features.arteries_at(points_px)), parent))
    index = len(vessels) - 1
    for child in sorted(offspring, key=lambda child: -child.prize):
        _add(vessels, child, index, children, features)


def _smoothed(values: Floats, sigma_px: float) -> Floats:
    return cv2.GaussianBlur(values, (1, 0), 0, sigmaY=sigma_px / STEP_PX, borderType=cv2.BORDER_REPLICATE)


@kernel
def _names(logits: Floats) -> Ints:
    """The likeliest name for each point of a vessel that seldom changes it (Viterbi)."""
    scores, names = np.zeros(logits.shape), np.zeros(len(logits), np.int64)
    for point in range(len(logits)):
        total, before = 0.0, max(point - 1, 0)
        for logit in logits[point]:
            total += np.exp(logit)
        for name in range(logits.shape[1]):
            carried = max(scores[before, name], scores[before, names[before]] - RENAMING) if point else 0.0
            scores[point, name] = max(logits[point, name] - np.log(total), -3) + carried
            if scores[point, name] > scores[point, names[point]] or not name:
                names[point] = name
    for point in range(len(scores) - 2, -1, -1):
        if scores[point, names[point + 1]] >= scores[point, names[point]] - RENAMING:
            names[point] = names[point + 1]
    return names
