"""One heartbeat at a time, by equations 7.10 to 7.13 with free breathing, and the thesis's settings and kind of solver.

Its derivatives are analytic, which makes it far faster than the hour that the thesis reports.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from guidance.arrays import Floats, Ints, Pixels
from guidance.geometry.camera import Camera
from guidance.geometry.pose import cross_matrix, rotation_matrix
from guidance.geometry.tree import TreeMotion
from guidance.planning.population.cycle import END_SYSTOLE
from guidance.vessels.features import find_features

LEAST_VESSELNESS = 0.3
SPACING_MM = 1.5
PAINT_FROM_MM = 4.0
ALPHA, SIGMA_MM2 = 0.1, 50.0
POSE_BOUND = np.r_[np.radians([20, 20, 20]), 20, 20, 20]  # a turn, then a shift
POSE_SCALE = np.r_[np.radians([1.5, 1.5, 1.5]), 1, 1, 1]
MODE_BOUND, SYSTOLE_BOUNDS = 3.0, (0.2, 0.6)
TOLERANCE, MAX_STEPS, ALTERNATIONS = 1e-4, 100, 3


@dataclass(frozen=True, eq=False)
class Centrelines:
    points_px: Floats
    tangents: Floats
    vesselness: Floats

    def only(self, kept: Ints) -> "Centrelines":
        return Centrelines(self.points_px[kept], self.tangents[kept], self.vesselness[kept])

    def painted_out(self, true_px: Floats, pixel_mm: float) -> "Centrelines":
        """The thesis had catheters and stitches painted out by hand. Here the truth removes all that is not vessel."""
        return self.only(np.flatnonzero(KDTree(true_px).query(self.points_px)[0] * pixel_mm < PAINT_FROM_MM))


def detect(pixels: Pixels, pixel_mm: float) -> Centrelines:
    """The product's, which are better than the thesis's own."""
    centres = find_features(pixels, pixel_mm).centres
    found = Centrelines(centres.points_px, centres.tangents, centres.probability)
    found = found.only(np.flatnonzero(found.vesselness > LEAST_VESSELNESS))
    return found.only(np.unique(np.floor(found.points_px * pixel_mm / SPACING_MM), axis=0, return_index=True)[1])


@dataclass(frozen=True, eq=False)
class Beat:
    camera: Camera
    times: Floats  # each frame's share of the beat
    centrelines: Sequence[Centrelines]


class Registration:
    """The unknowns are 6 for each frame's pose, the systolic fraction, and the motion's coefficients."""

    def __init__(self, beat: Beat, motion: TreeMotion, ends: Ints, start_mm: Floats) -> None:
        """`ends` (points, 2) are each point's neighbours along its vessel. `start_mm` is where their middle is put."""
        self.beat, self.motion, self.ends, self.start_mm = beat, motion, ends, start_mm
        self.middle_mm, self.pixel_mm = motion.points_mm.mean(axis=0), float(beat.camera.pixel_mm(start_mm))
        rows, modes = len(beat.times), len(motion.modes_mm)
        self.rigid = 6 * rows
        poses = np.tile(POSE_BOUND, rows)
        self.low = np.r_[-poses, SYSTOLE_BOUNDS[0], np.full(modes, -MODE_BOUND)]
        self.high = np.r_[poses, SYSTOLE_BOUNDS[1], np.full(modes, MODE_BOUND)]
        self.scale = np.r_[np.tile(POSE_SCALE, rows), 0.05, np.ones(modes)]
        self.unknowns = np.r_[np.zeros(self.rigid), END_SYSTOLE, np.zeros(modes)]

    def solve(self, symmetric: bool) -> None:
        """Minimise G1, or with `symmetric` G2, from the present unknowns."""
        everything, frames = np.arange(len(self.unknowns)), range(len(self.beat.times))
        for _ in range(ALTERNATIONS):
            for frame in frames:
                self._minimise(6 * frame + np.arange(6), [frame], symmetric)
            self._minimise(everything[self.rigid :], frames, symmetric)

    def project(self, frame: int, motion: TreeMotion) -> Floats:
        """The pixels of any points that have the same modes."""
        return self.beat.camera.project(self._place(frame, motion)[0])

    def _minimise(self, varied: Ints, frames: Sequence[int], symmetric: bool) -> None:
        def residuals(values: Floats) -> Floats:
            nonlocal slopes
            self.unknowns[varied] = values
            parts = [self._residuals(frame, symmetric) for frame in frames]
            slopes = np.vstack([part[1][:, varied] for part in parts])
            return np.concatenate([part[0] for part in parts])

        slopes = np.empty(0)
        self.unknowns[varied] = least_squares(
            residuals,
            self.unknowns[varied],
            lambda _: slopes,  # asked for only at the point last evaluated
            bounds=(self.low[varied], self.high[varied]),
            x_scale=self.scale[varied],
            ftol=TOLERANCE,
            xtol=TOLERANCE,
            max_nfev=MAX_STEPS,
        ).x

    def _place(self, frame: int, motion: TreeMotion) -> tuple[Floats, Floats]:
        """(points, 3), and their slopes by this frame's 6, the systolic fraction and the coefficients."""
        pose = self.unknowns[6 * frame : 6 * frame + 6]
        systole, coefficients, time = self.unknowns[self.rigid], self.unknowns[self.rigid + 1 :], self.beat.times[frame]
        count = len(motion.mean_mm)
        step, share = divmod(count * np.interp(time, [0, systole, 1], [0, END_SYSTOLE, 1]), 1)
        pair = [int(step) % count, int(step + 1) % count]
        modes = motion.modes_mm[:, pair]
        before, after = motion.mean_mm[pair] + np.tensordot(coefficients, modes, 1)
        hurry = (
            END_SYSTOLE * time / systole**2 if time < systole else (1 - END_SYSTOLE) * (1 - time) / (1 - systole) ** 2
        )
        rotation = rotation_matrix(pose[:3])
        turned = (motion.points_mm - self.middle_mm + before + share * (after - before)) @ rotation.T
        turns = np.cross(np.eye(3) + cross_matrix(pose[:3]).T / 2, turned[:, None]).mT
        own = np.concatenate([[count * hurry * (before - after)], (1 - share) * modes[:, 0] + share * modes[:, 1]])
        slopes = np.dstack([turns, np.broadcast_to(np.eye(3), turns.shape), (own @ rotation.T).transpose(1, 2, 0)])
        return turned + pose[3:] + self.start_mm, slopes

    def _residuals(self, frame: int, symmetric: bool) -> tuple[Floats, Floats]:
        """Terms whose squares sum to this frame's G, and their slopes by all the unknowns."""
        camera, seen = self.beat.camera, self.beat.centrelines[frame]
        points_mm, slopes = self._place(frame, self.motion)
        pixels = camera.project(points_mm)
        drawn, slopes = self.pixel_mm * pixels, self.pixel_mm * camera.jacobian(points_mm) @ slopes
        chords = drawn[self.ends[:, 1]] - drawn[self.ends[:, 0]]
        lengths = np.linalg.norm(chords, axis=1) + 1e-9
        tangents, found = chords / lengths[:, None], self.pixel_mm * seen.points_px
        cosines, pull = tangents @ seen.tangents.T, np.exp(-cdist(drawn, found, "sqeuclidean") / SIGMA_MM2)
        theta = ALPHA * (1 - seen.vesselness) + 1 - np.abs(cosines) * pull

        weights = lengths * ((pixels >= 0) & (pixels < (camera.columns, camera.rows))).all(axis=1)
        i, j, weights = np.arange(len(drawn)), theta.argmin(axis=1), weights / weights.sum()
        if symmetric:
            i, j = np.r_[i, theta.argmin(axis=0)], np.r_[j, np.arange(len(found))]
            weights = np.r_[weights, np.full(len(found), 1 / len(found))]
        cosine, pulled = cosines[i, j, None], pull[i, j, None]
        by_point = 2 * np.abs(cosine) * pulled * (drawn[i] - found[j]) / SIGMA_MM2
        by_chord = -np.sign(cosine) * pulled * (seen.tangents[j] - cosine * tangents[i]) / lengths[i, None]
        rows = (by_point[:, None] @ slopes[i] + by_chord[:, None] @ np.diff(slopes[self.ends], axis=1)[i, 0])[:, 0]
        roots = np.sqrt(theta[i, j] + 1e-9)
        rows *= (np.sqrt(weights) / (2 * roots))[:, None]
        return np.sqrt(weights) * roots, np.c_[np.kron(np.eye(len(self.beat.times))[frame], rows[:, :6]), rows[:, 6:]]
