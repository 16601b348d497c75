"""Anatomical axes and sizes, found on a bone's own surface.

A mesh may have been saved in any axes, so its form tells up from down and front from back. Where that leaves a doubt,
it is taken to stand in LPS.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.spatial import ConvexHull

from guidance.arrays import Floats
from guidance.geometry.curves import lengths, unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import compose, invert, rigid, transform
from guidance.work import Work, finish

Part = Literal["proximal femur", "distal femur", "proximal tibia", "other"]
# On its head, a hip has a notch as a knee has, and a knee flares as a tibia does.
PLAINEST_FIRST: tuple[Part, ...] = ("proximal femur", "distal femur", "proximal tibia", "other")
HEAD_RADII_MM = (15.0, 33.0)
SHAFT_MM = 50.0  # the stretch beside the cut that gives the shaft's axis
LEAST_LENGTH_MM = 70.0
LEAST_NOTCH = 0.08  # of the width: how far the condyles stand behind what lies between them; about 0.2 in life
CLEAR_NOTCH = 0.15  # which no tibia has, so that it overrules how the mesh stands
LEAST_LEAD_MM = 2.5  # of a part that marks the front or the back; 4 to 12 in life
LEAST_FLARE = 1.5  # a plateau's width over the shaft's at the cut


@dataclass(frozen=True, eq=False)
class Measures:
    """The anatomical frame has x to the patient's left, y to the back and z up the bone."""

    part: Part
    bone_from_anatomy: Floats
    side: Literal["left", "right"] | None = None  # a tibia and an implant do not show theirs
    values: dict[str, float | list[float]] = field(default_factory=dict)

    def turned(self, new_from_old: Floats) -> "Measures":
        """Of the same bone after a rotation about the origin."""
        vectors = {key: self.values[key] for key in ("head_centre_mm", "neck_axis") if key in self.values}
        values = self.values | {key: (new_from_old[:3, :3] @ value).tolist() for key, value in vectors.items()}
        return replace(self, bone_from_anatomy=new_from_old @ self.bone_from_anatomy, values=values)


def measure(mesh: Mesh) -> Measures:
    return finish(measuring(mesh))


def measure_together(meshes: Sequence[Mesh]) -> list[Measures]:
    return finish(lying_alike(meshes, [measure(mesh) for mesh in meshes]))


def measuring(mesh: Mesh) -> Work[Measures]:
    """A mesh that is not one end of a femur or the top of a tibia, such as an implant, keeps its own axes."""
    mesh = mesh.without_cuts()
    found = [(yield from _standing(mesh, LEAST_NOTCH)) or Measures("other", np.eye(4))]
    if mesh.rim.any():
        along = mesh.principal_axes[:, -1]
        for up in (along, -along):
            bone_from_upright = _frame(np.cross(np.eye(3)[1 if abs(up[1]) < 0.7 else 2], up), up, np.zeros(3))
            other = yield from _standing(mesh.moved(invert(bone_from_upright)), CLEAR_NOTCH)
            if other and other.side:  # a femur; much else flares as a tibia does
                found.append(other.turned(bone_from_upright))
    return min(found, key=lambda measures: PLAINEST_FIRST.index(measures.part))


def lying_alike(meshes: Sequence[Mesh], found: list[Measures]) -> Work[list[Measures]]:
    """Where a femur shows that it was not saved upright, bones that show nothing are taken to lie as it does."""
    lying = next((own.bone_from_anatomy[:3, :3] for own in found if own.bone_from_anatomy[2, 2] < 0.7), None)
    for index, mesh in enumerate(meshes):
        if lying is not None and found[index].part == "other":
            bone_from_upright = compose(lying, np.zeros(3))
            found[index] = (yield from measuring(mesh.moved(invert(bone_from_upright)))).turned(bone_from_upright)
    return found


