"""The motion of each bone on the uppermost, by name, for a whole trial or for one live instant."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.bone.following import Follower
from guidance.bone.joints import joint_motion, joint_space
from guidance.bone.measures import PLAINEST_FIRST, Measures, measure_together
from guidance.bone.sequence import Track
from guidance.bone.shape import Bone
from guidance.geometry.pose import invert

TOP_DOWN = ("proximal femur", "distal femur", "other", "proximal tibia")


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
            values |= joint_space(upper.bone.mesh, lower.bone.mesh, below, upper_from_lower, side)
        lost = [a.lost or b.lost for a, b in zip(upper.verdicts, lower.verdicts, strict=True)]
        series |= {f"{lower.bone.name}_{name}": np.where(lost, np.nan, value) for name, value in values.items()}
    return series


class LiveKinematics:
    """Finding the axes takes several frames' time, so a shape that is being learnt is measured ever less often."""

    def __init__(self, bones: Sequence[Bone]) -> None:
        self._bones, self._shapes = list(bones), list(bones)
        self._measures = measure_together([bone.mesh for bone in bones])
        self._frames, self._due = 0, 1

    def of(self, followers: Sequence[Follower]) -> dict[str, float]:
        """Every one of them is placed."""
        self._frames += 1
        bones = [follower.bone for follower in followers]
        if bones != self._bones or (self._frames >= self._due and any(bone.mode_count for bone in bones)):
            self._bones, self._shapes = bones, [each.bone.fixed(each.window.shared) for each in followers]
            self._measures = measure_together([shape.mesh for shape in self._shapes])
            self._due = 8 * self._frames
        tracks = [
            Track(shape, np.array([follower.world_from_bone]), [follower.verdict], [])
            for shape, follower in zip(self._shapes, followers, strict=True)
        ]
        series = kinematics(facing_alike(list(zip(tracks, self._measures, strict=True))))
        return {name: float(value) for name, (value,) in series.items() if np.isfinite(value)}
