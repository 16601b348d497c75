"""Fits the tree to one image: onto the crests of lines, then into the vessels' true centres."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.coronary.fitting import likeness, matching
from guidance.coronary.fitting.capture import SURPRISE, align, capture
from guidance.coronary.fitting.filling import Filling, Flow
from guidance.coronary.fitting.shape import Expectation, Pull, Shape
from guidance.coronary.model.vessels import Part
from guidance.coronary.sensing.evidence import Evidence

CREST_MM, JUDGE_MM = 0.7, 0.4  # the tolerance for a crest: to be pulled by it, then to count as a sign of contrast
# For each comparison with the rendered tree: the tolerance in millimetres on top of its own noise, and a gain. A
# linearised shift falls short of a large offset, and overshooting at first does the work of a third round.
LIKENESS_ROUNDS = ((0.6, 1.35), (0.3, 1.0))
DETAIL_MM = 0.35  # error that neighbouring nodes share
DARKEST = 2.5  # times the tree's usual contrast: a darker line is a tool
UNCONFIRMED = 0.6  # the say of a node that is never seen by itself


@dataclass(frozen=True, eq=False)
class Fit:
    expected: Expectation  # the prior that it was held to
    pull: Pull  # what this image alone says
    shape: Shape
    filled: Floats
    matched: Floats  # the chance that each node lies on its own vessel
    crowded: Floats
    residual_mm: Floats
    precision: Floats  # of each residual
    strength: Floats  # of the contrast: attenuation for each millimetre of blood
    novelty: Floats
    evidence: float  # log odds of the image, with and without a tree here
    surprised: bool

    @property
    def part(self) -> Part:
        return self.shape.part

    @cached_property
    def strain(self) -> float:
        return self.expected.strain(self.shape.coefficients)

    @property
    def score(self) -> float:
        return self.evidence - strain_cost(self.strain + SURPRISE * self.surprised)

    @cached_property
    def matched_mm(self) -> float:
        """The length of tree that lies on lines which were not there before, with overlaps counted once."""
        return float(self.shape.projection.vessels.step_mm * (self.matched * self.novelty) @ (1 - 0.5 * self.crowded))


def strain_cost(strain: float) -> float:
    """Half the strain while it is modest, and less than that in the tail, where real hearts are often found."""
    return float(25 * np.log1p(strain / 50))


def fit_near(expected: Expectation, shape: Shape, evidence: Evidence, filling: Filling) -> Fit:
    """For a shape within about two millimetres of its vessels."""
    return _polish(expected, shape, evidence, filling, surprised=False)


def fit_far(
    expected: Expectation, shape: Shape, evidence: Evidence, filling: Filling, shifts_mm: Floats | None = None
) -> Fit:
    """For a shape that may be a centimetre off. `shifts_mm` is its coarse alignment, if that is known."""
    if shifts_mm is None:
        flow = filling.flow(shape.part)
        weight = (0.45 + 0.55 * flow.present) * (1 - 0.9 * flow.starved)
        shifts_mm, _ = align(shape, evidence, weight, expected.surprised.node_variance(shape.part))
    prior, coefficients = capture(expected, shape, shifts_mm, evidence, filling)
    captured = Shape(shape.projection, shape.part, coefficients)
    return _polish(prior, captured, evidence, filling, surprised=prior is not expected)


def _polish(
    expected: Expectation,
    shape: Shape,
    evidence: Evidence,
    filling: Filling,
    surprised: bool,
) -> Fit:
    projection, part, flow = shape.projection, shape.part, filling.flow(shape.part)
    crowded = matching.crowding(shape.at_mm, shape.normal, part, np.maximum(flow.present, 0.6 * (1 - flow.starved)))
    candidates = matching.find_candidates(evidence, shape.at_mm, shape.normal, part.radius_mm)
    match = matching.match(candidates, np.zeros(len(crowded)), CREST_MM, shape.clear, crowded, part, flow)
    pull = Pull(shape, match.offset_mm, match.precision)
    coefficients = pull.solve(expected)
    match = matching.match(candidates, pull.moved_mm(coefficients), JUDGE_MM, shape.clear, crowded, part, flow)

    # Contrast that is seen downstream has come through the knots that crests cannot resolve.
    through_knots = np.maximum(0.8 * match.confirmed * crowded, 0.7 * flow.present)
    filled = np.maximum(match.filled * (1 - match.refuted), through_knots)
    inside = (shape.clear > 0) & ~part.inferred
    for tolerance_mm, gain in LIKENESS_ROUNDS:
        shape = Shape(projection, part, coefficients)
        like = likeness.compare(evidence.levels[0], shape, filled * inside)
        offset_mm, variance = like.offset_mm, like.offset_variance
        odds, alike, filled, say, belief = _weigh(like, match, shape, flow, inside)
        variance = 2 * variance + DETAIL_MM**2
        precision = belief / variance / (1 + offset_mm**2 / (3 * (variance + tolerance_mm**2)))
        offset_mm = gain * offset_mm
        pull = Pull(shape, offset_mm, precision)
        coefficients = pull.solve(expected)

    resolved = np.maximum(match.share, np.maximum(alike > 1, np.maximum(crowded, 1 - shape.clear)) * (variance < 0.3))
    return Fit(
        expected=expected,
        pull=pull,
        shape=Shape(projection, part, coefficients),
        filled=filled * np.minimum(say / UNCONFIRMED, 1),
        matched=say * filled * resolved * shape.clear * inside,
        crowded=crowded,
        residual_mm=offset_mm - pull.moved_mm(coefficients),
        precision=precision,
        strength=like.strength,
        novelty=match.novelty,
        evidence=matching.filled(odds, part.parent, np.where(part.parent < 0, 0.5, 0.01))[1],
        surprised=surprised,
    )


def _weigh(
    like: likeness.Likeness, match: matching.Match, shape: Shape, flow: Flow, inside: Mask
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Crests and likeness together, by node.

    Returns the log odds of contrast, those from the likeness alone, the chance of being filled, the say of a node that
    may be lying on a neighbour, and the weight of its offset.
    """
    parent, sure = shape.part.parent, (match.filled > 0.9) * match.voice * (like.strength > 0) + 1e-9
    usual = np.exp(sure @ np.log(np.maximum(like.strength, 1e-4)) / sure.sum())
    alike = inside * likeness.odds_of_contrast(like.strength, like.strength_variance, usual)
    alike = np.minimum(alike, alike * match.novelty * ~match.stranded)
    # The likeness finds vessels whose crest a neighbour has spoilt, and vetoes crests too faint for their radius.
    vetoed = np.minimum(match.odds, np.maximum(match.odds + 1.5 * alike, alike))
    odds = np.where(alike > 0, np.maximum(match.odds, alike), vetoed)
    filled = matching.filled(odds + match.voice * flow.bias, parent, flow.may_start)[0] * ~match.stranded
    empty_beyond = matching.upstream_of((1 - filled) * inside * (odds < -0.5), parent)
    say = np.maximum(match.confirmed, UNCONFIRMED * (1 - empty_beyond))
    belief = say * filled * inside * (0.3 + 0.7 * shape.clear) * (0.08 + 0.92 * match.novelty)
    belief /= (1 + (like.strength / (DARKEST * usual)) ** 4) * (1 + np.minimum(alike, 0) ** 2)
    return odds, alike, filled, say, belief
