"""Checks the reliabilities and corridors on widely randomised phantoms, or with --fit fits them there.

The check uses other seeds than the fit. Neither reads any real data.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.common import table
from benchmarks.scoring import scored
from guidance.archive.workers import executor
from guidance.arrays import Floats
from guidance.coronary.overlay import spreads
from guidance.coronary.tracker import CoronaryTracker
from guidance.coronary.trust import calibration
from guidance.coronary.trust.reliability import SIGNS_FAVOUR, Signs, terms
from guidance.geometry.tree import Tree
from guidance.pipeline.session import Session
from simulators.coronary import Pan, Scenario, scenario

KINDS = (
    "plain", "stranger", "occlusion", "fade", "rough", "stranger", "occlusion", "irregular",
    "mirrored", "dual", "fade", "stranger", "occlusion", "pan", "rough", "biplane", "brief", "brief",
)  # fmt: skip
FIT_SEEDS, CHECK_SEEDS = range(1000, 1384), range(5000, 5096)
COVERED = {"tracking": 0.96, "coasting": 0.975}  # over 0.95, since real hearts are less steady than the phantom's
BINS = (0, 0.1, 0.5, 0.8, 0.9, 0.97, 1.001)
Samples = dict[str, Floats]


def _scenario(seed: int) -> Scenario:
    kind = KINDS[seed % len(KINDS)]
    staged = {"mirrored": "plain", "brief": "fade"}.get(kind, kind)
    made = scenario(seed, staged, wide=True, fps=15 if staged == "fade" else None)
    if kind == "brief":  # too little is learnt, and a later run has no contrast at all
        rng, (run,) = np.random.default_rng(seed), made.runs
        run = replace(run, seconds=5.5, injections=(replace(run.injections[0], seconds=rng.uniform(0.7, 2)),))
        pan = Pan(1.0, 1.0, (rng.normal(0, 10), 0, rng.normal(0, 10)))
        return replace(made, runs=(run, replace(run, start_s=20, injections=(), fluoroscopy_from_s=0, pans=(pan,))))
    if kind == "mirrored":
        mirrored = (replace(branch, points_mm=branch.points_mm * [-1, 1, 1]) for branch in made.ct.branches)
        return replace(made, ct=Tree(tuple(mirrored)))
    return made


def _warped(tree: Tree, seed: int) -> Tree:
    """Real hearts bend much more than the phantom's, so half of the CTs are bent further, by up to 2.5 mm RMS."""
    rng = np.random.default_rng(seed)
    size_mm = max(rng.uniform(-2.5, 2.5), 0) / np.sqrt(3 * 12 / 2)
    waves, phases, heights = (
        rng.normal(0, 1 / 22, (3, 12)),
        rng.uniform(0, 2 * np.pi, 12),
        rng.normal(0, size_mm, (12, 3)),
    )
    return Tree(
        tuple(replace(b, points_mm=b.points_mm + np.sin(b.points_mm @ waves + phases) @ heights) for b in tree.branches)
    )


def observe(seed: int) -> Samples:
    """Rows of (what the tracker knew..., what was true), by the law that they bear on."""
    made, rows = _scenario(seed), defaultdict(list)
    tracker = CoronaryTracker(_warped(made.ct, seed), None, 0, False)
    for overlay, truth, score in scored(made, Session(tracker=tracker)):
        lock = tracker.registration and tracker.registration.lock
        if not lock or not overlay["views"]:
            continue
        rows["published"].append([overlay["reliability"], score.centreline_mm < 2])
        if overlay["hidden_reliability"] is not None and np.isfinite(score.hidden_mm):
            rows["published hidden"].append([overlay["hidden_reliability"], score.hidden_mm < 2])
        filled = truth.in_view & truth.reachable & (truth.contrast > 0.5)
        if lock.tracking:
            right = filled.any() and np.sqrt(np.mean(np.minimum(score.across_mm[filled], 8) ** 2)) < 2
            rows["identity"].append([*lock.identity.features, right])
        if made.stranger or lock.identity.chance < 0.8:
            continue
        state, (spread_mm, hidden_mm) = overlay["state"], spreads(lock, [view.placement for view in lock.views])
        if spread_mm and lock.tracking:
            rows[state].append([np.log(spread_mm), score.centreline_mm < 2])
        if hidden_mm and np.isfinite(score.hidden_mm):
            rows["hidden"].append([np.log(hidden_mm), score.hidden_mm < 2])
        judged = (
            truth.in_view
            & np.isfinite(score.error95_mm)
            & (truth.reachable | (abs(truth.past_occlusion_mm - 15) <= 15))
        )
        rows[f"{state} corridor"] += np.c_[score.error95_mm[judged], score.across_mm[judged]][::10].tolist()
    if np.mean([row[-1] for row in rows["identity"]] or [0]) < 0.8:  # the other laws are for a lock that is right
        rows = defaultdict(list, {name: rows[name] for name in ("published", "published hidden", "identity")})
    return {name: np.array(values, float) for name, values in rows.items() if values}


def gather(seeds: range) -> dict[str, list[Floats]]:
    by_name = defaultdict(list)
    with executor() as pool:
        for samples in pool.map(observe, seeds):
            for name, rows in samples.items():
                by_name[name].append(rows)
    return by_name


