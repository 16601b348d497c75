"""Chains centreline points into strokes: lines that run downstream, and go straight on through a crossing."""

from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.geometry.curves import unit
from guidance.imaging.sampling import bilinear
from guidance.vessels.features import Features

# Lengths are in the maps' pixels, of about 0.5 mm.
NEIGHBOUR_PX, LONGEST_GAP_PX = 2.4, 15.0
FEWEST_POINTS, HEADING_POINTS, FLOW_POINTS = 3, 7, 12
MOST_COST = 9.0  # of a link across a gap, as a length of empty picture
REVERSAL_PX = 7.0  # of sure flow against the rest of a stroke, for it to be two


def trace_strokes(features: Features) -> list[Ints]:
    """Each stroke as indices into `features.centres`."""
    centres = features.centres
    points = features.map_from_px(centres.points_px)
    flow = centres.tangents * centres.directed[:, None]
    # Each point has two ends, and so has each chain. Joining them is the same pairing at two scales.
    ends, headings = np.repeat(points, 2, axis=0), np.stack([-centres.tangents, centres.tangents], 1).reshape(-1, 2)
    pairs, gap, turn = _facing(ends, headings, NEIGHBOUR_PX)
    chains = [chain // 2 for chain in _joined(len(points), pairs, np.where(turn < 0.75, gap + 2 * turn, np.inf))]
    chains = [part for chain in chains if len(chain) >= FEWEST_POINTS for part in _downstream(chain, points, flow)]
    if not chains:
        return []

    tails, within = from_both_ends(chains, FLOW_POINTS)
    ends = points[tails[:, 0]]
    headings = unit(ends - points[tails[:, HEADING_POINTS - 1]])
    log_radius = np.log(centres.radius_px[tails[:, :HEADING_POINTS]].mean(1, where=within[:, :HEADING_POINTS]))
    outflow = (flow[tails] @ headings[..., None])[..., 0].mean(1, where=within)
    pairs, gap, turn = _facing(ends, headings, LONGEST_GAP_PX)
    first, second = pairs.T
    costs = (
        gap_cost(features, ends[first], ends[second]) + 9 * turn + 3 * np.abs(log_radius[first] - log_radius[second])
    )
    costs += 14 * np.maximum(outflow[first] * outflow[second], 0)  # blood flows out of one end and into the other
    strokes = [
        np.concatenate([chains[end // 2][:: -1 if end % 2 else 1] for end in entered])
        for entered in _joined(len(chains), pairs, np.where(costs < MOST_COST, costs, np.inf))
    ]
    return [part for stroke in strokes for part in _downstream(stroke, points, flow)]


def from_both_ends(lines: list[Ints], count: int) -> tuple[Ints, Mask]:
    """(2 × lines, count): each line's first points, then its last going back. Past the mask, the other end repeats."""
    sizes = np.array([len(line) for line in lines])[:, None]
    stops, steps = sizes.cumsum(0), np.minimum(np.arange(count), sizes - 1)
    places = np.stack([stops - sizes + steps, stops - 1 - steps], 1).reshape(-1, count)
    return np.concatenate(lines)[places], np.repeat(np.arange(count) < sizes, 2, axis=0)


def gap_cost(features: Features, starts: Floats, stops: Floats) -> Floats:
    """The length of each straight link, most of which is forgiven where it lies in a lumen or under a device."""
    maps = features.maps
    return _uncovered(np.maximum(np.sqrt(maps.lumen), 0.7 * np.maximum(maps.catheter, maps.wire)), starts, stops)


@kernel
def _uncovered(cover: Floats, starts: Floats, stops: Floats) -> Floats:
    costs = np.empty(len(starts))
    for link in range(len(starts)):
        x, y, hidden = starts[link, 0], starts[link, 1], 0.0
        across, down = stops[link, 0] - x, stops[link, 1] - y
        for share in (0.1, 0.26, 0.42, 0.58, 0.74, 0.9):
            hidden += bilinear(cover, x + share * across, y + share * down) / 6
        costs[link] = np.sqrt(across**2 + down**2) * (1 - 0.8 * hidden)
    return costs


def _facing(ends: Floats, headings: Floats, reach: float) -> tuple[Ints, Floats, Floats]:
    """Pairs of ends within reach, their gap, and how far a line must turn to join them: 0 for not at all."""
    return _turns(ends, headings, KDTree(ends, balanced_tree=False).query_pairs(reach, output_type="ndarray"))


@kernel
def _turns(ends: Floats, headings: Floats, near: Ints) -> tuple[Ints, Floats, Floats]:
    pairs, gaps, turns, count = np.empty_like(near), np.empty(len(near)), np.empty(len(near)), 0
    for pair in range(len(near)):
        first, second = near[pair, 0], near[pair, 1]
        opposed = -headings[first, 0] * headings[second, 0] - headings[first, 1] * headings[second, 1]
        if first // 2 != second // 2 and opposed > 0:
            across, down = ends[second, 0] - ends[first, 0], ends[second, 1] - ends[first, 1]
            x, y = headings[first, 0] - headings[second, 0], headings[first, 1] - headings[second, 1]
            gap = np.sqrt(across**2 + down**2)
            ahead = (across * x + down * y) / (gap * np.sqrt(x * x + y * y) + 1e-30)
            pairs[count, 0], pairs[count, 1], gaps[count] = first, second, gap
            turns[count] = (1 - opposed) + (1 - ahead) * min(0.5 + gap / 4, 2.5)
            count += 1
    return pairs[:count], gaps[:count], turns[:count]


def _joined(count: int, pairs: Ints, costs: Floats) -> list[Ints]:
    """Pairs up the ends of `count` pieces, the cheapest first. Each result lists the ends by which it enters pieces."""
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    entered, starts = _walks(count, np.ascontiguousarray(pairs[order]))
    return [entered[start:stop] for start, stop in pairwise([*starts.tolist(), count])]


@kernel
def _walks(count: int, pairs: Ints) -> tuple[Ints, Ints]:
    partner, far_end = np.full(2 * count, -1), np.arange(2 * count) ^ 1
    for first, second in pairs:
        if partner[first] < 0 and partner[second] < 0 and far_end[first] != second:  # no loops
            partner[first], partner[second] = second, first
            one, other = far_end[first], far_end[second]
            far_end[one], far_end[other] = other, one
    entered, starts, size, walks = np.empty(count, np.int64), np.empty(count, np.int64), 0, 0
    for start in range(2 * count):
        if partner[start] < 0 and start < far_end[start]:
            starts[walks], walks, end = size, walks + 1, start
            while end >= 0:
                entered[size], size, end = end, size + 1, partner[end ^ 1]
    return entered, starts[:walks]


def _downstream(stroke: Ints, points: Floats, flow: Floats) -> list[Ints]:
    """Turned to run with the flow, and cut where the flow reverses, as it does between two branches of a fork."""
    cut, forward = _reversal(stroke, points, flow)
    if FEWEST_POINTS <= cut <= len(stroke) - FEWEST_POINTS and len(stroke) > 2 * REVERSAL_PX:
        return _downstream(stroke[:cut], points, flow) + _downstream(stroke[cut:], points, flow)
    return [stroke if forward else stroke[::-1].copy()]


@kernel
def _reversal(stroke: Ints, points: Floats, flow: Floats) -> tuple[int, bool]:
    """The place where the flow reverses, or 0; and whether the stroke as a whole runs with it."""
    carried = np.zeros(len(stroke))
    for place in range(1, len(stroke)):
        here, before = stroke[place], stroke[place - 1]
        across, down = points[here, 0] - points[before, 0], points[here, 1] - points[before, 1]
        carried[place] = carried[place - 1] + across * flow[here, 0] + down * flow[here, 1]
    cut, most = 0, 2 * REVERSAL_PX
    for place in range(1, len(stroke)):
        against = abs(carried[place]) + abs(carried[-1] - carried[place]) - abs(carried[-1])
        if against > most:
            cut, most = place, against
    return cut, carried[-1] >= 0
