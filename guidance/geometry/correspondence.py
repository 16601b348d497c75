"""Puts meshes of one kind of organ into correspondence, whatever their side, position, sampling and length."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import coo_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats, Ints, Mask
from guidance.errors import Refusal
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, compose, invert, rigid, transform
from guidance.geometry.surface import Surface

# The warp's kernel: (width, standard deviation), both as shares of the template's radius.
WARP_SCALES = ((1.5, 0.15), (0.6, 0.05), (0.25, 0.025))
WARP_RANK = 130
ENOUGH_VERTICES = 12_500  # a finer mesh holds nothing more that the usual template could follow
SAME_FRAME_RAD = np.radians(25)
STRANGER_SHARE = 0.08  # of the radius: the RMS gap after alignment past which a mesh is some other organ


@dataclass(frozen=True, eq=False)
class Corresponded:
    shapes_mm: Floats  # (shapes, points, 3), rigidly aligned with size kept, in the meshes' own coordinates
    faces: Ints
    mirrored: Mask  # (shapes,): of the side that was in the minority
    residual_mm: Floats  # (shapes,): RMS distance from each mesh to its shape


def correspond(
    meshes: Iterable[Mesh],
    vertices: int = 2500,
    names: Sequence[str] | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Corresponded:
    """Lay one template on every mesh, then their mean, so that no one mesh leaves its mark on the result.

    A mesh that was cut shorter than the template is continued smoothly. `progress` is called thrice for each mesh.
    """
    meshes = [_trimmed(mesh, max(ENOUGH_VERTICES, 5 * vertices)) for mesh in meshes]
    names = names or [f"mesh {number + 1}" for number in range(len(meshes))]
    sizes = np.array([mesh.radius_mm for mesh in meshes])
    typical = int(np.argsort(sizes)[len(sizes) // 2])
    for name, ratio in zip(names, sizes / sizes[typical], strict=True):
        if not 0.25 < ratio < 4:
            raise Refusal(f"{name}: it is {ratio:.2g} times the size of {names[typical]}; are both in millimetres?")
    # Longer than most, so that the model reaches as far as the data can say anything about.
    slenderness = [mesh.radius_mm / np.sqrt(mesh.vertex_areas_mm2.sum()) for mesh in meshes]
    typical = int(np.argsort(slenderness)[2 * len(meshes) // 3])
    template = meshes[typical].resampled(vertices)

    placed, poses, mirrored = [], [], np.zeros(len(meshes), bool)
    for index in range(len(meshes)):
        mesh = meshes.pop(0)  # so that the tables that it has gathered are freed
        sides = [_align(template, side) for side in (mesh, mesh.mirrored())]
        mirrored[index] = sides[1][1] < sides[0][1]
        mesh_from_template, gap_mm = sides[int(mirrored[index])]
        if gap_mm > STRANGER_SHARE * template.radius_mm:
            raise Refusal(f"{names[index]}: it is not the shape of {names[typical]} ({gap_mm:.1f} mm apart at best)")
        poses.append(best_fit(template.vertices_mm, transform(mesh_from_template, template.vertices_mm)))
        placed.append(Surface((mesh.mirrored() if mirrored[index] else mesh).moved(invert(poses[-1]))))
        progress()

    for _ in range(2):
        warp, fitted = _Warp(template), []
        for surface in placed:
            fitted.append(warp.onto(surface))
            progress()
        aligned = [transform(best_fit(shape, template.vertices_mm), shape) for shape in fitted]
        template = Mesh(np.mean(aligned, axis=0), template.faces)

    residual_mm = [
        _gap_mm(surface.mesh, Mesh(shape, template.faces)) for surface, shape in zip(placed, fitted, strict=True)
    ]
    frames = np.array([pose @ best_fit(new, old) for pose, new, old in zip(poses, aligned, fitted, strict=True)])
    flip = mirrored.mean() > 0.5 or (mirrored.mean() == 0.5 and mirrored[0])
    shapes, faces = transform(_usual_frame(frames[mirrored == flip]), np.array(aligned)), template.faces
    if flip:
        shapes, faces = shapes * [-1, 1, 1], np.ascontiguousarray(faces[:, ::-1])
    return Corresponded(shapes, faces, mirrored != flip, np.array(residual_mm))


def _trimmed(mesh: Mesh, most_vertices: int) -> Mesh:
    """The organ alone, open where it was cut, and no finer than is of use."""
    mesh = mesh.largest_piece().without_cuts()
    return mesh.coarsened(most_vertices) if len(mesh.vertices_mm) > 1.5 * most_vertices else mesh


def _align(template: Mesh, target: Mesh) -> tuple[Floats, float]:
    """The similarity target_from_template from any position, and the RMS gap left where the two overlap."""
    surface = Surface(target, spacing_mm=target.radius_mm / 6)
    picks = np.random.default_rng(0).permutation(len(template.vertices_mm))
    points, normals = template.vertices_mm[picks], template.normals[picks]
    starts = [np.eye(4), compose(np.eye(3), target.centre_mm - template.centre_mm)]
    here, there = _thick_end_frame(template), _thick_end_frame(target)
    for tilt in (0, np.pi):
        for roll in np.arange(6) * np.pi / 3:
            turn = rigid(np.array([0, 0, roll]), np.zeros(3)) @ rigid(np.array([tilt, 0, 0]), np.zeros(3))
            starts.append(there @ turn @ invert(here))
    rough = sorted(
        (_closest_points(points[:120], normals[:120], surface, start, 7) for start in starts), key=lambda fit: fit[1]
    )
    return min(
        (_closest_points(points[:700], normals[:700], surface, start, 12) for start, _ in rough[:2]),
        key=lambda fit: fit[1],
    )


def _thick_end_frame(mesh: Mesh) -> Floats:
    """Principal axes with z the longest, pointing away from the broad part, whose centre is the origin."""
    offsets, axes = mesh.vertices_mm - mesh.centre_mm, mesh.principal_axes
    breadth = mesh.vertex_areas_mm2 * ((offsets @ axes[:, :2]) ** 2).sum(axis=1) ** 2
    origin = np.average(offsets, axis=0, weights=breadth)
    axes[:, 2] *= -1 if origin @ axes[:, 2] > 0 else 1
    axes[:, 0] *= np.linalg.det(axes)
    return compose(axes, mesh.centre_mm + origin)


def _closest_points(
    points: Floats, normals: Floats, surface: Surface, start: Floats, rounds: int
) -> tuple[Floats, float]:
    """Point-to-plane alignment with scale. What lies past the target's rim counts for little."""
    pose, radius_mm = start, float(np.sqrt(points.var(axis=0).sum()))
    for _ in range(rounds):
        moved = transform(pose, points)
        near, facing, inside = surface.nearest(moved)
        agree = ((normals @ pose[:3, :3].T) * facing).sum(axis=1) > 0.2
        centre, gaps = moved.mean(axis=0), ((near - moved) * facing).sum(axis=1)
        arms = moved - centre
        rows = np.c_[np.cross(arms, facing) / radius_mm, facing, (arms * facing).sum(axis=1) / radius_mm]
        weighted = rows.T * (inside * np.where(agree, 1, 0.1))
        scale = np.cbrt(np.linalg.det(pose[:3, :3]))
        change = np.linalg.solve(weighted @ rows + 0.002 * len(points) * np.eye(7), weighted @ gaps)
        growth = np.clip(scale * (1 + change[6] / radius_mm), 0.7, 1.4) / scale
        grown = compose(growth * np.eye(3), (1 - growth) * centre)
        pose = rigid(change[:3] / radius_mm, change[3:6], centre) @ grown @ pose
    squares = np.where(inside, ((near - moved) ** 2).sum(axis=1) + ~agree * (0.1 * radius_mm) ** 2, 0)
    overlap = max(inside.mean(), 1e-3)
    return pose, float(np.sqrt(squares.mean() / overlap + (0.3 * radius_mm * max(0.7 - overlap, 0)) ** 2) / scale)


