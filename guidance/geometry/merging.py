"""Lines as tools export them, made into one tree.

The lines may be whole paths from the ostium that overlap, exactly or roughly; stretches between junctions; side
branches that start on their parent; or single edges. They may run either way.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length, distances, line_length, unit
from guidance.geometry.nodes import Nodes, chain_edges, line_part
from guidance.geometry.tree import Branch, Tree

MAX_VESSELS = 500
MAX_STEP_MM = 1.0  # so that a junction always has a point near it
SAME_MM = 0.1  # closer than this is one place
BESIDE_MM = 1.0  # two traces of one vessel stay closer than this, or than its radius
SHARED_MM = 3.0  # a line whose last stretch lies beside another for this long has run into it
ATTACH_MM = 3.0  # a side branch may start this far from its parent's wall


def merge_lines(lines: Sequence[Branch]) -> Tree:
    """Branches that run downstream and repeat no stretch. The lines' own `parent` is not used."""
    usable = [_subdivided(line) for line in lines if line.length_mm > 0]
    if not usable:
        return Tree(())
    chains = _chained(usable)
    if len(chains) > MAX_VESSELS:
        raise Refusal(f"its lines make {len(chains):,} separate stretches; the limit is {MAX_VESSELS}")
    nodes, edges = _graph(chains)
    roots = _roots(nodes, edges)
    edges, roots = _attached(nodes, edges, roots)
    return nodes.rooted(edges, roots).tree()


def _subdivided(line: Branch) -> Branch:
    """With repeated points dropped and long steps divided. The line's own points stay."""
    # As a VTK file holds them, so that the same lines make the same tree whether they come from one or from an array.
    single = {
        key: value.astype("f4").astype(float)
        for key in ("points_mm", "radius_mm")
        if (value := getattr(line, key)) is not None
    }
    line = replace(line, **single)
    line = line_part(line, np.flatnonzero(np.diff(arc_length(line.points_mm), prepend=-1) > 0))
    parts = np.r_[0, np.cumsum(np.ceil(np.diff(arc_length(line.points_mm)) / (1.01 * MAX_STEP_MM)))]
    return line.interpolated(np.interp(np.arange(parts[-1] + 1), parts, np.arange(len(parts))))


