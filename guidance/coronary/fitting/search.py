"""Lock-on: finds the injected tree anywhere in the image, with a fixed amount of work for each frame."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting.alignment import rigid_scores
from guidance.coronary.fitting.capture import align
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import Fit, fit_far
from guidance.coronary.fitting.shape import Expectation, Shape
from guidance.coronary.model.vessels import Part
from guidance.coronary.sensing.evidence import Evidence, direction_of

CELL_MM = 2.0
SHAPES = 14  # drawn anew from the prior for each frame, so a search that goes on tries ever more
PLACES, RIVAL = 4, 0.6  # rigid placements of each tree, that score at least this share of its best
FITS, CONTENDER = 3, 0.85  # full fits, of guesses that score at least this share of the best
HOPELESS = 30.0  # the score of a coarse alignment onto noise
PLACE_RADIUS_MM = 8.0
ELASTIC_MM = 3.5
START_RADIUS_MM = 15.0


class Guess(NamedTuple):
    score: float
    shape: Shape
    shifts_mm: Floats


def search(
    expected: Expectation,
    choices: Iterable[Part],
    evidence: Evidence,
    ostium_mm: Floats | None,
    rng: np.random.Generator,
) -> Fit | None:
    """The best fit of any of the choices. `ostium_mm` is the operator's starting point."""
    lines = evidence.line_map(CELL_MM, 0.3)
    lines -= 0.7 * lines.mean(axis=0)  # a thicket of lines in every direction is not a match
    shapes = np.zeros((SHAPES, len(expected.mean)))
    shapes[:, 2:] = expected.mean[2:]
    shapes[1:, 2:] += 0.7 * rng.normal(size=(SHAPES - 1, len(expected.mean) - 2)) @ _root(expected)
    guesses = []
    for part in choices:
        weight = np.clip(part.radius_mm, 0.6, 1.3) * ~part.inferred
        for coefficients in _places(
            [Shape(expected.projection, part, shape) for shape in shapes], weight, lines, ostium_mm
        ):
            shape = Shape(expected.projection, part, coefficients)
            shifts_mm, score = align(shape, evidence, weight, np.full(len(weight), ELASTIC_MM**2))
            guesses.append(Guess(score, shape, shifts_mm))
    guesses.sort(key=lambda guess: -guess.score)
    empty = Filling(expected.projection.vessels)
    fits = [
        fit_far(expected, guess.shape, evidence, empty, guess.shifts_mm)
        for guess in guesses[:FITS]
        if guess.score >= max(CONTENDER * guesses[0].score, HOPELESS)
    ]
    if ostium_mm is not None:  # a fit can slide a long way along a vessel
        fits = [fit for fit in fits if np.hypot(*(fit.shape.at_mm[0] - ostium_mm)) < START_RADIUS_MM]
    return max(fits, key=lambda fit: fit.score, default=None)


def _root(expected: Expectation) -> Floats:
    """Turns unit normal rows into departures of shape; the first two coefficients, a plain shift, are searched."""
    return np.linalg.cholesky(expected.surprised.covariance[2:, 2:]).T


def _places(shapes: list[Shape], weight: Floats, lines: Floats, ostium_mm: Floats | None) -> Iterable[Floats]:
    """Coefficients of the best few rigid placements that lie apart from each other."""
    rows, columns = np.indices(lines.shape[1:]) * CELL_MM
    at_mm = np.array([shape.at_mm for shape in shapes])
    centres_mm = weight @ at_mm / (weight.sum() + 1e-9)
    directions = np.array([direction_of(shape.normal)[::2] for shape in shapes])
    stack = rigid_scores(lines, (at_mm[:, ::2] - centres_mm[:, None]) / CELL_MM, directions, weight[::2].copy())
    if ostium_mm is not None:
        across_mm, down_mm = (ostium_mm + centres_mm - at_mm[:, 0]).T[..., None, None]
        stack[np.hypot(columns - across_mm, rows - down_mm) > START_RADIUS_MM] = -np.inf
    best = stack.max(axis=0)
    least = max(0, RIVAL * best.max())
    for _ in range(PLACES):
        cell = np.unravel_index(best.argmax(), best.shape)
        if best[cell] <= least:
            return
        which = stack[:, cell[0], cell[1]].argmax()
        yield np.r_[np.array([columns[cell], rows[cell]]) - centres_mm[which], shapes[which].coefficients[2:]]
        best[np.hypot(columns - columns[cell], rows - rows[cell]) < PLACE_RADIUS_MM] = -np.inf
