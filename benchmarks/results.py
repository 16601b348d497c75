"""The time and the disk space that each of `guidance track`'s outputs adds to a frame; a view map's time."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pydicom

from benchmarks.common import cost, main, median_ms, table
from guidance.exports.results import open_results
from guidance.messages import LoadPatient
from guidance.pipeline.offline import Step, steps
from guidance.pipeline.session import Session
from guidance.pipeline.warmup import warm_up
from guidance.planning.viewpoints import view_map
from guidance.records import Overlay
from simulators.coronary import scenario

FRAMES = 30
OUTPUTS = ("out", "table", "points", "report", "video", "capture")


def _write(output: str, tracked: Sequence[Step], folder: Path) -> None:
    with open_results(**{output: folder / output}, title="", runs=[folder / "run.dcm"], inputs=[]) as results:
        for step in tracked:
            results.add(step)


def _tracked(size_px: int, bits: int) -> tuple[list[Step], float]:
    """The anatomy and then the overlays, and the CPU ms that each took."""
    case = scenario(5, "occlusion", side="left", size_px=size_px, bits=bits, seconds=4.0)
    frames = list(case.frames())
    spent_s, _, tracked = cost(lambda: list(steps(Session(), [LoadPatient(case.ct), *frames])))
    return [tracked[0], *tracked[-FRAMES:]], 1000 * spent_s / len(frames)


def _longer(tracked: list[Step], times: int) -> list[Step]:
    """The same frames as that many runs."""
    return [
        tracked[0],
        *(replace(step, record={**step.record, "run": run}) for run in range(times) for step in tracked[1:]),
    ]


def _busier(tracked: list[Step], times: int) -> list[Step]:
    """With each line drawn that many times."""

    def record(overlay: Overlay) -> Overlay:
        return {**overlay, "views": [{**view, "branches": view["branches"] * times} for view in overlay["views"]]}

    return [tracked[0], *(replace(step, record=record(step.record)) for step in tracked[1:])]


def run(shared: Path | None, long: bool = False) -> None:
    warm_up()
    sizes = [(256, 8), (512, 8), (1024, 16), *[(2048, 16)] * long]
    inputs = {f"{size_px}², {bits} bits": _tracked(size_px, bits) for size_px, bits in sizes}
    usual, tracking_ms = inputs["512², 8 bits"]
    inputs["512², 10 times the lines"] = _busier(usual, 10), ""
    inputs["512², 20 times the frames"] = _longer(usual, 20), tracking_ms
    times, space, memory = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder, study = Path(scratch), pydicom.Dataset()
        study.SOPClassUID, study.StudyInstanceUID = pydicom.uid.XRayAngiographicImageStorage, "1.2.3"
        study.save_as(folder / "run.dcm", implicit_vr=True, little_endian=True)
        for output in OUTPUTS:
            _write(output, usual[:2], folder)  # imports its library
        for name, (tracked, tracking_ms) in inputs.items():
            costs, frames = [cost(_write, output, tracked, folder) for output in OUTPUTS], len(tracked) - 1
            times.append([name, *(1000 * each.cpu_s / frames for each in costs), tracking_ms])
            space.append([name, *((folder / output).stat().st_size / 1000 / frames for output in OUTPUTS)])
            memory.append([name, *(round(each.added_mb) for each in costs)])
    header = ["", *(f"`--{output}`" for output in OUTPUTS)]
    table("CPU ms for a frame", [*header, "tracking it"], times)
    table("kB for a frame", header, space)
    table("MB of memory added", header, memory)
    tree = scenario(5, side="left").ct
    longest = max(range(len(tree.branches)), key=lambda index: len(tree.branches[index].points_mm))
    rows = [[f"{to_mm} mm", median_ms(partial(view_map, tree, longest, 0, to_mm))] for to_mm in (20, 100)]
    table("A view map", ["stretch", "ms"], rows)


if __name__ == "__main__":
    main(run)
