"""Smooths a run of poses with all of its frames, and leaves an impact as sharp as it was."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.bone.shape import Bone
from guidance.bone.state import STATE_SIZE, Chart, constant_velocity, fresh_start, turn_from_vector
from guidance.estimation.window import Normal, Window

CHUNK, OVERLAP = 48, 12  # frames solved at once, and those on each side that only steady its ends
TAILS = 3.0  # degrees of freedom of the accelerations' Student distribution
LEAST_ACCELERATION = np.array([0.003, 5e-5])  # mm and radians a frame squared


@dataclass(frozen=True, eq=False)
class _Sighting:
    state: Floats
    information: Floats

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        normal.frame[:6, :6] += self.information
        normal.frame_gradient[:6] += self.information @ (self.state - frame)[:6]


def smooth(bone: Bone, poses: Floats, information: Floats) -> Floats:
    """(frames, 4, 4) poses, each with (6, 6) information on its centre and on a small turn about the world's axes."""
    smoothed = poses.copy()
    for first in range(0, len(poses) if len(poses) > 4 else 0, CHUNK):
        span = slice(max(first - OVERLAP, 0), first + CHUNK + OVERLAP)
        smoothed[first : first + CHUNK] = _smooth(bone, poses[span], information[span])[first - span.start :][:CHUNK]
    return smoothed


def _smooth(bone: Bone, poses: Floats, information: Floats) -> Floats:
    """The usual acceleration is learnt from the run. A step far above it is given its own, in every freedom."""
    chart, sightings = Chart(bone.mesh.centre_mm, poses[len(poses) // 2, :3, :3]), []
    for pose, own in zip(poses, information, strict=True):
        state, slopes = chart.state(pose), np.eye(6)
        slopes[3:, 3:] = turn_from_vector(state[3:6])
        sightings.append(_Sighting(state, slopes.T @ own @ slopes))
    states = np.array([sighting.state for sighting in sightings])
    for _ in range(3):
        squares = (np.diff(states[:, :6], 2, axis=0) ** 2).reshape(-1, 2, 3).mean(axis=2)
        usual = np.maximum(np.median(squares, axis=0), LEAST_ACCELERATION**2)
        excess = (TAILS + 3 * (squares / usual).sum(axis=1)) / (TAILS + 6)
        excess = np.maximum(np.r_[excess[0], excess], np.r_[excess, excess[-1]])
        window = Window(np.zeros(1), np.eye(1), STATE_SIZE, len(poses))
        steps = (constant_velocity(1, np.sqrt(np.repeat(usual, 3) * step)) for step in excess)
        for transition, sighting in zip((fresh_start(states[0]), *steps), sightings, strict=True):
            window.push(transition).measurements.append(sighting)
        window.solve()
        states = np.array([slot.state for slot in window.slots])
    return np.array([chart.pose(state) for state in states])
