"""A bone to be found: a surface that is linear in Gaussian coefficients. A known shape has none."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.bone.joints import Skin
from guidance.bone.silhouette import vertex_normals
from guidance.geometry.mesh import Mesh
from guidance.models.shape import ShapeModel

LONGEST_EDGE_MM = 3.0  # of a known mesh; CAD files have faces as long as the implant
MOST_VERTICES, COARSE_VERTICES = 60_000, 2500


@dataclass(frozen=True, eq=False)
class Bone:
    name: str
    mesh: Mesh  # the mean shape, open where a scan was cut
    modes: Floats  # (vertices, 3, modes) float32, each with a standard normal coefficient
    residual_mm: Floats  # (vertices,): the standard deviation of what the modes cannot express
    closed: Mesh  # for thickness: the mean with its holes spanned, or a coarser copy of a known shape
    is_mirrored: bool = False

    @classmethod
    def known(cls, name: str, mesh: Mesh) -> "Bone":
        mesh = mesh.without_cuts()
        if len(mesh.vertices_mm) > MOST_VERTICES:
            mesh = mesh.coarsened(MOST_VERTICES // 3)
        mesh = mesh.subdivided(LONGEST_EDGE_MM)
        count = len(mesh.vertices_mm)
        coarse = mesh.closed().coarsened(COARSE_VERTICES) if count > 2 * COARSE_VERTICES else mesh.closed()
        return cls(name, mesh, np.zeros((count, 3, 0), np.float32), np.zeros(count), coarse)

    @classmethod
    def modelled(cls, name: str, model: ShapeModel, faces: Ints) -> "Bone":
        residual = np.zeros((len(model.mean), 3, 3)) if model.residual_mm2 is None else model.residual_mm2
        modes = np.ascontiguousarray(model.modes.transpose(1, 2, 0), np.float32)
        mesh = Mesh(np.ascontiguousarray(model.mean, float), np.ascontiguousarray(faces, np.int64))
        return cls(name, mesh, modes, np.sqrt(np.trace(residual, axis1=1, axis2=2) / 3), mesh.closed())

    @property
    def mode_count(self) -> int:
        return self.modes.shape[2]

    @cached_property
    def size_sd(self) -> float:
        """The share by which one standard deviation of the first mode, which is size, grows the bone."""
        offsets = self.mesh.vertices_mm - self.mesh.centre_mm
        return float((self.modes[..., 0] * offsets).sum() / (offsets**2).sum()) if self.mode_count else 0.0

    @cached_property
    def skin(self) -> Skin:
        return Skin(self.mesh)

    def mirrored(self) -> "Bone":
        modes = self.modes * np.array([[-1], [1], [1]], np.float32)
        return Bone(
            self.name, self.mesh.mirrored(), modes, self.residual_mm, self.closed.mirrored(), not self.is_mirrored
        )

    def given(self, shared: Floats, covariance: Floats) -> "Bone":
        """The bone once its coefficients, which lead `shared`, have been estimated. It is a prior for another trial."""
        if not (count := self.mode_count):
            return self
        vertices = self.surface(shared)[0]
        variances, axes = np.linalg.eigh(covariance[:count, :count])
        modes = self.modes @ (axes * np.sqrt(variances.clip(0)))[:, ::-1].astype(np.float32)
        return replace(self, mesh=self.mesh.with_vertices(vertices), modes=modes, closed=self.solid(vertices))

    def fixed(self, coefficients: Floats) -> "Bone":
        """One shape of the model, as a known one that may be a little wrong."""
        if not self.mode_count:
            return self
        vertices = self.surface(coefficients)[0]
        mesh, no_modes = self.mesh.with_vertices(vertices), np.zeros((len(vertices), 3, 0), np.float32)
        return replace(self, mesh=mesh, modes=no_modes, residual_mm=self.residual_mm + 0.2, closed=self.solid(vertices))

    def as_model(self) -> ShapeModel:
        return ShapeModel(self.mesh.vertices_mm, self.modes.transpose(2, 0, 1)).with_residual(self.residual_mm**2)

    def solid(self, vertices_mm: Floats) -> Mesh:
        return Mesh(vertices_mm, self.closed.faces) if self.mode_count else self.closed

    def truncated(self, modes: int) -> "Bone":
        """With its largest modes alone, and the others' variance in the residual."""
        dropped = (np.einsum("vi,vik->vk", self.mesh.normals, self.modes[..., modes:]) ** 2).sum(axis=1)
        kept = np.ascontiguousarray(self.modes[..., :modes])
        return replace(self, modes=kept, residual_mm=np.sqrt(self.residual_mm**2 + dropped))

    def surface(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Vertices and their normals. Values past the modes' own are ignored."""
        if not self.mode_count:
            return self.mesh.vertices_mm, self.mesh.normals
        moves = self.modes.reshape(-1, self.mode_count) @ coefficients[: self.mode_count].astype(np.float32)
        vertices = self.mesh.vertices_mm + moves.reshape(-1, 3)
        return vertices, vertex_normals(vertices, self.mesh.faces)
