"""Fits the identity classifier, the corridor and the reliability laws on the phantom, or checks them on other seeds.

python -m benchmarks.calibration [--fit] [--diagram FILE.png]
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing import Pool
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.common import table
from guidance.arrays import Floats
from guidance.coronary.overlay import lay, spreads_mm
from guidance.coronary.step import Step
from guidance.coronary.trust import calibration
from guidance.coronary.trust.corridor import Causes, causes, rayleigh_t
from guidance.coronary.trust.identity import EXCUSED, Signs
from guidance.geometry.tree import Tree
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.session import Session
from guidance.pipeline.threads import one_thread
from simulators.coronary import Scenario, Truth, scenario
from simulators.coronary.scoring import score_frame
from simulators.coronary.shapes import random_field

KINDS = ("plain", "occlusion", "fade", "rough", "occlusion", "irregular", "fade", "pan", "plain", "dual", "biplane")
FIT_SEEDS, CHECK_SEEDS = range(1000, 1066), range(2000, 2033)
COVERED = 0.96  # real vessels cross and branch more than the phantom's
# No corridor is under a pixel of the front end. A rival is seldom right, but then by much, which the fit passes over.
LEAST_SHARES = Causes(0.35**2, 0, 0, 0, 0, 0, 0.3)
LEAST_MATCHED_MM = 100.0  # with less, right and wrong look alike
OWN_SHARE = 0.85  # of tracks that are right, before anything is seen
OWN_BEND_MM, STRANGER_BEND_MM = (0, 1.2), (4, 9)  # the phantom's trees are more alike than people's
BINS = (0.15, 0.35, 0.6, 0.8, 0.9, 0.97, 1.0)

Rows = dict[str, list[Floats]]


def as_scanned(ct: Tree, rng: np.random.Generator, bend_mm: float) -> tuple[Tree, list[int]]:
    """A CT that is bent or rough, has other radii and may lack branches; and the number that each branch had."""
    gain = rng.uniform(0.75, 1.25)
    moved = ct.points_mm + bend_mm * (random_field(rng, ct.points_mm, 70) + 0.3 * random_field(rng, ct.points_mm, 22))
    moved += rng.choice([0, 0.2, 0.45]) * random_field(rng, ct.points_mm, 7)
    lines = np.split(moved, np.cumsum([len(branch.points_mm) for branch in ct.branches])[:-1])
    parents, lost = {branch.parent for branch in ct.branches}, rng.choice([0, 0, 0.3, 0.6])
    kept = [
        k
        for k, branch in enumerate(ct.branches)
        if k in parents or branch.name in ("LAD", "LCX", "PDA") or rng.random() > lost
    ]
    radii = rng.random() > 0.1
    branches = [
        replace(
            b,
            points_mm=lines[k],
            radius_mm=gain * b.radius_mm if radii else None,
            parent=[*kept, -1].index(b.parent) if b.parent >= 0 else -1,
        )
        for k, b in enumerate(ct.branches)
        if k in kept
    ]
    return Tree(tuple(branches)), kept


def gather(seed: int) -> Rows:
    """One scenario with its own CT, and with other people's."""
    rng, rows = np.random.default_rng(seed), defaultdict(list)
    kind = KINDS[seed % len(KINDS)]
    made = scenario(
        seed,
        kind,
        wide=seed % 2 == 0,
        size_px=512,
        fps=rng.choice([7.5, 15, 15]),
        seconds=7.0 if kind == "fade" else None,
    )
    played = list(made.play())
    played = played[int(rng.integers(len(played) // 2)) * (rng.random() < 0.25) :]  # some start filled
    with one_thread():
        tree, kept = as_scanned(made.ct, rng, rng.uniform(*OWN_BEND_MM))
        for name, row in _own(made, tree, kept, played):
            rows[name].append(row)
        for other in range(2):
            tree = as_scanned(scenario(seed + 500 * (other + 1), wide=True).ct, rng, rng.uniform(*STRANGER_BEND_MM))[0]
            for overlay, _, _, step, _ in _tracked(tree, played[: len(played) // (2 if kind == "fade" else 1)][:45]):
                rows["strangers"].append(np.array([overlay["reliability"]]))
                if step.tracking:
                    rows["identity"].append(np.r_[step.identity.signs, _matched_mm(step), 0])
    return rows


def _tracked(tree: Tree, played: list[tuple]) -> Iterator[tuple]:
    session = Session()
    session.handle(LoadPatient(tree))
    for message, truth in played:
        records = session.handle(message)
        hypotheses = session._tracker.hypotheses
        if records and isinstance(message, Frame) and hypotheses.reading:
            yield records[-1], truth, hypotheses.leader, hypotheses.reading, hypotheses


def _own(made: Scenario, tree: Tree, kept: list[int], played: list[tuple]) -> Iterator[tuple[str, Floats]]:
    starts = np.cumsum([0] + [len(branch.points_mm) for branch in made.ct.branches])
    points = np.concatenate([np.arange(starts[k], starts[k + 1]) for k in kept])
    scanned = SimpleNamespace(ct=tree, stranger=False)
    for overlay, truth, track, step, hypotheses in _tracked(tree, played):
        vessels, groups = track.model.vessels, track.groups | hypotheses.found
        truth = _of_points(truth, points)
        lines = [lay(track, step, placement, groups) for placement in step.placements]
        score = score_frame(hypotheses.drawing(step), truth, scanned)
        filled = truth.in_view & (truth.contrast > 0.5)
        off_mm = np.sqrt(np.mean(np.minimum(score.across_mm[filled], 10) ** 2)) if filled.any() else 0
        right = off_mm < 3  # a smaller error is a branch's, which the corridor answers for
        yield "frames", np.array([overlay["reliability"], score.centreline_mm])
        if overlay["hidden_reliability"] is not None and np.isfinite(score.hidden_mm):
            yield "hidden frames", np.array([overlay["hidden_reliability"], score.hidden_mm])
        if overlay["views"]:
            yield "covered", np.array([score.covered, step.tracking])
        if step.tracking:
            yield "identity", np.r_[step.identity.signs, _matched_mm(step), right]
        if step.identity.chance < 0.5 or (step.tracking and not right):
            continue
        if step.tracking and (reachable_mm := spreads_mm(track, step, lines)[0]):
            yield "seen", np.array([reachable_mm, score.centreline_mm])
        shape, placement = lines[0].shape, step.placements[0]
        first = np.cumsum([0] + [len(branch.points_mm) for branch in tree.branches])
        shares = [
            np.linspace(first[k], first[k + 1] - 1, span.stop - span.start) for k, span in enumerate(vessels.spans)
        ]
        true = np.concatenate(shares).round().astype(int)[vessels.nodes[shape.part.nodes]]
        counted = truth.in_view[0, true] & (truth.reachable[true] | (truth.past_occlusion_mm[true] >= 0))
        errors_mm = np.minimum(score.across_mm[0, true], 10)
        if placement.fit and step.identity.chance > 0.9:
            yield from (
                ("nodes", row)
                for row in np.c_[
                    causes(
                        placement.fit,
                        placement.doubts,
                        shape,
                        track.views[step.placements.index(placement)].contested_mm2[shape.part.nodes],
                    ),
                    errors_mm,
                ][counted][::4]
            )


def _matched_mm(step: Step) -> float:
    return sum(placement.fit.matched_mm for placement in step.placements if placement.fit)


def _of_points(truth: Truth, points: Floats) -> Truth:
    by_view = {name: getattr(truth, name)[:, points] for name in ("points_px", "pixel_mm", "in_view")}
    return replace(
        truth,
        **by_view,
        **{name: getattr(truth, name)[points] for name in ("contrast", "reachable", "past_occlusion_mm")},
    )


def identity(signs: Floats, right: Floats) -> Floats:
    """Each sign counts alike, in units of its spread. Weights fitted one by one suit the phantom and nothing else."""
    weights = 1 / signs.std(axis=0)
    # A CT lacks some vessels, and the other two repeat much of the rest.
    weights[[Signs._fields.index(name) for name in ("explained", "lasting_ease", "proven")]] /= 2
    model = LogisticRegression(C=100).fit(signs @ weights[:, None], right)
    constant, slope = model.intercept_[0], model.coef_[0, 0]
    return np.r_[constant + logit(OWN_SHARE) - logit(right.mean()), slope * weights]


def corridor(causes: Floats, errors_mm: Floats) -> Floats:
    """The weights of the causes of error, by quantile regression."""
    units = 1 / causes.std(axis=0).clip(0.01)
    units[0] = 1

    def cost(shares: Floats) -> tuple[float, Floats]:
        """The pinball loss of the logarithms, so that narrow and wide corridors cover alike."""
        squared_mm2 = causes @ (units * shares)
        excess = np.log(squared_mm2 / np.maximum(errors_mm, 0.01) ** 2)
        slope = 100 * ((excess > 0) - COVERED) / len(causes)
        return slope @ excess, units * (slope / squared_mm2 @ causes)

    bounds = [(least, None) for least in LEAST_SHARES / units]
    return units * minimize(cost, np.full(len(units), 0.5), jac=True, bounds=bounds).x


def fit(rows: dict[str, Floats]) -> None:
    """The laws depend on the corridors, so run it twice after a large change."""
    filled = rows["identity"][rows["identity"][:, -2] > LEAST_MATCHED_MM]
    signs, right = filled[:, :-2], filled[:, -1] > 0
    usual = Signs(*np.median(signs[right], axis=0))
    values = {
        "IDENTITY": identity(signs, right),
        "TRACKING_CORRIDOR": corridor(rows["nodes"][:, :-1], rows["nodes"][:, -1]),
        "USUAL": np.array([getattr(usual, name) for name in EXCUSED]),
    }
    spread_mm, error_mm = rows["seen"].T
    values["SEEN_SCALE_MM"] = minimize_scalar(
        lambda scale_mm: log_loss(error_mm < 2, rayleigh_t(spread_mm / scale_mm)), bounds=(2, 12)
    ).x
    path = Path(calibration.__file__)
    lines = path.read_text().splitlines()
    for name, value in values.items():
        text = f"np.array({value.round(3).tolist()})" if value.ndim else f"{value:.2f}"
        lines = [f"{name} = {text}" if line.startswith(f"{name} =") else line for line in lines]
    path.write_text("\n".join(lines) + "\n")


def check(rows: dict[str, Floats], diagram: Path | None) -> None:
    curves = {}
    for name, label in (("frames", "reliability"), ("hidden frames", "hidden_reliability")):
        promised, error_mm = rows[name].T
        bins = [own for low, high in itertools.pairwise(BINS) if (own := (promised > low) & (promised <= high)).any()]
        curves[label] = [
            (float(promised[own].mean()), float(np.mean(error_mm[own] < 2)), int(own.sum())) for own in bins
        ]
        table(label, ("published", "share within 2 mm", "frames"), curves[label])
    covered, tracking = rows["covered"].T
    figures = [float(np.nanmean(covered[tracking == each])) for each in (1, 0)]
    figures += [float(np.mean(rows["strangers"] >= 0.9)), float(rows["strangers"].max())]
    table(
        "Corridors, and other people's trees",
        ("covered, tracking", "coasting", "strangers: confident", "highest"),
        [figures],
    )
    if diagram:
        import matplotlib.pyplot as plt

        _, axes = plt.subplots(figsize=(4, 4), layout="constrained")
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for label, curve in curves.items():
            axes.plot(*np.array(curve).T[:2], "o-", label=label)
        axes.set(xlabel="published", ylabel="share of frames within 2 mm")
        axes.legend()
        plt.savefig(diagram, dpi=110)


def gathered(seeds: range) -> dict[str, Floats]:
    with Pool(2) as pool:
        parts = pool.map(gather, seeds, 1)
    return {name: np.array([row for part in parts for row in part[name]]) for name in set().union(*parts)}


def run(shared: Path | None, diagram: Path | None = None) -> None:
    check(gathered(CHECK_SEEDS), diagram)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("shared", nargs="?", type=Path)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--diagram", type=Path)
    given = parser.parse_args()
    fit(gathered(FIT_SEEDS)) if given.fit else run(given.shared, given.diagram)
