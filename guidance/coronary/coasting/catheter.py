"""Landmarks on the catheter, which sits in the ostium and so moves with the heart, the breath and the table.

    landmark = place of the proximal tree + offset + response @ beat's weights + noise

Offset and response are a Bayesian linear regression on the frames that showed vessels. Without them, the equation is
a measurement of the tree's place. The tip is known to lie at the ostium, so it needs no such frames; the others are
pieces of the catheter's picture. The idea is that of Ma et al., Med Image Anal 61:101634, 2020.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model import state
from guidance.coronary.model.vessels import Part
from guidance.coronary.sensing.observation import Observation
from guidance.estimation.gaussian import Gaussian, inverse
from guidance.imaging.correlation import correlations, summit

PROXIMAL_MM = 45.0  # the tree's place is that of its nodes, weighted by their distance from the ostium
PIECES_MM = (5.0, 18.0, 32.0)  # from the ostium
HALF_PX = 8  # of a piece, in pixels of about 1 mm
LEAST_CATHETER, LEAST_CORRELATION = 10.0, 0.5  # in a piece: pixels' worth, and its likeness when found again
LEAST_DEPTH = 0.2  # of its attenuation then: a catheter is paler once the contrast has left it
SEATED_MM, UNKNOWN_MM, TIP_MM, FLOOR_MM = 2.5, 30.0, 0.6, 0.25
RESPONSE_MM = np.array([2.5, 0.9, 0.9, 0.5, 0.5])  # the spread of a landmark's response to each of the beat's weights
LOOSENESS = 0.3  # of that, between a tip and its ostium
REPEATED = 2.0  # a landmark errs alike in neighbouring frames
SLIP_MM2_S = 0.02  # a catheter shifts in its ostium
ANYWHERE_MM, AGREED_MM = 20.0, 4.0
GATE, DEGREES = 14.0, 2  # a chi-square, and the freedom of a reading's tail
MOST_SAMPLES, LEAST_SAMPLES = 60, 3
EYE = np.eye(2)


class Reading(NamedTuple):
    at_mm: Floats
    covariance: Floats


class Sample(NamedTuple):
    time_s: float
    weights: Floats  # 1, then the beat's
    offset_mm: Floats  # from the tree's place
    covariance: Floats


class Measurement(NamedTuple):
    """`rows @ [state, coefficients] = observed`."""

    rows: Floats
    observed: Floats
    noise: Floats
    lasting: Floats  # the part of the noise that further frames do not average away


@dataclass(frozen=True, eq=False)
class Landmark:
    picture: Floats | None  # of a piece; None for the tip
    seat_mm: Floats  # the offset before any sample
    samples: tuple[Sample, ...] = ()

    @cached_property
    def law(self) -> tuple[Gaussian, float]:
        """Offset and response along x, then along y; and how much larger the errors are than the readings claim."""
        if not self.samples:
            spread = np.tile([SEATED_MM, *LOOSENESS * RESPONSE_MM], 2)
            return Gaussian(0 * spread, np.diag(spread**2)), 2.0
        spread = np.tile([SEATED_MM if self.picture is None else UNKNOWN_MM, *RESPONSE_MM], 2)
        mean = np.zeros(len(spread))
        mean[:: len(spread) // 2] = self.seat_mm
        _, weights, offsets_mm, covariances = map(np.array, zip(*self.samples, strict=True))
        design = np.einsum("ab,tf->tabf", EYE, weights).reshape(len(weights), 2, -1)
        precisions, trust, scatter = np.linalg.inv(covariances), np.ones(len(weights)), 1.5
        for _ in range(2):  # reweighted, as for a Student's t
            weighted = ((trust / (REPEATED * scatter))[:, None, None] * precisions @ design).reshape(-1, len(mean))
            covariance = np.linalg.inv(weighted.T @ design.reshape(weighted.shape) + np.diag(spread**-2))
            fitted = covariance @ (weighted.T @ offsets_mm.ravel() + mean / spread**2)
            miss = offsets_mm - design @ fitted
            squared = np.einsum("ta,tab,tb->t", miss, precisions, miss)
            scatter = max((trust @ squared + 8) / (1.5 * trust.sum() + 4), 1.0)
            trust = 1 / (1 + squared / (6 * scatter))
        return Gaussian(fitted, covariance), scatter


@dataclass(frozen=True, eq=False)
class Catheter:
    """The landmarks of one view."""

    landmarks: tuple[Landmark, ...] = ()

    def aged(self, by_s: float) -> "Catheter":
        """For a track whose clock starts again."""
        return Catheter(
            tuple(
                replace(each, samples=tuple(sample._replace(time_s=sample.time_s - by_s) for sample in each.samples))
                for each in self.landmarks
            )
        )

    def moved(self, old: Shape, new: Shape) -> "Catheter":
        """For another tree of the same vessels, given both in one frame."""
        by_mm = _place(old) - _place(new)
        return Catheter(
            tuple(
                Landmark(
                    each.picture,
                    each.seat_mm + by_mm,
                    tuple(s._replace(offset_mm=s.offset_mm + by_mm) for s in each.samples),
                )
                for each in self.landmarks
            )
        )

    def measurements(
        self, view: Observation, shape: Shape, expected: Gaussian, time_s: float, placed: bool
    ) -> list[Measurement]:
        """`expected` is over the state and the coefficients, and `shape` is at its mean.

        Unless something else has `placed` the tree, it hangs on the tip, and shares the error of that seat.
        """
        found, misses_mm, size = [], [], len(expected.mean) - len(shape.coefficients)
        weights = _for_both_axes(np.concatenate([[1], expected.mean[state.BEAT]]))
        basis = shape.projection.of(shape.part).node_basis
        for landmark in self.landmarks or (_tip(shape),):
            if landmark.picture is not None and len(landmark.samples) < LEAST_SAMPLES:
                continue
            # Until a tip has been watched beside vessels, all that is known is that it goes with the ostium.
            anchor = _weights(shape.part) if landmark.samples else np.eye(1, len(basis))[0]
            (law, scatter), place_mm = landmark.law, anchor @ shape.at_mm
            rows = np.zeros((2, len(expected.mean)))
            rows[0, size::2] = rows[1, size + 1 :: 2] = anchor @ basis
            rows[:, state.BEAT] = law.mean.reshape(2, -1)[:, 1:]
            age_s = time_s - landmark.samples[-1].time_s if landmark.samples else 0.0
            lasting = weights @ law.covariance @ weights.T + SLIP_MM2_S * age_s * EYE
            foreseen = Gaussian(place_mm + weights @ law.mean, rows @ expected.covariance @ rows.T + lasting)
            if reading := _read(landmark, view, shape, foreseen):
                observed = rows @ expected.mean + reading.at_mm - foreseen.mean
                found.append(Measurement(rows, observed, scatter * reading.covariance + placed * lasting, lasting))
                distinctive = landmark.picture is None or foreseen.covariance.trace() < ANYWHERE_MM**2
                misses_mm.append((reading.at_mm - foreseen.mean, distinctive))
        # A piece that might be anywhere will match something, so another landmark has to bear it out.
        return [
            measurement
            for measurement, (miss_mm, distinctive) in zip(found, misses_mm, strict=True)
            if distinctive or sum(np.hypot(*(miss_mm - other)) < AGREED_MM for other, _ in misses_mm) > 1
        ]

    def taught(self, view: Observation, shape: Shape, beat_weights: Floats, time_s: float) -> "Catheter":
        """By a frame in which the vessels place the proximal tree at `shape`."""
        place_mm, landmarks = _place(shape), list(self.landmarks or (_tip(shape),))
        weights = np.concatenate([[1], beat_weights])
        for index, landmark in enumerate(landmarks):
            lately_mm = [sample.offset_mm for sample in landmark.samples[-8:]] or [landmark.seat_mm]
            last_mm = np.add.reduce(lately_mm) / len(lately_mm)
            if reading := _read(landmark, view, shape, Gaussian(place_mm + last_mm, 2.2**2 * EYE)):
                sample = Sample(time_s, weights, reading.at_mm - place_mm, reading.covariance)
                landmarks[index] = replace(landmark, samples=(*landmark.samples[1 - MOST_SAMPLES :], sample))
        # A piece that has not been found for a second is of a catheter that has since been moved or changed.
        landmarks = landmarks[:1] + [each for each in landmarks[1:] if time_s - each.samples[-1].time_s < 1]
        for at_mm, picture in _pieces(view, shape.at_mm[0], [place_mm + each.seat_mm for each in landmarks[1:]]):
            first = Sample(time_s, weights, at_mm - place_mm, EYE)
            landmarks.append(Landmark(picture, at_mm - place_mm, (first,)))
        return Catheter(tuple(landmarks))


def _for_both_axes(row: Floats) -> Floats:
    rows = np.zeros((2, 2, len(row)))
    rows[0, 0] = rows[1, 1] = row
    return rows.reshape(2, -1)


@lru_cache(8)
def _weights(part: Part) -> Floats:
    """Of each node, in the proximal tree's place."""
    weights = np.exp(-part.along_mm / PROXIMAL_MM) * part.radius_mm**2 * (part.group == part.group[0])
    return weights / weights.sum()


