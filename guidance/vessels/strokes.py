"""Chains centreline points into strokes: lines that run downstream, and go straight on through a crossing."""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.geometry.curves import unit
from guidance.vessels.features import Features

# Lengths are in the maps' pixels, of about 0.5 mm.
NEIGHBOUR_PX, LONGEST_GAP_PX = 2.4, 15.0
FEWEST_POINTS, HEADING_POINTS = 3, 7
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

    tails = [tail for chain in chains for tail in (chain[:HEADING_POINTS], chain[::-1][:HEADING_POINTS])]
    ends = points[[tail[0] for tail in tails]]
    headings = unit(ends - points[[tail[-1] for tail in tails]])
    log_radius = np.log([centres.radius_px[tail].mean() for tail in tails])
    outflow = (
        np.array([flow[chain[side]].mean(0) for chain in chains for side in (slice(12), slice(-12, None))]) * headings
    ).sum(1)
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


def gap_cost(features: Features, starts: Floats, stops: Floats) -> Floats:
    """The length of each straight link, most of which is forgiven where it lies in a lumen or under a device."""
    between = starts[:, None] + np.linspace(0.1, 0.9, 6)[:, None] * (stops - starts)[:, None]
    maps = features.maps
    lumen, catheter, wire = (
        map_coordinates(each, between.T[::-1], order=1) for each in (maps.lumen, maps.catheter, maps.wire)
    )
    hidden = np.maximum(np.sqrt(lumen), 0.7 * np.maximum(catheter, wire)).mean(0)
    return np.linalg.norm(stops - starts, axis=1) * (1 - 0.8 * hidden)


def _facing(ends: Floats, headings: Floats, reach: float) -> tuple[Ints, Floats, Floats]:
    """Pairs of ends within reach, their gap, and how far a line must turn to join them: 0 for not at all."""
    pairs = KDTree(ends).query_pairs(reach, output_type="ndarray")
    first, second = pairs.T
    opposed = -(headings[first] * headings[second]).sum(1)
    wanted = (first // 2 != second // 2) & (opposed > 0)
    pairs, opposed = pairs[wanted], opposed[wanted]
    first, second = pairs.T
    link = ends[second] - ends[first]
    gap = np.linalg.norm(link, axis=1)
    ahead = (unit(link) * unit(headings[first] - headings[second])).sum(1)
    return pairs, gap, (1 - opposed) + (1 - ahead) * np.minimum(0.5 + gap / 4, 2.5)


def _joined(count: int, pairs: Ints, costs: Floats) -> list[Ints]:
    """Pairs up the ends of `count` pieces, the cheapest first. Each result lists the ends by which it enters pieces."""
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    entered, starts = _walks(count, np.ascontiguousarray(pairs[order]))
    return np.split(entered, starts[1:]) if count else []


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
    line = points[stroke]
    carried = np.cumsum(((line[1:] - line[:-1]) * flow[stroke[1:]]).sum(1))
    if len(stroke) > 2 * REVERSAL_PX:
        against = np.abs(carried) + np.abs(carried[-1] - carried) - abs(carried[-1])
        cut = int(against.argmax()) + 1
        if against.max() > 2 * REVERSAL_PX and FEWEST_POINTS <= cut <= len(stroke) - FEWEST_POINTS:
            return _downstream(stroke[:cut], points, flow) + _downstream(stroke[cut:], points, flow)
    return [stroke if carried[-1] >= 0 else stroke[::-1]]
