"""How well repeated images and unannounced changes of view are told from live ones, on real and simulated runs."""

import copy
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import main, table
from benchmarks.service.standin import GEOMETRY
from guidance.formats.runs import open_run
from guidance.messages import Frame
from guidance.pipeline.repeats import Fingerprint, Seen
from guidance.pipeline.scenery import Scenery
from simulators.coronary import scenario

REAL = ("two-view/*.dcm", "dicom/ge-*.dcm", "dicom/philips*.dcm", "dicom/rubo*.dcm", "runs/*-run*", "video/*.avi")
TURNS_DEG = (0, 5, 10, 20, 40)
SEEDS = range(4)


def run(shared: Path | None) -> None:
    caught = np.array([_turns_caught(seed) for seed in SEEDS]).sum(axis=0)
    rows = [(turn, f"{count} of {len(SEEDS)}") for turn, count in zip(TURNS_DEG, caught, strict=True)]
    table("A simulated C-arm turned between runs, with no new geometry", ["degrees", "withdrawn"], rows)
    if shared:
        paths = [path for pattern in REAL for path in sorted((shared / "data/coronary").glob(pattern))]
        runs = [[replace(frame, geometry=GEOMETRY) for frame in open_run(path).frames()] for path in paths]
        table(f"{len(runs)} real runs", ["measure", "count"], [*_repeats(runs), *_views(runs)])


def _watched(frames: list[Frame]) -> tuple[Scenery, int]:
    scenery = Scenery()
    return scenery, sum(scenery.has_changed(frame, stated=False, after_pause=False) for frame in frames)


def _withdrawn(scenery: Scenery, frames: list[Frame], after_pause: bool) -> bool:
    scenery = copy.deepcopy(scenery)
    return all(scenery.has_changed(frame, False, after_pause and at == 0) for at, frame in enumerate(frames))


def _turns_caught(seed: int) -> list[bool]:
    made = scenario(seed, size_px=256, seconds=2)
    first = made.runs[0]
    (view,) = first.views
    scenery, caught = _watched(list(made.frames()))[0], []
    for turn_deg in TURNS_DEG:
        turned = view.model_copy(update={"primary_deg": view.primary_deg + turn_deg})
        frames = replace(made, runs=(replace(first, start_s=20.0, views=(turned,)),)).frames()
        caught.append(_withdrawn(scenery, [replace(f, geometry=view) for f in itertools.islice(frames, 15)], True))
    return caught


def _repeats(runs: list[list[Frame]]) -> list[tuple[str, str]]:
    random, mistaken, found = np.random.default_rng(0), [], {0.0: [], 1.0: [], 2.0: []}
    for frames in runs:
        seen: Seen[bool] = Seen()
        for frame in frames:
            mistaken.append(bool(seen.find(image := Fingerprint.of(frame.pixels))))
            seen.add(image, True)
        for frame, noise in itertools.product(frames[::8], found):
            found[noise].append(bool(seen.find(Fingerprint.of(np.rint(random.normal(frame.pixels, noise))))))
    results = {f"repeats recognised, with capture noise of {noise} grey levels": found[noise] for noise in found}
    return _counted({"live frames taken for repeats": mistaken} | results)


def _views(runs: list[list[Frame]]) -> list[tuple[str, str]]:
    watched = [_watched(frames) for frames in runs]
    pairs = [(watched[a][0], runs[b][:4]) for a, b in itertools.permutations(range(len(runs)), 2)]
    return _counted(
        {
            "runs in which a change of view was imagined": [count > 0 for _, count in watched],
            "another run's view caught, after a pause": [_withdrawn(*pair, True) for pair in pairs],
            "another run's view caught, with no pause": [_withdrawn(*pair, False) for pair in pairs],
        }
    )


def _counted(results: dict[str, list[bool]]) -> list[tuple[str, str]]:
    return [(name, f"{sum(each)} of {len(each)}") for name, each in results.items()]


if __name__ == "__main__":
    main(run)