def _place(shape: Shape) -> Floats:
    return _weights(shape.part) @ shape.at_mm


def _tip(shape: Shape) -> Landmark:
    return Landmark(None, shape.at_mm[0] - _place(shape))


def _read(landmark: Landmark, view: Observation, shape: Shape, foreseen: Gaussian) -> Reading | None:
    if landmark.picture is not None:
        readings = _matched(landmark.picture, view, foreseen)
    else:
        readings = [Reading(tip[:2] * view.pixel_mm, TIP_MM**2 / tip[2] * EYE) for tip in view.features.tips]
    misses = [
        Gaussian(foreseen.mean, foreseen.covariance + reading.covariance).squared_distance(reading.at_mm)
        for reading in readings
    ]
    if not (misses and (least := min(misses)) < GATE and view.live):
        return None
    # As under a Student's t, a reading that surprises counts for less: it may be of a second catheter, or a rib.
    at_mm, covariance = readings[misses.index(least)]
    return Reading(at_mm, covariance * max((DEGREES + least) / (DEGREES + 2), 1))


def _matched(picture: Floats, view: Observation, foreseen: Gaussian) -> list[Reading]:
    image, step_mm = view.lines, 2 * view.cell_mm
    reach = min(max(int(3 * foreseen.covariance.trace() ** 0.5 / step_mm), 4), 40)
    centre = (foreseen.mean / step_mm).round().astype(int)
    searched = cv2.getRectSubPix(image, (2 * (reach + HALF_PX) + 1,) * 2, centre.tolist())
    scores, corner_mm = correlations(searched, picture), (centre - reach) * step_mm - foreseen.mean
    row, column = nearest_best(scores, corner_mm, step_mm, foreseen.information)
    # A correlation takes no note of size, so somewhere even noise has the shape of a catheter.
    depth = np.vdot(searched[row:, column:][: len(picture), : len(picture)], picture) / np.vdot(picture, picture)
    if (score := scores[row, column]) < LEAST_CORRELATION or depth < LEAST_DEPTH:
        return []
    offset, curvature = summit(scores, row, column)
    information = 12 * score * curvature / (1.02 - score**2) / step_mm**2  # a piece holds a dozen independent values
    covariance = inverse(information + 1e-2 * EYE) + FLOOR_MM**2 * EYE
    return [Reading(foreseen.mean + corner_mm + np.add(offset, (column, row)) * step_mm, covariance)]


