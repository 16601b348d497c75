"""Bones in a live stream. A search is spread over frames, which wait, and are then caught up on."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.bone.drawing import Placed, anatomy_of, draw, estimate_of
from guidance.bone.following import UNPLACED, Follower, settle_together
from guidance.bone.kinematics import LiveKinematics
from guidance.bone.locating import Locator
from guidance.bone.outlines import View
from guidance.bone.rig import aim
from guidance.bone.shape import Bone
from guidance.errors import Refusal
from guidance.geometry.camera import Camera
from guidance.geometry.pose import transform
from guidance.messages import ChooseTree, Frame, NewRun, Reset, Restore, Signal, StartAt
from guidance.records import Anatomy, Estimate
from guidance.work import Work

SHAKES = 8
# In the units of `Work`. The bones that are behind share the budget for one frame, but each gets enough to catch up.
BUDGET, LEAST_BUDGET, FOLLOWING = 16.0, 12.0, 4.0
MOST_WAITING, MOST_WAITING_BYTES = 128, 96 << 20


@dataclass(frozen=True, eq=False)
class _Instant:
    index: int
    pixels: Sequence[Pixels]
    cameras: Sequence[Camera]
    near_mm: Floats

    @cached_property
    def views(self) -> list[View]:
        return [View.of(pixels, camera, self.near_mm) for pixels, camera in zip(self.pixels, self.cameras, strict=True)]


class _Lane:
    """One bone's follower, and the instants that it has yet to take."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self.restart()

    @property
    def behind(self) -> bool:
        return not (self._current and self.follower.placed)

    def restart(self) -> None:
        self.follower.interrupt()
        self._waiting: deque[_Instant] = deque()
        self._work, self._current = self._run(), False

    def reaches(self, instant: _Instant, budget: float) -> bool:
        """Work for a fixed while. True if the follower has then advanced to this instant, and is to be settled."""
        room = MOST_WAITING_BYTES // sum(pixels.nbytes for pixels in instant.pixels)
        if len(self._waiting) >= np.clip(room, 4, MOST_WAITING):
            self._waiting = deque(list(self._waiting)[1::2])
        self._waiting.append(instant)
        self._current = False
        while budget > 0 and not self._current:
            budget -= next(self._work)
        return self._current

    def _run(self) -> Work[None]:
        index = 0
        while True:
            while len(self._waiting) > 1 and not self.follower.placed:
                self._waiting.popleft()
            instant = self._waiting.popleft()
            frames_on = int(np.clip(instant.index - index, 1, 8))
            yield from self.follower.advance(instant.views, instant.near_mm, frames_on)
            index, self._current = instant.index, not self._waiting
            if not self._current:
                self.follower.settle(instant.views)
            yield FOLLOWING


class BoneTracker:
    """Without `cameras`, each frame's own geometry gives them. `undistort` takes a view's number and its pixels."""

    def __init__(
        self,
        bones: Sequence[Bone],
        starts: Sequence[Floats | None] = (),
        cameras: Sequence[Camera] = (),
        undistort: Callable[[int, Pixels], Pixels] = lambda view, pixels: pixels,
    ) -> None:
        self.anatomy: Anatomy | None = anatomy_of(bones)
        self._locators, self._starts = [Locator(bone) for bone in bones], list(starts or [None] * len(bones))
        self._cameras, self._undistort = cameras, undistort
        self._reset()

    def track(self, views: Sequence[Frame]) -> Estimate:
        cameras, near_mm = self._aimed(views)
        instant = _Instant(
            views[0].index, [self._undistort(view.view, view.pixels) for view in views], cameras, near_mm
        )
        budget = max(BUDGET / max(sum(lane.behind for lane in self._lanes), 1), LEAST_BUDGET)
        current = [lane.follower for lane in self._lanes if lane.reaches(instant, budget)]
        if current:
            settle_together(current, instant.views)
        placed = []
        for follower in (lane.follower for lane in self._lanes):
            verdict, drawings = follower.verdict if follower in current else UNPLACED, []
            if not verdict.lost and follower.outlines:
                drawings = draw(follower.outlines, follower.window.newest, follower.covariance, instant.views)
                self._ever_found = True
            placed.append(Placed(follower.bone.name, follower.world_from_bone, verdict, drawings))
        estimate = estimate_of(placed, views, self._ever_found)
        if self._kinematics and all(bone.drawings for bone in placed):
            estimate["kinematics"] = self._kinematics.of([lane.follower for lane in self._lanes])
        return estimate

    def notice(self, message: NewRun | Signal | Reset | ChooseTree | StartAt | Restore) -> None:
        match message:
            case NewRun():
                self._ever_found = False
                for lane in self._lanes:
                    lane.restart()
            case Reset():
                self._reset()
            case Restore(learnt):
                for index, (lane, locator) in enumerate(zip(self._lanes, self._locators, strict=True)):
                    if len(shared := learnt.get(f"shared{index}", np.zeros(0))) == len(lane.follower.window.shared):
                        bone = locator.sides[int(learnt[f"side{index}"][0])].bone
                        lane.follower.resume(bone, shared, learnt[f"information{index}"], learnt[f"pose{index}"])
                        lane.restart()

    def learnt(self) -> dict[str, Floats]:
        learnt: dict[str, Floats] = {}
        for index, follower in enumerate(lane.follower for lane in self._lanes):
            if follower.proven and follower.world_from_bone is not None:
                learnt[f"shared{index}"] = follower.window.shared
                learnt[f"information{index}"] = follower.window.shared_information()
                learnt[f"side{index}"] = np.array([follower.bone is not follower.locator.bone], float)
                learnt[f"pose{index}"] = follower.world_from_bone
        return learnt

    def _reset(self) -> None:
        self._lanes = [_Lane(Follower(*bone, SHAKES)) for bone in zip(self._locators, self._starts, strict=True)]
        bones = [locator.bone for locator in self._locators]
        self._kinematics = LiveKinematics(bones) if len(bones) > 1 else None
        self._ever_found = False
        self._rig: tuple[object, list[Camera], Floats] | None = None

    def _aimed(self, views: Sequence[Frame]) -> tuple[list[Camera], Floats]:
        key = [(view.geometry, view.pixels.shape) for view in views]
        if not self._rig or self._rig[0] != key:
            if self._cameras and len(self._cameras) != len(views):
                raise Refusal(
                    f"frame {views[0].index}: it has {len(views)} views, and {len(self._cameras)} cameras were given"
                )
            cameras = self._cameras or [view.geometry.camera(*view.pixels.shape) for view in views]
            for view, camera in zip(views, cameras, strict=True):
                if view.pixels.shape != (camera.rows, camera.columns):
                    raise Refusal(
                        f"view {view.view}: its frames are not {camera.columns} by {camera.rows}, as its camera is"
                    )
            given = zip(self._starts, self._locators, strict=True)
            points = [transform(start, locator.bone.mesh.vertices_mm) for start, locator in given if start is not None]
            self._rig = (
                key,
                *aim(cameras, [f"view {view.view}" for view in views], points, len(points) < len(self._starts)),
            )
        return self._rig[1:]
