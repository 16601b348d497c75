"""The live tracker beside the thesis's own registration, on one heartbeat of each of some coronary cases.

The thesis's method is given what it had: the tree, the beat, a start near the truth, and clutter painted out. Its
motion model is trained on simulated hearts. The live tracker is given none of these.
"""

import runpy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, table
from benchmarks.hearts import trained_population
from benchmarks.thesis.detection import detect
from benchmarks.thesis.registration import Beat, Registration
from guidance.arrays import Floats, Ints
from guidance.formats.centrelines import read_centrelines
from guidance.formats.runs import open_run
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.session import Session
from guidance.planning.population.hearts import Population
from guidance.planning.population.priors import population_prior, static_prior

KINDS = ("plain", "occlusion", "fade", "irregular", "rough")  # one view of one tree, on a table that stays still
POINT_STEP = 5  # the cases' points are 0.5 mm apart, and the thesis's 2.4
START_ERROR_MM = 1.5
VARIANTS = (("static", False), ("mean", False), ("statistical", False), ("statistical", True))
THESIS_MM = {  # Table 7.3, on real runs: G1, G2
    ("static", False): (2.65, 2.17),
    ("mean", False): (2.15, 1.89),
    ("statistical", False): (1.74, 1.46),
    ("statistical", True): (1.89, 1.44),
}
LIVE = "live tracker"