def _standing(mesh: Mesh, least_notch: float) -> Work[Measures | None]:
    """With +z towards the head."""
    yield 1
    points, height = mesh.vertices_mm, mesh.vertices_mm[:, 2]
    ends = [(mesh.rim & (np.abs(height - end) < 12)).sum() for end in (height.min(), height.max())]
    if max(ends) < 8 or np.ptp(height) < LEAST_LENGTH_MM:
        return None
    cut_above = ends[1] > ends[0]
    on_shaft, up = _shaft(mesh, 1 if cut_above else -1)
    if cut_above:
        tried = (_distal_femur(points, up, turn, CLEAR_NOTCH if turn else least_notch) for turn in range(4))
        return next(filter(None, tried), None)
    head = yield from _head(mesh)
    return _proximal_femur(mesh, on_shaft, up, *head) if head else _tibia(mesh, on_shaft, up)


def _sphere(points: Floats) -> tuple[Floats, float]:
    solution = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(axis=1))[0]
    return solution[:3], float(np.sqrt(solution[3] + solution[:3] @ solution[:3]))


def _frame(left: Floats, up: Floats, origin_mm: Floats) -> Floats:
    """`left` is kept exactly, and `up` is made square to it."""
    back = unit(np.cross(up, left))
    return compose(np.c_[unit(left), back, np.cross(unit(left), back)], origin_mm)


def _shaft(mesh: Mesh, towards_cut: int) -> tuple[Floats, Floats]:
    """A point on the shaft's axis and its upward direction: the line that its normals pass nearest."""
    depth = (towards_cut * mesh.vertices_mm[:, 2]).max() - towards_cut * mesh.vertices_mm[:, 2]
    band = (depth > 6) & (depth < 6 + min(SHAFT_MM, 0.4 * depth.max()))
    points, normals, areas = mesh.vertices_mm[band], mesh.normals[band], mesh.vertex_areas_mm2[band]
    axis = np.linalg.eigh((normals.T * areas) @ normals)[1][:, 0]
    return np.average(points, axis=0, weights=areas), axis * np.sign(axis[2])


