"""Without CT: roadmaps of the real study, and 3D trees tracked in a view that was left out or laid on references."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import command_cost, main, saved, scorer, table
from guidance.arrays import Floats
from guidance.formats.centrelines import read_centrelines
from guidance.formats.runs import open_run
from guidance.geometry.pose import best_fit, transform
from guidance.geometry.tree import Tree
from guidance.pipeline.choices import Choices
from guidance.pipeline.offline import Study, track
from guidance.pipeline.reconstructing import Reconstructed, reconstruct_runs
from guidance.records import Record
from guidance.wire.records import to_json
from simulators.coronary import scenario
from simulators.coronary.files import write_study

STUDY = "data/coronary/study"
ANGLES_DEG = (-30, -25), (-10, 35), (40, 25), (45, -28)
SIZES = (  # pixels, seconds and runs
    ("three of 60 frames of 512²", 512, 4, 3),
    ("ten times the frames", 512, 40, 3),
    ("ten times the pixels", 1620, 4, 3),
    ("24 runs, which is the limit", 512, 4, 24),
)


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


def _sides(shared: Path) -> tuple[list[Path], list[Path]]:
    """The real study's left runs, and its right ones."""
    runs = sorted((shared / STUDY).glob("*.mp4"))
    return [run for run in runs if "RCA" not in run.stem], [run for run in runs if "RCA" in run.stem]


def _roadmap_scores(shared: Path, view: str, records: Sequence[Record]) -> list[float]:
    """Found, whole and stray."""
    traces = json.loads((shared / STUDY / "traces.json").read_text())[view]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "result.jsonl")).write_bytes(b"\n".join(map(to_json, records)))
        return list(scorer(shared, "score_study").score("roadmap", view, traces, shared / STUDY, path).values())


def study(shared: Path) -> None:
    views, rows = list(json.loads((shared / STUDY / "traces.json").read_text())), []
    for name, groups, with_geometry in (
        ("alone, no geometry", [[view] for view in views], False),
        ("in a row, no geometry", [views], False),
        ("in a row", [views], True),
    ):
        scores = np.array([score for group in groups for score in _in_a_row(shared, group, with_geometry)])
        rows.append([name, *scores[:, :3].mean(axis=0), scores[:, 2].max(), int(scores[:, 3].sum())])
    table("A study without CT", ["", "found", "whole", "stray", "worst view", "confident of another view"], rows)


def _in_a_row(shared: Path, views: Sequence[str], with_geometry: bool) -> Iterator[list[float]]:
    """Each view's scores, and its confident frames that draw an earlier view's roadmap."""
    geometry = [shared / STUDY / f"{view}.json" for view in views if with_geometry]
    records = list(track([shared / STUDY / f"{view}.mp4" for view in views], geometry=geometry))
    flat = {record["id"] for record in records if record["type"] == "anatomy" and record["source"] == "angiogram"}
    earlier: set[str | None] = set()
    for run, view in enumerate(views):
        own = [record for record in records if record.get("run", run) == run]
        overlays = [record for record in own if record["type"] == "overlay"]
        foreign = sum(each["reliability"] >= 0.9 and each["anatomy"] in earlier & flat for each in overlays)
        earlier |= {each["anatomy"] for each in overlays}
        yield [*_roadmap_scores(shared, view, own), foreign]


def left_out(shared: Path) -> None:
    runs, rows = _sides(shared)[0], []
    for held in runs:
        with saved(_made([run for run in runs if run != held])[0].found.tree) as patient:
            records = [step.record for step in Study([held], _choices([held], patient))]
        rows.append([held.stem, *_roadmap_scores(shared, held.stem, records)])
    table("The left tree from three views, tracked in the fourth", ["view", "found", "whole", "stray"], rows)


def distances(shared: Path) -> None:
    (left, right), two_view = _sides(shared), shared / "data/coronary/two-view"
    rows = []
    for name, runs, reference in (
        ("left, four views", left, shared / STUDY / "left.vtp"),
        ("right, two views", right, shared / STUDY / "right.vtp"),
        ("left, two views", sorted(two_view.glob("*.dcm")), two_view / "coronaries.vtp"),
    ):
        made, spent_s = _made(runs)
        rows.append(_row(name, read_centrelines(reference).resampled(0.5).points_mm, made.found.tree, spent_s))
    rows += [row for case in sorted(shared.glob("cases/coronary/*-biplane")) for row in _biplane(case)]
    table("From the reference to the tree", ["", "RMS mm", "median mm", "within 2 mm", "length mm", "CPU s"], rows)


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


def command() -> None:
    rows = []
    for name, size_px, seconds, count in SIZES:
        made = scenario(4, side="left", size_px=size_px, seconds=seconds)
        cine, (view,) = made.runs[0], made.runs[0].views
        angles = np.resize(ANGLES_DEG, (count, 2)) + np.random.default_rng(0).uniform(-8, 8, (count, 2))
        views = [view.model_copy(update={"primary_deg": a, "secondary_deg": b}) for a, b in angles.round().tolist()]
        runs = tuple(replace(cine, start_s=0.9 * index, views=(each,)) for index, each in enumerate(views))
        with tempfile.TemporaryDirectory() as folder:
            paths = write_study(replace(made, runs=runs), Path(folder))[1]
            rows.append((name, *command_cost("reconstruct", *paths, "--out", Path(folder, "patient.vtp"))[:2]))
    table("`guidance reconstruct`, with its start", ("simulated runs", "CPU s", "peak MB"), rows)


if __name__ == "__main__":
    main(study, left_out, distances, command)
