"""The live tracker beside the thesis's own registration, on one heartbeat of each of some coronary cases.

The thesis's method is given what it had: the tree, the beat, a start near the truth, and clutter painted out. Its
motion model is trained on simulated hearts. The live tracker is given none of these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, scorer, table
from benchmarks.hearts import trained_population
from benchmarks.thesis.registration import Beat, Registration, detect
from guidance.arrays import Floats, Ints
from guidance.formats.centrelines import read_centrelines
from guidance.formats.runs import open_run
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.session import Session
from guidance.planning.population.priors import population_prior

KINDS = ("plain", "occlusion", "fade", "irregular", "rough")  # one view of one tree, on a table that stays still
POINT_STEP = 5  # the cases' points are 0.5 mm apart, and the thesis's 2.4
START_ERROR_MM = 1.5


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


def accuracy(shared: Path) -> None:
    errors, rows = scorer(shared, "score_coronary").errors, []
    for kind in KINDS:
        case = Case.read(min(shared.glob(f"cases/coronary/*-{kind}")), errors)
        session = Session()
        live = [
            record
            for message in (LoadPatient(case.tree), *case.frames[: case.beat[-1] + 1])
            for record in session.handle(message)
        ]
        rows.append((case.error_mm(live), case.error_mm(_thesis(case))))
    table(f"One beat of each of {len(KINDS)} cases: median error, mm", ["live", "thesis"], [np.median(rows, axis=0)])


def _thesis(case: Case) -> list[Any]:
    """Its best variant: statistical motion, free breathing, and G1 followed by G2."""
    truth, first = case.truth, case.frames[case.beat[0]]
    camera = first.geometry.camera(*first.pixels.shape)
    pixel_mm = float(camera.pixel_mm(np.zeros(3)))
    detected = [detect(case.frames[frame].pixels, pixel_mm) for frame in case.beat]
    true_px = truth["points_px"][0, case.beat][:, truth["past_occlusion_mm"] < 0]
    beat = Beat(
        camera, case.times, [lines.painted_out(px, pixel_mm) for lines, px in zip(detected, true_px, strict=True)]
    )

    used, ends = _thinned(truth["branch"], truth["past_occlusion_mm"] < 0)
    slip_px = np.random.default_rng(0).normal(0, START_ERROR_MM / pixel_mm, 2)
    middle_px = truth["points_px"][0, case.beat[0], used].mean(axis=0, keepdims=True) + slip_px
    start_mm = camera.unproject(middle_px, float(camera.depth_mm(np.zeros(3))))[0]
    prior = population_prior("statistical", case.tree, trained_population())
    registration = Registration(beat, _at(prior, truth["ct_mm"][used]), ends, start_mm)
    registration.solve(symmetric=False)
    registration.solve(symmetric=True)
    return case.records([registration.project(frame, _at(prior, truth["ct_mm"])) for frame in range(len(case.beat))])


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
    main(accuracy)
