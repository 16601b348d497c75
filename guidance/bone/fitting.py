"""Fits shape and pose to the views of one instant, from a rough pose. Baka (2012), chapter 2."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from guidance.arrays import Floats
from guidance.bone.outlines import Outlines, View
from guidance.bone.shape import Bone
from guidance.bone.state import Chart, fresh_start, new_window
from guidance.estimation.window import Transition, Window
from guidance.geometry.pose import transform
from guidance.work import Work

EVIDENCE_WEIGHT = 0.35  # neighbouring points do not err independently
DEAREST_ROUND = 1.15  # in the units of `Work`; at more, a very fine mesh could never keep up with a live stream


class Fit:
    """One bone at one instant: a frame of a window, and the outlines that measure it."""

    def __init__(self, window: Window, outlines: Outlines, views: Sequence[View], transition: Transition) -> None:
        self.window, self.outlines, self.views, self.bone = window, outlines, views, outlines.bone
        self.slot = window.push(transition)
        self.slot.measurements.append(outlines)

    @classmethod
    def at(cls, world_from_bone: Floats, bone: Bone, views: Sequence[View], window: Window) -> "Fit":
        """A frame that does not follow from any before it."""
        chart = Chart(bone.mesh.centre_mm, world_from_bone[:3, :3])
        return cls(window, Outlines(bone, chart), views, fresh_start(chart.state(world_from_bone)))

    def match(self, spread_mm: float, rivals: Sequence["Fit"] = ()) -> None:
        """Edges that suit the outlines of `rivals` better are left to them."""
        others = [rival.outlines for rival in rivals if rival is not self]
        self.outlines.match(self.views, self.window.shared, self.slot.state, spread_mm, others)

    def refine(self, spread_mm: float, iterations: int = 1) -> Work[None]:
        self.match(spread_mm)
        self.window.solve(iterations)
        cost = 0.4 + 0.09 * spread_mm + self.bone.mode_count / 350 + len(self.bone.mesh.vertices_mm) / 70_000
        yield min(cost, DEAREST_ROUND)

    @property
    def world_from_bone(self) -> Floats:
        return self.outlines.chart.pose(self.slot.state)

    @property
    def coefficients(self) -> Floats:
        return self.window.shared[: self.bone.mode_count]

    @property
    def support(self) -> float:
        return float(self.outlines.support.mean())

    @cached_property
    def covariance(self) -> Floats:
        """Of [shared, state]. This and all that follows are for a fit that is finished."""
        return self.window.covariance()

    @cached_property
    def score(self) -> float:
        return log_posterior([self])

    def gap_mm(self, other: "Fit") -> float:
        """About the RMS distance between two fits' surfaces. Sliding along a surface counts for little."""
        (here, normals), (there, _) = self._samples, other._samples
        gaps = there - here
        return float(np.sqrt(np.mean((gaps * normals).sum(axis=1) ** 2 + 0.02 * (gaps**2).sum(axis=1))))

    @cached_property
    def _samples(self) -> tuple[Floats, Floats]:
        (vertices, normals), pose = self.bone.surface(self.coefficients), self.world_from_bone
        stride = len(vertices) // 300 + 1
        return transform(pose, vertices[::stride]), normals[::stride] @ pose[:3, :3].T


def log_posterior(frames: Sequence[Fit]) -> float:
    """Of the frames of one window, up to a constant."""
    shape = frames[0].coefficients
    evidence = sum(frame.outlines.evidence * frame.outlines.shape_weight for frame in frames)
    return EVIDENCE_WEIGHT * evidence - float(shape @ shape) / 2


def best(fits: Iterable[Fit]) -> Fit:
    return max(fits, key=lambda found: found.score)


def fit(
    bone: Bone,
    views: Sequence[View],
    world_from_bone: Floats,
    spreads_mm: Sequence[float],
    coefficients: Floats | None = None,
    released_mm: Floats | None = None,
) -> Work[Fit]:
    """Match and solve once for each spread. The part round `released_mm` takes no edges in the first round."""
    found = Fit.at(world_from_bone, bone, views, new_window(bone.mode_count, 1, coefficients))
    found.outlines.released_mm = released_mm
    for spread_mm in spreads_mm:
        yield from found.refine(spread_mm, 2)
        found.outlines.released_mm = None
    yield from found.refine(spreads_mm[-1])
    return found
