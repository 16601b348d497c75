"""Bone tracking's time beside Canny edge detection, and with SHARED its accuracy on the bone cases."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from skimage.feature import canny

from benchmarks.common import main, median_ms, table
from guidance.bone.outlines import View
from guidance.bone.sequence import track_sequence
from guidance.bone.shape import Bone
from guidance.bone.tracker import BoneTracker
from guidance.bone.training import train
from guidance.geometry.correspondence import correspond
from guidance.messages import Frame
from guidance.pipeline.bones.building import build_model
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.live import open_tracker, warm_up
from guidance.pipeline.bones.outputs import Outputs
from guidance.pipeline.bones.trial import Trial
from guidance.pipeline.threads import one_thread
from simulators.bone.anatomy import distal_femur
from simulators.bone.scenes import Knee

TIMES = ("input", "Canny ms", "whole job s", "in units", "units a frame, offline", "live ms a frame", "in units")


def run(shared: Path | None) -> None:
    with one_thread(), tempfile.TemporaryDirectory() as scratch:
        if shared:
            _cases(shared, Path(scratch))
        else:
            _simulated()


def _seconds(work: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    work()
    return time.perf_counter() - start_s


def _live_ms(tracker: BoneTracker, instants: list[tuple[Frame, ...]]) -> float:
    """The median over the frames that are tracked, leaving out the search."""
    states: list[str] = []
    times = [_seconds(lambda views=views: states.append(tracker.track(views)["state"])) for views in instants]
    return 1000 * float(np.median(times[states.index("tracking") + 1 :]))


def _row(name: str, unit_ms: float, whole_s: float, frames: int, live_ms: float | None) -> list[object]:
    units = 1000 * whole_s / unit_ms
    return [name, unit_ms, whole_s, units, *([units / frames, live_ms, live_ms / unit_ms] if live_ms else ["-"] * 3)]


def _simulated() -> None:
    found = correspond([distal_femur(seed) for seed in range(1, 7)])
    model, knee, rows = Bone.modelled("femur", train(found.shapes_mm, found.faces), found.faces), Knee(seed=9), []
    frames, centre = list(knee.frames(30)), np.zeros(3)
    instants = list(zip(frames[::2], frames[1::2], strict=True))
    unit_ms, starts = median_ms(lambda: canny(frames[0].pixels, sigma=3)), list(knee.poses(0).values())
    known = [Bone.known(name, mesh) for name, mesh in knee.meshes.items()]
    warm_up([model, *known])

    def views(frame: int) -> list[View]:
        return [
            View.of(view.pixels, camera, centre) for view, camera in zip(instants[frame], knee.cameras, strict=True)
        ]

    for name, bones in (("model", [model]), ("known femur", known[:1]), ("known femur and tibia", known)):
        own = starts[: len(bones)]
        whole_s = _seconds(lambda bones=bones, own=own: track_sequence(bones, own, views, len(instants), centre))
        rows.append(_row(name, unit_ms, whole_s, len(instants), _live_ms(BoneTracker(bones, own), instants)))
    table("A simulated knee: 30 frames in two views of 512²", TIMES, rows)


def _cases(shared: Path, scratch: Path) -> None:
    builds = []
    for folder in sorted((shared / "data/bone/training").iterdir()):
        seconds = _seconds(
            lambda folder=folder: build_model([folder], scratch / f"{folder.name}.npz", report=lambda note: None)
        )
        builds.append([folder.name, len(list(folder.iterdir())), seconds])
    table("Building a model", ("part", "meshes", "seconds"), builds)

    rows = []
    for case in sorted(path.parent for path in (shared / "cases/bone").glob("*/case.json")):
        facts = json.loads((case / "case.json").read_text())
        shapes = {"model": scratch / f"{facts['part']}.npz"} if facts["kind"] != "real-implant" else {}
        shapes |= {"mesh": case / "bone.ply"} if (case / "bone.ply").exists() else {}
        for option, path in shapes.items():
            values = {option: path, "camera": sorted(case.glob("camera-*.json")), "start": list(case.glob("start.txt"))}
            rows.append(_case(case, BoneChoices.parse(values), scratch / option / case.name))
    table("Time, from the files to the poses", TIMES, rows)

    for option in ("model", "mesh"):
        scorer = [sys.executable, shared / "tools/score_bone.py", shared / "cases/bone", scratch / option, "--json"]
        scores = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)["cases"]
        columns = ("case", "surface_mm", "translation_mm", "rotation_deg", "converged", "misleading")
        rows = [
            [score.get(column, "-") for column in columns]
            for score in scores
            if (scratch / option / score["case"]).exists()
        ]
        table(f"Accuracy with --{option}", columns, rows)


def _case(case: Path, choices: BoneChoices, out: Path) -> list[object]:
    tracker = open_tracker(choices)  # which also loads the compiled kernels
    start_s = time.perf_counter()
    trial = Trial(choices, [case / "a", case / "b"], report=lambda note: None)
    tracked = trial.track()
    whole_s = time.perf_counter() - start_s
    with ExitStack() as files:
        Outputs(trial, out).stage(tracked, files)
    instants = [step.views for step in trial.steps(tracked) if step.views]
    pixels = next(trial.runs[0].frames()).pixels
    live_ms = _live_ms(tracker, instants) if len(instants) > 1 else None
    name = f"{case.name}, {'known' if choices.mesh else 'model'}"
    return _row(name, median_ms(lambda: canny(pixels, sigma=3)), whole_s, len(instants), live_ms)


if __name__ == "__main__":
    main(run)
