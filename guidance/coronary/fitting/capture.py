"""Brings a tree that may be several millimetres off to within reach of its vessels."""

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting import matching
from guidance.coronary.fitting.alignment import elastic_shifts
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.shape import Expectation, Pull, Shape
from guidance.coronary.sensing.evidence import Evidence, direction_of

TOLERANCES_MM = (0.9, 0.7)  # for a crest, in each round
SURPRISE = 30.0  # the chi-square by which the heavy-tailed prior must win
STIFFNESS = 0.02  # per node: about one in 25 is an independent draw from the prior
GAIN = 2.5  # of a node on a clear vessel, against the cost of bending
MOST_REACH = 12


def align(shape: Shape, evidence: Evidence, weight: Floats, variance_mm2: Floats) -> tuple[Floats, float]:
    """Each node's shift in millimetres to the best coarse placement within about three deviations, and its score."""
    reach = min(max(int(3 * np.sqrt(variance_mm2.max()) / evidence.cell_mm), 3), MOST_REACH)
    stiffness = STIFFNESS * evidence.cell_mm**2 / (variance_mm2 + 0.3)
    cells, direction = shape.at_mm / evidence.cell_mm, direction_of(shape.normal)
    weight = GAIN * weight * shape.clear * ~shape.part.inferred
    shifts, score = elastic_shifts(evidence.lines, cells, direction, weight, stiffness, shape.part.parent, reach)
    return shifts * evidence.cell_mm, score


def capture(
    expected: Expectation, shape: Shape, shifts_mm: Floats, evidence: Evidence, filling: Filling
) -> tuple[Expectation, Floats]:
    """Fit the crests found where `shifts_mm` leads. Returns the prior that suits them, and the coefficients."""
    part, at_mm = shape.part, shape.at_mm + shifts_mm
    flow = filling.flow(part)
    crowded = matching.crowding(at_mm, shape.normal, part, 1 - flow.starved)
    candidates = matching.find_candidates(evidence, at_mm, shape.normal, part.radius_mm)
    shifted_mm, moved_mm = np.einsum("ij,ij->i", shifts_mm, shape.normal), np.zeros(len(at_mm))
    for tolerance_mm in TOLERANCES_MM:
        match = matching.match(candidates, moved_mm, tolerance_mm, shape.clear, crowded, part, flow)
        pull = Pull(shape, shifted_mm + match.offset_mm, match.precision)
        coefficients = pull.solve(expected.surprised)
        moved_mm = pull.moved_mm(coefficients) - shifted_mm
    calm = pull.solve(expected)
    if pull.cost(calm, expected) > pull.cost(coefficients, expected.surprised) + SURPRISE:
        return expected.surprised, coefficients
    return expected, calm
