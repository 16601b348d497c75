"""Bones in a live stream. A search is spread over frames, which wait, and are then caught up on."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.bone.drawing import Placed, anatomy_of, draw, estimate_of
from guidance.bone.following import Follower
from guidance.bone.kinematics import LiveKinematics
from guidance.bone.locating import Effort, Locator
from guidance.bone.outlines import View
from guidance.bone.reliability import Verdict
from guidance.bone.rig import aim
from guidance.bone.shape import Bone
from guidance.errors import Refusal
from guidance.geometry.camera import Camera
from guidance.messages import ChooseTree, Frame, NewRun, Reset, Restore, Signal, StartAt
from guidance.records import Anatomy, Estimate
from guidance.tracker import Tracker
from guidance.work import Work

# A shape that is being learnt goes wrong more often with any less. A known one in two views does not.
FLEXIBLE, RIGID = Effort(guesses=7, shakes=8), Effort(guesses=3, shakes=0)
# In the units of `Work`. The bones share the budget for one frame, but each gets enough to be followed.
BUDGET, LEAST_BUDGET, EDGES, SETTLING = 7.0, 3.5, 1.0, 1.2
CATCHING_UP = 2  # a bone that is behind takes one instant in this many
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
        return not (self.current and self.follower.placed)

    def restart(self) -> None:
        self.follower.interrupt()
        self._waiting: deque[_Instant] = deque()
        self._work = self._run()
        self.current = False  # it has advanced to the newest instant, and is to be settled

    def work_towards(self, instant: _Instant, budget: float) -> float:
        """Returns what it spent."""
        room = MOST_WAITING_BYTES // sum(pixels.nbytes for pixels in instant.pixels)
        if len(self._waiting) >= np.clip(room, 4, MOST_WAITING):
            self._waiting = deque(list(self._waiting)[1::2])
        self._waiting.append(instant)
        spent, self.current = 0.0, False
        while spent < budget and not self.current:
            spent += next(self._work)
        return spent

    def _run(self) -> Work[None]:
        index = 0
        while True:
            while len(self._waiting) > 1 and (not self.follower.placed or self._waiting[0].index < index + CATCHING_UP):
                self._waiting.popleft()
            instant = self._waiting.popleft()
            cost, views = EDGES * ("views" not in vars(instant)), instant.views
            yield cost
            yield from self.follower.advance(views, instant.near_mm, int(np.clip(instant.index - index, 1, 8)))
            index, self.current = instant.index, not self._waiting
            if not self.current:
                self.follower.settle()
            yield SETTLING


class BoneTracker(Tracker):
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
        pixels = [self._undistort(view.view, view.pixels) for view in views]
        instant = _Instant(views[0].index, pixels, cameras, near_mm)
        left, lanes = BUDGET, sorted(self._lanes, key=lambda lane: lane.behind)
        for place, lane in enumerate(lanes):
            share = left / (len(lanes) - place) if lane.behind else left - SETTLING * (len(lanes) - place - 1)
            left -= lane.work_towards(instant, max(share, LEAST_BUDGET))
        current = [lane.follower for lane in self._lanes if lane.current]
        for follower in current:
            follower.settle(current)
        placed = []
        for follower in (lane.follower for lane in self._lanes):
            verdict = follower.verdict if follower in current else Verdict()
            drawings = draw(follower.fit) if follower.fit and verdict.drawn else []
            self._ever_found |= bool(drawings)
            placed.append(Placed(follower.bone.name, follower.world_from_bone, verdict, drawings))
        estimate = estimate_of(placed, views, self._ever_found)
        if self._kinematics and all(bone.drawings for bone in placed) and (values := self._kinematics.of(current)):
            estimate["kinematics"] = values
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
        self._lanes = [
            _Lane(Follower(locator, start, FLEXIBLE if locator.bone.mode_count else RIGID))
            for locator, start in zip(self._locators, self._starts, strict=True)
        ]
        self._kinematics = LiveKinematics(self._locators) if len(self._locators) > 1 else None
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
            names, bones = [f"view {view.view}" for view in views], [locator.bone for locator in self._locators]
            self._rig = key, *aim(cameras, names, bones, self._starts)
        return self._rig[1:]
