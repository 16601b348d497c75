"""The motion model as one view sees it.

In the image the tree is `rest shape + gain * (basis @ image coefficients)`, with two coefficients for each basis
function. Perspective is exact for the rest shape and for any shift of the table; `gain` is each point's own
magnification. Depth drops out, which makes the fit to a frame small, and leaves the window to say how little it knows.
Image millimetres are the frame's pixels times their size at the isocentre.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.model import state
from guidance.coronary.model.motion import BREATHING, MISMATCH, MotionModel
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.model.vessels import Part
from guidance.estimation.gaussian import Gaussian
from guidance.geometry.camera import Camera


class Projected(NamedTuple):
    """One part's rows, gathered once."""

    rest_mm: Floats
    by_mode: Floats  # (modes, points)
    node_basis: Floats  # (nodes, modes)
    radius_mm: Floats  # by node, magnified


class Projection:
    def __init__(self, model: MotionModel, camera: Camera, pixel_mm: float, anchor_mm: Floats, view: int) -> None:
        """`anchor_mm` is the world point at which the tree's centre is first placed."""
        vessels = model.vessels
        self.model, self.camera, self.table, self.pixel_mm = model, camera, state.TABLE[view], pixel_mm
        self.anchor_mm = anchor_mm
        self.placed_mm = vessels.points_mm + vessels.bent_mm - vessels.points_mm.mean(axis=0) + anchor_mm
        self.rest_mm = camera.project(self.placed_mm) * pixel_mm
        self.gain = pixel_mm / camera.pixel_mm(self.placed_mm)
        self.basis = self.gain[:, None] * model.basis
        self.size_mm = np.array([camera.columns, camera.rows]) * pixel_mm
        self._parts: dict[Part, Projected] = {}
        axis_mm = camera.source_mm + camera.depth_mm(anchor_mm) * camera.beam
        self.plane = camera.jacobian(axis_mm[None])[0] * pixel_mm  # (2, 3): image millimetres from world millimetres
        by_table = np.zeros((model.modes, 2, 3))
        by_table[0, :, :2] = np.eye(2)
        by_table[:, :, 2] = model.coefficients(self.rest_mm[vessels.nodes] - camera.project(axis_mm) * pixel_mm)
        self.by_table = by_table.reshape(-1, 3)
        by_field = lift(np.eye(2 * model.modes), self.plane).astype(np.float32)
        self._by_fields = np.hstack([by_field[:, :size] for size in model.sizes])

    def bend(self, by_mm: Floats) -> None:
        """Follows a small change of the tree's own shape."""
        self.placed_mm, self._parts = self.placed_mm + by_mm, {}
        self.rest_mm = self.camera.project(self.placed_mm) * self.pixel_mm

    def of(self, part: Part) -> Projected:
        if part not in self._parts:
            basis = self.basis[part.points].astype(np.float32)
            radius_mm = part.radius_mm * self.gain[part.points[part.point]]
            self._parts[part] = Projected(self.rest_mm[part.points], basis.T.copy(), basis[part.point], radius_mm)
        return self._parts[part]

    @cached_property
    def unlearnt(self) -> Gaussian:
        """The image coefficients by the prior alone: at any phase, breath and place on the table."""
        model, beat = self.model, Rhythm().beat
        start = state.Start().transition(beat, len(state.TABLE))
        mean, weights, by_frame = self.predict(model.mean, start.offset, 0 * beat.mean)
        by_shared = self.by_shared(weights).astype(float)
        covariance = by_shared @ model.covariance @ by_shared.T + by_frame @ start.noise @ by_frame.T
        return Gaussian(mean, covariance + np.diag(model.product_variance(beat) + 2 * model.rest_variance))

    def predict(self, shared: Floats, frame: Floats, lead: Floats) -> tuple[Floats, Floats, Floats]:
        """Image coefficients, the weight of each field, and the coefficients' derivative by the frame's state.

        `lead` is added to the beat's weights, for a view that is taken a moment after the first.
        """
        return predict(shared, frame, lead, self.model.starts, self.plane, self.by_table, self.table.start)

    def by_shared(self, weights: Floats) -> Floats:
        """The image coefficients' derivative by the shared block, in single precision."""
        return self._by_fields * np.repeat(weights, self.model.sizes).astype(np.float32)


@kernel
def predict(
    shared: Floats, frame: Floats, lead: Floats, starts: Ints, plane: Floats, by_table: Floats, table: int
) -> tuple[Floats, Floats, Floats]:
    """The fields after the mismatch are in the order of their weights in the state."""
    weights, mean, by_frame = np.ones(BREATHING + 1), np.zeros(len(by_table)), np.zeros((len(by_table), len(frame)))
    for field in range(len(weights)):
        if field != MISMATCH:
            weights[field] = frame[field - 1] + (lead[field - 1] if field != BREATHING else 0.0)
        for row in range(2 * (starts[field + 1] - starts[field]) // 3):
            at, axis = starts[field] + 3 * (row // 2), plane[row % 2]
            value = axis[0] * shared[at] + axis[1] * shared[at + 1] + axis[2] * shared[at + 2]
            mean[row] += weights[field] * value
            if field != MISMATCH:
                by_frame[row, field - 1] = value
    for row in range(len(mean)):
        for k in range(3):
            by_frame[row, table + k] = by_table[row, k]
            mean[row] += by_table[row, k] * frame[table + k]
    return mean, weights, by_frame


@kernel
def lift(by_image: Floats, plane: Floats) -> Floats:
    """Rows of derivatives by the image coefficients, as derivatives by one field's 3D coefficients."""
    lifted = np.empty((len(by_image), by_image.shape[1] // 2 * 3))
    for row in range(len(by_image)):
        for mode in range(by_image.shape[1] // 2):
            across, down = by_image[row, 2 * mode], by_image[row, 2 * mode + 1]
            for axis in range(3):
                lifted[row, 3 * mode + axis] = across * plane[0, axis] + down * plane[1, axis]
    return lifted
