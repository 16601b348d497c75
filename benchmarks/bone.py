"""Bone tracking's accuracy on the bone cases, and its time beside Canny edge detection. It needs SHARED."""

import gc
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage.feature import canny

from benchmarks.common import cost, cpu_ms, main, table
from guidance.pipeline.bones.building import build_model
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.live import open_tracker
from guidance.pipeline.bones.outputs import Outputs
from guidance.pipeline.bones.trial import Tracked, Trial

USUAL_CASES = ("00", "01", "09")  # without --long: a still knee, a moving one, and the real implant
SCORES = ("case", "surface_mm", "translation_mm", "rotation_deg", "converged", "misleading")


def run(shared: Path | None, long: bool = False) -> None:
    if not shared:
        print("\nAccuracy on bones was not measured: it needs the folder of cases.")
        return
    found = sorted((shared / "cases/bone").glob("*/case.json"))
    cases = {path.parent: json.loads(path.read_text()) for path in found if long or path.parent.name[:2] in USUAL_CASES}
    with tempfile.TemporaryDirectory() as folder:
        scratch, builds, times = Path(folder), [], []
        for part in sorted({facts["part"] for facts in cases.values() if facts["kind"] != "real-implant"}):
            meshes = sorted((shared / "data/bone/training" / part).iterdir())
            builds.append([part, len(meshes), cost(build_model, meshes, scratch / f"{part}.npz", None, len).cpu_s])
        table("Building a model", ("part", "meshes", "CPU s"), builds)

        for case, facts in cases.items():
            shapes = {"model": scratch / f"{facts['part']}.npz"} if facts["kind"] != "real-implant" else {}
            shapes |= {"mesh": case / "bone.ply"} if (case / "bone.ply").exists() else {}
            views = {"camera": sorted(case.glob("camera-*.json")), "start": list(case.glob("start.txt"))}
            for option, path in shapes.items():
                choices = BoneChoices.parse({option: path, **views})
                times.append([f"{case.name}, --{option}", *_times(case, choices, scratch / option / case.name)])
        header = (
            "input",
            "Canny, ms",
            "whole job, s",
            "in units",
            "live, ms a frame",
            "in units",
            "worst, ms",
            "found in",
        )
        table("CPU time, from the files to the poses", header, times)

        for option in ("model", "mesh"):
            scorer = [sys.executable, shared / "tools/score_bone.py", shared / "cases/bone", scratch / option, "--json"]
            scores = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)["cases"]
            scores = [score for score in scores if (scratch / option / score["case"]).exists()]
            table(f"Accuracy with --{option}", SCORES, [[score.get(name, "") for name in SCORES] for score in scores])


def _times(case: Path, choices: BoneChoices, out: Path) -> list[object]:
    def track() -> tuple[Trial, Tracked]:
        trial = Trial(choices, [case / "a", case / "b"], report=len)
        return trial, trial.track()

    tracker = open_tracker(choices, len)  # which also loads the compiled kernels
    whole_s, _, (trial, tracked) = cost(track)
    with ExitStack() as files:
        Outputs(trial, out).stage(tracked, files)
    instants = [step.views for step in trial.steps(tracked) if step.views]
    unit_ms = min(cpu_ms(canny, instants[0][0].pixels, 3) for _ in range(3))
    times: list[object] = [unit_ms, whole_s, 1000 * whole_s / unit_ms]
    if len(instants) == 1:
        return [*times, "", "", "", ""]
    there_and_back = [*instants, *instants[-2:0:-1]] * 2
    frames = [[replace(view, index=index) for view in views] for index, views in enumerate(there_and_back)]
    states = []
    gc.freeze()  # as a room does
    live_ms = [cpu_ms(lambda views: states.append(tracker.track(views)["state"]), views) for views in frames]
    usual_ms = float(np.median(live_ms[-10:]))  # long after the search
    return [*times, usual_ms, usual_ms / unit_ms, max(live_ms), states.index("tracking")]


if __name__ == "__main__":
    main(run)
