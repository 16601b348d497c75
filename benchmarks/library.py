"""`guidance.register` on the phantom: the error of its pose, and its time and memory at ten times the usual size."""

from pathlib import Path

import numpy as np

import guidance
from benchmarks.common import cost, main, table
from guidance.geometry.curves import sample
from guidance.geometry.pose import best_fit, rotation_vector


def run(shared: Path | None, long: bool = False) -> None:
    seeds = range(8 if long else 2)
    table(
        "The pose in filled frames: the median run, and the worst",
        ["views", "turn, degrees", "shift, mm", "shape without the shift, mm RMS", "points within depth95_mm"],
        [_pose(kind, seeds) for kind in ("plain", "biplane")],
    )
    usual = guidance.simulate(seconds=4, side="left")
    lines = [sample(line, np.linspace(0, len(line) - 1, 10 * len(line))) for line in usual.tree.lines_mm]
    sizes = {"60 frames of 512²": (usual, usual.frames, usual.tree)}
    sizes["as floats"] = usual, usual.frames / 256, usual.tree
    sizes["ten times the points"] = usual, usual.frames, guidance.Tree.from_lines(lines)
    for name, setting in (
        {"600 frames": {"seconds": 40}, "1620²": {"seconds": 4, "size_px": 1620}}.items() if long else ()
    ):
        large = guidance.simulate(side="left", **setting)
        sizes[name] = large, large.frames, large.tree
    guidance.register(usual.frames[:20], usual.tree, usual.geometry, smooth=True)
    rows = []
    for name, (made, frames, tree) in sizes.items():
        costs = [
            cost(lambda *given, smooth=smooth: guidance.register(*given, smooth=smooth), frames, tree, made.geometry)[
                :2
            ]
            for smooth in (False, True)
        ]
        rows.append([name, *costs[0], *costs[1]])
    table("Cost", ["size", "causal, CPU s", "MB added", "smoothed, CPU s", "MB added"], rows)


def _pose(kind: str, seeds: range) -> list[str]:
    figures = []
    for seed in seeds:
        made = guidance.simulate(kind=kind, seed=seed, seconds=2.6)
        result, errors = guidance.register(made.frames, made.tree, made.geometry), []
        for frame in range(25, len(made.times_s)):
            if (found := np.isfinite(result.points_mm[frame, :, 0])).any():
                true_mm = made.points_mm[frame, found]
                turn = best_fit(made.tree.points_mm[found], true_mm)[:3, :3] @ result.isocentre_from_ct[frame, :3, :3].T
                off_mm = result.points_mm[frame, found] - true_mm
                within = np.mean(np.linalg.norm(off_mm, axis=1) <= result.depth95_mm[frame, found])
                turn_deg, shift_mm = np.linalg.norm([np.degrees(rotation_vector(turn)), off_mm.mean(axis=0)], axis=1)
                errors.append([turn_deg, shift_mm, np.sqrt(off_mm.var(axis=0).sum()), within])
        figures.append(np.median(errors, axis=0))
    worst = np.r_[np.max(figures, axis=0)[:3], np.min(figures, axis=0)[3]]
    return [kind, *(f"{usual:.2g}, {most:.2g}" for usual, most in zip(np.median(figures, axis=0), worst, strict=True))]


if __name__ == "__main__":
    main(run)