@kernel
def nearest_best(scores: Floats, corner_mm: Floats, step_mm: float, information: Floats) -> tuple[int, int]:
    """Row and column. Along a straight catheter every place is as good as the next, so the nearest wins."""
    best, found = -1e30, (1, 1)
    for row in range(1, len(scores) - 1):
        for column in range(1, len(scores) - 1):
            x, y = corner_mm[0] + column * step_mm, corner_mm[1] + row * step_mm
            squared = information[0, 0] * x * x + 2 * information[0, 1] * x * y + information[1, 1] * y * y
            if scores[row, column] - 0.01 * squared > best:
                best, found = scores[row, column] - 0.01 * squared, (row, column)
    return found


def _pieces(view: Observation, ostium_mm: Floats, taken_mm: list[Floats]) -> list[tuple[Floats, Floats]]:
    """Places and pictures of the catheter near the ostium, where there is none yet."""
    if len(taken_mm) >= len(PIECES_MM):
        return []
    pieces, step_mm = [], 2 * view.cell_mm
    catheter = cv2.pyrDown(view.features.maps.catheter)
    points_mm = step_mm * np.argwhere(catheter > 0.4)[:, ::-1]
    from_ostium_mm = np.linalg.norm(points_mm - ostium_mm, axis=1)
    for wanted_mm in PIECES_MM if len(points_mm) else ():
        best = np.abs(from_ostium_mm - wanted_mm).argmin()
        share, picture = (
            cv2.getRectSubPix(each, (2 * HALF_PX + 1,) * 2, (points_mm[best] / step_mm).tolist())
            for each in (catheter, view.lines)
        )
        picture *= np.minimum(3 * cv2.blur(share, (3, 3)), 1)
        free = all(np.hypot(*(points_mm[best] - other)) > 9 for other in taken_mm)
        if free and abs(from_ostium_mm[best] - wanted_mm) < 4 and share.sum() > LEAST_CATHETER:
            pieces.append((points_mm[best], picture - picture.mean()))
            taken_mm = [*taken_mm, points_mm[best]]
    return pieces[: len(PIECES_MM) + len(pieces) - len(taken_mm)]
