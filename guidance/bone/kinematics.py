"""The motion of each bone on the uppermost, by name, for a whole trial or for one live instant."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, repeat

import numpy as np

from guidance.arrays import Floats
from guidance.bone.following import Follower
from guidance.bone.joints import joint_motion, joint_space
from guidance.bone.locating import Locator
from guidance.bone.measures import PLAINEST_FIRST, Measures, lying_alike, measuring
from guidance.bone.sequence import Track
from guidance.bone.shape import Bone
from guidance.geometry.pose import invert
from guidance.work import Work

TOP_DOWN = ("proximal femur", "distal femur", "other", "proximal tibia")
BUDGET = 1.0  # for finding axes in one live frame, in the units of `Work`


def facing_alike(measured: list[tuple[Track, Measures]]) -> list[tuple[Track, Measures]]:
    """No joint twists by half a turn, so a mesh that would was saved in RAS. The plainest bone decides."""

    def leftwards(track: Track, measures: Measures) -> Floats:
        return track.poses[:, :3, :3] @ measures.bone_from_anatomy[:3, 0]

    surest = min(measured, key=lambda pair: PLAINEST_FIRST.index(pair[1].part))
    alike = []
    for track, measures in measured:
        both = sorted(set(track.placed) & set(surest[0].placed))
        agreement = (leftwards(track, measures) * leftwards(*surest)).sum(axis=1)[both]
        if measures.side is None and both and np.median(agreement) < -0.5:
            measures = replace(measures, bone_from_anatomy=measures.bone_from_anatomy * [-1, -1, 1, 1])
        alike.append((track, measures))
    return alike


def kinematics(measured: list[tuple[Track, Measures]]) -> dict[str, Floats]:
    """Each bone on the one above it; a lone bone against where it was first seen. Not a number where one is lost."""
    ordered = sorted(measured, key=lambda pair: TOP_DOWN.index(pair[1].part))
    upper, above = ordered[0]
    series: dict[str, Floats] = {}
    side = above.side or ("left" if upper.bone.is_mirrored else None)
    for lower, below in ordered[1:] or ordered:
        alone = lower is upper
        references = upper.poses[[(upper.placed or [0])[0]] * len(upper.poses)] if alone else upper.poses
        upper_from_lower = np.linalg.inv(references) @ lower.poses
        values = joint_motion(invert(above.bone_from_anatomy) @ upper_from_lower @ below.bone_from_anatomy, side)
        if not alone:
            values |= joint_space(upper.bone.skin, lower.bone.mesh, below, upper_from_lower, side)
        lost = [a.lost or b.lost for a, b in zip(upper.verdicts, lower.verdicts, strict=True)]
        series |= {f"{lower.bone.name}_{name}": np.where(lost, np.nan, value) for name, value in values.items()}
    return series


class LiveKinematics:
    """Finding a shape's axes is spread over frames, and is done ever less often for one that is being learnt."""

    def __init__(self, locators: Sequence[Locator]) -> None:
        sides = [side for locator in locators for side in locator.sides if not side.bone.mode_count]
        self._known = {side.bone: side.measures for side in sides if side.bone.skin}  # made now, not in a frame
        self._bones: list[Bone] = []
        self._measured: list[tuple[Bone, Measures]] = []

    def of(self, followers: Sequence[Follower]) -> dict[str, float]:
        """Every one of them is placed. There are no values until their axes have been found."""
        if (bones := [follower.bone for follower in followers]) != self._bones:
            self._bones, self._measured, self._work = bones, [], self._measure(followers)
        spent = 0.0
        while spent < BUDGET:
            spent += next(self._work, BUDGET)
        if not self._measured:
            return {}
        measured = [
            (Track(shape, np.array([follower.world_from_bone]), [follower.verdict], []), measures)
            for (shape, measures), follower in zip(self._measured, followers, strict=True)
        ]
        series = kinematics(facing_alike(measured))
        return {name: float(value) for name, (value,) in series.items() if np.isfinite(value)}

    def _measure(self, followers: Sequence[Follower]) -> Work[None]:
        for turn in count(1) if any(bone.mode_count for bone in self._bones) else [0]:
            shapes, found = [each.bone.fixed(each.window.shared) for each in followers], []
            for shape in shapes:
                found.append(self._known.get(shape) or (yield from measuring(shape.mesh)))
            found = yield from lying_alike([shape.mesh for shape in shapes], found)
            self._measured = list(zip(shapes, found, strict=True))
            yield from repeat(BUDGET, 8**turn)
