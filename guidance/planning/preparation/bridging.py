"""The pieces of a skeleton made into trees: an ostium for each, and a bridge across each gap."""

import heapq

import numpy as np
from scipy.ndimage import uniform_filter1d

from guidance.arrays import Ints
from guidance.geometry.curves import angle_deg, line_length, unit
from guidance.geometry.nodes import Nodes, chain_edges, parents_from, path_to
from guidance.planning.grafts import graft_runs
from guidance.planning.heart import SAME_SINUS_MM, USUAL_FLOW
from guidance.planning.preparation.openings import Opening, find_openings
from guidance.planning.preparation.ostia import ostium_pairs

MAX_GAP_MM = 45.0
MAX_GAP_RADII = 45.0  # thin vessels end near each other all the time
SIDE_GAP_MM = 4.0  # between a loose side branch and the wall of its parent
FLUSH_GAP_MM, MAIN_RADIUS_MM = 22.0, 1.1
TOUCH_MM = 60.0  # the least way round through a collateral, or a place where two vessels touch
STUMP_MM = 1.0  # radius: a thinner end is a tip that fades away
ARTERY_MM, ADOPTED_MM = 40.0, 35.0  # a piece this long is joined across such a gap, even with no stump to aim at
MIN_PIECE_MM = 3.0
INLET_DOUBT = 0.25  # an opening whose rank is this close to the best may be the piece's inlet


def bridged(nodes: Nodes) -> Nodes:
    """Rooted at the ostia, with inferred nodes in a straight line across each gap. Specks are left unconnected."""
    forest = _Forest(nodes)
    forest.join()
    forest.adopt()
    return forest.rooted([forest.inlets(piece)[0].node for piece in forest.pieces])


