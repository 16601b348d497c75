"""Work on files and arrays: `batch`, each output of `track`, and `guidance.register`."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pydicom

import guidance
from benchmarks.common import command_cost, cost, cpu_ms, main, table
from guidance.exports.results import open_results
from guidance.geometry.curves import sample
from guidance.geometry.pose import best_fit, rotation_vector
from guidance.messages import LoadPatient
from guidance.pipeline.offline import Step, steps
from guidance.pipeline.session import Session
from guidance.pipeline.warmup import warm_up
from guidance.records import Overlay
from simulators.coronary import scenario
from simulators.coronary.files import write_study

KINDS = ("plain", "fade", "occlusion", "pan")
OUTPUTS = ("out", "table", "points", "report", "video", "capture")
FRAMES = 30


def batch() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for seed, kind in enumerate(KINDS):
            write_study(scenario(seed, kind), root / "first" / kind)
            for copy in range(10):
                shutil.copytree(root / "first" / kind, root / "archive" / f"{copy}-{kind}", copy_function=os.link)
        command_cost("batch", root / "first", "--out", root / "compiled", "--workers", 1)
        rows = []
        for workers in (1, 2):
            start_s, out = time.perf_counter(), root / f"out-{workers}"
            command_cost("batch", root / "archive", "--out", out, "--workers", workers)
            frames = sum(study["frames"] for study in json.loads((out / "summary.json").read_text())["studies"])
            rows.append((workers, frames / (time.perf_counter() - start_s)))
    table("`batch` on 40 simulated studies of 512², start-up included", ["workers", "frames a second"], rows)


def outputs() -> None:
    warm_up()
    usual, rows = _tracked(512, 8), []
    inputs = {
        "512², 8 bits": usual,
        "1024², 16 bits": _tracked(1024, 16),
        "512², ten times the lines": _busier(usual, 10),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder, study = Path(scratch), pydicom.Dataset()
        study.SOPClassUID, study.StudyInstanceUID = pydicom.uid.XRayAngiographicImageStorage, "1.2.3"
        study.save_as(folder / "run.dcm", implicit_vr=True, little_endian=True)
        for output in OUTPUTS:
            _write(output, usual[:2], folder)  # imports its library
        for name, tracked in inputs.items():
            spent_ms = {output: cpu_ms(_write, output, tracked, folder) / FRAMES for output in OUTPUTS}
            size_kb = {output: (folder / output).stat().st_size / 1000 / FRAMES for output in OUTPUTS}
            rows.append([name, *(f"{spent_ms[output]:.2g}, {size_kb[output]:.3g}" for output in OUTPUTS)])
    table("CPU ms and kB for a frame", ["frames", *(f"`--{output}`" for output in OUTPUTS)], rows)


def _write(output: str, tracked: Sequence[Step], folder: Path) -> None:
    with open_results(**{output: folder / output}, title="", runs=[folder / "run.dcm"], inputs=[]) as results:
        for step in tracked:
            results.add(step)


def _tracked(size_px: int, bits: int) -> list[Step]:
    """The anatomy, and then the last overlays."""
    case = scenario(5, "occlusion", side="left", size_px=size_px, bits=bits, seconds=4.0)
    tracked = list(steps(Session(), [LoadPatient(case.ct), *case.frames()]))
    return [tracked[0], *tracked[-FRAMES:]]


def _busier(tracked: list[Step], times: int) -> list[Step]:
    """With each line drawn that many times."""

    def record(overlay: Overlay) -> Overlay:
        return {**overlay, "views": [{**view, "branches": view["branches"] * times} for view in overlay["views"]]}

    return [tracked[0], *(replace(step, record=record(step.record)) for step in tracked[1:])]


def register_pose() -> None:
    header = ["views", "turn, degrees", "shift, mm", "shape without the shift, mm RMS"]
    table("The pose in filled frames: the median run, and the worst", header, map(_pose, ("plain", "biplane")))


def _pose(kind: str) -> list[str]:
    figures = []
    for seed in range(8):
        made = guidance.simulate(kind=kind, seed=seed, seconds=2.6)
        result, errors = guidance.register(made.frames, made.tree, made.geometry), []
        for frame in range(25, len(made.times_s)):
            if (found := np.isfinite(result.points_mm[frame, :, 0])).any():
                true_mm = made.points_mm[frame, found]
                turn = best_fit(made.tree.points_mm[found], true_mm)[:3, :3] @ result.isocentre_from_ct[frame, :3, :3].T
                off_mm = result.points_mm[frame, found] - true_mm
                turn_deg, shift_mm = np.linalg.norm([np.degrees(rotation_vector(turn)), off_mm.mean(axis=0)], axis=1)
                errors.append([turn_deg, shift_mm, np.sqrt(off_mm.var(axis=0).sum())])
        figures.append(np.median(errors, axis=0))
    return [kind, *(f"{np.median(each):.2g}, {each.max():.2g}" for each in np.transpose(figures))]


def register_cost() -> None:
    simulate = partial(guidance.simulate, side="left", seconds=4)
    usual, rows = simulate(), []
    lines = [sample(line, np.linspace(0, len(line) - 1, 10 * len(line))) for line in usual.tree.lines_mm]
    guidance.register(usual.frames[:20], usual.tree, usual.geometry, smooth=True)
    for name, made, tree in (
        ("60 frames of 512²", usual, None),
        ("ten times the points", usual, guidance.Tree.from_lines(lines)),
        ("600 frames", simulate(seconds=40), None),
        ("1620²", simulate(size_px=1620), None),
    ):
        register = partial(guidance.register, made.frames, tree or made.tree, made.geometry)
        rows.append([name, *cost(register)[:2], *cost(partial(register, smooth=True))[:2]])
    table("`register`", ["size", "causal, CPU s", "MB added", "smoothed, CPU s", "MB added"], rows)


if __name__ == "__main__":
    main(batch, outputs, register_pose, register_cost)
