"""Hands what one roadmap has learnt of the heart to the fuller one that replaces it."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.coronary.coasting.guide import Guide
from guidance.coronary.coasting.responses import Lesson
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.lock import Lock, View
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.projection import Projection, field_weights
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.sensing.scene import Sight
from guidance.coronary.smoother import Prediction, new_window
from guidance.estimation.window import Transition, Window

# How well the state is known at the moment of handing over: phase, contraction, breath, its rate, and each table.
KNOWN_TO = np.array([0.02, 0.1, 0.3, 1.5, 0.3, 0.3, 0.003, 0.3, 0.3, 0.003])


class Heritage:
    """A lock as it stood on the frame from which a new roadmap is taken."""

    gap_s = 0.0
    lit = frozenset([0])

    def __init__(self, lock: Lock, rhythm: Rhythm, sight: Sight) -> None:
        view = lock.views[0]
        self.rhythm, self.anchor_mm = deepcopy(rhythm), view.projection.anchor_mm
        self.weights = field_weights(lock.state, lock.beat, 0.0)[0]  # of the fields, in that frame
        self._state, self._beat, self._sight = lock.state.copy(), lock.beat, sight
        self._shape, self._lessons = view.placement.shape, view.guide.reread()
        self._lock, self._identity = lock, deepcopy(lock.identity)

    def resume(self, learnt: Window, model: MotionModel, projections: Sequence[Projection]) -> Lock:
        """A lock on the new roadmap, as if it had been followed up to that frame."""
        (projection,), sight = projections, self._sight
        vessels = projection.vessels
        seen_mm = sight.mm_from_world(vessels.points_mm)
        table = np.append((seen_mm - projection.rest_mm).mean(axis=0), 0.0)
        origin = table - [*sight.survey().carried_mm, 0]
        lessons = self._translated(model, seen_mm, origin[:2])
        window = _taught(projection, lessons, origin[:2])
        frame = np.r_[self._state[: state.BREATH_RATE + 1], table, np.zeros(3)]
        given = Transition(np.zeros((state.SIZE, state.SIZE)), frame, np.diag(KNOWN_TO**2))
        Prediction(window, given, self._beat, model).commit([], frame)
        guide = Guide(lessons)
        guide.adopt(projection, window.shared, origin)
        lock = Lock(vessels, model, window, learnt, self._beat, [View(projection, Filling(vessels), guide, full=True)])
        lock.identity, lock.liveliness = self._identity, self._lock.liveliness
        lock.age_s, lock.frames = self._lock.age_s, self._lock.frames
        return lock

    def _translated(self, model: MotionModel, seen_mm: Floats, origin_mm: Floats) -> list[Lesson]:
        """The lessons in the new coefficients: each old node is taken to move like the new point nearest to it."""
        old = self._shape
        nearest = KDTree(seen_mm).query(old.at_mm)[1]
        old_by_new = np.kron(old.projection.model.coefficients(model.basis[nearest]), np.eye(2))
        offset = old.coefficients.copy()
        offset[:2] -= self._sight.survey().carried_mm + origin_mm
        single = old_by_new.astype(np.float32)
        return [
            lesson._replace(
                information=single.T @ lesson.information @ single,
                potential=old_by_new.T @ (lesson.potential - lesson.information @ offset),
            )
            for lesson in self._lessons
        ]


def _taught(projection: Projection, lessons: Sequence[Lesson], origin_mm: Floats) -> Window:
    """With each lesson's beat and breath taken as read, the patient's fields are a linear regression on them."""
    model, weights = projection.model, np.array([lesson.weights for lesson in lessons])
    each = np.array([lesson.information for lesson in lessons])
    pulls = np.array([lesson.potential for lesson in lessons]) - each[:, :, :2] @ origin_mm
    pairs = np.einsum("tf,tg->fgt", weights, weights).astype(np.float32)
    sizes = 2 * model.sizes // 3  # each field's coefficients in the image
    information = np.block(
        [
            [np.tensordot(pairs[f, g], each[:, :rows, :columns], 1) for g, columns in enumerate(sizes)]
            for f, rows in enumerate(sizes)
        ]
    )
    potential = np.concatenate([weights[:, f] @ pulls[:, :rows] for f, rows in enumerate(sizes)])
    by_shared = np.kron(np.eye(len(potential) // 2), projection.plane)
    information = model.information + by_shared.T @ information @ by_shared
    mean = np.linalg.solve(information, model.information @ model.mean + by_shared.T @ potential)
    return new_window(mean, information)
