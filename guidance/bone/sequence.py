"""A whole recording: follow the bones, fit one shape to many frames at once, place it again in each, and smooth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from guidance.arrays import Floats
from guidance.bone.drawing import Drawing, draw
from guidance.bone.fitting import Fit, log_posterior
from guidance.bone.following import ASPECT_RAD, Follower
from guidance.bone.locating import Effort, Locator
from guidance.bone.outlines import View
from guidance.bone.reliability import Verdict, error_sd_mm, judge
from guidance.bone.shape import Bone
from guidance.bone.smoothing import smooth
from guidance.bone.state import STATE_SIZE, new_window
from guidance.estimation.window import Window
from guidance.geometry.pose import compose, rotation_vector
from guidance.work import finish

THOROUGH = Effort(guesses=7, shakes=24)
KEY_FRAMES = 12
# How many coefficients are kept, and the spreads in mm. The first frame alone may have matched a wrong edge, so a shape
# is also fitted afresh from its size alone.
SHAPE_STARTS = ((None, (1.5, 1, 0.7)), (1, (4, 3, 2, 1.5, 1, 0.7, 0.7)))
Instants = Callable[[int], Sequence[View]]


@dataclass(eq=False)
class Track:
    """One bone through a recording."""

    bone: Bone  # once finished, with the shape that was found as its mean
    poses: Floats  # (frames, 4, 4) world_from_bone; where it is lost, the nearest good one
    verdicts: list[Verdict]
    drawings: list[list[Drawing]]  # by frame and view; none where it is withdrawn
    error95_mm: Floats = field(default_factory=lambda: np.zeros(0))  # for each vertex, in the most reliable frame
    _best_reliability: float = -1.0

    @property
    def reliabilities(self) -> Floats:
        return np.array([verdict.reliability for verdict in self.verdicts])

    @property
    def placed(self) -> list[int]:
        return [frame for frame, verdict in enumerate(self.verdicts) if not verdict.lost]

    def enter(self, frame: int, fit: Fit, verdict: Verdict) -> None:
        """The last word on a frame."""
        self.poses[frame], self.verdicts[frame] = fit.world_from_bone, verdict
        self.drawings[frame] = draw(fit) if verdict.drawn else []
        if verdict.reliability > self._best_reliability + 1e-4:
            self._best_reliability = verdict.reliability
            self.error95_mm = 1.96 * error_sd_mm(fit, np.arange(len(self.bone.residual_mm)))


def track_sequence(
    bones: Sequence[Bone],
    starts: Sequence[Floats | None],
    instants: Instants,
    count: int,
    near_mm: Floats,
    progress: Callable[[], object] = lambda: None,
    keys: Sequence[Mapping[int, Floats]] = (),
) -> list[Track]:
    """`starts` are rough poses in the first frame, and `keys` any by frame. `progress` is called twice for each."""
    followers = [Follower(Locator(bone), start, THOROUGH) for bone, start in zip(bones, starts, strict=True)]
    tracks = [Track(bone, np.zeros((count, 4, 4)), [Verdict()] * count, [[]] * count) for bone in bones]
    for frame in range(count):
        for follower, its_keys in zip(followers, keys, strict=False):
            follower.heed(its_keys, frame)
        _step(followers, tracks, instants, frame, near_mm)
        progress()
    shapes = []
    for follower, track in zip(followers, tracks, strict=True):
        track.bone, track.error95_mm = follower.bone, np.full(len(follower.bone.residual_mm), np.nan)
        _fill_backwards(follower, track, instants, near_mm)
        shapes.append(_fit_shape(follower, track, instants))

    information = np.zeros((len(bones), count, 6, 6))
    for frame in reversed(range(count)):  # the last frames' edges are the likeliest to be still in memory
        present = [index for index, track in enumerate(tracks) if not track.verdicts[frame].lost]
        fits = [_placed_again(tracks[index], frame, *shapes[index], instants, len(present) > 1) for index in present]
        for index, fit in zip(present, fits, strict=True):
            fit.match(0.7, fits)
            fit.window.solve()
            tracks[index].enter(frame, fit, judge(fit, followers[index].doubt, followers[index].proven))
            information[index, frame] = fit.outlines.pose_information
        progress()

    for track, (shared, shape_information), own in zip(tracks, shapes, information, strict=True):
        for run in _runs(track, lost=False):
            track.poses[run] = smooth(track.bone, track.poses[run], own[run])
        if len(placed := np.array(track.placed)):
            nearest = np.rint(np.interp(range(count), placed, range(len(placed)))).astype(int)
            track.poses[:] = track.poses[placed[nearest]]
        track.bone = track.bone.given(shared, np.linalg.inv(shape_information))
    return tracks


def _step(
    followers: Sequence[Follower], tracks: Sequence[Track], instants: Instants, frame: int, near_mm: Floats
) -> None:
    views = instants(frame)
    for follower in followers:
        finish(follower.advance(views, near_mm))
    for follower, track in zip(followers, tracks, strict=True):
        follower.settle(followers)
        pose = follower.world_from_bone
        track.poses[frame] = compose(np.eye(3), near_mm) if pose is None else pose
        track.verdicts[frame] = follower.verdict


def _runs(track: Track, lost: bool) -> list[list[int]]:
    runs = groupby(range(len(track.verdicts)), key=lambda frame: track.verdicts[frame].lost)
    return [list(frames) for is_lost, frames in runs if is_lost == lost]


def _fill_backwards(forwards: Follower, track: Track, instants: Instants, near_mm: Floats) -> None:
    """A bone is followed back into each gap from its far side, where it was found again."""
    for gap in _runs(track, lost=True):
        if (after := gap[-1] + 1) < len(track.verdicts):
            follower, learnt = Follower(forwards.locator, None, THOROUGH), forwards.window
            follower.resume(track.bone, learnt.shared, learnt.shared_information(), track.poses[after])
            for frame in reversed(gap):
                _step([follower], [track], instants, frame, near_mm)
                if not follower.placed:
                    break


def _fit_shape(follower: Follower, track: Track, instants: Instants) -> tuple[Floats, Floats]:
    """The shared block's mean and information, from frames spread over the bone's movement."""
    bone, placed = track.bone, track.placed
    if len(placed) < 2:
        return follower.window.shared, follower.window.shared_information()
    rotations = track.poses[placed, :3, :3]
    turns = np.array([rotation_vector(rotation @ rotations[0].T) for rotation in rotations])
    travel = np.r_[0, np.cumsum(np.linalg.norm(np.diff(turns, axis=0), axis=1) + 0.01)]
    keys = np.unique(np.searchsorted(travel, np.linspace(0, travel[-1], KEY_FRAMES)).clip(max=len(placed) - 1))
    alike = (np.linalg.norm(turns[keys, None] - turns[keys], axis=2) < ASPECT_RAD).sum(axis=1)
    views, tried = [instants(placed[key]) for key in keys], []
    for kept, spreads_mm in SHAPE_STARTS[: 1 + bool(bone.mode_count)]:
        window = new_window(bone.mode_count, len(keys), follower.window.shared[:kept])
        fits = [Fit.at(track.poses[placed[key]], bone, seen, window) for key, seen in zip(keys, views, strict=True)]
        for fit, repeats in zip(fits, alike, strict=True):
            fit.outlines.shape_weight = 1 / repeats
        for spread_mm in spreads_mm:
            for fit in fits:
                fit.match(spread_mm)
            window.solve(2)
        tried.append(fits)
    window = max(tried, key=log_posterior)[0].window
    return window.shared, window.shared_information()


def _placed_again(
    track: Track, frame: int, shared: Floats, information: Floats, instants: Instants, crowded: bool
) -> Fit:
    """The finished shape in one frame, on that frame's evidence alone."""
    fit = Fit.at(track.poses[frame], track.bone, instants(frame), Window(shared, information, STATE_SIZE, 1))
    fit.outlines.shape_weight = 0.0
    if track.bone.mode_count:  # the shape has changed since the frame was followed
        finish(fit.refine(1.5))
    elif crowded:  # only so that the other bones can see its claims
        finish(fit.refine(1.0))
    return fit