def _chained(lines: list[Branch]) -> list[Branch]:
    """Joins lines where just two ends meet and one carries on from the other. End 2i starts line i; 2i + 1 ends it."""
    meeting = defaultdict(list)
    for end in range(2 * len(lines)):
        meeting[tuple(lines[end // 2].points_mm[-(end % 2)].round(3))].append(end)

    def inward(end: int) -> Floats:
        points = lines[end // 2].points_mm[:: -1 if end % 2 else 1]
        return unit(points[min(3, len(points) - 1)] - points[0])

    partner = {}
    for first, second in (ends for ends in meeting.values() if len(ends) == 2):
        # Two starts at one point are usually two paths from an ostium, unless they lead opposite ways.
        if first // 2 != second // 2 and inward(first) @ inward(second) < (0.5 if (first + second) % 2 else -0.8):
            partner[first], partner[second] = second, first

    chains, used = {}, set()
    for entry in sorted(range(2 * len(lines)), key=lambda end: (end in partner, end % 2)):
        pieces: list[Branch] = []
        at = entry
        while at >= 0 and at // 2 not in used:
            used.add(at // 2)
            piece = line_part(lines[at // 2], slice(None, None, -1 if at % 2 else 1))
            pieces.append(line_part(piece, slice(1, None)) if pieces else piece)
            at = partner.get(at ^ 1, -1)
        if pieces:
            nodes = _joined(pieces)
            name = next((piece.name for piece in reversed(pieces) if piece.name), "")
            chains[entry // 2] = Branch(name, nodes.points_mm, -1, nodes.radius_mm, nodes.inferred, nodes.calcium)
    return [chains[first_line] for first_line in sorted(chains)]


def _joined(pieces: list[Branch]) -> Nodes:
    return Nodes.of(Tree(tuple(replace(piece, parent=-1) for piece in pieces)))


def _graph(lines: list[Branch]) -> tuple[Nodes, Ints]:
    """The lines' points, and (m, 2) edges in the lines' own direction over each stretch once."""
    nodes = _joined(lines)
    starts = Tree(tuple(lines)).offsets
    edges = np.empty((0, 2), int)
    for index in np.argsort([-round(line.length_mm, 2) for line in lines], kind="stable"):
        own = np.arange(starts[index], starts[index + 1])
        if len(edges):
            own = _new_stretch(nodes, edges, own)
        edges = np.r_[edges, chain_edges(own)]
    return nodes, edges


def _new_stretch(nodes: Nodes, edges: Ints, own: Ints) -> Ints:
    """The nodes of a line that `edges` do not cover, led and followed by the nodes at which it leaves and joins them.

    Only a line's ends can be shared: vessels that touch half way stay apart.
    """
    points = nodes.points_mm[own]
    gap_mm, nearest = _distance_to_edges(nodes.points_mm, edges, points)
    beside_mm = BESIDE_MM if nodes.radius_mm is None else np.maximum(BESIDE_MM, nodes.radius_mm[nearest])
    apart = np.flatnonzero(gap_mm > beside_mm)
    if not len(apart):
        # A repeat, unless it is a short link between two parts or a stub that leads straight away.
        ends = nearest[[0, -1]]
        if len(set(_components(len(nodes.points_mm), edges)[ends])) == 2:
            return ends
        if gap_mm.max() < max(0.5 * line_length(points), BESIDE_MM):
            return own[:0]
        apart = np.array([gap_mm.argmax()])

    def last_shared(at: int, step: int) -> int | None:
        """Back from where the line is clear of the others to where it began to part from them."""
        clear, shared = at, slice(None, at) if step < 0 else slice(at + 1, None)
        long_mm = line_length(points[shared])
        usual_mm = max(SAME_MM, float(np.median(gap_mm[shared])) if long_mm > 2 * SHARED_MM else 0)
        while 0 <= at + step < len(own) and gap_mm[at] > usual_mm and gap_mm[at + step] < gap_mm[at]:
            at += step
        return None if at == clear else at

    leaves, joins = last_shared(apart[0], -1), last_shared(apart[-1], 1)
    if apart[0] == 0:
        leaves = None
    if joins is not None:
        # A tip that merely comes near another vessel is not a junction, and a tree has no loops.
        runs_in = gap_mm[-1] < SAME_MM or line_length(points[joins:]) > SHARED_MM
        part = _components(len(nodes.points_mm), edges)
        if not runs_in or (leaves is not None and part[nearest[leaves]] == part[nearest[joins]]):
            joins = None
    stretch = own.copy()
    for at in (leaves, joins):
        if at is not None:
            stretch[at] = nearest[at]
    return stretch[leaves : None if joins is None else joins + 1]


def _distance_to_edges(points: Floats, edges: Ints, queries: Floats) -> tuple[Floats, Ints]:
    """From each query to the nearest edge, and that edge's nearer node."""
    near = edges[KDTree(points[edges].mean(axis=1)).query(queries, k=list(range(1, min(4, len(edges)) + 1)))[1]]
    start, along = points[near[..., 0]], points[near[..., 1]] - points[near[..., 0]]
    share = np.clip(((queries[:, None] - start) * along).sum(-1) / ((along**2).sum(-1) + 1e-12), 0, 1)
    gaps = np.linalg.norm(start + share[..., None] * along - queries[:, None], axis=-1)
    best = np.arange(len(queries)), gaps.argmin(axis=1)
    return gaps[best], np.where(share[best] < 0.5, near[best][:, 0], near[best][:, 1])


def _components(count: int, edges: Ints) -> Ints:
    graph = coo_array((np.ones(len(edges)), edges.T.astype(np.int32)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _roots(nodes: Nodes, edges: Ints) -> list[int]:
    """The ostium of each connected part: where all its lines lead from, or to, unless another end is clearly wider."""
    count = len(nodes.points_mm)
    part = _components(count, edges)
    outgoing, incoming = (np.bincount(column, minlength=count) for column in edges.T)
    roots = []
    for label in np.unique(part[edges[:, 0]]):
        sources = np.flatnonzero((part == label) & (incoming == 0))
        sinks = np.flatnonzero((part == label) & (outgoing == 0))
        ends = np.flatnonzero((part == label) & (outgoing + incoming == 1))
        stated = sources[0] if len(sources) == 1 else sinks[0] if len(sinks) == 1 else None
        width = _end_radius_mm(nodes, part == label, np.r_[ends, ends[0] if stated is None else stated])
        roots.append(ends[width[:-1].argmax()] if stated is None or width.max() > 1.3 * width[-1] else stated)
    return [int(root) for root in roots]


def _end_radius_mm(nodes: Nodes, part: np.ndarray, ends: Ints) -> Floats:
    if nodes.radius_mm is None:
        return np.ones(len(ends))
    near = KDTree(nodes.points_mm[part]).query_ball_point(nodes.points_mm[ends], 10.0)
    return np.array([nodes.radius_mm[part][found].mean() for found in near])


def _attached(nodes: Nodes, edges: Ints, roots: list[int]) -> tuple[Ints, list[int]]:
    """A part that starts just beside another is its side branch. Smaller parts are tried first."""
    part = _components(len(nodes.points_mm), edges)
    sizes = np.bincount(part)
    free = []
    for root in sorted(roots, key=lambda root: sizes[part[root]]):
        others = np.unique(edges[part[edges[:, 0]] != part[root]])
        gaps = distances(nodes.points_mm[others], nodes.points_mm[root])
        radius_mm = 0 if nodes.radius_mm is None else nodes.radius_mm[others]
        if not np.any(gaps < ATTACH_MM + radius_mm):
            free.append(root)
            continue
        nearest = others[gaps.argmin()]
        edges = np.where(edges == root, nearest, edges) if gaps.min() < SAME_MM else np.r_[edges, [[nearest, root]]]
        part[part == part[root]] = part[nearest]
    return edges, free
