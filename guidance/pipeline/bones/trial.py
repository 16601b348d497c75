"""A recorded trial: its views are read once, and then tracked with the whole recording in hand."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from pathlib import Path

from guidance.bone.drawing import Placed, anatomy_of, estimate_of
from guidance.bone.outlines import View
from guidance.bone.rig import aim
from guidance.bone.sequence import Track, track_sequence
from guidance.bone.state import MOST_VIEWS
from guidance.errors import Refusal
from guidance.formats.reading import Report, log_note
from guidance.formats.runs import open_run
from guidance.imaging.edges import edges_bytes
from guidance.messages import Frame
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.loading import Setup
from guidance.pipeline.bones.spool import Spool
from guidance.pipeline.offline import Step
from guidance.pipeline.threads import one_thread
from guidance.records import VALID_FOR_S, Overlay

EDGE_CACHE_BYTES = 200 << 20


@dataclass(frozen=True, eq=False)
class Tracked:
    tracks: list[Track]
    frame_ms: float  # all the time taken, shared among the frames


class Trial:
    """`frames` holds a run for each of the choices' cameras. What can be refused is refused on opening."""

    def __init__(
        self, choices: BoneChoices, frames: Sequence[Path], fps: float | None = None, report: Report = log_note
    ) -> None:
        if not 0 < len(frames) == len(choices.camera) <= MOST_VIEWS:
            raise Refusal(f"give from 1 to {MOST_VIEWS} views, each as --view CAMERA FRAMES")
        self.choices, self._report = choices, report
        self._notes: list[str] = []  # kept until nothing more can be refused, since a refusal is one line
        self.runs = [open_run(path, fps) for path in frames]
        self.setup = setup = Setup.read(choices, self._notes.append, [(r.columns, r.rows) for r in self.runs])
        for run, path, found in zip(self.runs, choices.camera, setup.calibrations, strict=True):
            if len(run) != len(self):
                raise Refusal(f"{run.path}: it has {len(run)} frames, and {self.runs[0].path} has {len(self)}")
            if (run.rows, run.columns) != (found.camera.rows, found.camera.columns):
                size = f"{found.camera.columns} by {found.camera.rows}"
                raise Refusal(f"{run.path}: its frames are {run.columns} by {run.rows}, and {path} is for {size}")
            if len(set(run.geometries)) > 1:
                raise Refusal(f"{run.path}: the C-arm or the table moves during it, and a view has one camera")
        for run, other in combinations(self.runs, 2):
            # A view with no timing of its own takes the other's.
            if (run.stated_times_s is None) == (other.stated_times_s is None) and not run.keeps_time_with(other):
                raise Refusal(f"{other.path}: its frames are not at the same times as those of {run.path}")
        for note in dict.fromkeys(note for run in self.runs for note in run.notes):
            self._notes.append(f"{self.runs[0].path}: {note}")
        for bone, keys in zip(setup.bones, setup.keys, strict=True):
            if keys and min(keys) >= len(self):
                raise Refusal(
                    f"{bone.name}: its first --start pose is for frame {min(keys)}, of only {len(self)} frames"
                )
            if keys and max(keys) >= len(self):
                self._notes.append(
                    f"{bone.name}: its --start runs past the {len(self)} frames; row 1 is the first frame"
                )
        cameras = [found.camera for found in setup.calibrations]
        self._cameras, self._near_mm = aim(cameras, [str(path) for path in choices.camera], setup.bones, setup.starts)
        self._pixels = [
            Spool(setup.corrected(view, frame.pixels) for frame in run.frames()) for view, run in enumerate(self.runs)
        ]

    def __len__(self) -> int:
        return len(self.runs[0])

    def track(self, progress: Callable[[], object] = lambda: None) -> Tracked:
        """`progress` is called twice for each frame."""
        for note in self._notes:
            self._report(note)
        instant_bytes = sum(
            edges_bytes(camera.rows, camera.columns, abs(float(camera.pixel_mm(self._near_mm))))
            for camera in self._cameras
        )

        @lru_cache(max(EDGE_CACHE_BYTES // instant_bytes, 2))
        def instant(frame: int) -> list[View]:
            views = zip(self._pixels, self._cameras, strict=True)
            return [View.of(pixels[frame], camera, self._near_mm) for pixels, camera in views]

        start_s = time.perf_counter()
        with one_thread():
            tracks = track_sequence(
                self.setup.bones, self.setup.starts, instant, len(self), self._near_mm, progress, self.setup.keys
            )
        for named, track in zip(self.choices.bones, tracks, strict=True):
            if not track.placed:
                self._report(f"{named.path}: it was not found ({track.verdicts[0].reason}); its poses are a guess")
            elif track.bone.is_mirrored:
                self._report(f"{named.path}: the images show the other side, so it was mirrored in x")
        return Tracked(tracks, 1000 * (time.perf_counter() - start_s) / len(self))

    def steps(self, tracked: Tracked) -> Iterator[Step]:
        """The anatomy, and then an overlay for each frame."""
        anatomy = anatomy_of([track.bone for track in tracked.tracks])
        found = any(any(track.drawings) for track in tracked.tracks)
        yield Step(anatomy)
        for frame, time_s in enumerate(self.runs[0].times_s.tolist()):
            views = tuple(
                Frame(frame, time_s, pixels[frame], run.geometry, view, len(self.runs))
                for view, (pixels, run) in enumerate(zip(self._pixels, self.runs, strict=True))
            )
            placed = [Placed(t.bone.name, t.poses[frame], t.verdicts[frame], t.drawings[frame]) for t in tracked.tracks]
            overlay: Overlay = {
                "type": "overlay",
                "anatomy": anatomy["id"],
                "run": 0,
                "frame": frame,
                "time_s": time_s,
                "valid_for_s": VALID_FOR_S,
                "live": True,
                **estimate_of(placed, views, found),
            }
            yield Step(overlay, views, tracked.frame_ms)
