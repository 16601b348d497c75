"""The coronary phantom's cost for a frame, by image size, beside drawing that many normal numbers."""

from pathlib import Path

import numpy as np

from benchmarks.common import main, median_ms, table
from guidance.pipeline.threads import one_thread
from simulators.coronary import scenario


def run(shared: Path | None) -> None:
    rows, rng = [], np.random.default_rng(0)
    with one_thread():
        for size_px in (256, 512, 1024, 2048):
            frames = scenario(0, size_px=size_px).frames()
            frame_ms = median_ms(frames.__next__, 40)
            rows.append((f"{size_px}²", frame_ms, median_ms(lambda side=size_px: rng.normal(size=(side, side)))))
    table("Rendering a frame with its truth", ["frame", "ms", "NumPy's noise alone, ms"], rows)


if __name__ == "__main__":
    main(run)
