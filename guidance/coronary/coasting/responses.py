"""How each landmark moves with the beat and the breath: a robust regression on the frames that showed vessels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.coasting.matrices import apply, invert
from guidance.coronary.model.motion import BREATHING, SYSTOLE
from guidance.imaging.patches import Readings

FIELD_SPREAD = np.array([1e3, 4.0, 0.7, 0.7, 0.4, 0.4, 1.0])  # of a landmark's response to each field, in mm
FLOOR_MM = 0.2
REPEATED_ERROR = 2.0  # a landmark errs alike in neighbouring frames
LEAST_BEAT_MM = 0.3


class Lesson(NamedTuple):
    weights: Floats  # of the fields, as the window had them then
    information: Floats  # what the vessels said of the image coefficients, with the table's moves taken out
    potential: Floats
    readings: Readings
    panned_mm: Floats
    worth: float


class Responses(NamedTuple):
    slopes: Floats  # (landmarks, 2, fields)
    doubt: Floats  # (landmarks, 2 * fields, 2 * fields): the slopes' covariance
    scatter: Floats  # (landmarks,): how much larger the errors are than the readings claim
    generation: Ints  # 0 for a landmark that has taught nothing


def regress(lessons: Sequence[Lesson], origin_mm: Floats) -> Responses:
    design, fields = np.array([lesson.weights for lesson in lessons]), len(FIELD_SPREAD)
    seen = Readings(*map(np.array, zip(*(lesson.readings for lesson in lessons), strict=True)))
    observed_mm, generation, precision = (
        seen.position_mm,
        seen.generation[-1],
        invert(reading_covariance(seen.information)),
    )
    worth = np.array([lesson.worth for lesson in lessons])[:, None] * (seen.generation == generation) * seen.found
    count = worth.sum(axis=0)
    place_mm = np.einsum("tl,tla->la", worth, observed_mm) / np.maximum(count, 1e-9)[:, None]
    observed_mm = observed_mm - place_mm

    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    stiffness = np.diag(np.tile(FIELD_SPREAD**-2, 2))
    weight, scatter = worth, np.full(len(count), 2.0)
    for _ in range(3):
        scaled = (weight / (REPEATED_ERROR * scatter))[..., None, None] * precision
        normal = (scaled.reshape(len(design), -1).T @ products).reshape(-1, 2, 2, fields, fields)
        doubt = np.linalg.inv(normal.transpose(0, 1, 3, 2, 4).reshape(-1, 2 * fields, 2 * fields) + stiffness)
        pull = (apply(scaled, observed_mm).reshape(len(design), -1).T @ design).reshape(-1, 2 * fields, 1)
        slopes = (doubt @ pull).reshape(-1, 2, fields)
        miss = observed_mm - (slopes @ design.T).transpose(2, 0, 1)
        squared = (miss * apply(precision, miss)).sum(axis=2)
        scatter = np.maximum(((weight * squared).sum(axis=0) + 8) / (weight.sum(axis=0) + 4), 1.0)
        weight = worth / (1 + squared / (6 * scatter))
    slopes[:, :, 0] += place_mm
    slopes[:-1, :, 0] -= origin_mm
    # Twenty ribs that each seem to beat a little would outvote the one catheter that does.
    still = np.linalg.norm(slopes[:, :, SYSTOLE], axis=1) * design[:, SYSTOLE].std() < LEAST_BEAT_MM
    slopes[still, :, 0] += slopes[still, :, SYSTOLE:BREATHING] @ design[:, SYSTOLE:BREATHING].mean(axis=0)
    slopes[still, :, SYSTOLE:BREATHING] = 0
    return Responses(slopes, doubt, scatter, generation * (count >= 0.3 * len(lessons)))


def reading_covariance(information: Floats) -> Floats:
    return invert(information + 1e-3 * np.eye(2)) + FLOOR_MM**2 * np.eye(2)
