"""A mask's voxels thinned to trees: the cheapest paths along its middle, farthest tip first.

The method is TEASAR (Sato et al., Pacific Graphics 2000). It visits the mask's voxels alone, never the empty volume,
and cannot leave a loop.
"""

from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.geometry.curves import distances
from guidance.geometry.nodes import Nodes
from guidance.geometry.pose import compose
from guidance.geometry.volume import Volume

MAX_PIECES = 2000
POOLED_MM = 0.5  # finer voxels are pooled up to this, since the time to thin them grows faster than their number
MIN_BRANCH_MM = 1.5  # beyond the wall of its parent; anything shorter is a bump


def skeleton(mask: Volume) -> Nodes:
    """A tree for each connected piece, from its thickest point. The mask must have a border of empty voxels."""
    mask = _pooled(mask)
    voxels = mask.filled()
    points, (graph, outside) = mask.points_mm(voxels), _neighbours(mask, voxels)
    count, piece = connected_components(graph, directed=False)
    if count > MAX_PIECES:
        raise Refusal(f"the label is in {count} separate pieces, so is not a vessel tree")
    wall_mm = _fast_tree(outside).query(points)[0] - 0.35 * mask.spacing_mm.min()
    by_width = np.lexsort((-wall_mm.round(4), piece))
    starts = by_width[np.searchsorted(piece[by_width], np.arange(count))]

    slowness = (wall_mm + 0.2) ** -4
    graph.data *= np.repeat(slowness, np.diff(graph.indptr)) + slowness[graph.indices]
    parent = dijkstra(graph, directed=False, indices=starts, min_only=True, return_predecessors=True)[1].clip(-1)
    kept = _traced(points, parent, wall_mm, starts)
    index = np.cumsum(kept) - 1
    return Nodes(points[kept], np.where(parent[kept] < 0, -1, index[parent[kept]]), wall_mm[kept])


def _pooled(mask: Volume) -> Volume:
    """A block is filled if any of its voxels is, so that no thin vessel is broken."""
    block = np.maximum(POOLED_MM / mask.spacing_mm + 0.01, 1).astype(int)
    if (block == 1).all():
        return mask
    values = np.zeros(mask.values.shape // block + 3, bool)
    values[tuple((mask.filled() // block + 1).T)] = True
    fine_from_pooled = compose(np.diag(block), -(block + 1) / 2)
    return Volume(values, mask.lps_from_voxel @ fine_from_pooled)


def _fast_tree(points: Floats) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def _neighbours(mask: Volume, voxels: Ints) -> tuple[csr_array, Floats]:
    """The distance between each pair of touching voxels, and the empty voxels that share a face with the mask."""
    shape = mask.values.shape
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    filled, flat = mask.values.ravel(), voxels @ strides
    index = np.zeros(filled.size, np.int32)
    index[flat] = np.arange(len(flat))
    steps = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
    others = flat[:, None] + steps @ strides
    touching = filled[others]
    # Rounded, so that the order of a file's axes cannot tip a tie between two paths.
    lengths = np.linalg.norm(steps @ mask.lps_from_voxel[:3, :3].T, axis=1).round(4)
    rows = np.r_[0, np.cumsum(touching.sum(axis=1))].astype(np.int32)
    graph = csr_array(
        (np.broadcast_to(lengths, touching.shape)[touching], index[others[touching]], rows), [len(flat)] * 2
    )
    faces = (flat[:, None] + np.r_[strides, -strides]).ravel()
    return graph, mask.points_mm(np.column_stack(np.unravel_index(np.unique(faces[~filled[faces]]), shape)))


def _depth_mm(points: Floats, parent: Ints) -> Floats:
    """Each path's length, by doubling the stride back along it."""
    above = np.where(parent < 0, np.arange(len(parent)), parent)
    depth = np.linalg.norm(points - points[above], axis=1)
    while (above != above[above]).any():
        depth, above = depth + depth[above], above[above]
    return depth


def _traced(points: Floats, parent: Ints, wall_mm: Floats, starts: Ints) -> np.ndarray:
    """Which voxels lie on the paths that account for the whole mask."""
    voxels = _fast_tree(points)
    kept, covered = np.zeros((2, len(points)), bool)
    kept[starts] = True
    above = parent.tolist()
    for tip in np.argsort(-_depth_mm(points, parent).round(3), kind="stable").tolist():
        if covered[tip] or kept[tip]:
            continue
        nodes = [tip]
        while not kept[nodes[-1]]:
            nodes.append(above[nodes[-1]])
        path = np.array(nodes)
        middle = path[_hook(points[path], wall_mm[path]) :]
        probes = points[middle[:: max(len(middle) // 8, 1)]]
        if not covered[path].any() or clearance_mm(probes, points[kept], wall_mm[kept]).max() > MIN_BRANCH_MM:
            kept[middle] = True
        for found in voxels.query_ball_point(points[path], 1.3 * wall_mm[path] + 0.8):
            covered[found] = True
    return kept


def clearance_mm(points_mm: Floats, centres_mm: Floats, radius_mm: Floats | None) -> Floats:
    """From each point to the wall of a vessel."""
    return (cdist(points_mm, centres_mm) - radius_mm).min(axis=1)


def _hook(points: Floats, wall_mm: Floats) -> int:
    """How many points lead in from the corner of a blunt end, which is where the farthest voxel lies."""
    near = distances(points, points[0]) < 2.2 * wall_mm + 0.5
    return int((wall_mm >= 0.7 * wall_mm[near].max()).argmax())
