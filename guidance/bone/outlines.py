"""One bone's outlines in the views of one instant, as a measurement for the window solver."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints, Pixels
from guidance.bone.matching import Matches, match, outbid
from guidance.bone.shape import Bone
from guidance.bone.silhouette import Silhouette, trace
from guidance.bone.state import Chart, by_state
from guidance.bone.visibility import OUTER, Shadow
from guidance.compiled import kernel
from guidance.estimation.window import Normal
from guidance.geometry.camera import Camera
from guidance.geometry.pose import transform
from guidance.imaging.edges import Edges, find_edges

STEP_MM, RELEASED_MM = 2.0, 24.0
CLEAR_EDGE = 1.2  # in units of the noise
LEAST_POINTS = 25  # a shorter outline than this proves little
EDGE_SD_MM, FAINT_EDGE_MM = 0.2, 0.6  # the second is divided by the edge's strength


@dataclass(frozen=True, eq=False)
class View:
    camera: Camera  # for the pixels of `edges`
    edges: Edges
    frame_shape: tuple[int, int]  # rows and columns of the frame itself

    @classmethod
    def of(cls, pixels: Pixels, camera: Camera, near_mm: Floats) -> "View":
        edges = find_edges(pixels, abs(float(camera.pixel_mm(near_mm))))
        return cls(camera.resized(*edges.field.shape), edges, (camera.rows, camera.columns))


@dataclass(frozen=True, eq=False)
class Outline:
    """A silhouette in one view, and its edges."""

    silhouette: Silhouette
    matches: Matches
    visible: Floats
    pixel_mm: float
    claims: tuple[Floats, Floats, Floats, Floats]  # as `outbid` takes them


class Outlines:
    def __init__(self, bone: Bone, chart: Chart) -> None:
        self.bone, self.chart = bone, chart
        self.seen: list[Outline] = []
        self.released_mm: Floats | None = None  # the bone near this point takes no edges, and is left to the prior
        self.shadows: dict[int, Shadow] = {}  # by view
        self._sums: tuple[Floats, Floats] | None = None  # of the last linearisation, and where it was
        # Frames from one direction repeat each other's errors, so each may count for less in the shape alone.
        self.shape_weight = 1.0

    @property
    def evidence(self) -> float:
        return float(sum(outline.matches.evidence.sum() for outline in self.seen))

    @property
    def support(self) -> Floats:
        """For each view, the share of the outer outline within the field that lies on edges."""
        outer = [
            outline.matches.strengths[outline.matches.inside & (outline.visible >= OUTER)] for outline in self.seen
        ]
        return np.array([(strengths > CLEAR_EDGE).sum() / max(len(strengths), LEAST_POINTS) for strengths in outer])

    def match(
        self, views: Sequence[View], shared: Floats, state: Floats, spread_mm: float, rivals: Sequence["Outlines"] = ()
    ) -> None:
        """Find the silhouettes at this estimate, and their edges within about `spread_mm`."""
        bone, pose, modes = self.bone, self.chart.pose(state), self.bone.mode_count
        vertices, normals = bone.surface(shared)
        self.seen, self._sums, parts, solid = [], None, [], bone.solid(vertices)
        for number, view in enumerate(views):
            camera = Camera(view.camera.projection @ pose, view.camera.rows, view.camera.columns)
            pixel_mm = max(float(view.camera.pixel_mm(state[:3])), 0.01)
            silhouette = trace(bone.mesh, vertices, normals, camera, STEP_MM)
            if number not in self.shadows or not self.shadows[number].still_serves(solid, camera):
                self.shadows[number] = Shadow(solid, camera)
            visible = self.shadows[number].visibility(silhouette)
            if self.released_mm is not None:
                visible[((silhouette.points_mm - self.released_mm) ** 2).sum(axis=1) < RELEASED_MM**2] = 0
            found = match(silhouette, view.edges, pixel_mm, visible, spread_mm)
            claims = (
                silhouette.points_px * pixel_mm + silhouette.normals_px * found.offsets_mm[:, None],
                silhouette.normals_px,
                transform(pose, silhouette.points_mm),
                found.beliefs * visible / (1 + (found.offsets_mm / spread_mm) ** 2),
            )
            self.seen.append(Outline(silhouette, found, visible, pixel_mm, claims))
            others = [rival.seen[number].claims for rival in rivals if rival.seen]
            everyone = (np.concatenate(values) for values in zip(claims, *others, strict=True))
            lost = outbid(len(visible), *everyone)
            found.beliefs[lost], found.evidence[lost] = 0, np.minimum(found.evidence[lost], 0)

            used = np.flatnonzero(found.beliefs > 0.1)
            ends, outward, points = silhouette.ends[used], silhouette.normals[used], silhouette.points_mm[used]
            rows = _mode_rows(bone.modes, ends, silhouette.share[used], outward, len(shared))
            rows[:, modes] = 1
            rows[:, modes + 1 + 2 * number : modes + 3 + 2 * number] = silhouette.normals_px[used]
            gaps_mm = found.offsets_mm[used] * camera.pixel_mm(points) / pixel_mm
            facing = outward @ pose[:3, :3].T
            # Each edge is a plane through the source, which the surface must touch.
            levels = (facing * claims[2][used]).sum(axis=1) + gaps_mm + rows[:, :modes] @ shared[:modes]
            variances = EDGE_SD_MM**2 + (FAINT_EDGE_MM / np.maximum(found.strengths[used], 0.5)) ** 2
            variances += 2 * bone.residual_mm[ends[:, 0]] ** 2 + (0.5 * max(spread_mm - 0.7, 0)) ** 2
            parts.append((rows, points - bone.mesh.centre_mm, facing, levels, variances, found.beliefs[used]))
        self._terms = tuple(np.concatenate(values) for values in zip(*parts, strict=True))

    @property
    def pose_information(self) -> Floats:
        """(6, 6), were the shared block exact."""
        assert self._sums
        return self._sums[0][:6, :6]

    @property
    def state_by_edge_shift(self) -> Floats:
        """(6,): how the pose would move if all edges lay a millimetre further out: in one view, far along the beam."""
        assert self._sums
        return np.linalg.solve(self.pose_information + 1e-3 * np.eye(6), self._sums[0][:6, 6 + self.bone.mode_count])

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        at = np.concatenate([frame[:6], shared])
        moved = at - self._sums[1] if self._sums else np.full(len(at), np.inf)
        if not self._sums or np.abs(moved).max() > 0.3 or np.abs(moved[3:6]).max() > 0.005:
            self._sums, moved = (self._sum(shared, frame), at), np.zeros(len(at))
        information = self._sums[0][:-1, :-1]
        gradient = self._sums[0][-1, :-1] - information @ moved
        normal.frame[:6, :6] += information[:6, :6]
        normal.cross[:6] += information[:6, 6:]
        normal.shared[:] += information[6:, 6:].T
        normal.frame_gradient[:6] += gradient[:6]
        normal.shared_gradient[:] += gradient[6:]

    def _sum(self, shared: Floats, frame: Floats) -> Floats:
        """The Gram matrix of the whitened [slopes by pose, slopes by the shared block, residuals]."""
        rows, points, facing, levels, variances, beliefs = self._terms
        arms = points @ self.chart.pose(frame)[:3, :3].T
        gaps = levels - (facing * (arms + frame[:3])).sum(axis=1) - rows @ shared.astype(np.float32)
        whitened = np.concatenate([by_state(arms, facing, frame), rows, gaps[:, None]], axis=1)
        whitened *= np.sqrt(beliefs / (variances + gaps**2 / 6))[:, None]  # Cauchy weights
        sums = whitened.T @ whitened
        if self.shape_weight < 1:  # what the pose cannot explain is what the frame says of the shape
            explained = sums[6:, :6] @ np.linalg.inv(sums[:6, :6] + 1e-6 * np.eye(6)) @ sums[:6, 6:]
            sums[6:, 6:] = explained + self.shape_weight * (sums[6:, 6:] - explained)
        return sums


@kernel
def _mode_rows(modes: Floats, ends: Ints, share: Floats, normals: Floats, width: int) -> Floats:
    rows = np.zeros((len(ends), width), np.float32)
    for i in range(len(ends)):
        for end in range(2):
            for axis in range(3):
                weight = np.float32(normals[i, axis] * (share[i] if end else 1 - share[i]))
                values = modes[ends[i, end], axis]
                for k in range(len(values)):
                    rows[i, k] += weight * values[k]
    return rows
