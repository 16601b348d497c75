"""The first fit of a bone: many rough poses, refined in rounds that keep the best."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats
from guidance.bone.fitting import Fit, best, fit
from guidance.bone.measures import Measures, measure
from guidance.bone.outlines import View
from guidance.bone.particles import find_femurs
from guidance.bone.reliability import judge
from guidance.bone.search import Guesses, Outlook, Scene
from guidance.bone.shape import Bone
from guidance.estimation.rivals import pruned, ranked
from guidance.geometry.pose import rigid
from guidance.work import Work

ROUGH_MODES, SHAKEN_MODES = 16, 30
ROUGH_MM, FINE_MM = (4, 3, 2), (3, 2, 1.5, 1, 1, 0.7, 0.7)
SAME_MM = 0.8  # two fits whose surfaces are this close are one
OTHER_SIDE_MARGIN = 0.1  # the share by which a mirror image must fit better to be preferred


class Effort(NamedTuple):
    guesses: int  # poses tried near a start, besides the start itself
    shakes: int  # restarts of a shape that is being learnt


@dataclass(frozen=True, eq=False)
class Side:
    """A bone or its mirror image, with all that a search needs and that is too slow to make between frames."""

    bone: Bone
    rough: Bone
    outlook: Outlook
    measures: Measures

    @classmethod
    def of(cls, bone: Bone, outlook: Outlook) -> "Side":
        return cls(bone, bone.truncated(ROUGH_MODES), outlook, measure(bone.mesh))


class Locator:
    """Looks for one bone, and for its mirror image, since two views can tell a left bone from a right."""

    def __init__(self, bone: Bone) -> None:
        self.bone, outlook = bone, Outlook.of(bone)
        self.sides = [Side.of(bone, outlook), Side.of(bone.mirrored(), outlook.mirrored())]

    def locate(
        self, views: Sequence[View], near_mm: Floats, start: Floats | None, effort: Effort, either_side: bool = True
    ) -> Work[list[Fit]]:
        """Fits, the best first. `start` is a rough world_from_bone, and `near_mm` a place about as deep as the bone."""
        scene, random = (yield from Scene.of(views, near_mm)), np.random.default_rng(0)
        by_side: dict[Fit, list[Fit]] = {}  # under the best of each
        to_beat = -np.inf
        for side in self.sides[: len(views) if either_side else 1]:
            guesses = yield from _guesses(side, scene, start, effort.guesses)
            rough = _distinct((yield from _fits(side.rough, views, guesses, ROUGH_MM)), 6 if start is None else 3)
            if rough[0].score < to_beat:
                break  # a mirror image that already trails will not come to lead
            fits = []
            for found in rough:
                fits.append((yield from fit(side.bone, views, found.world_from_bone, FINE_MM, found.coefficients)))
            by_side[best(fits)] = fits
            if judge(best(fits)).agreeing:
                to_beat = (1 - OTHER_SIDE_MARGIN) * rough[0].score
        given = next(iter(by_side))
        # Metal hides its own inner outlines, which the score holds against the right fit too.
        barred = [found for found in by_side if not self.bone.mode_count and not judge(found).agreeing]
        winner, *_ = ranked(_scores(by_side), given, OTHER_SIDE_MARGIN * max(given.score, 60), barred)
        fits = by_side[winner]

        # One part may have settled on a neighbour's edge. Restarts let go of a strained part, or shake the whole.
        for turn in range(effort.shakes if self.bone.mode_count else 0):
            leaders = _distinct(fits, 3)
            parent = leaders[(0, 0, 1, 0, 2)[turn % 5] % len(leaders)]
            fits.append((yield from (_shaken if turn % 2 else _released)(parent, random)))
        return list(ranked(_scores(fits)))

    def place(self, learnt: Bone, views: Sequence[View], near_mm: Floats, hint: Floats | None) -> Work[Fit]:
        """The best fit of a shape whose form and side are settled: near a hint, or with none, anywhere."""
        side, scene = self.sides[learnt.is_mirrored != self.bone.is_mirrored], (yield from Scene.of(views, near_mm))
        size_sd = 0.5 * side.bone.size_sd
        if hint is None:
            guesses = yield from scene.anywhere(side.outlook, size_sd, 16)
        else:
            guesses = yield from scene.around(side.outlook, Guesses.at(hint, learnt.mesh.centre_mm), size_sd, 4)
        return best((yield from _fits(learnt, views, guesses, (3, 2, 1))))


def _guesses(side: Side, scene: Scene, start: Floats | None, count: int) -> Work[Guesses]:
    centre_mm, size_sd = side.bone.mesh.centre_mm, side.bone.size_sd
    if start is not None:
        given = Guesses.at(start, centre_mm)
        return Guesses.joined(given, (yield from scene.around(side.outlook, given, size_sd, count)))
    guesses = yield from scene.anywhere(side.outlook, size_sd, 20)
    if side.measures.part != "proximal femur":
        return guesses
    femurs = yield from find_femurs(scene, side.measures, centre_mm, 12)
    return Guesses.joined(guesses, (yield from scene.climb(side.outlook, femurs, size_sd, 4)))


def _fits(bone: Bone, views: Sequence[View], guesses: Guesses, spreads_mm: Sequence[float]) -> Work[list[Fit]]:
    fits = []
    for pose, size in zip(guesses.poses(bone.mesh.centre_mm), guesses.sizes, strict=True):
        fits.append((yield from fit(bone, views, pose, spreads_mm, np.array([(size - 1) / (bone.size_sd or 1)]))))
    return fits


def _released(parent: Fit, random: np.random.Generator) -> Work[Fit]:
    bone = parent.bone
    vertices = np.concatenate([outline.silhouette.ends[:, 0] for outline in parent.outlines.seen] + [[0]])
    unusual = bone.modes[vertices, :, 1:] @ parent.coefficients[1:]  # all but size
    strain = (unusual * bone.mesh.normals[vertices]).sum(axis=1) ** 2 + 1e-9
    place_mm = bone.mesh.vertices_mm[random.choice(vertices, p=strain / strain.sum())]
    return fit(bone, parent.views, parent.world_from_bone, (0.7, 1.5, 1, 1, 0.7), parent.coefficients, place_mm)


def _shaken(parent: Fit, random: np.random.Generator) -> Work[Fit]:
    shape = 0.6 * parent.coefficients
    shape[:SHAKEN_MODES] += 0.7 * random.normal(size=len(shape[:SHAKEN_MODES]))
    nudge = rigid(random.normal(0, 0.04, 3), random.normal(0, 1.0, 3), parent.slot.state[:3])
    return fit(parent.bone, parent.views, nudge @ parent.world_from_bone, FINE_MM[random.integers(2) :], shape)


def _scores(fits: Iterable[Fit]) -> dict[Fit, float]:
    return {found: found.score for found in fits}


def _distinct(fits: Sequence[Fit], count: int) -> list[Fit]:
    return pruned(ranked(_scores(fits)), lambda one, other: one.gap_mm(other) <= SAME_MM, count)
