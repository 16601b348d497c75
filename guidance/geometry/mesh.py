"""Triangle meshes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.curves import lengths, unit
from guidance.geometry.pose import transform


@dataclass(frozen=True, eq=False)
class Mesh:
    """Faces wind anticlockwise seen from outside. The mesh need not be closed."""

    vertices_mm: Floats  # (vertices, 3)
    faces: Ints  # (faces, 3)

    @cached_property
    def face_vectors_mm2(self) -> Floats:
        """Each face's outward normal times its area."""
        a, b, c = self._corners_mm()
        return np.cross(b - a, c - a) / 2

    @cached_property
    def normals(self) -> Floats:
        """Unit outward normal at each vertex."""
        return unit(np.stack([self._gathered(part) for part in self.face_vectors_mm2.T], axis=1))

    @cached_property
    def vertex_areas_mm2(self) -> Floats:
        return self._gathered(lengths(self.face_vectors_mm2) / 3)

    @cached_property
    def centre_mm(self) -> Floats:
        return np.average(self.vertices_mm, axis=0, weights=self.vertex_areas_mm2)

    @cached_property
    def radius_mm(self) -> float:
        """The RMS distance of the surface from its centre."""
        squares = ((self.vertices_mm - self.centre_mm) ** 2).sum(axis=1)
        return float(np.sqrt(np.average(squares, weights=self.vertex_areas_mm2)))

    @property
    def volume_mm3(self) -> float:
        """Negative if the faces wind inwards. It is taken from the centre, so a small hole changes it little."""
        return float(np.vdot(self.vertices_mm[self.faces[:, 0]] - self.centre_mm, self.face_vectors_mm2)) / 3

    @property
    def edges(self) -> Ints:
        """(edges, 2) vertex indices, each edge once."""
        return self._edge_table[0]

    @property
    def edge_faces(self) -> Ints:
        """(edges, 2): the faces on either side of each edge; the same face twice on a rim."""
        return self._edge_table[1]

    @property
    def face_edges(self) -> Ints:
        """(faces, 3): the edge from each corner to the next."""
        return self._edge_table[2]

    @cached_property
    def rim(self) -> Mask:
        """The vertices that border a hole or a cut."""
        rim = np.zeros(len(self.vertices_mm), bool)
        rim[self.edges[self.edge_faces[:, 0] == self.edge_faces[:, 1]]] = True
        return rim

    @cached_property
    def graph(self) -> csr_array:
        """Symmetric (vertices, vertices) edge lengths."""
        half = coo_array((self._lengths_mm() + 1e-9, self.edges.T.astype(np.int32)), (len(self.vertices_mm),) * 2)
        return csr_array(half + half.T)

    @cached_property
    def pieces(self) -> Ints:
        """For each vertex, the number of the connected piece that it is in."""
        return _pieces(len(self.vertices_mm), self.faces[:, :2].ravel(), self.faces[:, 1:].ravel())

    def moved(self, a_from_b: Floats) -> "Mesh":
        return Mesh(transform(a_from_b, self.vertices_mm), self.faces)

    def mirrored(self) -> "Mesh":
        """The other side's bone: x changes sign."""
        return Mesh(self.vertices_mm * [-1, 1, 1], np.ascontiguousarray(self.faces[:, ::-1]))

    def with_faces(self, keep: Mask) -> "Mesh":
        faces, used = self.faces[keep], np.zeros(len(self.vertices_mm), bool)
        used[faces] = True
        return Mesh(self.vertices_mm[used], (np.cumsum(used) - 1)[faces])

    def largest_piece(self) -> "Mesh":
        if not self.pieces.any():
            return self
        largest = np.bincount(self.pieces, self.vertex_areas_mm2).argmax()
        return self.with_faces(self.pieces[self.faces[:, 0]] == largest)

    def closed(self) -> "Mesh":
        """With faces appended that span each hole, fanning out from one vertex of its rim."""
        face, corner = np.nonzero((self.edge_faces[:, 0] == self.edge_faces[:, 1])[self.face_edges])
        start, end = self.faces[face, corner], self.faces[face, (corner + 1) % 3]
        hole = _pieces(len(self.vertices_mm), start, end)
        hubs = np.unique(hole, return_index=True)[1]
        return Mesh(self.vertices_mm, np.r_[self.faces, np.c_[end, start, hubs[hole[start]]]])

    def without_cuts(self) -> "Mesh":
        """Without the flat caps that close a long bone where its scan ended."""
        areas = lengths(self.face_vectors_mm2)
        normals, middles = unit(self.face_vectors_mm2), self._corners_mm().mean(axis=0)
        offsets = self.vertices_mm - self.centre_mm
        axis = np.linalg.eigh((offsets.T * self.vertex_areas_mm2) @ offsets)[1][:, -1]
        keep = np.ones(len(self.faces), bool)
        for end in (axis, -axis):
            facing = np.flatnonzero((normals @ end > 0.8) & (middles @ end > (self.vertices_mm @ end).max() - 15))
            if not len(facing):
                continue
            tried = normals[facing[:: len(facing) // 200 + 1]]
            plane = tried[((tried @ normals[facing].T > 0.9995) @ areas[facing]).argmax()]
            flat = facing[normals[facing] @ plane > 0.9995]
            level = np.median(middles[flat] @ plane)
            # A cap is most of what faces that way, and nothing lies beyond it. A joint surface is neither.
            if areas[flat].sum() > max(0.5 * areas[facing].sum(), 30) and (self.vertices_mm @ plane).max() < level + 1:
                keep &= (middles @ plane < level - 1.5) | (normals @ plane < 0.4)
        return self if keep.all() else self.with_faces(keep).largest_piece()

    def subdivided(self, longest_mm: float) -> "Mesh":
        """The same surface with every longer edge halved until none is left, and no cracks."""
        mesh = self
        while (long := mesh._lengths_mm() > longest_mm).any():
            mesh = mesh._split(long)
        return mesh

    def coarsened(self, vertices: int) -> "Mesh":
        """Down to about this many vertices, by merging those in each cell of a grid.

        It is quick and opens no hole, but the triangles are uneven and a few may be folded.
        """
        cell = _cells(self.vertices_mm, 1.2 * self._spacing_mm(vertices))[1]
        faces = _uncollapsed(cell[self.faces])
        return Mesh(self._centres_mm(cell), faces).with_faces(np.ones(len(faces), bool))

    def resampled(self, vertices: int) -> "Mesh":
        """An even mesh of about this many vertices, all on this surface: the dual of a centroidal Voronoi tiling."""
        spacing_mm = self._spacing_mm(vertices)
        fine = self.subdivided(spacing_mm / 2.2)
        points, seeds = fine.vertices_mm, _cells(fine.vertices_mm, 1.2 * spacing_mm)[0]
        for _ in range(12):
            nearest = dijkstra(fine.graph, indices=seeds, min_only=True, return_predecessors=True)[2]
            tile = _groups(nearest)[1]
            off_mm = lengths(points - fine._centres_mm(tile).take(tile, axis=0))
            least_mm = np.full(tile.max() + 1, np.inf)
            np.minimum.at(least_mm, tile, off_mm)
            central = np.flatnonzero(off_mm == least_mm[tile])
            seeds = central[np.unique(tile[central], return_index=True)[1]]
        faces = _uncollapsed(tile[fine.faces])
        _, first, copies = np.unique(np.sort(faces, axis=1), axis=0, return_index=True, return_counts=True)
        once = np.zeros(len(faces), bool)
        once[first[copies % 2 == 1]] = True  # a pair of opposite faces is a fold of no thickness
        return Mesh(points[seeds], faces).with_faces(once)

    def _spacing_mm(self, vertices: int) -> float:
        """How far apart this many vertices would lie if they were spread over the surface in squares."""
        return float(np.sqrt(self.vertex_areas_mm2.sum() / vertices))

    def _centres_mm(self, group: Ints) -> Floats:
        """Of each numbered group of vertices, by area."""
        areas = self.vertex_areas_mm2 + 1e-12
        return np.stack([np.bincount(group, areas * x) / np.bincount(group, areas) for x in self.vertices_mm.T], 1)

    def _corners_mm(self) -> Floats:
        """(3, faces, 3)."""
        return self.vertices_mm.take(self.faces.T, axis=0)

    def _lengths_mm(self) -> Floats:
        return lengths(np.subtract(*self.vertices_mm.take(self.edges.T, axis=0)))

    def _gathered(self, per_face: Floats) -> Floats:
        return np.bincount(self.faces.ravel(), np.repeat(per_face, 3), len(self.vertices_mm))

    @cached_property
    def _edge_table(self) -> tuple[Ints, Ints, Ints]:
        """The edges, their faces, and for each face the edges that leave its three corners."""
        here, there = self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()
        low, high = np.minimum(here, there), np.maximum(here, there)
        first, edge = _groups(low.astype(np.int64) * len(self.vertices_mm) + high)
        last = first.copy()
        last[edge] = np.arange(len(edge))
        return np.c_[low[first], high[first]], np.c_[first, last] // 3, edge.reshape(-1, 3)

    def _split(self, edges: Mask) -> "Mesh":
        middle = np.where(edges, len(self.vertices_mm) + np.cumsum(edges) - 1, -1)[self.face_edges]
        count = (middle >= 0).sum(axis=1)
        # Turn each face so that its first edge is split and, if only two are, its last is whole.
        first = np.where(count == 2, middle.argmin(axis=1) + 1, middle.argmax(axis=1))
        turned = (first[:, None] + np.arange(3)) % 3
        corners = np.c_[np.take_along_axis(self.faces, turned, 1), np.take_along_axis(middle, turned, 1)]
        patterns = ([0, 1, 2], [0, 3, 2, 3, 1, 2], [3, 1, 4, 0, 3, 4, 0, 4, 2], [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5])
        faces = [corners[count == split][:, pattern].reshape(-1, 3) for split, pattern in enumerate(patterns)]
        return Mesh(np.r_[self.vertices_mm, self.vertices_mm[self.edges[edges]].mean(axis=1)], np.vstack(faces))


def _groups(keys: Ints) -> tuple[Ints, Ints]:
    """Where each distinct key first stands, and each key's number among them. Asking NumPy for both sorts slowly."""
    distinct, group = np.unique(keys, return_inverse=True)
    first = np.full(len(distinct), len(keys))
    np.minimum.at(first, group, np.arange(len(keys)))
    return first, group


def _cells(points_mm: Floats, cell_mm: float) -> tuple[Ints, Ints]:
    """`_groups` of the points that share a cell of a grid."""
    cells = np.floor(points_mm.T / cell_mm).astype(np.int64, order="C")
    cells -= cells.min(axis=1, keepdims=True)
    return _groups(np.ravel_multi_index(tuple(cells), tuple(cells.max(axis=1) + 1)))


def _uncollapsed(faces: Ints) -> Ints:
    a, b, c = faces.T
    return faces[(a != b) & (b != c) & (c != a)]


def _pieces(vertices: int, starts: Ints, ends: Ints) -> Ints:
    return connected_components(coo_array((np.ones(len(starts)), (starts, ends)), (vertices,) * 2), directed=False)[1]