def _head(mesh: Mesh) -> Work[tuple[Floats, float] | None]:
    """The centre and radius of a sphere that the surface covers half of, if there is one."""
    points, normals, areas = mesh.vertices_mm, mesh.normals, mesh.vertex_areas_mm2
    top = np.flatnonzero(points[:, 2] > points[:, 2].max() - 25)
    best, share = None, 0.45
    for seed in top[:: len(top) // 12 + 1]:
        centre, radius = _sphere(points[np.linalg.norm(points - points[seed], axis=1) < 20])
        for tolerance_mm in (2.0, 1.5, 1.0, 1.0):
            offsets = points - centre
            on = (np.abs(lengths(offsets) - radius) < tolerance_mm) & ((unit(offsets) * normals).sum(axis=1) > 0.95)
            if on.sum() > 10:
                centre, radius = _sphere(points[on])
        covered = areas[on].sum() / (4 * np.pi * radius**2)
        if HEAD_RADII_MM[0] < radius < HEAD_RADII_MM[1] and covered > share:
            best, share = (centre, radius), covered
        yield 0.25
    return best


def _proximal_femur(mesh: Mesh, on_shaft: Floats, up: Floats, centre: Floats, radius: float) -> Measures:
    offsets = mesh.vertices_mm - centre
    # A shell just outside the head cuts the neck in a ring, whose centre lies on the neck's axis.
    ring = mesh.vertex_areas_mm2 * np.exp(-(((np.linalg.norm(offsets, axis=1) / radius - 1.3) / 0.08) ** 2))
    neck = -unit(ring @ offsets)
    medial = centre - on_shaft - up * ((centre - on_shaft) @ up)
    values: dict[str, float | list[float]] = {
        "head_centre_mm": centre.tolist(),
        "head_radius_mm": radius,
        "neck_shaft_deg": float(np.degrees(np.arccos(-neck @ up))),
        "offset_mm": float(np.linalg.norm(medial)),
        "neck_axis": neck.tolist(),
    }
    # The lesser trochanter and the crest above it stand behind the greater.
    x, y, z = transform(invert(_frame(medial, up, centre)), mesh.vertices_mm).T
    lesser, greater = y[(z < -35) & (z > -75)], y[(z > -35) & (np.abs(x + np.linalg.norm(medial)) < 15)]
    behind_mm = (lesser.max() + lesser.min() - greater.max() - greater.min()) / 2 if len(lesser) and len(greater) else 0
    left = _leftwards(medial, behind_mm)
    return Measures("proximal femur", _frame(left, up, centre), "right" if left @ medial > 0 else "left", values)


def _leftwards(across: Floats, behind_mm: float) -> Floats:
    """`across` or its opposite. Taking it for left puts what belongs at the back this far behind."""
    return across * np.sign(behind_mm if abs(behind_mm) > LEAST_LEAD_MM else across[0] or 1)


def _distal_femur(points: Floats, up: Floats, quarters: int, least_notch: float) -> Measures | None:
    """The flexion axis joins the centres of spheres fitted to the backs of the condyles.

    They are sought again in the axes that they give, so that how the leg lay in the scanner hardly matters.
    The search starts from this many quarter turns about z.
    """
    frame = rigid(np.array([0, 0, quarters * np.pi / 2]), np.zeros(3))
    for _ in range(2):
        low = points @ frame[:3, :3]
        low = low[low[:, 2] < low[:, 2].min() + 40]
        level = _condylar_axes(low)
        if not (spheres := _condyles(low @ level.T, least_notch)):
            return None
        first, second = (frame[:3, :3] @ level.T @ centre for centre, _ in spheres)
        width_mm = float(np.ptp(low @ frame[:3, :3].T @ unit(second - first)))
        frame = _frame(second - first, up, (first + second) / 2)
    lean = frame[:3, 0] @ up  # the shaft leans outwards from the knee to the hip
    values: dict[str, float | list[float]] = {"width_mm": width_mm, "condyle_radii_mm": [r for _, r in spheres]}
    return Measures("distal femur", frame, "right" if lean < 0 else "left", values)


def _condyles(points: Floats, least_notch: float) -> list[tuple[Floats, float]]:
    """A sphere for the back of each, from right to left; none if there is no notch between them."""
    width = np.ptp(points[:, 0])
    across = (points[:, 0] - points[:, 0].min()) / width - 0.5
    condyles = [points[np.abs(across - side) < 0.11] for side in (-0.29, 0.29)]
    backs = [part[:, 1].max(initial=-np.inf) for part in (*condyles, points[np.abs(across) < 0.03])]
    if not min(backs[:2]) > backs[2] + least_notch * width:
        return []
    return [_sphere(condyle[condyle[:, 1] > condyle[:, 1].max() - 0.33 * width]) for condyle in condyles]


def _condylar_axes(points: Floats) -> Floats:
    """Rows x, y and z, turned about z so that x runs along the line that touches the backs of both condyles."""
    hull = points[ConvexHull(points[:, :2], qhull_options="QJ").vertices, :2]  # anticlockwise, so leftwards in front
    sides = hull - np.roll(hull, -1, axis=0)
    x, y = unit(sides[sides[:, 0].argmax()])
    return np.array([[x, y, 0], [-y, x, 0], [0, 0, 1]])


def _tibia(mesh: Mesh, on_shaft: Floats, up: Floats) -> Measures | None:
    """The origin is the centre of the plateau, and x is the plateau's long axis."""
    height = mesh.vertices_mm @ up
    plateau = mesh.vertex_areas_mm2 * (height > height.max() - 22) * (mesh.normals @ up).clip(0)
    top, cut = mesh.vertices_mm[plateau > 0], mesh.vertices_mm[height < height.min() + 12]
    if len(top) < 4 or np.ptp(top[:, :2], axis=0).max() < LEAST_FLARE * np.ptp(cut[:, :2], axis=0).max():
        return None
    origin = np.average(mesh.vertices_mm, axis=0, weights=plateau)
    across = np.linalg.eigh(np.cov(mesh.vertices_mm.T, aweights=plateau))[1][:, -1]
    across = unit(across - up * (across @ up))
    frame = _frame(_leftwards(across, (origin - on_shaft) @ np.cross(up, across)), up, origin)  # it overhangs behind
    width = np.ptp(transform(invert(frame), top)[:, 0])
    return Measures("proximal tibia", frame, None, {"width_mm": float(width)})
