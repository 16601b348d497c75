"""Guidance without a CT: how much of the tree is found, and whether it stays on real vessels."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, table
from guidance.arrays import Floats
from guidance.formats.runs import read_runs
from guidance.geometry.curves import even_positions, sample
from guidance.messages import Message
from guidance.pipeline.offline import Step, steps
from guidance.pipeline.session import Session
from guidance.records import Overlay
from guidance.wire.records import to_json
from simulators.coronary import scenario

REAL_RUNS = ("runs/*", "dicom/philips-lca.dcm", "dicom/rubo-rca.dcm", "video/*", "two-view/*.dcm")
LOST_MM = 10.0  # charged for a frame with no overlay


def run(shared: Path | None) -> None:
    _phantom()
    if shared:
        sys.path.insert(0, str(shared / "tools"))
        _rendered(shared / "cases/coronary")
        _real(real_runs(shared))


def real_runs(shared: Path) -> list[Path]:
    return [path for pattern in REAL_RUNS for path in sorted((shared / "data/coronary").glob(pattern))]


def drawn_px(overlay: Overlay) -> Floats:
    lines = (branch["points_px"] for view in overlay["views"] for branch in view["branches"])
    return np.vstack([np.empty((0, 2)), *(sample(line, even_positions(line, 0.5)) for line in lines)])


def gaps_px(points_px: Floats, overlay: Overlay) -> Floats:
    """From each point to the nearest drawn line; infinite if there is none."""
    return KDTree(drawn_px(overlay)).query(points_px)[0]


def overlays_of(messages: Iterable[Message]) -> list[Step]:
    return [step for step in steps(Session(), messages) if step.views]


def messages_of(path: Path) -> Iterator[Message]:
    return iter(read_runs([path], report=lambda note: None))


def capped_rms(gaps_mm: Floats) -> float:
    return min(float(np.sqrt(np.mean(gaps_mm**2))), LOST_MM)


def _phantom() -> None:
    rows = []
    for seed in range(4):
        played = list(scenario(seed, "fade", seconds=8).play())
        truths, tracked = [truth for _, truth in played if truth], overlays_of(message for message, _ in played)
        filled = np.array([(truth.contrast[truth.reachable] > 0.5).mean() for truth in truths])
        last = np.flatnonzero(filled >= 0.95)[-1]
        gaps_mm = np.array(
            [gaps_px(t.points_px[0], step.record) * t.pixel_mm[0] for t, step in zip(truths, tracked, strict=True)]
        )
        shown = truths[last].reachable & truths[last].in_view[0]
        found = shown & (gaps_mm[last] < 1)
        dry = [capped_rms(gaps_mm[index, found]) for index in range(last, len(filled)) if filled[index] < 0.02]
        wet_ms, dry_ms = (
            np.median([step.solve_ms for step in part]) for part in (tracked[:last], tracked[-len(dry) :])
        )
        longest_ms = max(step.solve_ms for step in tracked)
        rows.append((seed, found.sum() / shown.sum(), np.mean(dry), wet_ms, dry_ms, longest_ms))
    table("The phantom's fading runs", ["seed", "found", "dry mm", "wet ms", "dry ms", "longest ms"], rows)


def _rendered(cases: Path) -> None:
    scorer, rows = importlib.import_module("score_roadmap"), []
    with TemporaryDirectory() as scratch:
        for case in sorted(cases.glob("*-fade")):
            results = Path(scratch) / "results.jsonl"
            results.write_bytes(b"\n".join(to_json(s.record) for s in steps(Session(), messages_of(case / "run.dcm"))))
            rows.append((case.name, *scorer.score(case, results).values()))
    medians = np.median([row[1:] for row in rows], axis=0)
    table("Rendered runs with real trees", ["case", "found", "length", "dry mm"], [*rows, ("median", *medians)])


def _real(paths: list[Path]) -> None:
    scorer, rows = importlib.import_module("score_ridges"), []
    with TemporaryDirectory() as scratch:
        picture = Path(scratch) / "frame.bmp"
        for path in paths:
            tracked = overlays_of(messages_of(path))
            followed, shares = [step for step in tracked if step.record["state"] == "tracking"], []
            for step in followed:
                cv2.imwrite(str(picture), step.views[0].pixels)
                shares.append(scorer.on_ridge(picture, step.record["views"][0]))
            costs_ms = [step.solve_ms for step in followed]
            counts = f"{len(followed)} of {len(tracked)}"
            rows.append((path.name, counts, np.median(shares or 0.0), np.mean(costs_ms), max(costs_ms)))
    table("Real runs", ["run", "frames followed", "on ridges", "mean ms", "longest ms"], rows)


if __name__ == "__main__":
    main(run)
