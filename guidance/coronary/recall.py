"""Takes up a lock again when the pedal goes down, or the arm comes back, at an angle where it once held."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.guide import Guide
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.lock import Lock, View
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.projection import Projection, VesselMeasurement
from guidance.coronary.smoother import Prediction
from guidance.coronary.trust.reliability import Identity
from guidance.estimation.window import Window

# Halfway through a beat, between breaths: the instant at which a shape is put by.
_AT_REST = state.Beat(np.array([0.0, 0.4]), 1e-6 * np.eye(2), np.zeros(4), np.zeros(2))


class Resumable(Protocol):
    """What starts a lock without a search."""

    @property
    def lit(self) -> frozenset[int]: ...
    @property
    def anchor_mm(self) -> Floats: ...
    @property
    def gap_s(self) -> float: ...

    def resume(self, learnt: Window, model: MotionModel, projections: Sequence[Projection]) -> Lock:
        """The lock as it stood `gap_s` before the last frame."""


@dataclass(frozen=True, eq=False)
class Bearing:
    """A lock put by. It holds shapes in the image, since other angles go on changing the 3D model."""

    lit: frozenset[int]
    identity: Identity
    shapes: list[Floats]
    tables: list[Floats]
    guides: list[Guide]
    anchor_mm: Floats
    gap_s: float = 5.0  # long enough for the breath and the beat to have been forgotten

    @classmethod
    def of(cls, lock: Lock) -> "Bearing":
        frame = lock.window.newest.copy()
        frame[: state.BREATH_RATE + 1] = *_AT_REST.mean, 0, 0
        shapes = [view.projection.predict(lock.window.shared, frame, _AT_REST, 0)[0] for view in lock.views]
        tables = [frame[view.projection.table] for view in lock.views]
        guides = [view.guide for view in lock.views]
        return cls(lock.lit, lock.identity, shapes, tables, guides, lock.views[0].projection.anchor_mm)

    def resume(self, learnt: Window, model: MotionModel, projections: Sequence[Projection]) -> Lock:
        """Put the remembered shapes into an empty window, as if a frame had shown them."""
        window, transition = learnt.past(), state.start(_AT_REST)
        transition.noise[state.BREATH, state.BREATH] = 1e-6
        rest_variance = model.rest_variance
        sure = np.diag(1 / rest_variance)
        shown = [
            VesselMeasurement(projection, _AT_REST, 0.0, sure, sure @ shape, rest_variance)
            for projection, shape in zip(projections, self.shapes, strict=True)
        ]
        Prediction(window, transition, _AT_REST, model).commit(shown, transition.offset)
        vessels, views = projections[0].vessels, []
        for projection, guide, table in zip(projections, self.guides, self.tables, strict=True):
            guide.adopt(projection, window.shared, guide.origin + window.newest[projection.table] - table)
            views.append(View(projection, Filling(vessels), guide))
        lock = Lock(vessels, model, window, learnt, _AT_REST, views)
        lock.lit, lock.identity = self.lit, self.identity
        return lock
