"""What the window solver estimates of a bone, and how that changes from frame to frame.

The shared block is [shape coefficients, edge shift, a calibration shift in x and y for each view]. A frame's state is
[the centre's position, a rotation vector away from an anchor, and how both change from one frame to the next].
"""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.estimation.window import Transition, Window
from guidance.geometry.pose import compose, cross_matrix, rotation_matrix, rotation_vector, transform

STATE_SIZE, MOST_VIEWS = 12, 4
# Thickness grows as a square root from a grazing ray, so a blurred edge is steepest a little inside the bone.
# Only a known shape can measure by how much.
EDGE_SHIFT_MM, EDGE_SHIFT_SD_MM, KNOWN_EDGE_SHIFT_SD_MM = -0.1, 0.04, 0.12
# Stiff, so that these shifts take up only the views' disagreement, and leave the depth to triangulation.
VIEW_SHIFT_SD_MM = 0.02
# How far a first pose may be out, and how fast the bone may then be moving, in mm and radians a frame.
FRESH_SD = np.repeat([20.0, 0.3, 6.0, 0.05], 3)


@dataclass(frozen=True, eq=False)
class Chart:
    """Between states and poses, for a bone with this centre that is turned about as `anchor` is."""

    centre_mm: Floats
    anchor: Floats  # (3, 3)

    def pose(self, state: Floats) -> Floats:
        rotation = rotation_matrix(state[3:6]) @ self.anchor
        return compose(rotation, state[:3] - rotation @ self.centre_mm)

    def state(self, world_from_bone: Floats) -> Floats:
        turn = rotation_vector(world_from_bone[:3, :3] @ self.anchor.T)
        return np.concatenate([transform(world_from_bone, self.centre_mm), turn, np.zeros(6)])


def new_window(modes: int, frames: int, coefficients: Floats | None = None) -> Window:
    """Before any frame, with a first guess at the leading `coefficients`."""
    edge_sd_mm = EDGE_SHIFT_SD_MM if modes else KNOWN_EDGE_SHIFT_SD_MM
    spreads = np.r_[np.ones(modes), edge_sd_mm, np.full(2 * MOST_VIEWS, VIEW_SHIFT_SD_MM)]
    mean = np.r_[np.zeros(modes), EDGE_SHIFT_MM, np.zeros(2 * MOST_VIEWS)]
    window = Window(mean, np.diag(spreads**-2.0), STATE_SIZE, frames)
    if coefficients is not None:
        window.shared[: min(len(coefficients), modes)] = coefficients[:modes]
    return window


def fresh_start(state: Floats) -> Transition:
    return Transition(np.zeros((STATE_SIZE, STATE_SIZE)), state, np.diag(FRESH_SD**2))


def constant_velocity(frames_on: int, acceleration_sd: Floats) -> Transition:
    """Over some frames, with a white acceleration whose size for one frame is given for each of the six freedoms."""
    t = float(frames_on)
    noise = np.kron([[t**3 / 3, t**2 / 2], [t**2 / 2, t]], np.diag(acceleration_sd**2))
    return Transition(np.eye(STATE_SIZE) + t * np.eye(STATE_SIZE, k=6), np.zeros(STATE_SIZE), noise)


def turn_from_vector(turn_rad: Floats) -> Floats:
    """(3, 3): the small turn about the world's axes that a small change of a rotation vector makes."""
    angle = float(np.linalg.norm(turn_rad)) + 1e-6
    cross = cross_matrix(turn_rad / angle)
    return np.eye(3) + (1 - np.cos(angle)) / angle * cross + (1 - np.sin(angle) / angle) * cross @ cross


def by_state(arms_mm: Floats, directions: Floats, state: Floats) -> Floats:
    """(n, 6): how far points, at these offsets from the centre, move along these directions as the state changes."""
    moments = arms_mm[:, [1, 2, 0]] * directions[:, [2, 0, 1]] - arms_mm[:, [2, 0, 1]] * directions[:, [1, 2, 0]]
    return np.concatenate([directions, moments @ turn_from_vector(state[3:6])], axis=1)