class _Forest:
    """Pieces that are joined one gap at a time, the likeliest first."""

    def __init__(self, nodes: Nodes) -> None:
        assert nodes.radius_mm is not None
        self.points, self.radius, self.observed = nodes.points_mm, nodes.radius_mm, len(nodes.parent)
        self.piece = np.arange(self.observed)  # for each node, one that stands for all that are connected to it
        for node in nodes.downstream:
            if nodes.parent[node] >= 0:
                self.piece[node] = self.piece[nodes.parent[node]]
        self._shares: dict[tuple[Opening, int], float] = {}
        self.length_mm = np.bincount(self.piece, nodes.step_mm, self.observed)
        self.edges = nodes.edges[self.length_mm[self.piece[nodes.edges[:, 1]]] >= MIN_PIECE_MM]
        # A graft's free end is neither a native ostium nor a stump.
        grafted = {node for run in graft_runs(self.points, self.radius, self.edges) for node in run[:-1]}
        openings = find_openings(self.points, self.radius, self.edges, self.piece)
        self.open = {opening.node: opening for opening in openings if opening.node not in grafted}
        self.ostia = self._find_ostia()
        for ostium in list(self.ostia):
            for opening in self._beside(ostium):
                piece = self.piece[opening.node]
                if opening not in self.ostia and self.length_mm[piece] > 30 and self.inlets(piece)[0] is opening:
                    self.ostia.append(opening)
                del self.open[opening.node]

    @property
    def pieces(self) -> Ints:
        return np.unique(self.piece[self.edges[:, 0]])

    def _ostia_of(self, piece: int) -> list[Opening]:
        return [ostium for ostium in self.ostia if self.piece[ostium.node] == piece]

    def _beside(self, ostium: Opening) -> list[Opening]:
        """All that opens onto the same sinus: the rim of a flared ostium, or an artery with an ostium of its own."""
        return [
            opening
            for node, opening in self.open.items()
            if np.linalg.norm(offset := self.points[node] - self.points[ostium.node]) < SAME_SINUS_MM
            and offset @ ostium.outward > -5
            and (node == ostium.node or opening.outward @ ostium.outward > 0.3)
        ]

    def rooted(self, roots: list[int]) -> Nodes:
        inferred = np.arange(len(self.points)) >= self.observed
        return Nodes(self.points, parents_from(len(self.points), self.edges, roots), self.radius, inferred)

    def inlets(self, piece: int) -> list[Opening]:
        """Where blood may enter a piece, likeliest first."""
        if known := self._ostia_of(piece):
            return known
        ranked = self._ranked(piece)
        return [opening for rank, opening in ranked if rank > ranked[0][0] - INLET_DOUBT]

    def _ranked(self, piece: int) -> list[tuple[float, Opening]]:
        """An inlet is wide, has all of its piece beyond it, lies high, and faces upstream."""
        own = [opening for opening in self.open.values() if self.piece[opening.node] == piece]
        members = np.flatnonzero(self.piece == piece)
        thickest = int(members[self.radius[members].argmax()])
        if not own or self.points[thickest, 2] > self.points[members, 2].max() - 20:
            # A left main may be too short to have an end of its own.
            own.append(Opening(thickest, thickest, np.zeros(3), 0.7 * self.radius[thickest]))
        widest_mm = max(opening.radius_mm for opening in own)
        ranked = [(self._rank(end), end) for end in own if end.radius_mm > 0.4 * widest_mm]
        return sorted(ranked, key=lambda pair: -pair[0])

    def _rank(self, end: Opening) -> float:
        place = 0.006 * self.points[end.node, 2] - 0.25 * end.outward @ USUAL_FLOW
        return float(np.log(end.radius_mm + 0.3) + place + self._share_served(end))

    def _find_ostia(self) -> list[Opening]:
        ranked = [pair for piece in self.pieces for pair in self._ranked(piece)]
        for left, right in ostium_pairs(self.points, self.radius, self.piece, ranked):
            if self.piece[left.node] != self.piece[right.node] or self._parted(left, right, 1.0):
                return [left, right]
        return []

    def _parted(self, left: Opening, right: Opening, neck_share: float) -> bool:
        """Cuts a piece where two vessels only touch: the thinnest point on a long way round between two openings."""
        parent = parents_from(len(self.points), self.edges, [left.node])
        path = path_to(right.node, parent)[::-1]
        if line_length(self.points[path]) < TOUCH_MM:
            return False
        middle = path[len(path) // 6 : -len(path) // 6]
        cut = middle[uniform_filter1d(self.radius[middle], 5).argmin()]
        if self.radius[cut] > neck_share * min(left.radius_mm, right.radius_mm):
            return False
        self.edges = self.edges[~np.isin(self.edges, [cut, parent[cut]]).all(axis=1)]
        for root in (left.node, right.node):
            members = parents_from(len(self.points), self.edges, [root]) >= 0
            self.piece[members] = self.piece[root] = root
            self.length_mm[root] = self.rooted([root]).step_mm.sum()
        return True

    def _share_served(self, opening: Opening) -> float:
        """Of its piece's nodes, those that lie beyond it along its own vessel."""
        if opening.inward == opening.node:
            return 0.75  # a fork serves both its arms, but may be no more than a sharp bend
        size = int((self.piece == self.piece[opening.node]).sum())
        if (opening, size) not in self._shares:  # it is asked at every gap, and changes only when its piece does
            own = self.edges[self.piece[self.edges[:, 0]] == self.piece[opening.node]]
            served = parents_from(len(self.points), own[(own != opening.node).all(axis=1)], [opening.inward]) >= 0
            self._shares[opening, size] = (served.sum() + 2) / size
        return self._shares[opening, size]

    def join(self) -> None:
        gaps = [*self._end_to_end(), *self._end_to_side(np.unique(self.edges))]
        heapq.heapify(gaps)
        while gaps:
            _, first, second, to_end = heapq.heappop(gaps)
            still_open = first in self.open and (second in self.open or not to_end)
            if still_open and to_end:
                self._unhook(self.open[first], self.open[second])
            if still_open and self.piece[first] != self.piece[second] and self._could_flow(first, second, to_end):
                ends = [self.open.pop(first), self.open.pop(second) if to_end else None]
                radii_mm = [end.radius_mm for end in ends if end]
                for gap in self._end_to_side(self._bridge(first, second, radii_mm)):  # branches that arose in the gap
                    heapq.heappush(gaps, gap)

    def adopt(self) -> None:
        """An artery that is still loose must be fed from somewhere: from the wide vessel that its inlet best faces."""
        pieces = self.pieces
        inlets = {piece: self.inlets(piece)[0] for piece in pieces}
        for piece in sorted(pieces[self.length_mm[pieces] > ARTERY_MM], key=lambda piece: -self.length_mm[piece]):
            inlet = inlets[piece]
            if inlet in self.ostia or inlet.radius_mm < 0.8 or not inlet.outward.any():
                continue
            nodes = self.rooted([other.node for other in inlets.values() if other is not inlet])
            sources = np.flatnonzero((nodes.parent >= 0) & (self.radius > inlet.radius_mm))
            chords = self.points[inlet.node] - self.points[sources]
            above = np.where(nodes.parent < 0, np.arange(len(nodes.parent)), nodes.parent)
            for _ in range(3):  # eight nodes upstream
                above = above[above]
            flow = self.points[sources] - self.points[above[sources]]
            gap_mm, facing_deg = np.linalg.norm(chords, axis=1), angle_deg(-chords, inlet.outward)
            onward_deg = angle_deg(chords, unit(flow))
            cost = gap_mm * (1 + (facing_deg / 50) ** 2 + (onward_deg / 70) ** 2)
            possible = (gap_mm < ADOPTED_MM) & (facing_deg < 70) & (onward_deg < (100 if self.ostia else 50))
            if possible.any():
                self._bridge(inlet.node, int(sources[possible][cost[possible].argmin()]), [inlet.radius_mm])
                del self.open[inlet.node], inlets[piece]

    def _unhook(self, first: Opening, second: Opening) -> None:
        """The vessel beyond a gap may hang on by a collateral, so that both ends seem fed. That neck is cut."""
        supplies = [self._ostia_of(self.piece[end.node]) for end in (first, second)]
        chord = self.points[second.node] - self.points[first.node]
        in_line = angle_deg(chord, first.outward) + angle_deg(-chord, second.outward) < 75
        tips = np.isin(self.edges, [first.node, second.node]).sum() == 2
        if all(supplies) and tips and in_line and min(first.radius_mm, second.radius_mm) > STUMP_MM:
            for (ostium,), end in zip(supplies, (first, second), strict=True):
                if self._parted(ostium, end, 0.75):
                    return

    def _end_to_end(self) -> list[tuple[float, int, int, bool]]:
        nodes = np.array(list(self.open), int)
        outward = np.array([opening.outward for opening in self.open.values()]).reshape(-1, 3)
        radius = np.array([opening.radius_mm for opening in self.open.values()])
        chords = self.points[nodes] - self.points[nodes, None]
        gap_mm = np.linalg.norm(chords, axis=-1) + 1e-9
        turn_deg = angle_deg(chords, outward[:, None])
        mismatch = np.abs(np.log((radius[:, None] + 0.3) / (radius + 0.3)))
        thinner_mm = np.minimum(radius[:, None], radius)
        possible = (
            (nodes[:, None] < nodes)
            & (gap_mm < np.minimum(MAX_GAP_MM, MAX_GAP_RADII * np.maximum(thinner_mm - 0.2, 0.2)))
            & ((turn_deg + turn_deg.T) / 2 < np.interp(gap_mm, [2, 8, 25, MAX_GAP_MM], [110, 70, 60, 50]))
            & (np.maximum(turn_deg, turn_deg.T) < np.interp(gap_mm, [2, 8], [140, 85]))
            & (mismatch < 0.5 + 4 / gap_mm)
        )
        cost = gap_mm * (1 + ((turn_deg + turn_deg.T) / 70) ** 2 + mismatch) / (thinner_mm + 0.2) ** 2
        # A stump goes to the artery with the most beyond it, not to a nearer side branch that arose in the gap.
        fed = np.isin(self.piece[nodes], [self.piece[ostium.node] for ostium in self.ostia])
        worth = np.sqrt(np.where(fed, 100, self.length_mm[self.piece[nodes]].clip(10, 100)) / 100)
        cost /= np.minimum(worth[:, None], worth)
        return [(cost[i, j], int(nodes[i]), int(nodes[j]), True) for i, j in np.argwhere(possible)]

    def _end_to_side(self, targets: Ints) -> list[tuple[float, int, int, bool]]:
        found = []
        for node, opening in self.open.items():
            others = targets[
                (self.piece[targets] != self.piece[node]) & (self.radius[targets] > 0.7 * opening.radius_mm)
            ]
            chords = self.points[others] - self.points[node]
            gap_mm = np.linalg.norm(chords, axis=1) - self.radius[others] - opening.radius_mm
            unsure_mm = SIDE_GAP_MM * (others >= self.observed)  # a bridge is straight, and its vessel was not
            turn_deg = angle_deg(chords, opening.outward)
            # A main vessel may be occluded flush with its parent, and then still points at it.
            flush = (turn_deg < 35) & (gap_mm < FLUSH_GAP_MM) & (opening.radius_mm > MAIN_RADIUS_MM)
            cost = np.maximum(gap_mm, 0.5) * (1 + (turn_deg / 40) ** 2)
            if len(near := np.flatnonzero(flush | (gap_mm < SIDE_GAP_MM + unsure_mm))):
                best = near[cost[near].argmin()]
                found.append((3 * cost[best] / (opening.radius_mm + 0.2) ** 2, node, int(others[best]), False))
        return found

    def _could_flow(self, first: int, second: int, to_end: bool) -> bool:
        """A bridge leads into an inlet. It joins neither two far ends, nor the left and right trees."""
        for inlet, source in [(first, second), (second, first)][: 1 + to_end]:
            piece = self.piece[inlet]
            if self._ostia_of(piece) or inlet not in [found.node for found in self.inlets(piece)]:
                continue
            if to_end and self.open[source].inward == source:  # the point of a fork takes blood in, and gives none
                continue
            if self._ostia_of(self.piece[source]) or (to_end and self._has_supply(source, inlet)):
                return True
            if not to_end and self.open[inlet].radius_mm < 1.1 * self.inlets(self.piece[source])[0].radius_mm:
                return True
        return False

    def _has_supply(self, upstream: int, inlet: int) -> bool:
        """Whether a piece has another opening that could feed this inlet. If not, `upstream` is its own ostium."""
        least_mm = 0.65 * min(self.open[upstream].radius_mm, self.open[inlet].radius_mm)
        others = (opening for node, opening in self.open.items() if self.piece[node] == self.piece[upstream])
        apart_mm = min(6.0, self.length_mm[self.piece[upstream]] / 3)
        return any(
            other.radius_mm > least_mm and np.linalg.norm(self.points[other.node] - self.points[upstream]) > apart_mm
            for other in others
        )

    def _bridge(self, first: int, second: int, radii_mm: list[float]) -> Ints:
        """Returns the new nodes."""
        gap_mm = np.linalg.norm(self.points[first] - self.points[second])
        added = len(self.points) + np.arange(int(gap_mm / 0.5) + 1)
        self.points = np.r_[self.points, np.linspace(self.points[first], self.points[second], len(added) + 2)[1:-1]]
        self.radius = np.r_[self.radius, np.linspace(radii_mm[0], radii_mm[-1], len(added))]
        self.edges = np.r_[self.edges, chain_edges(np.r_[first, added, second])]
        self.length_mm[self.piece[second]] += self.length_mm[self.piece[first]] + gap_mm
        self.piece[self.piece == self.piece[first]] = self.piece[second]
        self.piece = np.r_[self.piece, np.full(len(added), self.piece[second])]
        return added
