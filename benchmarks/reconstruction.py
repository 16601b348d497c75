"""Trees reconstructed from angiograms: tracked in a view that was left out, against references, and their time."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, table
from guidance.arrays import Floats
from guidance.exports.results import open_results
from guidance.formats.centrelines import read_centrelines, write_centrelines
from guidance.formats.runs import open_run
from guidance.geometry.pose import best_fit, transform
from guidance.geometry.tree import Tree
from guidance.pipeline.choices import Choices
from guidance.pipeline.offline import Study
from guidance.pipeline.reconstructing import Reconstructed, reconstruct_runs


def fitted_to(reference_mm: Floats, tree: Tree) -> Floats:
    """A reference's points, laid on the tree by the best rigid fit from seven starts."""
    points_mm, fits = tree.resampled(0.5).points_mm, []
    nearest = KDTree(points_mm)
    for start_mm in np.r_[np.zeros((1, 3)), 12 * np.eye(3), -12 * np.eye(3)]:
        moved_mm = reference_mm - reference_mm.mean(axis=0) + points_mm.mean(axis=0) + start_mm
        for reach_mm in np.geomspace(15, 1.5, 30):
            gaps, index = nearest.query(moved_mm)
            moved_mm = transform(best_fit(moved_mm, points_mm[index], (1 + (gaps / reach_mm) ** 2) ** -2), moved_mm)
        fits.append(moved_mm)
    return min(fits, key=lambda fit: np.minimum(nearest.query(fit)[0], 4).mean())


def gaps_mm(reference_mm: Floats, tree: Tree) -> Floats:
    """From each point of a reference to the tree, after a rigid fit."""
    return KDTree(tree.resampled(0.5).points_mm).query(fitted_to(reference_mm, tree))[0]


def _choices(runs: Sequence[Path], patient: Path | None = None) -> Choices:
    return Choices(patient=patient, geometry=tuple(run.with_suffix(".json") for run in runs if run.suffix == ".mp4"))


def _made(runs: Sequence[Path]) -> tuple[Reconstructed, float]:
    start_s = time.process_time()
    return reconstruct_runs(runs, _choices(runs)), time.process_time() - start_s


def _left_out(study: Path, runs: list[Path]) -> Iterator[list[object]]:
    scorer, traces = import_module("score_study"), json.loads((study / "traces.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        patient, out = Path(folder, "patient.vtp"), Path(folder, "result.jsonl")
        for held in runs:
            write_centrelines(_made([run for run in runs if run != held])[0].found.tree, patient)
            with open_results(out, title="", runs=[held], inputs=[]) as results:
                for step in Study([held], _choices([held], patient)):
                    results.add(step)
            yield [held.stem, *scorer.score("roadmap", held.stem, traces[held.stem], study, out).values()]


def _row(name: str, reference_mm: Floats, tree: Tree, spent_s: float) -> list[object]:
    gaps = gaps_mm(reference_mm, tree)
    return [name, np.sqrt(np.mean(gaps**2)), np.median(gaps), np.mean(gaps < 2), tree.length_mm, spent_s]


def _biplane(case: Path) -> Iterator[list[object]]:
    """The truth is the injected tree at the chosen frame, triangulated from its true pixels."""
    runs, truth = sorted(case.glob("run-?.dcm")), np.load(case / "truth.npz")
    made, spent_s = _made(runs)
    frame, injected = next(iter(made.found.agreements.values())).view.frame, truth["contrast"].max(axis=0) > 0
    matrices = np.array([open_run(run).camera().projection for run in runs])[:, None]
    planes = np.hstack(truth["points_px"][:, frame, injected, :, None] * matrices[:, :, 2:] - matrices[:, :, :2])
    true_mm = -(np.linalg.pinv(planes[..., :3]) @ planes[..., 3:])[..., 0]
    yield _row(case.name, true_mm, made.found.tree, spent_s)
    yield _row(
        "the part in both pictures", true_mm[truth["in_view"][:, frame, injected].all(axis=0)], made.found.tree, spent_s
    )


def run(shared: Path | None) -> None:
    if shared is None:
        print("\nThe reconstruction benchmark needs the path of the cases.")
        return
    sys.path.insert(0, str(shared / "tools"))
    study, two_view = shared / "data/coronary/study", shared / "data/coronary/two-view"
    right = sorted(study.glob("*-RCA.mp4"))
    left = sorted(set(study.glob("*.mp4")) - set(right))
    table(
        "The left tree from three views, tracked in the fourth",
        ["view", "found", "whole", "stray"],
        _left_out(study, left),
    )
    rows = []
    for name, runs, reference in (
        ("left, four views", left, study / "left.vtp"),
        ("right, two views", right, study / "right.vtp"),
        ("left, two views", sorted(two_view.glob("*.dcm")), two_view / "coronaries.vtp"),
    ):
        made, spent_s = _made(runs)
        rows.append(_row(name, read_centrelines(reference).resampled(0.5).points_mm, made.found.tree, spent_s))
    rows += [row for case in sorted(shared.glob("cases/coronary/*-biplane")) for row in _biplane(case)]
    table("From the reference to the tree", ["", "RMS mm", "median mm", "within 2 mm", "length mm", "CPU s"], rows)


if __name__ == "__main__":
    main(run)
