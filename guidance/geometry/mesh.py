"""Triangle meshes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import trimesh
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.curves import lengths, unit
from guidance.geometry.pose import transform

MOST_HALVINGS = 30


@dataclass(frozen=True, eq=False)
class Mesh:
    """Faces wind anticlockwise seen from outside. The mesh need not be closed."""

    vertices_mm: Floats  # (vertices, 3)
    faces: Ints  # (faces, 3)

    @cached_property
    def face_vectors_mm2(self) -> Floats:
        """Each face's outward normal times its area."""
        return trimesh.triangles.cross(self.vertices_mm[self.faces]) / 2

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
    def principal_axes(self) -> Floats:
        """As columns, the longest last."""
        offsets = self.vertices_mm - self.centre_mm
        return np.linalg.eigh((offsets.T * self.vertex_areas_mm2) @ offsets)[1]

    @property
    def volume_mm3(self) -> float:
        """Negative if the faces wind inwards. It is taken from the centre, so a small hole changes it little."""
        return float(np.vdot(self.vertices_mm[self.faces[:, 0]] - self.centre_mm, self.face_vectors_mm2)) / 3

    @cached_property
    def edges(self) -> Ints:
        """(edges, 2) vertex indices, each edge once."""
        return np.array(self._trimesh.edges_unique)

    @cached_property
    def face_edges(self) -> Ints:
        """(faces, 3): the edge from each corner to the next."""
        return np.array(self._trimesh.faces_unique_edges)

    @cached_property
    def rim(self) -> Mask:
        """The vertices that border a hole or a cut."""
        rim = np.zeros(len(self.vertices_mm), bool)
        rim[self.edges[self._on_rim]] = True
        return rim

    @cached_property
    def graph(self) -> csr_array:
        """Symmetric (vertices, vertices) edge lengths."""
        lengths_mm = lengths(np.subtract(*self.vertices_mm[self.edges.T]))
        half = coo_array((lengths_mm + 1e-9, self.edges.T.astype(np.int32)), (len(self.vertices_mm),) * 2)
        return csr_array(half + half.T)

    @cached_property
    def pieces(self) -> Ints:
        """For each vertex, the number of the connected piece that it is in."""
        return trimesh.graph.connected_component_labels(
            trimesh.geometry.faces_to_edges(self.faces), len(self.vertices_mm)
        )

    def moved(self, a_from_b: Floats) -> "Mesh":
        return self.with_vertices(transform(a_from_b, self.vertices_mm))

    def with_vertices(self, vertices_mm: Floats) -> "Mesh":
        """It keeps the tables that depend on the faces alone, which take milliseconds to make."""
        mesh = Mesh(vertices_mm, self.faces)
        vars(mesh).update({name: vars(self)[name] for name in ("edges", "face_edges", "rim") if name in vars(self)})
        return mesh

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
        face, corner = np.nonzero(self._on_rim[self.face_edges])
        start, end = self.faces[face, corner], self.faces[face, (corner + 1) % 3]
        hole = trimesh.graph.connected_component_labels(np.c_[start, end], len(self.vertices_mm))
        hubs = np.unique(hole, return_index=True)[1]
        return Mesh(self.vertices_mm, np.r_[self.faces, np.c_[end, start, hubs[hole[start]]]])

    def without_cuts(self) -> "Mesh":
        """Without the flat caps that close a long bone where its scan ended."""
        areas = lengths(self.face_vectors_mm2)
        normals, middles = unit(self.face_vectors_mm2), self.vertices_mm[self.faces].mean(axis=1)
        axis, keep = self.principal_axes[:, -1], np.ones(len(self.faces), bool)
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
        return Mesh(*trimesh.remesh.subdivide_to_size(self.vertices_mm, self.faces, longest_mm, MOST_HALVINGS))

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

    def _gathered(self, per_face: Floats) -> Floats:
        return np.bincount(self.faces.ravel(), np.repeat(per_face, 3), len(self.vertices_mm))

    @property
    def _on_rim(self) -> Mask:
        return np.bincount(self.face_edges.ravel()) == 1

    @cached_property
    def _trimesh(self) -> trimesh.Trimesh:
        return trimesh.Trimesh(self.vertices_mm, self.faces, process=False)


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
