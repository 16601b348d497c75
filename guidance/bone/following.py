"""One bone, frame after frame, using no later frame. Baka (2012), chapter 3, as a sliding window."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from guidance.arrays import Floats
from guidance.bone.fitting import Fit, best, fit
from guidance.bone.locating import Effort, Locator
from guidance.bone.outlines import Outlines, View
from guidance.bone.reliability import Verdict, doubt, judge
from guidance.bone.shape import Bone
from guidance.bone.state import STATE_SIZE, constant_velocity, new_window
from guidance.estimation.window import Window
from guidance.geometry.curves import lengths
from guidance.geometry.pose import rotation_vector, transform
from guidance.work import Work

WINDOW_FRAMES = 2
# Loose enough for a landing at a low frame rate, in mm and radians a frame squared. Smoothing is left to offline use.
ACCELERATION_SD = np.repeat([1.5, 0.02], 3)
# The bone is searched for nearby when its outline's support falls by this much, and to below this.
SLIPPED_SHARE, SURELY_HELD = 0.87, 0.82
ASPECT_RAD = np.radians(5)  # turned by less, a bone shows the same outline again
SEARCH_AFTER = 10  # frames in a row whose outlines agree poorly with the edges
LONGEST_PAUSE = 20  # frames between searches for a bone that stays away
LEARNT_AFTER = 3  # reliable frames, after which the shape outlives the loss of the bone
KEY_MM = 8.0  # about as good as a pose that is set by hand


class Follower:
    """Call `advance` and then `settle` for each instant."""

    def __init__(self, locator: Locator, start: Floats | None, effort: Effort) -> None:
        self.locator, self.bone = locator, locator.bone
        self.world_from_bone = start  # the best guess, placed or not
        self.verdict = Verdict()
        self.fit: Fit | None = None  # of this instant, unless it was skipped
        self.window = new_window(self.bone.mode_count, WINDOW_FRAMES)
        self.reliable_frames = 0
        self._effort, self._hint = effort, start
        self._doubt, self._support = 0.0, 0.0  # of the first fit; and the outline's usual share on edges
        self._surprise_mm = np.inf  # how far the last frame was from its prediction
        self._unconvincing, self._misses = 0, 0  # frames in a row that agreed poorly, and that had no bone
        self._searches, self._search_at = 0, 0  # since it last agreed; and the miss at which the next is due
        self._aspects: Counter[tuple[int, ...]] = Counter()

    @property
    def placed(self) -> bool:
        return not self.verdict.lost

    @property
    def proven(self) -> bool:
        return self.reliable_frames >= LEARNT_AFTER

    @property
    def doubt(self) -> float:
        """That the first fit was the wrong one. A wrong fit is ever less likely to survive each new aspect."""
        return self._doubt / max(len(self._aspects), 1)

    def resume(self, bone: Bone, shared: Floats, information: Floats, hint: Floats) -> None:
        """Go on with a shape that was learnt before."""
        self.bone, self.window = bone, Window(shared, information, STATE_SIZE, WINDOW_FRAMES)
        self.reliable_frames, self._hint = LEARNT_AFTER, hint
        self.interrupt()

    def interrupt(self) -> None:
        """The next instant does not follow from the last."""
        self.verdict, self._misses, self._searches, self._search_at = Verdict(), 0, 0, 0

    def heed(self, keys: Mapping[int, Floats], frame: int) -> None:
        """Rough poses by frame. The bone waits for the first, and is sought anew at one that it is far from."""
        if frame < min(keys, default=0):
            self._search_at = self._misses + 1
        elif (key := keys.get(frame)) is not None:
            vertices_mm, last = self.bone.mesh.vertices_mm, self.world_from_bone
            if last is None or not self.placed or lengths(transform(key - last, vertices_mm)).mean() > KEY_MM:
                self._hint = key
                self.interrupt()

    def advance(self, views: Sequence[View], near_mm: Floats, frames_on: int = 1) -> Work[None]:
        """Bring the bone to these views."""
        if self.placed and self._unconvincing < SEARCH_AFTER:
            yield from self._follow(views, frames_on)
        else:
            self.fit, self.verdict, self._unconvincing = None, Verdict(reason=self.verdict.reason), 0
            if self._misses >= self._search_at:
                self._search_at = self._misses + min(self._misses // 2 + 1, LONGEST_PAUSE)
                yield from self._find(views, near_mm)
                self._searches += 1

    def settle(self, together: Sequence["Follower"] = ()) -> None:
        """Match once more, leaving to other bones the edges that suit them better, and judge the result."""
        if not (found := self.fit):
            self._misses += 1
            return
        found.match(0.7, [other.fit for other in together if other.fit])
        self.window.solve(2, tolerance=1.0)
        pose, self.verdict = found.world_from_bone, judge(found, self.doubt, self.proven)
        self._unconvincing = 0 if self.verdict.agreeing else self._unconvincing + 1
        if self.placed or not self.proven:
            self.world_from_bone = pose
        if self.placed:
            self._hint, self._misses, self._search_at = pose, 0, 0
            self._searches *= not self.verdict.agreeing
            self._support += 0.3 * (found.support - self._support)
            self._aspects[self._aspect(pose)] += 1
            self.reliable_frames += self.verdict.agreeing
        else:
            found.slot.measurements.clear()
            self.window.solve()
            self._misses += 1

    def _follow(self, views: Sequence[View], frames_on: int) -> Work[None]:
        last = self.fit
        assert last
        last_pose = last.world_from_bone
        if np.linalg.norm(last.slot.state[3:6]) > 2:  # the rotation vector needs a nearer anchor
            found = Fit.at(last_pose, self.bone, views, self.window)
        else:
            outlines = Outlines(self.bone, last.outlines.chart)
            outlines.shadows = last.outlines.shadows
            found = Fit(self.window, outlines, views, constant_velocity(frames_on, ACCELERATION_SD))
        self.fit, slot = found, found.slot
        predicted, predicted_pose = slot.state.copy(), found.world_from_bone
        found.outlines.shape_weight = (1.0 + self._aspects[self._aspect(predicted_pose)]) ** -1.3
        for spread_mm in (2.0, 1.0) if self._surprise_mm * frames_on < 1.2 else (4.0, 2.0, 1.0):
            before = slot.state
            yield from found.refine(spread_mm)
            if spread_mm <= 2 and self._apart_mm(slot.state, before) < 0.6:
                break
        if found.support < (held := min(SLIPPED_SHARE * self._support, SURELY_HELD)):
            # A bone that lands is nearer its last pose than its predicted one. A search takes several frames' time.
            rigid, fits = self.bone.fixed(self.window.shared), []
            for pose in (last_pose, found.world_from_bone):
                fits.append((yield from fit(rigid, views, pose, (4, 2, 1))))
                if fits[-1].support >= held:
                    break
            else:
                fits.append((yield from self.locator.place(rigid, views, predicted[:3], predicted_pose)))
            slot.state[:6] = found.outlines.chart.state(best(fits).world_from_bone)[:6]
            yield from found.refine(1.0)
        self._surprise_mm = self._apart_mm(slot.state, predicted)

    def _apart_mm(self, state: Floats, other: Floats) -> float:
        change = state - other
        return float(np.linalg.norm(change[:3]) + np.linalg.norm(change[3:6]) * self.bone.mesh.radius_mm / 2)

    def _find(self, views: Sequence[View], near_mm: Floats) -> Work[None]:
        hints = [] if self._hint is None else [self._hint]
        unaided = len(views) > 1 and (not hints or self._searches % 3 == 0)
        effort = self._effort._replace(shakes=self._effort.shakes // (1 + self._searches))
        found: list[Fit] = []
        for hint in [*hints, *[None] * unaided]:
            if self.proven:
                fits = [(yield from self.locator.place(self.bone.fixed(self.window.shared), views, near_mm, hint))]
            else:
                # After a start, a mirror image found elsewhere would be the other leg.
                either_side = hint is not None or not hints
                fits = yield from self.locator.locate(views, near_mm, hint, effort, either_side)
            # A fit far from the hint may be another bone, so it has to be convincing.
            if judge(fits[0]).agreeing:
                found = fits
                break
            found = found or fits
        if not found:
            return
        if not self.proven:
            self.bone, self._doubt = found[0].bone, doubt(found)
            self.window = new_window(self.bone.mode_count, WINDOW_FRAMES)
            self.window.shared = found[0].window.shared
            self._aspects.clear()
        self.fit = Fit.at(found[0].world_from_bone, self.bone, views, self.window)
        self._support, self._surprise_mm = found[0].support, np.inf

    def _aspect(self, world_from_bone: Floats) -> tuple[int, ...]:
        return tuple(np.rint(rotation_vector(world_from_bone[:3, :3]) / ASPECT_RAD).astype(int).tolist())
