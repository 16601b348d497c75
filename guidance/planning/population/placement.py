"""Where the heart is, when the CT gave only its coronaries: they lie on its outside."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree, QhullError

from guidance.arrays import Floats, Ints
from guidance.geometry.mesh import Mesh
from guidance.models.shape import ShapeModel

TURN_SD_RAD = np.radians(10)  # how differently hearts lie in the chest
SHIFT_SD_MM, START_STEP_MM = 50.0, 25.0
OFF_SURFACE_MM, ALONG_SURFACE_MM = 6.0, 40.0  # wide, because neighbouring points of a vessel err alike
MAX_LANDMARKS, MAX_VESSEL_POINTS, MAX_MODES = 2000, 150, 15
ROUNDS = 10


def heart_under(vessels_mm: Floats, shapes_mm: Floats, faces: Ints) -> Floats:
    """The (landmarks, 3) of the most probable heart, of those like (hearts, landmarks, 3), that bears these vessels."""
    model = ShapeModel.fit(shapes_mm).principal(MAX_MODES).with_free_pose(SHIFT_SD_MM, TURN_SD_RAD)
    mean = Mesh(model.mean, faces)
    outer = _outer(mean)
    outer = outer[:: len(outer) // MAX_LANDMARKS + 1]
    across = mean.normals[outer, :, None] * mean.normals[outer, None, :]
    noise = OFF_SURFACE_MM**2 * across + ALONG_SURFACE_MM**2 * (np.eye(3) - across)

    shift_mm = _box_centre(vessels_mm) - _box_centre(model.mean[outer])
    vessels = vessels_mm[:: len(vessels_mm) // MAX_VESSEL_POINTS + 1] - shift_mm
    starts = START_STEP_MM * np.r_[np.zeros((1, 3)), np.eye(3), -np.eye(3)]
    fits = [_closest_points(model.at(outer), noise, vessels, start) for start in starts]
    return model.instance(min(fits, key=lambda fit: fit[1])[0]) + shift_mm


def _closest_points(model: ShapeModel, noise: Floats, vessels_mm: Floats, start_mm: Floats) -> tuple[Floats, float]:
    """The coefficients, and their cost."""
    surface: Floats = model.mean + start_mm
    for _ in range(ROUNDS):
        nearest = KDTree(surface).query(vessels_mm)[1]
        coefficients = model.coefficients(nearest, vessels_mm, noise[nearest])
        surface = model.instance(coefficients)
    gaps_mm = KDTree(surface).query(vessels_mm)[0]
    return coefficients, float(coefficients @ coefficients + gaps_mm @ gaps_mm / OFF_SURFACE_MM**2)


def _outer(mesh: Mesh) -> Ints:
    """The landmarks that no other piece encloses."""
    piece = mesh.pieces
    enclosed = np.zeros(len(piece), bool)
    for label in range(piece.max() + 1):
        own = mesh.vertices_mm[piece == label]
        try:
            planes = ConvexHull(own[:: len(own) // 300 + 1]).equations
        except QhullError:  # a flat piece, such as a valve's plane, encloses nothing
            continue
        enclosed |= (piece != label) & ((mesh.vertices_mm @ planes[:, :3].T + planes[:, 3]).max(axis=1) < 0)
    return np.flatnonzero(~enclosed)


def _box_centre(points_mm: Floats) -> Floats:
    return (points_mm.min(axis=0) + points_mm.max(axis=0)) / 2
