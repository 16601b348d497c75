"""The motion model as one view sees it.

In the image the tree is `rest shape + gain * (basis @ image coefficients)`, with two coefficients for each basis
function. Perspective is exact for the rest shape and for any shift of the table; `gain` is each point's own
magnification. Depth drops out, which makes the fit to a frame small, and leaves the window to say how little it knows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.model import state
from guidance.coronary.model.motion import BREATHING, MISMATCH, SYSTOLE, MotionModel
from guidance.coronary.model.vessels import Part, Vessels
from guidance.estimation.window import Normal
from guidance.geometry.camera import Camera
from guidance.imaging.attenuation import Attenuation


class Projected(NamedTuple):
    """One part's rows, gathered once."""

    rest_mm: Floats
    basis: Floats
    node_basis: Floats
    radius_mm: Floats  # magnified
    length_mm: Floats


class Projection:
    def __init__(
        self, vessels: Vessels, model: MotionModel, camera: Camera, image: Attenuation, anchor_mm: Floats, view: int
    ) -> None:
        """`anchor_mm` is the world point at which the tree's centre is first placed."""
        self.vessels, self.model, self.camera, self.table = vessels, model, camera, state.TABLE[view]
        self.anchor_mm = anchor_mm
        self.placed_mm = vessels.points_mm - vessels.points_mm.mean(axis=0) + anchor_mm
        pixel_mm = image.pixel_mm / image.binning
        self.rest_mm = image.mm_from_px(camera.project(self.placed_mm))
        self.gain = pixel_mm / camera.pixel_mm(self.placed_mm)
        self.basis = self.gain[:, None] * model.basis
        self.size_mm = image.size_mm
        self._parts: dict[Part, Projected] = {}
        axis_mm = camera.source_mm + camera.depth_mm(anchor_mm) * camera.beam
        self.plane = camera.jacobian(axis_mm[None])[0] * pixel_mm  # (2, 3): image millimetres from world millimetres
        self.centre_mm = image.mm_from_px(camera.project(axis_mm))
        self.by_table = np.zeros((model.modes, 2, 3))
        self.by_table[0, :, :2] = np.eye(2)
        self.by_table[:, :, 2] = model.coefficients(self.rest_mm[vessels.nodes] - self.centre_mm)
        by_field = _lift(np.eye(2 * model.modes), self.plane).astype(np.float32)
        self._by_fields = np.hstack([by_field[:, :size] for size in model.sizes])

    def of(self, part: Part) -> "Projected":
        if part not in self._parts:
            basis = self.basis[part.points].astype(np.float32)
            radius_mm = (self.vessels.point_radius_mm * self.gain)[part.points]
            self._parts[part] = Projected(
                self.rest_mm[part.points], basis, basis[part.point], radius_mm, self.vessels.length_mm[part.points]
            )
        return self._parts[part]

    def predict(self, shared: Floats, frame: Floats, beat: state.Beat, delay_s: float) -> tuple[Floats, Floats, Floats]:
        """Image coefficients, the weight of each field, and the coefficients' derivative by the frame's state."""
        weights, turning = field_weights(frame, beat, delay_s)
        mean, by_frame = _predict(
            shared, frame, weights, turning, delay_s, self.model.starts, self.plane, self.by_table, self.table.start
        )
        return mean, weights, by_frame

    def responses(self, shared: Floats, table: Floats) -> Floats:
        """(fields, coefficients): the image coefficients for a unit of each field. The first holds the table too."""
        responses = self.model.fields(shared) @ self.plane.T
        responses[MISMATCH] += self.by_table @ table
        return responses.reshape(len(responses), -1)

    def by_shared(self, weights: Floats) -> Floats:
        """The image coefficients' derivative by the shared block, in single precision."""
        return self._by_fields * np.repeat(weights, self.model.sizes).astype(np.float32)


def field_weights(frame: Floats, beat: state.Beat, delay_s: float) -> tuple[Floats, Floats]:
    """How much of each field is present `delay_s` after a frame, and the harmonic weights' derivative by phase."""
    return _field_weights(frame, beat.rates, beat.certainty, delay_s)


