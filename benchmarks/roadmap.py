"""Guidance without a CT: how much of the tree is found, whether it stays on real vessels, and how well it coasts."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import main, table
from guidance.arrays import Floats
from guidance.formats.runs import read_runs
from guidance.geometry.curves import even_positions, sample
from guidance.messages import Frame, Message
from guidance.pipeline.offline import Step, steps
from guidance.pipeline.session import Session
from guidance.records import Overlay
from guidance.wire.records import to_json
from simulators.coronary import scenario

REAL_RUNS = ("runs/*", "dicom/philips-lca.dcm", "dicom/rubo-rca.dcm", "video/*", "two-view/*.dcm")
LEARNING_S, HIDDEN_S = 1.2, 0.6  # the least for which a real run must be followed before, and after, it is hidden
ERASED_MM, AROUND_MM = 7.0, 20.0
LOST_MM = 10.0  # charged for a frame with no overlay


def run(shared: Path | None) -> None:
    _phantom()
    if shared:
        sys.path.insert(0, str(shared / "tools"))
        _rendered(shared / "cases/coronary")
        _real([path for pattern in REAL_RUNS for path in sorted((shared / "data/coronary").glob(pattern))])


def drawn_px(overlay: Overlay) -> Floats:
    lines = (branch["points_px"] for view in overlay["views"] for branch in view["branches"])
    return np.vstack([np.empty((0, 2)), *(sample(line, even_positions(line, 0.5)) for line in lines)])


def gaps_px(points_px: Floats, overlay: Overlay) -> Floats:
    """From each point to the nearest drawn line; infinite if there is none."""
    return KDTree(drawn_px(overlay)).query(points_px)[0]


def _overlays(messages: Iterable[Message]) -> list[Step]:
    return [step for step in steps(Session(), messages) if step.views]


def _messages(path: Path) -> Iterator[Message]:
    return iter(read_runs([path], report=lambda note: None))


def _capped_rms(gaps_mm: Floats) -> float:
    return min(float(np.sqrt(np.mean(gaps_mm**2))), LOST_MM)


def _phantom() -> None:
    rows = []
    for seed in range(4):
        played = list(scenario(seed, "fade", seconds=8).play())
        truths, tracked = [truth for _, truth in played if truth], _overlays(message for message, _ in played)
        filled = np.array([(truth.contrast[truth.reachable] > 0.5).mean() for truth in truths])
        last = np.flatnonzero(filled >= 0.95)[-1]
        gaps_mm = np.array(
            [gaps_px(t.points_px[0], step.record) * t.pixel_mm[0] for t, step in zip(truths, tracked, strict=True)]
        )
        shown = truths[last].reachable & truths[last].in_view[0]
        found = shown & (gaps_mm[last] < 1)
        dry = [_capped_rms(gaps_mm[index, found]) for index in range(last, len(filled)) if filled[index] < 0.02]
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
            results.write_bytes(b"\n".join(to_json(s.record) for s in steps(Session(), _messages(case / "run.dcm"))))
            rows.append((case.name, *scorer.score(case, results).values()))
    medians = np.median([row[1:] for row in rows], axis=0)
    table("Rendered runs with real trees", ["case", "found", "length", "dry mm"], [*rows, ("median", *medians)])


def _real(paths: list[Path]) -> None:
    scorer, rows = importlib.import_module("score_ridges"), []
    with TemporaryDirectory() as scratch:
        picture = Path(scratch) / "frame.bmp"
        for path in paths:
            tracked = _overlays(_messages(path))
            followed, shares = [step for step in tracked if step.record["state"] == "tracking"], []
            for step in followed:
                cv2.imwrite(str(picture), step.views[0].pixels)
                shares.append(scorer.on_ridge(picture, step.record["views"][0]))
            counts = f"{len(followed)} of {len(tracked)}"
            rows.append((path.name, counts, np.median(shares or 0.0), *_hide_last_beats(tracked)))
    header = ["run", "frames followed", "on ridges", "hidden frames drawn", "coasting mm", "frozen mm"]
    header += ["reliability", "misleading"]
    table("Real runs, and the same with the vessels erased from their last beats", header, rows)


def _hide_last_beats(tracked: list[Step]) -> tuple[float | str, ...]:
    """Against the overlay that was followed on the untouched frames, for as long as that was reliable."""
    overlays = (step.record for step in tracked)
    reliable = [each["time_s"] for each in overlays if each["state"] == "tracking" and each["reliability"] >= 0.9]
    hide_s = max(reliable[0] + LEARNING_S, reliable[-1] - 1.5) if reliable else np.inf
    if not reliable or reliable[-1] - hide_s < HIDDEN_S:
        return "too short", *[""] * 4
    kept = [step for step in tracked if step.record["time_s"] <= reliable[-1]]
    first = sum(step.record["time_s"] < hide_s for step in kept)
    pixel_mm = next(step.record["views"][0]["pixel_mm"] for step in kept if step.record["views"])
    frames = [step.views[0] for step in kept[:first]] + [_erased(step, pixel_mm) for step in kept[first:]]
    coasted, rows = _overlays(frames), []
    frozen_px = drawn_px(kept[first - 1].record)
    for step, blind in zip(kept[first:], coasted[first:], strict=True):
        if step.record["time_s"] in reliable and blind.record["views"]:
            # Later roadmaps hold more vessels, so the distance runs from the earlier one to the later.
            gaps_mm = [gaps_px(px, step.record) * pixel_mm for px in (drawn_px(blind.record), frozen_px)]
            rows.append([*map(_capped_rms, gaps_mm), blind.record["reliability"]])
    drawn = f"{len(rows)} of {sum(time_s >= hide_s for time_s in reliable)}"
    errors_mm, frozen_mm, reliability = np.reshape(rows, (-1, 3)).T
    misleading = int(((reliability >= 0.9) & (errors_mm > 3)).sum())
    return (drawn, errors_mm.mean(), frozen_mm.mean(), reliability.mean(), misleading) if rows else (drawn, *[""] * 4)


def _erased(step: Step, pixel_mm: float) -> Frame:
    """Closes over all that is dark and narrow around the followed tree, but spares the catheter at its root."""
    pixels, side = step.views[0].pixels, 2 * round(ERASED_MM / pixel_mm / 2) + 1
    lines = [np.round(b["points_px"]).astype(np.int32) for view in step.record["views"] for b in view["branches"]]
    if not lines:
        return step.views[0]
    smooth = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 0.4 / pixel_mm)
    closed = cv2.morphologyEx(smooth, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
    near = cv2.polylines(np.zeros_like(smooth), lines, False, 1.0, round(2 * AROUND_MM / pixel_mm))
    cv2.circle(near, lines[0][0].tolist(), round(1.3 * AROUND_MM / pixel_mm), 0.0, cv2.FILLED)
    near = cv2.blur(cv2.polylines(near, lines, False, 1.0, side), (side // 2, side // 2))
    noise = np.random.default_rng(step.record["frame"]).permuted(pixels - smooth)
    erased = pixels + near * (closed - np.median(closed - smooth) + noise - pixels)
    return replace(step.views[0], pixels=np.clip(erased, 0, np.iinfo(pixels.dtype).max).astype(pixels.dtype))


if __name__ == "__main__":
    main(run)
