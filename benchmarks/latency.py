"""From sending a frame to receiving its overlay, over each protocol, beside scikit-image's frangi on that frame."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from skimage.filters import frangi

from benchmarks.common import main, table
from benchmarks.gate import messages
from benchmarks.scoring import overgrown
from benchmarks.service.peers import display_of, time_run
from benchmarks.service.processes import IGTL, ZMQ, Mosquitto, cpu_s, resident_mb, serving, standing_in
from guidance.formats.centrelines import write_centrelines
from guidance.messages import Frame
from simulators.coronary import scenario

PAUSE_S = 0.025  # between an overlay and the next frame, about as at 30 frames a second
SEED = 31
SIZES = ((512, 8, 7.0), (1024, 16, 3.0), (256, 8, 3.0), (2048, 16, 2.0))  # pixels, bits, seconds


@dataclass
class Case:
    name: str
    patient: Path | None
    runs: list[list[Frame]]

    def __post_init__(self) -> None:
        times_ms, frames = [], self.runs[0]
        for frame in frames[-5:] if frames[0].pixels.size <= 512**2 else frames[-1:]:
            start_s = time.perf_counter()
            frangi(frame.pixels, sigmas=(2, 4, 8))
            times_ms.append(1000 * (time.perf_counter() - start_s))
        self.frangi_ms = float(np.median(times_ms))


def cases(folder: Path, shared: Path | None) -> list[Case]:
    found = []
    for size_px, bits, seconds in SIZES:
        made = scenario(SEED, size_px=size_px, bits=bits, seconds=seconds)
        write_centrelines(made.ct, folder / "ct.vtp")
        found.append(Case(f"{size_px}², {bits} bits", folder / "ct.vtp", [list(made.frames())]))
    plain = found[0].runs
    write_centrelines(overgrown(made.ct), folder / "large.vtp")
    found.append(Case("512², 8 bits, a tree ten times the size", folder / "large.vtp", plain))
    found.append(Case("512², 8 bits, no CT", None, plain))
    for kind, name in (("fade", "fading to fluoroscopy"), ("biplane", "biplane")):
        made = scenario(SEED, kind)
        write_centrelines(made.ct, folder / f"{kind}.vtp")
        found.append(Case(f"512², 8 bits, {name}", folder / f"{kind}.vtp", [list(made.frames())]))
    if shared:
        study = shared / "data/coronary/study"
        views = [path.with_suffix("") for path in sorted(study.glob("*.mp4")) if "RCA" not in path.name]
        played = (messages(view.with_suffix(".mp4"), geometry=view.with_suffix(".json")) for view in views)
        runs = [[message for message in run if isinstance(message, Frame)] for run in played]
        found += [Case("512², real", study / "left.vtp", runs), Case("512², real, no CT", None, runs)]
    return found


def run(shared: Path | None) -> None:
    rows, memory = [], []
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker:
        protocols = {
            "ZeroMQ": (ZMQ, ZMQ, PAUSE_S),
            "ZeroMQ, with no pause": (ZMQ, ZMQ, 0.0),
            "OpenIGTLink": (IGTL, IGTL, PAUSE_S),
            "ZeroMQ to MQTT": (ZMQ, f"mqtt://127.0.0.1:{broker.port}/lab", PAUSE_S),
        }
        every_case = cases(Path(folder), shared)
        for protocol, (source, publish, pause_s) in protocols.items():
            able = [case for case in every_case if source == ZMQ or case.runs[0][0].views == 1]
            alone = _transport_alone(able, source, publish)
            for case, times_ms, states, cpu_ms, peak_mb in _timed(able, source, publish, pause_s):
                if protocol == "ZeroMQ":
                    memory.append((case.name, peak_mb))
                tracking = np.array(states) == "tracking"
                median_ms, p99_ms = float(np.median(times_ms)), float(np.percentile(times_ms, 99))
                tracking_ms = float(np.median(np.array(times_ms)[tracking])) if tracking.any() else "never"
                shares = (f"1/{case.frangi_ms / each:.0f}" for each in (median_ms, p99_ms))
                times = median_ms, tracking_ms, p99_ms, cpu_ms, alone[case.name], case.frangi_ms
                rows.append((protocol, case.name, f"{tracking.sum()}/{len(states)}", *times, *shares))
    header = ["protocol", "frames", "tracking", "median", "median, tracking", "99th percentile", "CPU"]
    header += ["median, no tracker", "frangi", "median / frangi", "99th / frangi"]
    table("Frame sent to overlay received, ms", header, rows)
    table("A room's peak memory so far", ["frames", "MB"], memory)


def _timed(
    every_case: list[Case], source: str, publish: str, pause_s: float
) -> Iterator[tuple[Case, list[float], list[str], float, float]]:
    """A new process for each patient, whose very first frame and lock-on are counted in its first case."""
    for patient, own in itertools.groupby(every_case, lambda case: case.patient):
        with (
            serving(*("--patient", patient) * bool(patient), "--source", source, "--publish", publish) as room,
            display_of(room.published[0]) as display,
        ):
            for case in own:
                before_s = cpu_s(room.process.pid)
                timed = [time_run(frames, room.sources[0], display, pause_s) for frames in case.runs]
                times_ms, states = ([each for run in column for each in run] for column in zip(*timed, strict=True))
                cpu_ms = 1000 * (cpu_s(room.process.pid) - before_s) / len(times_ms)
                yield case, times_ms, states, cpu_ms, resident_mb(room.process.pid, "VmHWM")


def _transport_alone(every_case: list[Case], source: str, publish: str) -> dict[str, float]:
    """With a stand-in that draws 900 points at no cost."""
    with contextlib.ExitStack() as stack:
        room = stack.enter_context(standing_in({"source": source, "publish": publish}))
        display = stack.enter_context(display_of(room.published[0]))
        timed = {case.name: time_run(case.runs[0][:20], room.sources[0], display, PAUSE_S)[0] for case in every_case}
    return {name: float(np.median(times_ms)) for name, times_ms in timed.items()}


if __name__ == "__main__":
    main(run)