@dataclass(eq=False)
class VesselMeasurement:
    """What one image says of the image coefficients, as `information` and `potential`, for the window to weigh."""

    projection: Projection
    beat: state.Beat
    delay_s: float
    information: Floats
    potential: Floats
    rest_variance: Floats

    def __post_init__(self) -> None:
        # No other frame shares this one's rest, so it is integrated out at once.
        stiffness = 1 / self.rest_variance
        softened = inverse(self.information + np.diag(stiffness))
        self.information = softened * np.outer(-stiffness, stiffness)
        self.information.flat[:: len(stiffness) + 1] += stiffness
        self.potential = stiffness * (softened @ self.potential)
        self._in_space = _lift(_lift(self.information, self.projection.plane).T.copy(), self.projection.plane)

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        predicted, weights, by_frame = self.projection.predict(shared, frame, self.beat, self.delay_s)
        # The last row is the pull of the image; the others couple it to the frame's state.
        rows = np.empty((state.SIZE + 1, len(predicted)))
        rows[:-1], rows[-1] = by_frame.T @ self.information, self.potential - self.information @ predicted
        on_frame = rows @ by_frame
        normal.frame[:] += on_frame[:-1]
        normal.frame_gradient[:] += on_frame[-1]
        lifted, starts = _lift(rows, self.projection.plane), self.projection.model.starts
        _spread(
            self._in_space,
            lifted[:-1],
            lifted[-1],
            weights,
            starts,
            normal.shared.T,
            normal.cross,
            normal.shared_gradient,
        )


def inverse(positive_definite: Floats) -> Floats:
    root = lapack.dtrtri(lapack.dpotrf(positive_definite, lower=1)[0], lower=1, overwrite_c=1)[0]
    return root.T @ root


@kernel
def _field_weights(frame: Floats, rates: Floats, certainty: Floats, delay_s: float) -> tuple[Floats, Floats]:
    weights, turning = np.ones(BREATHING + 1), np.empty(len(certainty))
    weights[SYSTOLE] = frame[state.CONTRACTION] + delay_s * rates[1]
    weights[BREATHING] = frame[state.BREATH] + delay_s * frame[state.BREATH_RATE]
    for wave in range(len(certainty)):  # cosine and sine of each harmonic
        speed = 2 * np.pi * (wave // 2 + 1)
        angle = speed * (frame[state.PHASE] + delay_s * rates[0]) - wave % 2 * np.pi / 2
        weights[SYSTOLE + 1 + wave], turning[wave] = (
            certainty[wave] * np.cos(angle),
            -certainty[wave] * speed * np.sin(angle),
        )
    return weights, turning


@kernel
def _predict(
    shared: Floats,
    frame: Floats,
    weights: Floats,
    turning: Floats,
    delay_s: float,
    starts: Ints,
    plane: Floats,
    by_table: Floats,
    table: int,
) -> tuple[Floats, Floats]:
    mean, by_frame = np.zeros(2 * len(by_table)), np.zeros((2 * len(by_table), len(frame)))
    for field in range(len(weights)):
        for row in range(2 * (starts[field + 1] - starts[field]) // 3):
            at, axis = starts[field] + 3 * (row // 2), plane[row % 2]
            value = axis[0] * shared[at] + axis[1] * shared[at + 1] + axis[2] * shared[at + 2]
            mean[row] += weights[field] * value
            if field == SYSTOLE:
                by_frame[row, state.CONTRACTION] = value
            elif field == BREATHING:
                by_frame[row, state.BREATH], by_frame[row, state.BREATH_RATE] = value, delay_s * value
            elif field != MISMATCH:
                by_frame[row, state.PHASE] += turning[field - SYSTOLE - 1] * value
    for row in range(len(mean)):
        for k in range(3):
            by_frame[row, table + k] = by_table[row // 2, row % 2, k]
            mean[row] += by_frame[row, table + k] * frame[table + k]
    return mean, by_frame


@kernel
def _lift(by_image: Floats, plane: Floats) -> Floats:
    """Rows of derivatives by the image coefficients, as derivatives by one field's 3D coefficients."""
    lifted = np.empty((len(by_image), by_image.shape[1] // 2 * 3))
    for row in range(len(by_image)):
        for mode in range(by_image.shape[1] // 2):
            across, down = by_image[row, 2 * mode], by_image[row, 2 * mode + 1]
            for axis in range(3):
                lifted[row, 3 * mode + axis] = across * plane[0, axis] + down * plane[1, axis]
    return lifted


@kernel
def _spread(
    in_space: Floats,
    coupling: Floats,
    pull: Floats,
    weights: Floats,
    starts: Ints,
    upper: Floats,
    cross: Floats,
    gradient: Floats,
) -> None:
    """Every field enters as its weight times the same basis, so the shared terms are scaled copies of one block."""
    for field in range(len(weights)):
        for i in range(starts[field + 1] - starts[field]):
            row, source = starts[field] + i, in_space[i]
            gradient[row] += weights[field] * pull[i]
            for k in range(len(cross)):
                cross[k, row] += weights[field] * coupling[k, i]
            for other in range(field, len(weights)):
                scale, target = weights[field] * weights[other], upper[row, starts[other] : starts[other + 1]]
                for j in range(len(target)):
                    target[j] += scale * source[j]
