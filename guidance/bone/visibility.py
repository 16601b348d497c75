"""Which parts of a silhouette show in an X-ray, judged from how much bone the rays beside them cross."""

import numpy as np

from guidance.arrays import Floats
from guidance.bone.silhouette import Silhouette
from guidance.geometry.camera import Camera
from guidance.geometry.curves import unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.thickness import thickness_map

OUTER, INNER, GROOVE = 0.9, 0.8, 0.65  # the chance that a point of each kind shows
CELL_MM, MOST_CELLS = 1.0, 800
REACH_MM = 1.5  # how far to each side of a line the thickness is compared
SAME_VIEW_RAD, SAME_SHAPE_MM = np.radians(1.0), 0.7


class Shadow:
    """A closed surface's thickness, for a camera in the surface's own coordinates."""

    def __init__(self, solid: Mesh, camera: Camera) -> None:
        self._sample = solid.vertices_mm[::20]
        self._ray = unit(self._sample[0] - camera.source_mm)
        zoom = abs(float(camera.pixel_mm(self._sample[0]))) / CELL_MM
        cells = zoom * camera.project(self._sample)
        corner = cells.min(axis=0) - 15
        columns, rows = np.minimum(cells.max(axis=0) + 15 - corner, MOST_CELLS).astype(int).tolist()
        projection = np.array([[zoom, 0, -corner[0]], [0, zoom, -corner[1]], [0, 0, 1]]) @ camera.projection
        self._camera = Camera(projection, rows, columns)
        self._thickness_mm = thickness_map(solid.vertices_mm, solid.faces, projection, rows, columns)

    def still_serves(self, solid: Mesh, camera: Camera) -> bool:
        turned = self._ray @ unit(self._sample[0] - camera.source_mm) < np.cos(SAME_VIEW_RAD)
        return not turned and np.abs(solid.vertices_mm[::20] - self._sample).max() < SAME_SHAPE_MM

    def visibility(self, silhouette: Silhouette) -> Floats:
        """High on the outer outline; within it, as the thickness steps down."""
        across = silhouette.normals_px * (REACH_MM / CELL_MM)
        places = self._camera.project(silhouette.points_mm) + np.array([-across, across])
        cells = np.rint(places).clip(0, [self._camera.columns - 1, self._camera.rows - 1]).astype(int)
        within, beyond = self._thickness_mm[cells[..., 1], cells[..., 0]]
        inner = ((within - beyond - 3) / 8).clip(0, 1) * np.where(silhouette.convex, INNER, GROOVE)
        return np.where((beyond < 0.5) & silhouette.convex, OUTER, inner)
