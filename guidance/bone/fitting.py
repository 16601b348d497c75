"""Fits shape and pose to the views of one instant, from a rough pose. Baka (2012), chapter 2."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from guidance.arrays import Floats
from guidance.bone.outlines import STATE_SIZE, Outlines, View, shared_prior
from guidance.bone.reliability import TOLERANCE_MM, Verdict, judge
from guidance.bone.shape import Bone
from guidance.estimation.window import Transition, Window
from guidance.geometry.pose import transform
from guidance.work import Work

# How far a first pose may be out, and how fast the bone may then be moving, in mm and radians a frame.
FRESH_SD = np.repeat([20.0, 0.3, 6.0, 0.05], 3)
RIVAL_SCORE = 3.5  # a fit that scores this much less is e times less likely
EVIDENCE_WEIGHT = 0.35  # neighbouring points do not err independently


@dataclass(frozen=True, eq=False)
class Fit:
    window: Window
    outlines: Outlines
    score: float  # the log posterior, up to a constant

    @property
    def world_from_bone(self) -> Floats:
        return self.outlines.pose(self.window.newest)

    @property
    def coefficients(self) -> Floats:
        return self.window.shared[: self.outlines.bone.mode_count]

    def judged(self, views: Sequence[View]) -> Verdict:
        return judge(self.outlines, self.window, self.window.covariance(), views)

    def gap_mm(self, other: "Fit") -> float:
        """About the RMS distance between two fits' surfaces. Sliding along a surface counts for little."""
        (here, normals), (there, _) = self._samples, other._samples
        return float(
            np.sqrt(np.mean(((there - here) * normals).sum(axis=1) ** 2 + 0.02 * ((there - here) ** 2).sum(axis=1)))
        )

    @cached_property
    def _samples(self) -> tuple[Floats, Floats]:
        (vertices, normals), pose = self.outlines.bone.surface(self.coefficients), self.world_from_bone
        stride = len(vertices) // 300 + 1
        return transform(pose, vertices[::stride]), normals[::stride] @ pose[:3, :3].T


def fresh_start(state: Floats) -> Transition:
    return Transition(np.zeros((STATE_SIZE, STATE_SIZE)), state, np.diag(FRESH_SD**2))


def fit(
    bone: Bone,
    views: Sequence[View],
    world_from_bone: Floats,
    coefficients: Floats,
    spreads_mm: Sequence[float],
    released_mm: Floats | None = None,
) -> Work[Fit]:
    """Match and solve once for each spread. `coefficients` are a first guess at the leading modes.

    The part round `released_mm` takes no edges in the first round.
    """
    window = Window(*shared_prior(bone), STATE_SIZE, length=1)
    coefficients = coefficients[: bone.mode_count]
    window.shared[: len(coefficients)] = coefficients
    outlines = Outlines(bone, world_from_bone[:3, :3])
    window.push(fresh_start(outlines.state(world_from_bone))).measurements.append(outlines)
    for turn, spread_mm in enumerate(spreads_mm):
        outlines.released_mm = released_mm if turn == 0 else None
        outlines.match(views, window.shared, window.newest, spread_mm)
        window.solve(2)
        yield outlines.cost
    outlines.match(views, window.shared, window.newest, spreads_mm[-1])
    window.solve()
    yield outlines.cost
    shape = window.shared[: bone.mode_count]
    return Fit(window, outlines, EVIDENCE_WEIGHT * outlines.evidence - float(shape @ shape) / 2)


def doubt(fits: Sequence[Fit]) -> float:
    """The probability that a quite different fit, and not the first, is the right one."""
    rivals = [found.score for found in fits[1:] if found.gap_mm(fits[0]) > TOLERANCE_MM]
    return float(expit((max(rivals, default=-np.inf) - fits[0].score) / RIVAL_SCORE))
