"""How bone tracking grows with the images, the mesh and the run, offline and live, beside Canny edge detection."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from json import dumps
from pathlib import Path

import numpy as np
import tifffile
from skimage.feature import canny

from benchmarks.common import table
from benchmarks.service.peers import ZeroMqDisplay, ZeroMqSender
from benchmarks.service.processes import ZMQ, cpu_s, resident_mb, serving
from benchmarks.sweeps import command_cpu_s, cost, cpu_ms, main
from guidance.arrays import Floats
from guidance.bone.sequence import Track
from guidance.formats.meshes import write_mesh
from guidance.geometry.pose import invert, rigid, transform
from guidance.geometry.surface import Surface
from guidance.pipeline.bones.building import build_model
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.live import open_tracker
from guidance.pipeline.bones.outputs import Outputs
from guidance.pipeline.bones.trial import Trial
from simulators.bone.anatomy import distal_femur
from simulators.bone.scenes import Knee

KNEE = Knee(seed=23, period=30)


@dataclass(frozen=True)
class Job:
    size_px: int = 512
    frames: int = 30
    edge_mm: float | None = 4.0  # the longest in the known mesh; None for a model
    start: bool = True

    def write(self, folder: Path) -> tuple[Knee, dict[str, list[Path]]]:
        """The simulated knee, and its files by option."""
        knee = replace(KNEE, size_px=self.size_px, noise=KNEE.noise * self.size_px / 512)  # at one dose
        options = {"camera": [folder / "0.json", folder / "1.json"], "start": [folder / "start.txt"][: self.start]}
        for path, camera in zip(options["camera"], knee.cameras, strict=True):
            path.write_text(dumps({"size": [camera.columns, camera.rows], "projection": camera.projection.tolist()}))
        pose = knee.poses(0)["femur"]
        np.savetxt(folder / "start.txt", rigid(np.array([0.06, -0.05, 0.09]), np.full(3, 4.0), pose[:3, 3]) @ pose)
        if self.edge_mm is None:
            return knee, options | {"model": [folder / "femur.npz"]}
        write_mesh(folder / "femur.ply", knee.meshes["femur"].subdivided(self.edge_mm))
        return knee, options | {"mesh": [folder / "femur.ply"]}

    def cells(self) -> list[object]:
        shape = "model"
        if self.edge_mm:
            shape = f"{len(KNEE.meshes['femur'].subdivided(self.edge_mm).vertices_mm):,} vertices"
        return [f"{self.size_px}²", self.frames, shape + ("" if self.start else ", no start")]


OFFLINE = (Job(), Job(edge_mm=None), Job(256), Job(1024, 10), Job(edge_mm=0.8))
MORE_OFFLINE = (Job(1024), Job(2048), Job(frames=300), Job(frames=300, edge_mm=None), Job(edge_mm=0.3))
LIVE = (Job(frames=90),)
MORE_LIVE = (Job(frames=600, edge_mm=None), Job(frames=150, start=False), Job(1024, 90), Job(2048, 60))


def run(shared: Path | None, long: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for seed in range(1, 6):
            write_mesh(folder / "people" / f"{seed}.ply", distal_femur(seed))
        build_model([folder / "people"], folder / "femur.npz", report=len)
        open_tracker(BoneChoices.parse(Job().write(folder)[1]))  # loads the compiled kernels
        inputs = ("images", "frames", "shape")
        table(
            "A simulated knee in two views, from files to files",
            (*inputs, "CPU s", "ms a frame", "Canny, ms an image", "MB added", "command, CPU s", "error, mm"),
            [_offline(job, folder) for job in OFFLINE + MORE_OFFLINE * long],
        )
        table(
            "The same through `serve` over ZeroMQ, in CPU ms of the whole room for each frame",
            (*inputs, "frames to lock on", "median, tracking", "99th percentile", "worst", "peak MB", "error, mm"),
            [_live(job, folder) for job in LIVE + MORE_LIVE * long],
        )


def _offline(job: Job, folder: Path) -> list[object]:
    knee, options = job.write(folder)
    runs = [folder / "0.tif", folder / "1.tif"]
    with ExitStack() as stack:
        files = [stack.enter_context(tifffile.TiffWriter(path)) for path in runs]
        for frame in knee.frames(job.frames):
            files[frame.view].write(frame.pixels, contiguous=True)

    def track() -> Track:
        trial = Trial(BoneChoices.parse(options), runs, report=len)
        tracked = trial.track()
        with ExitStack() as outputs:
            Outputs(trial, folder / "out").stage(tracked, outputs)
        return tracked.tracks[0]

    spent_s, added_mb, found = cost(track)
    command_s: object = ""
    if job in OFFLINE[:2]:
        views = [word for view in zip(options["camera"], runs, strict=True) for word in ("--view", *view)]
        command_s = command_cpu_s("bone", "track", *views, *_words(options, "camera"), "--out", folder / "out")
    error_mm = _error_mm(knee, Surface(found.bone.mesh), list(enumerate(found.poses)))
    canny_ms = min(cpu_ms(canny, frame.pixels, 3) for _ in range(2))
    return [*job.cells(), spent_s, 1000 * spent_s / job.frames, canny_ms, added_mb, command_s, error_mm]


def _live(job: Job, folder: Path) -> list[object]:
    """Each instant is sent when the last one's overlay has come, so none is dropped."""
    knee, options = job.write(folder)
    clock_s, poses = [], []
    with (
        serving(*_words(options), "--source", ZMQ, "--publish", ZMQ) as room,
        ZeroMqDisplay(room.published[0]) as display,
        ZeroMqSender(room.sources[0]) as sender,
    ):
        clock_s.append(cpu_s(room.process.pid))
        for frame in knee.frames(job.frames):
            sender.send(sender.pack(frame))
            if frame.view:
                bones = display.overlay(frame.index)[1].get("bones") or []
                poses += [(frame.index, np.array(bone["world_from_bone"])) for bone in bones]
                clock_s.append(cpu_s(room.process.pid))
        peak_mb = resident_mb(room.process.pid, "VmHWM")
    times_ms, locked = 1000 * np.diff(clock_s), poses[0][0]
    # The records do not hold a learnt surface, so only a known shape's error can be measured here.
    error_mm = _error_mm(knee, Surface(knee.meshes["femur"]), poses) if job.edge_mm else ""
    spread_ms = np.median(times_ms[locked + 1 :]), np.percentile(times_ms, 99), times_ms.max()
    return [*job.cells(), locked, *spread_ms, peak_mb, error_mm]


def _words(options: dict[str, list[Path]], without: str = "") -> list[object]:
    return [
        word for name, paths in options.items() if name != without for path in paths for word in (f"--{name}", path)
    ]


def _error_mm(knee: Knee, surface: Surface, poses: Sequence[tuple[int, Floats]]) -> float:
    """The median over frames of the RMS distance from the true surface near the joint."""
    points = knee.meshes["femur"].vertices_mm[::10]
    points = points[points[:, 2] < 85]
    gaps = [surface.distance_mm(transform(invert(pose) @ knee.poses(frame)["femur"], points)) for frame, pose in poses]
    return float(np.median(np.sqrt(np.mean(np.square(gaps), axis=1))))


if __name__ == "__main__":
    main(run)
