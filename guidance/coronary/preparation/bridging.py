"""The pieces of a skeleton made into trees: an ostium for each, and a bridge across each gap."""

from dataclasses import dataclass, replace

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.naming import named
from guidance.geometry.merging import parents_from
from guidance.geometry.nodes import Nodes

MAX_GAP_MM = 45.0
SIDE_GAP_MM = 4.0  # between a loose side branch and the wall of its parent
OSTIUM_GAP_MM = 10.0  # a longer bridge to a whole tree's ostium would cross the aorta
MIN_PIECE_MM = 3.0
END_MM = 8.0  # the stretch that gives an end its direction and width


@dataclass(frozen=True)
class _End:
    node: int
    piece: int
    outward: Floats
    radius_mm: float


def bridged(nodes: Nodes) -> Nodes:
    """Rooted at the ostia, with inferred nodes in a straight line across each gap. Specks are left unconnected."""
    piece = _pieces(nodes)
    length_mm = np.bincount(piece, nodes.step_mm, len(piece))
    edges = np.array([[parent, node] for node, parent in enumerate(nodes.parent) if parent >= 0], int).reshape(-1, 2)
    edges = edges[length_mm[piece[edges[:, 0]]] >= MIN_PIECE_MM]
    ends = _ends(nodes, edges, piece)
    group = piece.copy()
    gaps: list[tuple[int, int]] = []

    def rooted(label: int) -> tuple[int, Nodes]:
        used = {node for gap in gaps for node in gap}
        root = _ostium(
            nodes, [end for end in ends if group[end.node] == label and end.node not in used], group == label
        )
        return root, replace(nodes, parent=parents_from(len(piece), np.array([*edges, *gaps]), [root]))

    for gap_mm, first, second, at_end in _candidates(nodes, ends, piece, edges):
        if group[first] == group[second] or any(first in gap or (at_end and second in gap) for gap in gaps):
            continue
        parts = {node: rooted(group[node]) for node in (first, second)}
        downstream = [node for node, (root, _) in parts.items() if root == node and (at_end or node == first)]
        # Two far ends may nearly meet, as the LAD and the posterior descending do. A short piece may run either way.
        short = any(tree.depth_mm.max() < 40 for _, tree in parts.values())
        if not (downstream or (short and at_end)):
            continue
        kinds = {node: _kind(tree) for node, (_, tree) in parts.items()}
        if gap_mm > OSTIUM_GAP_MM and any(kinds[node] == "left" for node in downstream):
            continue
        if set(kinds.values()) == {"left", "right"}:
            continue
        gaps.append((first, second))
        group[group == group[first]] = group[second]

    roots = [rooted(label)[0] for label in np.unique(group[edges[:, 0]])]
    return _with_bridges(nodes, edges, gaps, roots)


def _kind(nodes: Nodes) -> str | None:
    """Whether a piece is a left tree with both its main vessels, or most of a right coronary."""
    tree = named(nodes.tree())
    if {"LAD", "LCX"} <= {branch.name for branch in tree.branches}:
        return "left"
    return "right" if tree.branches[0].name == "RCA" and nodes.depth_mm.max() > 90 else None


def _pieces(nodes: Nodes) -> Ints:
    """For each node, the root of its piece."""
    piece = np.arange(len(nodes.parent))
    for node in nodes.downstream:
        if nodes.parent[node] >= 0:
            piece[node] = piece[nodes.parent[node]]
    return piece


def _ends(nodes: Nodes, edges: Ints, piece: Ints) -> list[_End]:
    assert nodes.radius_mm is not None
    neighbours: dict[int, list[int]] = {}
    for first, second in edges.tolist():
        neighbours.setdefault(first, []).append(second)
        neighbours.setdefault(second, []).append(first)
    ends = []
    for tip in (node for node, beside in neighbours.items() if len(beside) == 1):
        path = [tip, *neighbours[tip]]
        while (
            len(neighbours[path[-1]]) == 2 and np.linalg.norm(np.subtract(*nodes.points_mm[[tip, path[-1]]])) < END_MM
        ):
            path.append(sum(neighbours[path[-1]]) - path[-2])
        half = len(path) // 2
        outward = nodes.points_mm[path[:half]].mean(axis=0) - nodes.points_mm[path[half:]].mean(axis=0)
        ends.append(_End(tip, piece[tip], outward / np.linalg.norm(outward), float(np.median(nodes.radius_mm[path]))))
    return ends


