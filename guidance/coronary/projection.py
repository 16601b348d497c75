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
from guidance.coronary import state
from guidance.coronary.motion import BREATHING, HARMONICS, MISMATCH, SYSTOLE, MotionModel, harmonics
from guidance.coronary.vessels import Part, Vessels
from guidance.estimation.window import Normal
from guidance.geometry.camera import Camera
from guidance.imaging.attenuation import Attenuation

_HARMONIC_RAD = 2 * np.pi * np.array([1, 1, 2, 2])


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
        self.by_field = np.kron(np.eye(model.modes), self.plane)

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
        fields = (self.model.fields(shared) @ self.plane.T).reshape(len(self.model.sizes), -1)
        weights, turning = field_weights(frame, beat, delay_s)
        by_frame = np.zeros((fields.shape[1], state.SIZE))
        by_frame[:, state.PHASE] = turning @ fields[HARMONICS]
        by_frame[:, state.CONTRACTION] = fields[SYSTOLE]
        by_frame[:, state.BREATH] = fields[BREATHING]
        by_frame[:, state.BREATH_RATE] = delay_s * fields[BREATHING]
        by_frame[:, self.table] = self.by_table.reshape(-1, 3)
        return weights @ fields + by_frame[:, self.table] @ frame[self.table], weights, by_frame

    def responses(self, points: Ints, shared: Floats, zoom: float) -> Floats:
        """(points, fields, 2): where the points lie, less the table's shift, for a unit of each field."""
        responses = np.einsum("pk,fkc->pfc", self.basis[points], self.model.fields(shared) @ self.plane.T)
        responses[:, MISMATCH] += self.rest_mm[points] + zoom * (self.rest_mm[points] - self.centre_mm)
        return responses

    def by_shared(self, weights: Floats) -> Floats:
        """The image coefficients' derivative by the shared block."""
        return np.hstack(
            [weight * self.by_field[:, :size] for weight, size in zip(weights, self.model.sizes, strict=True)]
        )


def field_weights(frame: Floats, beat: state.Beat, delay_s: float) -> tuple[Floats, Floats]:
    """How much of each field is present `delay_s` after a frame, and the harmonic weights' derivative by phase."""
    phase, contraction = frame[: state.BREATH] + delay_s * beat.rates
    waves = harmonics(phase)
    turning = beat.certainty * _HARMONIC_RAD * waves[[1, 0, 3, 2]] * [-1, 1, -1, 1]
    breath = frame[state.BREATH] + delay_s * frame[state.BREATH_RATE]
    return np.array([1.0, contraction, *(beat.certainty * waves), breath]), turning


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
        self.information = np.diag(stiffness) - stiffness[:, None] * softened * stiffness
        self.potential = stiffness * (softened @ self.potential)
        by_field = self.projection.by_field
        self._in_space = by_field.T @ self.information @ by_field

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        predicted, weights, by_frame = self.projection.predict(shared, frame, self.beat, self.delay_s)
        pull, coupling = self.potential - self.information @ predicted, by_frame.T @ self.information
        normal.frame[:] += coupling @ by_frame
        normal.frame_gradient[:] += by_frame.T @ pull
        by_field, starts = self.projection.by_field, self.projection.model.starts
        _spread(
            self._in_space,
            coupling @ by_field,
            pull @ by_field,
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
