"""The time and the disk space that each of `guidance track`'s outputs adds to a frame; a view map's time."""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pydicom

from benchmarks.common import main, median_ms, table
from guidance.coronary.viewpoints import view_map
from guidance.display.packet import pack
from guidance.display.results import open_results
from guidance.messages import LoadPatient
from guidance.pipeline.offline import Step, steps
from guidance.pipeline.session import Session
from guidance.pipeline.threads import one_thread
from guidance.pipeline.warmup import warm_up
from simulators.coronary import scenario

SIZES_PX = (512, 1024)
OUTPUTS = ("out", "table", "points", "report", "video", "capture")


def _cpu_ms(work: Callable[[], object]) -> float:
    """Of every thread, since the video encoder has several."""
    start_s = time.process_time()
    work()
    return 1000 * (time.process_time() - start_s)


def _write(output: str, tracked: Sequence[Step], folder: Path) -> None:
    with open_results(**{output: folder / output}, title="", runs=[folder / "run.dcm"], inputs=[]) as results:
        for step in tracked:
            results.add(step)


def _costs(size_px: int, folder: Path) -> dict[str, tuple[float, float | str]]:
    case = scenario(5, "occlusion", side="left", size_px=size_px, seconds=4.0)
    frames = list(case.frames())
    tracked: list[Step] = []
    tracking_ms = _cpu_ms(lambda: tracked.extend(steps(Session(), [LoadPatient(case.ct), *frames])))
    costs: dict[str, tuple[float, float | str]] = {"tracking itself": (tracking_ms / len(frames), "")}
    with one_thread():
        for output in OUTPUTS:
            _write(output, tracked[:2], folder)  # imports its library
            spent_ms = _cpu_ms(partial(_write, output, tracked, folder))
            costs[f"`--{output}`"] = spent_ms / len(frames), (folder / output).stat().st_size / 1000 / len(frames)
        anatomy, last = tracked[0].record, tracked[-1]
        assert anatomy["type"] == "anatomy" and last.record["type"] == "overlay"
        packing = partial(pack, last.record, last.views, anatomy)
        costs["encoding for the live page"] = median_ms(packing, 20), len(packing()) / 1000
    return costs


def run(shared: Path | None) -> None:
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        study = pydicom.Dataset()
        study.SOPClassUID, study.StudyInstanceUID = pydicom.uid.XRayAngiographicImageStorage, "1.2.3"
        study.save_as(Path(folder, "run.dcm"), implicit_vr=True, little_endian=True)
        costs = [_costs(size_px, Path(folder)) for size_px in SIZES_PX]
    table(
        "The cost of a frame",
        ["", *(f"{unit} at {size_px}²" for size_px in SIZES_PX for unit in ("CPU ms", "kB"))],
        [[name, *(figure for own in costs for figure in own[name])] for name in costs[0]],
    )
    tree = scenario(5, side="left").ct
    longest = max(range(len(tree.branches)), key=lambda index: len(tree.branches[index].points_mm))
    with one_thread():
        rows = [[f"{to_mm} mm", median_ms(partial(view_map, tree, longest, 0, to_mm))] for to_mm in (20, 100)]
    table("A view map", ["stretch", "ms"], rows)


if __name__ == "__main__":
    main(run)
