"""The front end on real frames that it was not trained on, before any injection, and its time beside `frangi`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from skimage.filters import frangi

from benchmarks.common import main, median_ms, table
from guidance.formats.runs import open_run
from guidance.geometry.curves import arc_length
from guidance.pipeline.threads import one_thread
from guidance.vessels.features import find_features
from guidance.vessels.stenoses import assumed_pixel_mm
from guidance.vessels.tracing import trace_vessels
from simulators.coronary import scenario

# Each real run that begins without contrast, and how many of its frames show none (model-labelled, by eye).
BEFORE_INJECTION = {
    "study/CAU34.mp4": 12,
    "study/CRA33.mp4": 8,
    "study/LAO27CRA22-RCA.mp4": 7,
    "study/LAO42CRA23.mp4": 18,
    "study/RAO28-RCA.mp4": 4,
    "study/RAO28CAU31.mp4": 7,
    "runs/patient1-run1": 1,
    "runs/patient2-study/run1": 4,
    "runs/patient2-study/run3": 5,
    "runs/patient3-run5": 3,
    "runs/patient4-run2": 3,
    "runs/patient5-run3": 10,
    "two-view/run-1.dcm": 1,
    "dicom/philips-lca.dcm": 15,
    "dicom/rubo-rca.dcm": 13,
    "video/lca-800.avi": 4,
    "video/lca-rao-caudal.mp4": 13,
}


def run(shared: Path | None) -> None:
    with one_thread():
        table("Time for a frame, ms", ("frame", "features", "tree", "frangi", "features / frangi"), _times())
    if shared:
        data = shared / "data/coronary"
        table(
            "Real frames",
            ("set", "figures"),
            [
                (name, _scored(shared, data / name))
                for name in ("labelled", "arcade/segments-val", "arcade/stenoses-val")
            ],
        )
        lengths_mm = np.array(
            [length for name, count in BEFORE_INJECTION.items() for length in _found_mm(data / name, count)]
        )
        row = len(BEFORE_INJECTION), len(lengths_mm), float(np.mean(lengths_mm < 5)), float(lengths_mm.max())
        table("Before the injection", ("runs", "frames", "share with under 5 mm", "most mm"), [row])


def _times() -> Iterator[tuple[object, ...]]:
    for size_px, bits in ((512, 8), (1024, 16), (2048, 16)):
        *_, frame = scenario(31, size_px=size_px, bits=bits, fps=1).frames()
        features = find_features(pixels := frame.pixels)
        own_ms, tree_ms = median_ms(lambda: find_features(pixels), 100), median_ms(lambda: trace_vessels(features))  # noqa: B023
        peer_ms = median_ms(lambda: frangi(pixels, sigmas=(2, 4, 8)), 3 if size_px == 512 else 1)
        yield f"{size_px}², {bits} bits", own_ms, tree_ms, peer_ms, f"1/{peer_ms / own_ms:.0f}"


def _scored(shared: Path, folder: Path) -> str:
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            [sys.executable, "-m", "guidance", "vessels", *sorted(folder.glob("images/*")), "--out", out], check=True
        )
        figures = json.loads(
            subprocess.check_output([sys.executable, shared / "tools/score_frames.py", folder, out, "--json"])
        )
    return ", ".join(f"{name} {value:.3f}" for name, value in figures.items())


def _found_mm(path: Path, count: int) -> Iterator[float]:
    for _, frame in zip(range(count), open_run(path).frames(), strict=False):
        length_px = sum(arc_length(vessel.points_px)[-1] for vessel in trace_vessels(find_features(frame.pixels)))
        yield length_px * assumed_pixel_mm(frame.pixels)


if __name__ == "__main__":
    main(run)