@dataclass(frozen=True, eq=False)
class Case:
    tree: Tree
    frames: list[Frame]
    truth: dict[str, Any]
    beat: Ints  # the frames of the first whole beat that is as well filled as any
    times: Floats
    errors: Callable[..., Any]  # the cases' own scorer

    @classmethod
    def read(cls, folder: Path, errors: Callable[..., Any]) -> "Case":
        truth = dict(np.load(folder / "truth.npz"))
        beats = np.unwrap(truth["cardiac_phase"], period=1)
        r_waves_s = np.interp(np.arange(1, beats[-1]), beats, truth["time_s"])
        filled = (truth["contrast"][:, truth["past_occlusion_mm"] < 0] > 0.5).mean(axis=1)
        whole = [np.flatnonzero(beats // 1 == number) for number in range(1, len(r_waves_s))]
        best = int(np.argmax([min(filled[frames].min(), 0.9) for frames in whole]))
        times = (truth["time_s"][whole[best]] - r_waves_s[best]) / (r_waves_s[best + 1] - r_waves_s[best])
        frames = list(open_run(folder / "run.dcm").frames())
        return cls(read_centrelines(folder / "coronaries.vtp"), frames, truth, whole[best], times, errors)

    def error_mm(self, records: list[Any]) -> float:
        """The median over the beat of the RMS distance from each true point to its vessel as drawn."""
        across = self.errors(self.truth, records)[0][0, self.beat]
        counted = self.truth["in_view"][0, self.beat] & (self.truth["past_occlusion_mm"] < 0)
        return float(np.median([np.sqrt((row[kept] ** 2).mean()) for row, kept in zip(across, counted, strict=True)]))

    def records(self, pixels: list[Floats]) -> list[Any]:
        """The pixels of every true point in each frame of the beat, as the tracker would publish them."""
        owns = [self.truth["branch"] == label for label in np.unique(self.truth["branch"])]
        records: list[Any] = [
            {"type": "anatomy", "branches": [{"points_mm": self.truth["ct_mm"][own]} for own in owns]}
        ]
        for frame, drawn in zip(self.beat, pixels, strict=True):
            lines = [{"branch": k, "points_px": drawn[own], "error95_mm": 0.0 * own[own]} for k, own in enumerate(owns)]
            records.append({"type": "overlay", "state": "tracking", "frame": frame, "views": [{"branches": lines}]})
        return records


def run(shared: Path | None, long: bool = False) -> None:
    if shared is None:
        print("\nThe thesis's method was not measured: it needs the folder of cases.")
        return
    errors = runpy.run_path(str(shared / "tools" / "score_coronary.py"))["errors"]
    population = trained_population()
    folders = sorted((shared / "cases" / "coronary").glob("*-*"))
    chosen = [next(folder for folder in folders if folder.name.endswith(kind)) for kind in KINDS[: None if long else 2]]
    results = defaultdict(list)
    for folder in chosen:
        case = Case.read(folder, errors)
        for name, reported, records, ms in (*_live(case), *_thesis(case, population)):
            results[name, reported].append((case.error_mm(records), ms))
    medians = {key: np.median(values, axis=0) for key, values in results.items()}
    live = medians[LIVE, ""]
    table(
        f"One beat of each of {len(chosen)} cases: medians (the aim is 2 times the accuracy and 100 times the speed)",
        ["method", "error, mm", "reported in the thesis", "CPU ms a frame", "error over live", "time over live"],
        [[name, ours[0], reported, ours[1], *(ours / live).tolist()] for (name, reported), ours in medians.items()],
    )


def _live(case: Case) -> Iterator[tuple[str, Any, list[Any], float]]:
    """Timed on the beat's frames, and on all up to its end, which includes the search that the thesis is spared."""
    for _ in range(2):  # the first pass loads the compiled kernels
        session = Session()
        records, clock_s = session.handle(LoadPatient(case.tree)), [time.process_time()]
        for frame in case.frames[: case.beat[-1] + 1]:
            records += session.handle(frame)
            clock_s.append(time.process_time())
    ms = 1000 * np.diff(clock_s)
    yield LIVE, "", records, ms[case.beat].mean()
    yield f"{LIVE}, with its search", "", records, ms.mean()


def _thesis(case: Case, population: Population) -> Iterator[tuple[str, Any, list[Any], float]]:
    truth, first = case.truth, case.frames[case.beat[0]]
    camera = first.geometry.camera(*first.pixels.shape)
    pixel_mm = float(camera.pixel_mm(np.zeros(3)))
    start = time.process_time()
    detected = [detect(case.frames[frame].pixels, pixel_mm) for frame in case.beat]
    detection_s = time.process_time() - start
    true_px = truth["points_px"][0, case.beat][:, truth["past_occlusion_mm"] < 0]
    beat = Beat(
        camera, case.times, [lines.painted_out(px, pixel_mm) for lines, px in zip(detected, true_px, strict=True)]
    )

    used, ends = _thinned(truth["branch"], truth["past_occlusion_mm"] < 0)
    slip_px = np.random.default_rng(0).normal(0, START_ERROR_MM / pixel_mm, 2)
    middle_px = truth["points_px"][0, case.beat[0], used].mean(axis=0, keepdims=True) + slip_px
    start_mm = camera.unproject(middle_px, float(camera.depth_mm(np.zeros(3))))[0]
    for kind, free in VARIANTS:
        prior = static_prior(case.tree) if kind == "static" else population_prior(kind, case.tree, population)
        whole = _at(prior, truth["ct_mm"])
        registration = Registration(beat, _at(prior, truth["ct_mm"][used]), ends, start_mm, free)
        seconds = detection_s
        for symmetric, reported in zip((False, True), THESIS_MM[kind, free], strict=True):
            start = time.process_time()
            registration.solve(symmetric)
            seconds += time.process_time() - start
            records = case.records([registration.project(frame, whole) for frame in range(len(case.beat))])
            name = f"{kind}, {'free' if free else 'quadratic'} breathing, G{1 + symmetric}"
            yield name, reported, records, 1000 * seconds / len(case.beat)


def _thinned(branch: Ints, reachable: Any) -> tuple[Ints, Ints]:
    """Every few points of each branch, and each one's two neighbours among those."""
    lines = [np.flatnonzero((branch == label) & reachable)[::POINT_STEP] for label in np.unique(branch)]
    used = np.concatenate([line for line in lines if len(line) > 1])
    index, joined = np.arange(len(used)), np.diff(branch[used]) == 0
    return used, np.c_[index - np.r_[False, joined], index + np.r_[joined, False]]


def _at(prior: TreeMotion, points_mm: Floats) -> TreeMotion:
    gaps, nearest = KDTree(prior.points_mm).query(points_mm, 2)
    shares = (gaps[:, ::-1] + 1e-9)[:, :, None] / (gaps.sum(axis=1) + 2e-9)[:, None, None]
    return TreeMotion(
        points_mm, *((field[..., nearest, :] * shares).sum(-2) for field in (prior.mean_mm, prior.modes_mm))
    )


if __name__ == "__main__":
    main(run)
