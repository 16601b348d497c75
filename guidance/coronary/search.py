"""Lock-on: finds the injected tree anywhere in the image, with a fixed amount of work for each frame."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.alignment import rigid_scores
from guidance.coronary.evidence import Evidence, direction_of
from guidance.coronary.filling import Filling
from guidance.coronary.fit import Expectation, Fit, Shape, align, refine, shape_of
from guidance.coronary.vessels import Part

CELL_MM = 2.0
SHAPES = 14  # drawn anew from the prior for each frame, so a search that goes on tries ever more
PLACES = 4
FITS = 3
PLACE_RADIUS_MM = 8.0
ELASTIC_MM = 3.5
START_RADIUS_MM = 15.0


class Guess(NamedTuple):
    score: float
    groups: frozenset[int]
    shape: Shape
    shifts_mm: Floats


def search(
    expected: Expectation,
    choices: Iterable[frozenset[int]],
    evidence: Evidence,
    ostium_mm: Floats | None,
    rng: np.random.Generator,
) -> tuple[frozenset[int], Fit] | None:
    """The best fit among the given sets of groups. `ostium_mm` is the operator's starting point."""
    vessels = expected.projection.vessels
    lines = evidence.line_map(CELL_MM, 0.3)
    lines -= 0.7 * lines.mean(axis=0)  # a thicket of lines in every direction is not a match
    shapes = expected.mean[2:] + 0.8 * rng.normal(size=(SHAPES, len(expected.mean) - 2)) @ _root(expected)
    shapes[0] = expected.mean[2:]
    guesses = []
    for groups in choices:
        part = vessels.part(groups)
        weight = np.clip(part.radius_mm, 0.6, 1.3) * ~part.inferred
        for coefficients in _places(expected, part, weight, shapes, lines, evidence, ostium_mm):
            shape = shape_of(expected.projection, part, coefficients, evidence)
            shifts_mm, score = align(part, shape, evidence, weight, np.full(len(weight), ELASTIC_MM**2))
            guesses.append(Guess(score, groups, shape, shifts_mm))
    empty = Filling(vessels)
    fits = [
        (guess.groups, refine(expected, vessels.part(guess.groups), evidence, empty, guess.shape, guess.shifts_mm))
        for guess in sorted(guesses, key=lambda guess: -guess.score)[:FITS]
    ]
    return max(fits, key=lambda found: found[1].score, default=None)


def _root(expected: Expectation) -> Floats:
    """Turns unit normal rows into departures of shape; the first two coefficients, a plain shift, are searched."""
    return np.linalg.cholesky(expected.surprised.covariance[2:, 2:]).T


def _places(
    expected: Expectation,
    part: Part,
    weight: Floats,
    shapes: Floats,
    lines: Floats,
    evidence: Evidence,
    ostium_mm: Floats | None,
) -> Iterable[Floats]:
    """Coefficients of the best few rigid placements that lie apart from each other."""
    maps, centres_mm = [], []
    rows, columns = np.indices(lines.shape[1:]) * CELL_MM
    for coefficients in shapes:
        shape = shape_of(expected.projection, part, np.r_[0, 0, coefficients], evidence)
        centre_mm = np.average(shape.at_mm, axis=0, weights=weight + 1e-9)
        cells = (shape.at_mm[::2] - centre_mm) / CELL_MM
        scores = rigid_scores(lines, cells, direction_of(shape.normal[::2]), weight[::2])
        if ostium_mm is not None:
            wanted_mm = ostium_mm + centre_mm - shape.at_mm[0]
            scores[np.hypot(columns - wanted_mm[0], rows - wanted_mm[1]) > START_RADIUS_MM] = -np.inf
        maps.append(scores)
        centres_mm.append(centre_mm)
    stack = np.array(maps)
    best = stack.max(axis=0)
    for _ in range(PLACES):
        cell = np.unravel_index(best.argmax(), best.shape)
        if not best[cell] > 0:
            return
        which = stack[:, cell[0], cell[1]].argmax()
        yield np.r_[np.array([columns[cell], rows[cell]]) - centres_mm[which], shapes[which]]
        best[np.hypot(columns - columns[cell], rows - rows[cell]) < PLACE_RADIUS_MM] = -np.inf
