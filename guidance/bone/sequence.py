"""A whole recording: follow the bones, fit one shape to many frames at once, place it again in each, and smooth."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from guidance.arrays import Floats
from guidance.bone.drawing import Drawing, draw
from guidance.bone.fitting import EVIDENCE_WEIGHT, fresh_start
from guidance.bone.following import ASPECT_RAD, UNPLACED, Follower, settle_together
from guidance.bone.locating import Locator
from guidance.bone.outlines import STATE_SIZE, Outlines, View, shared_prior
from guidance.bone.reliability import Verdict, error_sd_mm, judge
from guidance.bone.shape import Bone
from guidance.bone.smoothing import smooth
from guidance.estimation.window import Window
from guidance.geometry.pose import compose, rotation_vector
from guidance.work import finish

SHAKES = 24
KEY_FRAMES = 12
Instants = Callable[[int], Sequence[View]]


@dataclass(eq=False)
class Track:
    """One bone through a recording."""

    bone: Bone  # once finished, with the shape that was found as its mean
    poses: Floats  # (frames, 4, 4) world_from_bone; where it is lost, the nearest good one
    verdicts: list[Verdict]
    drawings: list[list[Drawing]]  # by frame and view; none where it is withdrawn
    error95_mm: Floats = field(default_factory=lambda: np.zeros(0))  # for each vertex, in the most reliable frame
    best_reliability: float = -1.0

    @property
    def reliabilities(self) -> Floats:
        return np.array([verdict.reliability for verdict in self.verdicts])

    @property
    def placed(self) -> list[int]:
        return [frame for frame, verdict in enumerate(self.verdicts) if not verdict.lost]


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
    followers = [Follower(Locator(bone), start, SHAKES) for bone, start in zip(bones, starts, strict=True)]
    tracks = [Track(bone, np.zeros((count, 4, 4)), [UNPLACED] * count, [[]] * count) for bone in bones]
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
        placings = {
            index: _Placing(tracks[index], frame, *shapes[index], instants(frame), len(present) > 1)
            for index in present
        }
        for index, placing in placings.items():
            rivals = [other.outlines for other in placings.values() if other is not placing]
            information[index, frame] = placing.settle(rivals, followers[index])
        progress()

    for track, (shared, shape_information), own in zip(tracks, shapes, information, strict=True):
        for run in _runs(track, lost=False):
            track.poses[run] = smooth(track.bone, track.poses[run], own[run])
        if len(placed := np.array(track.placed)):
            track.poses[:] = track.poses[
                placed[np.rint(np.interp(range(count), placed, range(len(placed)))).astype(int)]
            ]
        track.bone = track.bone.given(shared, np.linalg.inv(shape_information))
    return tracks


def _step(
    followers: Sequence[Follower], tracks: Sequence[Track], instants: Instants, frame: int, near_mm: Floats
) -> None:
    views = instants(frame)
    for follower in followers:
        finish(follower.advance(views, near_mm))
    settle_together(followers, views)
    for follower, track in zip(followers, tracks, strict=True):
        pose = follower.world_from_bone
        track.poses[frame] = compose(np.eye(3), near_mm) if pose is None else pose
        track.verdicts[frame] = follower.verdict


def _runs(track: Track, lost: bool) -> Iterator[list[int]]:
    runs = groupby(range(len(track.verdicts)), key=lambda frame: track.verdicts[frame].lost)
    return iter([list(frames) for is_lost, frames in runs if is_lost == lost])


def _fill_backwards(forwards: Follower, track: Track, instants: Instants, near_mm: Floats) -> None:
    """A bone is followed back into each gap from its far side, where it was found again."""
    for gap in _runs(track, lost=True):
        if (after := gap[-1] + 1) < len(track.verdicts):
            follower = Follower(forwards.locator, None, 0)
            follower.resume(
                track.bone, forwards.window.shared, forwards.window.shared_information(), track.poses[after]
            )
            for frame in reversed(gap):
                _step([follower], [track], instants, frame, near_mm)
                if not follower.placed:
                    break


def _fit_shape(follower: Follower, track: Track, instants: Instants) -> tuple[Floats, Floats]:
    """The shared block's mean and information, from frames spread over the bone's movement.

    The first frame alone may have matched a wrong edge, so the fit is also started afresh from a shrunken shape.
    """
    bone, placed = track.bone, track.placed
    if len(placed) < 2:
        return follower.window.shared, follower.window.shared_information()
    turns = np.array(
        [rotation_vector(track.poses[frame, :3, :3] @ track.poses[placed[0], :3, :3].T) for frame in placed]
    )
    travel = np.r_[0, np.cumsum(np.linalg.norm(np.diff(turns, axis=0), axis=1) + 0.01)]
    keys = np.unique(np.searchsorted(travel, np.linspace(0, travel[-1], KEY_FRAMES)).clip(max=len(placed) - 1))
    alike = (np.linalg.norm(turns[keys, None] - turns[keys], axis=2) < ASPECT_RAD).sum(axis=1)
    views, fits = [instants(placed[key]) for key in keys], []
    for kept, spreads_mm in ((1.0, (1.5, 1, 0.7)), (0.0, (4, 3, 2, 1.5, 1, 0.7, 0.7)))[: 1 + bool(bone.mode_count)]:
        window, frames = Window(*shared_prior(bone), STATE_SIZE, len(keys)), []
        window.shared[: bone.mode_count] = follower.window.shared[: bone.mode_count]
        window.shared[1 : bone.mode_count] *= kept
        for key, repeats in zip(keys, alike, strict=True):
            frames.append(outlines := Outlines(bone, track.poses[placed[key], :3, :3]))
            outlines.shape_weight = 1 / repeats
            window.push(fresh_start(outlines.state(track.poses[placed[key]]))).measurements.append(outlines)
        for spread_mm in spreads_mm:
            for outlines, seen, slot in zip(frames, views, window.slots, strict=True):
                outlines.match(seen, window.shared, slot.state, spread_mm)
            window.solve(2)
        evidence, shape = (
            sum(outlines.evidence * outlines.shape_weight for outlines in frames),
            window.shared[: bone.mode_count],
        )
        fits.append((EVIDENCE_WEIGHT * evidence - shape @ shape / 2, window))
    window = max(fits, key=lambda scored: scored[0])[1]
    return window.shared, window.shared_information()


class _Placing:
    """The finished shape in one frame, on that frame's evidence alone."""

    def __init__(
        self, track: Track, frame: int, shared: Floats, information: Floats, views: Sequence[View], crowded: bool
    ) -> None:
        self._track, self._frame, self._views = track, frame, views
        self._window = window = Window(shared, information, STATE_SIZE, 1)
        self.outlines = Outlines(track.bone, track.poses[frame, :3, :3])
        self.outlines.shape_weight = 0.0
        window.push(fresh_start(self.outlines.state(track.poses[frame]))).measurements.append(self.outlines)
        if track.bone.mode_count:  # the shape has changed since the frame was followed
            self._match(1.5, ())
        elif crowded:  # only so that the other bones can see its claims
            self._match(1.0, ())

    def settle(self, rivals: Sequence[Outlines], follower: Follower) -> Floats:
        """Writes the frame into the track. Returns the information on its pose, were the shape exact."""
        track, frame, outlines, window = self._track, self._frame, self.outlines, self._window
        self._match(0.7, rivals)
        state, covariance = window.newest, window.covariance()
        track.poses[frame] = outlines.pose(state)
        track.verdicts[frame] = verdict = judge(
            outlines, window, covariance, self._views, follower.doubt, follower.proven
        )
        if verdict.drawn:
            track.drawings[frame] = draw(outlines, state, covariance, self._views)
        if verdict.reliability > track.best_reliability + 1e-4:
            track.best_reliability = verdict.reliability
            track.error95_mm = 1.96 * error_sd_mm(outlines, state, covariance, np.arange(len(track.bone.residual_mm)))
        return outlines.pose_information

    def _match(self, spread_mm: float, rivals: Sequence[Outlines]) -> None:
        self.outlines.match(self._views, self._window.shared, self._window.newest, spread_mm, rivals)
        self._window.solve()
