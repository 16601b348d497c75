"""`guidance batch` from start to finish: two workers beside one, studies per hour, and the cost of resuming."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import main, table
from simulators.coronary import scenario
from simulators.coronary.files import write_study

KINDS = ("plain", "fade", "occlusion", "pan")


def run(shared: Path | None, long: bool = False) -> None:
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        for seed, kind in enumerate(KINDS):
            write_study(scenario(seed, kind), root / "first" / kind)
            for copy in range(10 if long else 2):
                shutil.copytree(root / "first" / kind, root / "archive" / f"{copy}-{kind}", copy_function=os.link)
        _seconds(root / "first", root / "compiled", 1)
        plan = (("one worker", "one", 1), ("two workers", "two", 2), ("resuming, with nothing changed", "two", 2))
        seconds = {label: _seconds(root / "archive", root / out, workers) for label, out, workers in plan}
        studies = json.loads((root / "one/summary.json").read_text())["studies"]
    frames = sum(study["frames"] for study in studies)
    table(
        f"{len(studies)} simulated studies, {frames} frames of 512², start-up included",
        ["", "seconds", "frames a second", "studies an hour", "times one worker"],
        [(name, s, frames / s, 3600 * len(studies) / s, seconds["one worker"] / s) for name, s in seconds.items()],
    )


def _seconds(archive: Path, out: Path, workers: int) -> float:
    command = [sys.executable, "-m", "guidance", "batch", str(archive), "--out", str(out), "--workers", str(workers)]
    start_s = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_s


if __name__ == "__main__":
    main(run)