def logistic(cases: list[Floats], favour: Floats, shrinkage: float) -> Floats:
    """Each weight is held to the sign that its feature should have, which keeps the law sane on unlike images."""
    rows = np.vstack(cases)
    # One vote for each case. A third of them have the wrong tree, for the sake of examples, and get half a vote.
    votes = [1 if case[:, -1].any() else 0.5 for case in cases]
    weight = np.concatenate(
        [np.full(len(case), vote / max(len(case), 30)) for case, vote in zip(cases, votes, strict=True)]
    )
    design, truth = np.c_[np.ones(len(rows)), rows[:, :-1]], rows[:, -1]
    penalty = shrinkage * np.r_[0, design[:, 1:].var(axis=0)]

    def loss(law: Floats) -> tuple[float, Floats]:
        odds = design @ law
        value = weight @ (np.logaddexp(0, odds) - truth * odds) + penalty @ law**2 / 2
        return value, design.T @ (weight * (expit(odds) - truth)) + penalty * law

    bounds = [(None, None), *((0, None) if sign > 0 else (None, 0) for sign in favour)]
    return minimize(loss, np.zeros(design.shape[1]), jac=True, bounds=bounds).x


def unlike_images(rows: Floats, rng: np.random.Generator) -> Floats:
    """One case's signs as a real run might give them: the phantom's images are too tidy to cover real ones.

    Right and wrong locks alike get up to twice the unexplained vessel, a heart that bends more, and rough radii.
    """
    rows, count = rows.copy(), len(Signs._fields)
    column = {name: [index, count + index] for index, name in enumerate(Signs._fields)}
    rows[:, column["explained"]] *= rng.uniform(0.5, 1)
    for columns, most in (
        (column["kink"], 2.5),
        ([2 * count + 1], 0.7),
        (column["misfit"], 0.8),
        (column["patchiness"], 1.5),
    ):
        rows[:, columns] = 0.5 * np.log(np.exp(2 * rows[:, columns]) + rng.uniform(0, most))
    return rows


def fit(samples: dict[str, list[Floats]]) -> None:
    """Rewrites the tracker's calibration. The laws steer lock-on too, so a large change deserves a second round."""
    rng = np.random.default_rng(0)
    cases = samples["identity"] + [unlike_images(case, rng) for case in samples["identity"] for _ in range(2)]
    cases = [np.c_[terms(case[:, :-1]), case[:, -1]] for case in cases]
    arrays = {"IDENTITY": logistic(cases, np.r_[SIGNS_FAVOUR, SIGNS_FAVOUR, 1, -1, -1, -1], 1.0)}
    arrays |= {f"{name.upper()}_LAW": logistic(samples[name], -np.ones(1), 0.01) for name in ("tracking", "hidden")}
    laws = {name: f"np.array({law.round(2).tolist()})" for name, law in arrays.items()}
    laws["IDENTITY"] += "  # fmt: skip  # noqa: E501"
    for name in ("tracking", "coasting"):
        constant, (corridor_mm, error_mm) = f"{name.upper()}_CORRIDOR", np.vstack(samples[f"{name} corridor"]).T
        laws[constant] = f"{getattr(calibration, constant) * np.quantile(error_mm / corridor_mm, COVERED[name]):.2f}"
    path = Path(calibration.__file__)
    lines = path.read_text().splitlines()
    for index, line in enumerate(lines):
        if (name := line.split(" = ")[0]) in laws:
            lines[index] = f"{name} = {laws[name]}"
    path.write_text("\n".join(lines) + "\n")


def _binned(cases: list[Floats]) -> list[tuple[float, float, int]]:
    rows = np.vstack(cases)
    groups = [rows[np.digitize(rows[:, 0], BINS) == index] for index in range(1, len(BINS))]
    return [(float(group[:, 0].mean()), float(group[:, 1].mean()), len(group)) for group in groups if len(group)]


def run(shared: Path | None, diagram: Path | None = None) -> None:
    samples = gather(CHECK_SEEDS)
    curves = {"reliability": _binned(samples["published"]), "hidden_reliability": _binned(samples["published hidden"])}
    for name, rows in curves.items():
        table(f"{name}, on {len(CHECK_SEEDS)} phantoms", ("mean published", "share within 2 mm", "frames"), rows)
    corridors = {state: np.vstack(samples[f"{state} corridor"]) for state in ("tracking", "coasting")}
    rows = [(state, float(np.mean(c[:, 1] <= c[:, 0])), float(np.median(c[:, 0]))) for state, c in corridors.items()]
    table("error95_mm", ("state", "covered", "median corridor, mm"), rows)
    if diagram:
        from matplotlib.figure import Figure

        figure = Figure((4.6, 4.2), layout="constrained")
        axes = figure.add_subplot(xlabel="published", ylabel="share of frames within 2 mm", aspect=1)
        axes.plot((0, 1), (0, 1), color="0.75")
        for name, curve in curves.items():
            axes.plot(*np.array(curve)[:, :2].T, "o-", label=name)
        axes.legend()
        figure.savefig(diagram, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", nargs="?", help="accepted like any benchmark, and never read")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--diagram", type=Path, help="a picture to write")
    arguments = parser.parse_args()
    if arguments.fit:
        fit(gather(FIT_SEEDS))
    else:
        run(None, arguments.diagram)
