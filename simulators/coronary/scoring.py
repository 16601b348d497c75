"""How far overlays are from the phantom's truth, in the image plane, in millimetres at each vessel's depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Mask
from guidance.geometry.curves import sample
from guidance.geometry.tree import Tree
from guidance.records import DrawnView, Estimate
from simulators.coronary.contrast import OCCLUDED_MM
from simulators.coronary.playback import Scenario, Truth

MISSING_MM = 10.0  # charged for a point that the overlay leaves out
FILLED, EMPTY, SETTLING_S = 0.6, 0.02, 0.5
CONFIDENT, PROMISED_MM, MISLEADING_MM = 0.9, 2.0, 3.0


@dataclass(frozen=True, eq=False)
class FrameScore:
    """Errors are RMS over the points in view: inf with no overlay or another person's, nan with no such point."""

    time_s: float
    filled: float  # the share of the reachable tree that holds contrast
    state: str
    reliability: float
    hidden_reliability: float | None
    centreline_mm: float  # from each reachable point to the same vessel as drawn
    target_mm: float  # to that very point as drawn, so sliding along the vessel counts
    hidden_mm: float  # centreline, over the first 30 mm past an occlusion
    covered: float  # the share of those points that lie within the published corridor
    corridor_mm: float
    across_mm: Floats  # (views, points)
    error95_mm: Floats  # (views, points); nan where nothing is drawn


def score_frame(overlay: Estimate, truth: Truth, scenario: Scenario) -> FrameScore:
    """The overlay's anatomy must be the CT's branches in order, evenly sampled at any step."""
    across_mm, target_mm = np.full((2, *truth.in_view.shape), np.inf)
    error95_mm = np.full(truth.in_view.shape, np.nan)
    for index, view in enumerate([] if scenario.stranger else overlay["views"]):
        across_px, target_px, error95_mm[index] = _compare(view, truth.points_px[index], scenario.ct)
        across_mm[index] = np.nan_to_num(across_px * truth.pixel_mm[index], nan=MISSING_MM)
        target_mm[index] = np.nan_to_num(target_px * truth.pixel_mm[index], nan=MISSING_MM)
    reachable = truth.in_view & truth.reachable
    hidden = truth.in_view & (truth.past_occlusion_mm >= 0) & (truth.past_occlusion_mm <= OCCLUDED_MM)
    drawn = (reachable | hidden) & np.isfinite(error95_mm)
    return FrameScore(
        time_s=truth.time_s,
        filled=float((truth.contrast[truth.reachable] > 0.5).mean()),
        state=overlay["state"],
        reliability=overlay["reliability"],
        hidden_reliability=overlay["hidden_reliability"],
        centreline_mm=_rms(across_mm, reachable),
        target_mm=_rms(target_mm, reachable),
        hidden_mm=_rms(across_mm, hidden),
        covered=float((across_mm <= error95_mm)[drawn].mean()) if drawn.any() else np.nan,
        corridor_mm=float(np.median(error95_mm[drawn])) if drawn.any() else np.nan,
        across_mm=across_mm,
        error95_mm=error95_mm,
    )


def summarise(scores: Sequence[FrameScore]) -> dict[str, float]:
    """The figures of one scenario; nan for any that no frame bears on. docs/figures.md defines them."""

    def column(name: str) -> Floats:
        return np.array([getattr(score, name) for score in scores], float)

    time_s, filled, error_mm = column("time_s"), column("filled"), column("centreline_mm")
    first_s = time_s[filled >= FILLED].min(initial=np.inf)
    wet, dry = (filled >= FILLED) & (time_s >= first_s + SETTLING_S), (filled < EMPTY) & (time_s > first_s)
    confident, close = column("reliability") >= CONFIDENT, error_mm < PROMISED_MM
    locked_s = time_s[:-2][close[:-2] & close[1:-1] & close[2:]]
    return {
        "centreline": _quantile(error_mm[wet], 0.5),
        "worst": _quantile(error_mm[wet], 0.9),
        "target": _quantile(column("target_mm")[wet], 0.5),
        "hidden": _quantile(column("hidden_mm")[wet], 0.5),
        "dry": _mean(np.minimum(error_mm[dry], MISSING_MM)),
        "lock_s": float(max(locked_s[0] - first_s, 0)) if len(locked_s) else np.inf,
        "confident": _mean(confident[wet]),
        "misleading": _mean(confident & (error_mm > MISLEADING_MM)),
        "kept": _mean(close[confident]),
        "covered": _mean(column("covered")),
        "corridor": _quantile(column("corridor_mm"), 0.5),
    }


def _compare(view: DrawnView, true_px: Floats, ct: Tree) -> Floats:
    """For each true point: pixels to its vessel as drawn, pixels to itself as drawn, and its corridor."""
    starts = np.cumsum([0] + [len(branch.points_mm) for branch in ct.branches])
    lines = {branch["branch"]: np.c_[branch["points_px"], branch["error95_mm"]] for branch in view["branches"]}
    dense = {index: _resampled(line[:, :2], 8 * len(line)) for index, line in lines.items()}
    found = np.full((3, len(true_px)), np.nan)
    for index, line in lines.items():
        own = slice(starts[index], starts[index + 1])
        same = _resampled(line, own.stop - own.start)
        found[0, own] = KDTree(np.vstack([dense[index], *_upstream(ct, index, dense)])).query(true_px[own])[0]
        found[1:, own] = np.linalg.norm(same[:, :2] - true_px[own], axis=1), same[:, 2]
    found[0] = np.minimum(found[0], found[1])
    return found


def _upstream(ct: Tree, index: int, dense: dict[int, Floats]) -> list[Floats]:
    """The drawn stretches from a branch's junction back to the ostium."""
    branch = ct.branches[index]
    if branch.parent not in dense:
        return []
    parent_mm = ct.branches[branch.parent].points_mm
    share = np.linalg.norm(parent_mm - branch.points_mm[0], axis=1).argmin() / (len(parent_mm) - 1)
    line = dense[branch.parent]
    return [line[: round(share * len(line)) + 1], *_upstream(ct, branch.parent, dense)]


def _resampled(line: Floats, count: int) -> Floats:
    return sample(line, np.linspace(0, len(line) - 1, count))


def _rms(errors_mm: Floats, part: Mask) -> float:
    return float(np.sqrt(_mean(errors_mm[part] ** 2)))


def _mean(values: Floats | Mask) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _quantile(values: Floats, share: float) -> float:
    known = values[~np.isnan(values)]
    return float(np.quantile(known, share, method="higher")) if len(known) else np.nan