def _usual_frame(frames: Floats) -> Floats:
    """The mean of the frames that most meshes share; one mesh's own if each came in its scanner's."""
    cosines = (np.einsum("aij,bij->ab", frames[:, :3, :3], frames[:, :3, :3]) - 1) / 2  # of the turns between them
    alike = (cosines > np.cos(SAME_FRAME_RAD)) & (cdist(frames[:, :3, 3], frames[:, :3, 3]) < 30)
    usual = frames[alike[alike.sum(axis=1).argmax()]]
    return compose(Rotation.from_matrix(usual[:, :3, :3]).mean().as_matrix(), usual[:, :3, 3].mean(axis=0))


def _gap_mm(mesh: Mesh, fitted: Mesh) -> float:
    points = mesh.vertices_mm[:: len(mesh.vertices_mm) // 1500 + 1]
    near, _, inside = Surface(fitted, spacing_mm=fitted.radius_mm / 8).nearest(points)
    return float(np.sqrt(((near - points)[inside] ** 2).sum(axis=1).mean()))


class _Warp:
    """Closest-point registration under a low-rank Gaussian process (Lüthi et al. 2018), matching both ways."""

    def __init__(self, template: Mesh) -> None:
        self._template = template
        points, radius = template.vertices_mm, template.radius_mm
        knots = points[np.random.default_rng(0).permutation(len(points))[: 4 * WARP_RANK]]

        def kernel(a: Floats) -> Floats:
            squares = cdist(a, knots, "sqeuclidean") / radius**2
            return np.sum([(size * radius) ** 2 * np.exp(-squares / (2 * width**2)) for width, size in WARP_SCALES], 0)

        values, vectors = np.linalg.eigh(kernel(knots))
        self._basis = kernel(points) @ (vectors[:, -WARP_RANK:] / np.sqrt(values[-WARP_RANK:]))
        self._single = self._basis.astype(np.float32)

    def onto(self, target: Surface) -> Floats:
        template, basis = self._template, self._basis
        rank, radius = basis.shape[1], template.radius_mm
        similar, _ = _closest_points(template.vertices_mm[::3], template.normals[::3], target, np.eye(4), 8)
        base = points = transform(similar, template.vertices_mm)
        stride = len(target.mesh.vertices_mm) // len(points) + 1
        theirs, their_normals = target.mesh.vertices_mm[::stride], target.mesh.normals[::stride]
        for noise_mm in radius * np.geomspace(0.3, 0.015, 9):
            near, facing, inside = target.nearest(points)
            # The target's points pull too, or a bump that the template lacks would never be filled.
            mine = KDTree(points, balanced_tree=False).query(theirs)[1]
            index, goals = np.r_[np.arange(len(points)), mine], np.r_[near, theirs]
            normals = np.r_[facing, their_normals]
            agree = (Mesh(points, template.faces).normals[index] * normals).sum(axis=1) > 0.5
            gather = coo_array(
                ((np.r_[inside, ~template.rim[mine]] & agree) / noise_mm**2, (index, np.arange(len(index))))
            )
            pulls = normals[:, :, None] * normals[:, None, :] + 0.02 * np.eye(3)
            stiffness = (gather @ pulls.reshape(-1, 9)).astype(np.float32)
            force = gather @ np.einsum("nij,nj->ni", pulls, goals - base[index])
            system = np.eye(3 * rank).reshape(3, rank, 3, rank)
            for i, j in zip(*np.triu_indices(3), strict=True):
                system[i, :, j] += (self._single.T * stiffness[:, 3 * i + j]) @ self._single
            weights = cho_solve(cho_factor(system.reshape(3 * rank, -1)), (force.T @ basis).ravel())
            points = base + basis @ weights.reshape(3, rank).T
        near, facing, inside = target.nearest(points)
        close = inside & (np.linalg.norm(near - points, axis=1) < 0.05 * radius)
        alike = (Mesh(points, template.faces).normals * facing).sum(axis=1) > 0.5
        return np.where((close & alike)[:, None], near, points)
