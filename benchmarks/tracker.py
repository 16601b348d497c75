"""The coronary tracker beyond the gate: what each part is worth, a new angle without contrast, R waves and wires."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, scorer, table
from benchmarks.gate import Gate, messages, tracked
from benchmarks.scoring import scored
from guidance.coronary import hypotheses, smoother
from guidance.coronary.coasting.catheter import Catheter
from guidance.coronary.intervention.devices import Devices
from guidance.coronary.sensing.ecg import RWaveDetector
from guidance.coronary.track import Track
from guidance.messages import Frame, Message, NewRun
from guidance.records import DrawnView, Record
from guidance.wire.records import to_json
from simulators.coronary import scenario
from simulators.coronary.physiology import Physiology

FIGURES = ("centreline", "worst", "worst case", "hidden", "astray")
WITHOUT = {
    "the whole tracker": patch.multiple(smoother, MOST_FRAMES=smoother.MOST_FRAMES),
    "a window of one frame": patch.multiple(smoother, MOST_FRAMES=1),
    "no other courses for branches": patch.object(Track, "question", lambda *_: None),
    "no search once there is a track": patch.object(
        hypotheses.Hypotheses,
        "_enter",
        lambda self, *new, enter=hypotheses.Hypotheses._enter: not self.tracks and enter(self, *new),
    ),
    "no catheter": patch.object(Catheter, "measurements", lambda *_: []),
}
OTHER_RUNS = ("two-view/*.dcm", "dicom/philips*.dcm", "dicom/rubo*.dcm", "runs/*-run*", "runs/*-study/*", "video/*")
ASTRAY_AFTER = 7  # frames from the fading of the contrast to the painted device's being 3 mm off
SAME_BEAT_S = 0.05


def ablation(shared: Path) -> None:
    def row(label: str, gate: Gate) -> tuple[object, ...]:
        figures = gate.rendered()
        return label, *(float(figures[name]) for name in FIGURES), float(gate.dry()["centreline"])

    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for label, change in WITHOUT.items():
            with change:
                rows.append(row(label, Gate(shared, Path(folder))))
        rows.append(row("no ECG", Gate(shared, Path(folder), track=_without_ecg)))
    table("What each part is worth", ("variant", *FIGURES, "real, dry"), rows)


def _without_ecg(tree: Path | None, played: Iterable[Message]) -> list[Record]:
    return tracked(tree, (replace(each, r_wave=False) if isinstance(each, Frame) else each for each in played))


def new_angle() -> None:
    patients = []
    for seed in range(8):
        made = scenario(seed, "fade", seconds=4.2)
        cine = made.runs[0]
        dry = replace(cine, injections=(), fluoroscopy_from_s=0, seconds=4)
        views = [
            cine.views[0].model_copy(update={"primary_deg": cine.views[0].primary_deg + by}) for by in (0, -60, -30)
        ]
        runs = tuple(replace(run, start_s=10 * k, views=(views[k],)) for k, run in enumerate((cine, cine, dry)))
        patients.append([score for *_, score in scored(replace(made, runs=runs)) if score.time_s > 21.7])
    drawn = [[score for score in scores if score.reliability] for scores in patients]
    errors_mm = [np.mean([score.centreline_mm for score in scores]) for scores in drawn if scores]
    means = [
        float(np.mean([getattr(s, name) for scores in drawn for s in scores])) for name in ("reliability", "covered")
    ]
    row = sum(map(len, drawn)) / sum(map(len, patients)), float(np.mean(errors_mm)), float(max(errors_mm)), *means
    header = ["drawn after two beats", "error mm", "worst patient", "reliability", "covered"]
    table("A turn of 30° without contrast, after two views of eight phantoms", header, [row])


def real_new_angle(shared: Path) -> None:
    """No vessel shows yet, so the reference is the closest frame of the first filled beat, which flatters the phase."""
    folder, rows = shared / "data/coronary/study", []
    views = [name for name, each in json.loads((folder / "traces.json").read_text()).items() if each["side"] == "left"]
    runs = {view: [NewRun(), *messages(folder / f"{view}.mp4", geometry=folder / f"{view}.json")] for view in views}
    for view in views:
        played = [message for other in views if other != view for message in runs[other]] + runs[view]
        overlays = [record for record in tracked(folder / "left.vtp", played) if record["type"] == "overlay"]
        overlays = [overlay for overlay in overlays if overlay["run"] == overlays[-1]["run"]]
        first = next(index for index, overlay in enumerate(overlays) if overlay["state"] == "tracking")
        filled = [overlay["views"][0] for overlay in overlays[first:] if overlay["reliability"] > 0.9][:13]
        if dry := [overlay for overlay in overlays[:first] if overlay["views"]]:
            rows.append((view, min(_apart_mm(dry[-1]["views"][0], each) for each in filled), dry[-1]["reliability"]))
        else:
            rows.append((view, "not drawn", 0))
    table("Each left view just before its injection, after the other three", ["view", "error mm", "reliability"], rows)


def _apart_mm(view: DrawnView, reference: DrawnView) -> float:
    pairs = zip(view["branches"], reference["branches"], strict=True)
    gaps_px = np.concatenate([KDTree(one["points_px"]).query(other["points_px"])[0] for one, other in pairs])
    return float(np.sqrt(np.mean(gaps_px**2)) * view["pixel_mm"])


def r_waves(shared: Path) -> None:
    """Fed a sample at a time, beside SciPy's peak finder on the whole trace."""
    times_s, ecg, breath = np.loadtxt(shared / "data/coronary/signals/ecg-resp.csv", delimiter=",", skiprows=1).T
    peaks_s = Physiology.from_traces(times_s, ecg, breath).r_times_s
    peaks_s = peaks_s[(peaks_s > times_s[0]) & (peaks_s < times_s[-1] - SAME_BEAT_S)]
    detector = RWaveDetector()
    found = [
        (r_s, now[0])
        for now, value in zip(times_s[:, None], ecg[:, None], strict=True)
        for r_s in detector.feed(now, value)
    ]
    found_s, reported_s = np.transpose(found)
    nearest_s = peaks_s[np.abs(found_s[:, None] - peaks_s).argmin(axis=1)]
    same = np.abs(found_s - nearest_s) < SAME_BEAT_S
    row = len(peaks_s), same.sum(), (~same).sum(), 1000 * np.median((reported_s - nearest_s)[same])
    table("R waves of a real ECG", ["beats", "found", "extra", "median delay, ms"], [row])


def wires(shared: Path) -> None:
    """`alter_study.py` takes minutes to paint them, so set PAINTED to a folder that is to keep its work."""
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
            figures = scorer(shared, "score_study").score("tree", view, reference, painted / "wire", result)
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


def _study(folder: Path, with_tree: bool = True) -> Iterator[tuple[str, dict[str, Any], list[Record]]]:
    for view, reference in json.loads((folder / "traces.json").read_text()).items():
        run, tree = folder / view if (folder / view).is_dir() else folder / f"{view}.mp4", f"{reference['side']}.vtp"
        played = messages.__wrapped__(run, geometry=folder / f"{view}.json")
        yield view, reference, tracked(folder / tree if with_tree else None, played)


def _wires(records: list[Record]) -> dict[int, Any]:
    """The first in each frame that has one."""
    return {r["frame"]: each for r in records for each in r.get("devices", [])[::-1] if each["kind"] == "wire"}


if __name__ == "__main__":
    main(ablation, new_angle, real_new_angle, r_waves, wires)
