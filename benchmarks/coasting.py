"""How far the overlay is from the vessels when they cannot be seen, on phantoms with a real ECG and breathing trace."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, table
from benchmarks.gate import messages, tracked
from benchmarks.scoring import scored
from guidance.messages import NewRun
from guidance.records import DrawnView
from simulators.coronary import scenario
from simulators.coronary.physiology import Physiology
from simulators.coronary.scoring import summarise


def run(shared: Path | None) -> None:
    header = ["angles seen, turn", "drawn after two beats", "error mm", "worst patient", "reliability", "covered"]
    table("A new angle without contrast, on eight phantoms", header, [_new_angle()])
    if shared:
        header = ["view", "drawn", "error mm", "reliability", "corridor mm"]
        table(
            "Each left view of the real study just before its injection, after the other three", header, _study(shared)
        )
        header = ["signals sent", "dry mm", "covered", "misleading"]
        table("Phantoms driven by a real ECG and breathing trace, 25 s without contrast", header, _real_traces(shared))


def _new_angle() -> tuple[object, ...]:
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
    return (
        "2, 30°",
        sum(map(len, drawn)) / sum(map(len, patients)),
        float(np.mean(errors_mm)),
        float(max(errors_mm)),
        *means,
    )


def _study(shared: Path) -> Iterator[tuple[object, ...]]:
    """No vessel shows yet, so the reference is the closest frame of the first filled beat, which flatters the phase."""
    folder = shared / "data/coronary/study"
    views = {
        name: each for name, each in json.loads((folder / "traces.json").read_text()).items() if each["side"] == "left"
    }
    runs = {view: messages(folder / f"{view}.mp4", geometry=folder / f"{view}.json") for view in views}
    for view in views:
        played = [
            message
            for other in [*(each for each in views if each != view), view]
            for message in (NewRun(), *runs[other])
        ]
        overlays = [record for record in tracked(folder / "left.vtp", played) if record["type"] == "overlay"]
        overlays = [overlay for overlay in overlays if overlay["run"] == overlays[-1]["run"]]
        first = next(index for index, overlay in enumerate(overlays) if overlay["state"] == "tracking")
        if not (dry := [overlay for overlay in overlays[:first] if overlay["views"]]):
            yield view, f"0 of {first}", np.nan, np.nan, np.nan
            continue
        drawn = dry[-1]["views"][0]
        filled = [overlay["views"][0] for overlay in overlays[first:] if overlay["reliability"] > 0.9][:13]
        corridor_mm = np.median(np.concatenate([branch["error95_mm"] for branch in drawn["branches"]]))
        yield (
            view,
            f"{len(dry)} of {first}",
            min(_apart_mm(drawn, each) for each in filled),
            dry[-1]["reliability"],
            float(corridor_mm),
        )


def _apart_mm(view: DrawnView, reference: DrawnView) -> float:
    pairs = zip(view["branches"], reference["branches"], strict=True)
    gaps_px = np.concatenate([KDTree(one["points_px"]).query(other["points_px"])[0] for one, other in pairs])
    return float(np.sqrt(np.mean(gaps_px**2)) * view["pixel_mm"])


def _real_traces(shared: Path) -> Iterator[tuple[object, ...]]:
    times_s, ecg, breath = np.loadtxt(shared / "data/coronary/signals/ecg-resp.csv", delimiter=",", skiprows=1).T
    for name, ecg_sent, breath_sent in (("none", False, False), ("ECG", True, False), ("both", True, True)):
        figures = []
        for seed in range(4):
            physiology = Physiology.from_traces(times_s - 2 - 7 * seed, ecg, breath)
            made = replace(scenario(seed, "fade", seconds=30), physiology=physiology, r_wave=False)
            figures.append(
                summarise([score for *_, score in scored(replace(made, ecg=ecg_sent, respiration=breath_sent))])
            )
        yield name, *(float(np.mean([each[key] for each in figures])) for key in ("dry", "covered", "misleading"))


if __name__ == "__main__":
    main(run)
