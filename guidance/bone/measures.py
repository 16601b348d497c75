"""Anatomical axes and sizes, found on a bone's own surface.

The mesh is taken to stand roughly in LPS, with +z towards the head: that tells up from down and front from back.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.spatial import ConvexHull

from guidance.arrays import Floats
from guidance.geometry.mesh import Mesh, unit
from guidance.geometry.pose import compose, invert, transform

Part = Literal["proximal femur", "distal femur", "proximal tibia", "other"]
HEAD_RADII_MM = (15.0, 33.0)
SHAFT_MM = 50.0  # the stretch beside the cut that gives the shaft's axis
LEAST_LENGTH_MM = 70.0
LEAST_NOTCH = 0.08  # of the width: how far the condyles stand behind what lies between them; about 0.2 in life
LEAST_FLARE = 1.5  # a plateau's width over the shaft's at the cut


@dataclass(frozen=True, eq=False)
class Measures:
    """The anatomical frame has x to the patient's left, y to the back and z up the bone."""

    part: Part
    bone_from_anatomy: Floats
    side: Literal["left", "right"] | None = None  # a tibia and an implant do not show theirs
    values: dict[str, float | list[float]] = field(default_factory=dict)


def measure(mesh: Mesh) -> Measures:
    """A mesh that is not one end of a femur or the top of a tibia, such as an implant, keeps its own axes."""
    mesh = mesh.without_cuts()
    points, height = mesh.vertices_mm, mesh.vertices_mm[:, 2]
    ends = [(mesh.rim & (np.abs(height - end) < 12)).sum() for end in (height.min(), height.max())]
    found = None
    if max(ends) >= 8 and np.ptp(height) >= LEAST_LENGTH_MM:
        cut_above = ends[1] > ends[0]
        on_shaft, up = _shaft(mesh, 1 if cut_above else -1)
        if cut_above:
            found = _distal_femur(points, up)
        else:
            found = _proximal_femur(mesh, on_shaft, up, *head) if (head := _head(mesh)) else _tibia(mesh, up)
    return found or Measures("other", np.eye(4))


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


def _head(mesh: Mesh) -> tuple[Floats, float] | None:
    """The centre and radius of a sphere that the surface covers half of, if there is one."""
    points, normals, areas = mesh.vertices_mm, mesh.normals, mesh.vertex_areas_mm2
    top = np.flatnonzero(points[:, 2] > points[:, 2].max() - 25)
    best, share = None, 0.45
    for seed in top[:: len(top) // 12 + 1]:
        centre, radius = _sphere(points[np.linalg.norm(points - points[seed], axis=1) < 20])
        for tolerance_mm in (2.0, 1.5, 1.0, 1.0):
            offsets = points - centre
            on = (np.abs(np.linalg.norm(offsets, axis=1) - radius) < tolerance_mm) & (
                (unit(offsets) * normals).sum(axis=1) > 0.95
            )
            if on.sum() > 10:
                centre, radius = _sphere(points[on])
        if (
            HEAD_RADII_MM[0] < radius < HEAD_RADII_MM[1]
            and (covered := areas[on].sum() / (4 * np.pi * radius**2)) > share
        ):
            best, share = (centre, radius), covered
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
    return Measures(
        "proximal femur", _frame(medial * np.sign(medial[0]), up, centre), "right" if medial[0] > 0 else "left", values
    )


def _distal_femur(points: Floats, up: Floats) -> Measures | None:
    """The flexion axis joins the centres of spheres fitted to the backs of the condyles.

    They are sought again in the axes that they give, so that how the leg lay in the scanner hardly matters.
    """
    frame = np.eye(4)
    for _ in range(2):
        low = points @ frame[:3, :3]
        low = low[low[:, 2] < low[:, 2].min() + 40]
        level = _condylar_axes(low)
        if not (spheres := _condyles(low @ level.T)):
            return None
        first, second = (frame[:3, :3] @ level.T @ centre for centre, _ in spheres)
        width_mm = float(np.ptp(low @ frame[:3, :3].T @ unit(second - first)))
        frame = _frame(second - first, up, (first + second) / 2)
    lean = frame[:3, 0] @ up  # the shaft leans outwards from the knee to the hip
    values: dict[str, float | list[float]] = {"width_mm": width_mm, "condyle_radii_mm": [r for _, r in spheres]}
    return Measures("distal femur", frame, "right" if lean < 0 else "left", values)


def _condyles(points: Floats) -> list[tuple[Floats, float]]:
    """A sphere for the back of each, from right to left; none if there is no notch between them."""
    width = np.ptp(points[:, 0])
    across = (points[:, 0] - points[:, 0].min()) / width - 0.5
    condyles = [points[np.abs(across - side) < 0.11] for side in (-0.29, 0.29)]
    backs = [part[:, 1].max(initial=-np.inf) for part in (*condyles, points[np.abs(across) < 0.03])]
    if not min(backs[:2]) > backs[2] + LEAST_NOTCH * width:
        return []
    return [_sphere(condyle[condyle[:, 1] > condyle[:, 1].max() - 0.33 * width]) for condyle in condyles]


def _condylar_axes(points: Floats) -> Floats:
    """Rows x, y and z, turned about z so that x runs along the line that touches the backs of both condyles."""
    hull = points[ConvexHull(points[:, :2], qhull_options="QJ").vertices, :2]  # anticlockwise, so leftwards in front
    sides = hull - np.roll(hull, -1, axis=0)
    x, y = unit(sides[sides[:, 0].argmax()])
    return np.array([[x, y, 0], [-y, x, 0], [0, 0, 1]])


def _tibia(mesh: Mesh, up: Floats) -> Measures | None:
    """The origin is the centre of the plateau, and x is the plateau's long axis."""
    height = mesh.vertices_mm @ up
    plateau = mesh.vertex_areas_mm2 * (height > height.max() - 22) * (mesh.normals @ up).clip(0)
    top, cut = mesh.vertices_mm[plateau > 0], mesh.vertices_mm[height < height.min() + 12]
    if len(top) < 4 or np.ptp(top[:, :2], axis=0).max() < LEAST_FLARE * np.ptp(cut[:, :2], axis=0).max():
        return None
    origin = np.average(mesh.vertices_mm, axis=0, weights=plateau)
    left = np.linalg.eigh(np.cov(mesh.vertices_mm.T, aweights=plateau))[1][:, -1]
    frame = _frame((left - up * (left @ up)) * np.sign(left[0]), up, origin)
    width = np.ptp(transform(invert(frame), top)[:, 0])
    return Measures("proximal tibia", frame, None, {"width_mm": float(width)})
