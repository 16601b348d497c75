"""Nearest points on a mesh."""

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Mask
from guidance.geometry.mesh import Mesh


class Surface:
    """A mesh as small tangent discs. Distances are good to a few hundredths of a millimetre where it is smooth."""

    def __init__(self, mesh: Mesh, spacing_mm: float = 2.5) -> None:
        self.mesh = mesh.subdivided(spacing_mm)
        self._reach_mm = 0.6 * spacing_mm
        self._tree = KDTree(self.mesh.vertices_mm, leafsize=24, balanced_tree=False, compact_nodes=False)

    def nearest(self, points_mm: Floats) -> tuple[Floats, Floats, Mask]:
        """For each point: the nearest on the surface, the normal there, and whether that is clear of a rim."""
        index = self._tree.query(points_mm)[1]
        centres, normals = self.mesh.vertices_mm[index], self.mesh.normals[index]
        along = points_mm - centres
        along -= normals * (along * normals).sum(axis=1, keepdims=True)
        along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True) / self._reach_mm, 1)
        return centres + along, normals, ~self.mesh.rim[index]

    def distance_mm(self, points_mm: Floats) -> Floats:
        return np.linalg.norm(self.nearest(points_mm)[0] - points_mm, axis=1)
