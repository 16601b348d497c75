"""Wires painted into the real study, wires imagined in real runs that have none, and what looking for them costs.

`alter_study.py` takes minutes to paint, so set PAINTED to a folder that is to keep its work.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import main, table
from benchmarks.gate import messages, tracked
from guidance.coronary.intervention.devices import Devices
from guidance.records import Record
from guidance.wire.records import to_json

OTHER_RUNS = ("two-view/*.dcm", "dicom/philips*.dcm", "dicom/rubo*.dcm", "runs/*-run*", "runs/*-study/*", "video/*")
ASTRAY_AFTER = 7  # frames from the fading of the contrast to the painted device's being 3 mm off


def _study(folder: Path, with_tree: bool = True) -> Iterator[tuple[str, dict[str, Any], list[Record]]]:
    for view, reference in json.loads((folder / "traces.json").read_text()).items():
        run, tree = folder / view if (folder / view).is_dir() else folder / f"{view}.mp4", f"{reference['side']}.vtp"
        played = messages.__wrapped__(run, geometry=folder / f"{view}.json")
        yield view, reference, tracked(folder / tree if with_tree else None, played)


def _wires(records: list[Record]) -> dict[int, Any]:
    """The first in each frame that has one."""
    return {r["frame"]: each for r in records for each in r.get("devices", [])[::-1] if each["kind"] == "wire"}


def run(shared: Path | None) -> None:
    if not shared:
        return
    sys.path.insert(0, str(shared / "tools"))
    spent_ms: dict[bool, list[float]] = {False: [], True: []}
    seen = Devices.seen

    def timed(*arguments: Any) -> Any:
        start_s, devices = time.thread_time(), seen(*arguments)
        spent_ms[any(each["kind"] == "wire" for each in devices)].append(1000 * (time.thread_time() - start_s))
        return devices

    with tempfile.TemporaryDirectory() as scratch, patch.object(Devices, "seen", timed):
        painted, result, rows = Path(os.environ.get("PAINTED", scratch)), Path(scratch, "result.jsonl"), {}
        for kind in ("wire", "astray"):
            if not (painted / kind).exists():
                subprocess.run([sys.executable, shared / "tools/alter_study.py", kind, painted / kind], check=True)
        for view, reference, records in _study(painted / "wire"):
            result.write_bytes(b"\n".join(map(to_json, records)))
            figures = import_module("score_study").score("tree", view, reference, painted / "wire", result)
            alarms = [bool(wire["outside"]) for wire in _wires(records).values()]
            rows[view] = [figures["tip"], figures["along"], float(np.mean(alarms))]
        for view, reference, records in _study(painted / "astray"):
            first = min((frame for frame, wire in _wires(records).items() if wire["outside"]), default=np.inf)
            rows[view].append((first - reference["dry_frames"][0] - ASTRAY_AFTER) / 15)
        rows["mean"] = np.mean([*rows.values()], axis=0).tolist()
        header = ["view", "tip, mm", "along, mm", "frames falsely outside", "astray: seconds to the alarm"]
        table("A painted wire", header, ([view, *row] for view, row in rows.items()))

        data = shared / "data/coronary"
        real = [records for with_tree in (True, False) for _, _, records in _study(data / "study", with_tree)]
        real += [tracked(None, messages.__wrapped__(path)) for each in OTHER_RUNS for path in sorted(data.glob(each))]
    counts = [len(real), sum(r["type"] == "overlay" for each in real for r in each), sum(map(len, map(_wires, real)))]
    table("Real runs without a wire", ["runs", "frames", "frames with a wire"], [counts])
    table("CPU ms a frame", ["with no wire", "with one"], [[float(np.median(each)) for each in spent_ms.values()]])


if __name__ == "__main__":
    main(run)
