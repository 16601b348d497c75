"""A shape prior that makes a few training bones go a long way."""

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from guidance.arrays import Floats, Ints
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, transform
from guidance.models.shape import ShapeModel

MODES, KNOTS = 140, 1200
# Lengths are shares of the root of the surface area, which is about 170 mm for one end of a femur.
# The sample covariance is tapered with distance, as (share, length): parts may vary as they did in different people.
TAPERS = ((0.2, np.inf), (0.55, 0.18), (0.2, 0.06))
SMOOTH_TERMS = ((0.006, 0.18), (0.002, 0.06))  # (standard deviation, length) of what no training bone showed
LEAST_SIZE_SD = 0.06
ROUGHNESS_MM = 0.15


def train(shapes_mm: Floats, faces: Ints) -> ShapeModel:
    """From aligned shapes in correspondence. The first mode is size, and no mode moves the bone as a whole.

    Sliding along a surface does not change it, so the modes are those that explain most along the normals
    (a Nyström approximation), and the residual is what they leave there. Tapering follows Wilms et al. (2017).
    """
    mesh = Mesh(shapes_mm.mean(axis=0), faces)
    points, normals, length_mm = mesh.vertices_mm, mesh.normals, np.sqrt(mesh.vertex_areas_mm2.sum())
    fits = [best_fit(shape, points, scale=True) for shape in shapes_mm]
    size_sd = max(np.std([np.log(np.linalg.det(fit)) / 3 for fit in fits]), LEAST_SIZE_SD)
    deviations = np.array([transform(fit, shape) for fit, shape in zip(fits, shapes_mm, strict=True)])
    deviations = (deviations - deviations.mean(axis=0)) / np.sqrt(max(len(shapes_mm) - 1, 1))
    along_normals = (deviations * normals).sum(axis=2)
    widening = 1 + 3 / len(shapes_mm)  # the fewer bones, the more that none of them showed

    knots = np.random.default_rng(0).permutation(len(points))[:KNOTS]
    squares = cdist(points, points[knots], "sqeuclidean") / length_mm**2
    taper = sum(share * np.exp(-squares / (2 * length**2)) for share, length in TAPERS)
    smooth = sum((widening * sd * length_mm) ** 2 * np.exp(-squares / (2 * length**2)) for sd, length in SMOOTH_TERMS)
    # (3, points, knots): each coordinate's covariance with each knot's movement along its normal.
    covariance = (deviations.T @ along_normals[:, knots]) * taper + smooth * normals[knots].T[:, None]

    offsets = points - mesh.centre_mm
    axes = np.broadcast_to(np.eye(3)[:, None], (3, *points.shape))
    similar = np.array([*axes, *np.cross(axes, offsets), offsets])  # shifts, turns and growth
    taken = np.linalg.qr((similar * normals).sum(axis=2).T[knots])[0]
    free = np.eye(len(knots)) - taken @ taken.T
    at_knots = free @ np.einsum("ipk,pi->pk", covariance[:, knots], normals[knots]) @ free
    count = min(MODES - 1, len(knots) // 3)
    variances, vectors = eigh(at_knots, subset_by_index=(len(knots) - count, len(knots) - 1))
    modes = (covariance @ (vectors / np.sqrt(variances))[:, ::-1]).T.reshape(count, -1)
    whole = np.linalg.qr(similar.reshape(7, -1).T)[0]
    modes = (modes - modes @ whole @ whole.T).reshape(count, -1, 3)

    left = np.diag(at_knots) - vectors**2 @ variances
    nearby = np.exp(-squares / (2 * 0.03**2)) + 1e-12
    model = ShapeModel(points, np.concatenate([size_sd * offsets[None], modes]))
    return model.with_residual(nearby @ left / nearby.sum(axis=1) + ROUGHNESS_MM**2)