def _ostium(nodes: Nodes, ends: list[_End], members: np.ndarray) -> int:
    """The widest end, and of ends alike the highest. A left main too short to be an end is the thickest point."""
    assert nodes.radius_mm is not None
    heights = nodes.points_mm[:, 2]
    thickest = int(np.where(members, nodes.radius_mm, 0).argmax())
    best = max(ends, key=lambda end: np.log(end.radius_mm + 0.3) + 0.008 * heights[end.node], default=None)
    if best is None or (
        best.radius_mm < 0.5 * nodes.radius_mm[thickest] and heights[thickest] > heights[members].max() - 20
    ):
        return thickest
    return best.node


def _candidates(nodes: Nodes, ends: list[_End], piece: Ints, edges: Ints) -> list[tuple[float, int, int, bool]]:
    """Gaps that a vessel could cross, likeliest first: length, an end, the node it reaches, and if that is an end."""
    assert nodes.radius_mm is not None
    if not ends:
        return []
    at = nodes.points_mm[[end.node for end in ends]]
    chords = at[None] - at[:, None]
    gap_mm = np.linalg.norm(chords, axis=-1) + 1e-9
    cosines = (chords * np.array([end.outward for end in ends])[:, None]).sum(axis=-1) / gap_mm
    turn_deg = np.degrees(np.arccos(cosines.clip(-1, 1)))
    widths = np.log([end.radius_mm + 0.3 for end in ends])
    mismatch = np.abs(widths[:, None] - widths)
    allowed_deg = np.interp(gap_mm, [2, 8, 25, MAX_GAP_MM], [130, 75, 65, 55])
    possible = (gap_mm < MAX_GAP_MM) & (np.maximum(turn_deg, turn_deg.T) < allowed_deg) & (mismatch < 0.4 + 4 / gap_mm)
    cost = gap_mm * (1 + ((turn_deg + turn_deg.T) / 80) ** 2 + 2 * mismatch)
    found = [
        (cost[i, j], gap_mm[i, j], ends[i].node, ends[j].node, True)
        for i, j in np.argwhere(np.triu(possible, 1))
        if ends[i].piece != ends[j].piece
    ]
    connected = np.unique(edges)
    for end in ends:
        others = connected[piece[connected] != end.piece]
        distance_mm = np.linalg.norm(nodes.points_mm[others] - nodes.points_mm[end.node], axis=1)
        if (
            len(others)
            and distance_mm.min() < SIDE_GAP_MM + end.radius_mm + nodes.radius_mm[others[distance_mm.argmin()]]
        ):
            found.append((8 * distance_mm.min(), distance_mm.min(), end.node, others[distance_mm.argmin()], False))
    return [(float(gap), int(first), int(second), at_end) for _, gap, first, second, at_end in sorted(found)]


def _with_bridges(nodes: Nodes, edges: Ints, gaps: list[tuple[int, int]], roots: list[int]) -> Nodes:
    assert nodes.radius_mm is not None
    values = np.c_[nodes.points_mm, nodes.radius_mm]
    for first, second in gaps:
        count = int(np.linalg.norm(values[first, :3] - values[second, :3]) / 0.5) + 1
        chain = np.r_[first, len(values) + np.arange(count), second]
        values = np.r_[values, np.linspace(values[first], values[second], count + 2)[1:-1]]
        edges = np.r_[edges, np.c_[chain[:-1], chain[1:]]]
    inferred = np.arange(len(values)) >= len(nodes.parent)
    return Nodes(values[:, :3], parents_from(len(values), edges, roots), values[:, 3], inferred)
