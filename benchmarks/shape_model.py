"""Conditioning a shape model: its time, and whether its regions hold real femurs."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from benchmarks.common import main, median_ms, table
from benchmarks.femurs import ENDS, femurs
from guidance.arrays import Floats, Ints
from guidance.bone.training import train
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, transform
from guidance.models.alignment import aligned
from guidance.models.folds import held_out
from guidance.models.quality import quality
from guidance.models.shape import ShapeModel
from guidance.models.widening import widened

NOISE_MM = 1.0
ACROSS_MM, ALONG_MM = 0.5, 2.0  # a landmark is easier to place on the surface than along it


def run(shared: Path | None, long: bool = False) -> None:
    _timing()
    if shared:
        for end in ENDS if long else ENDS[:1]:
            _coverage(shared, end)


def _gain_formula(model: ShapeModel, indices: Ints, points: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Equations 5.5 and 5.8 as written, sparing them only the off-diagonal blocks that would not fit in memory."""
    modes, seen = model.modes.reshape(len(model.modes), -1), model.modes[:, indices].reshape(len(model.modes), -1)
    cross = modes.T @ seen
    gain = cross @ np.linalg.inv(seen.T @ seen + block_diag(*noise))
    lost = gain.reshape(len(model.mean), 3, -1) @ cross.reshape(len(model.mean), 3, -1).mT
    return model.mean + (gain @ (points - model.mean[indices]).ravel()).reshape(-1, 3), model.point_covariances() - lost


def _timing() -> None:
    def regions(model: ShapeModel, *seen: Floats) -> tuple[Floats, Floats]:
        posterior = model.condition(*seen)
        return posterior.mean, posterior.point_covariances()

    random, rows = np.random.default_rng(0), []
    for points, shapes, count in ((1000, 20, 10), (16000, 50, 100), (40000, 150, 100)):
        training = random.normal(size=(shapes, points, 3))
        model, roots = ShapeModel.fit(training), random.normal(size=(count, 3, 3))
        seen = random.choice(points, count, replace=False), random.normal(size=(count, 3)), roots @ roots.mT
        gap = max(np.abs(a - b).max() for a, b in zip(regions(model, *seen), _gain_formula(model, *seen), strict=True))
        works = (
            partial(ShapeModel.fit, training),
            partial(model.condition, *seen),
            partial(regions, model, *seen),
            partial(_gain_formula, model, *seen),
        )
        rows.append([points, shapes, count, *(median_ms(work, 3) for work in works), f"{gap:.0e}"])
    header = ["points", "shapes", "observed", "fit", "condition", "with covariances", "thesis's formula", "difference"]
    table("Conditioning, ms (the aim is under 50 for the middle row; the thesis gives no time)", header, rows)


def _coverage(shared: Path, end: str) -> None:
    bones, people = femurs(shared, end)
    random = np.random.default_rng(0)
    found = defaultdict(list)
    for out in held_out(len(people), people):
        known = aligned(bones.shapes_mm[~out])
        plain, wide = ShapeModel.fit(known), widened(known, np.array(people)[~out])
        models = _with_thesis_residual(plain), wide, train(known, bones.faces)
        normals = Mesh(plain.mean, bones.faces).normals
        even = np.broadcast_to(NOISE_MM * np.eye(3), (len(normals), 3, 3))
        sliding = ALONG_MM * np.eye(3) + (ACROSS_MM - ALONG_MM) * normals[:, :, None] * normals[:, None]
        informative = _most_informative(wide, 10)
        for shape in bones.shapes_mm[out]:
            truth = transform(best_fit(shape, plain.mean), shape)
            anywhere = random.permutation(len(truth))
            adjacent = np.linalg.norm(truth - truth[anywhere[0]], axis=1).argsort()
            trials = {"none": (anywhere[:0], even)}
            trials |= {f"{count} at random": (anywhere[:count], even) for count in (3, 10, 30, 100)}
            trials |= {f"{count} that slide along the surface": (anywhere[:count], sliding) for count in (10, 100)}
            trials |= {"30 adjacent": (adjacent[:30], even), "10 most informative": (informative, even)}
            for name, (seen, roots) in (trials | {"10 at random, pose unknown": (anywhere[:10], even)}).items():
                measured = truth[seen] + np.einsum("pij,pj->pi", roots[seen], random.normal(size=(len(seen), 3)))
                method = ShapeModel.placed_on if "pose" in name else ShapeModel.condition
                posteriors = [method(model, seen, measured, (roots @ roots)[seen]) for model in models]
                found[name].append([figure for model in posteriors for figure in _figures(model, truth, seen)])
    table(
        f"{end}: % of points in their 95% regions, and RMS error; {len(people)} real bones, each person left out",
        ["points measured", "thesis's model, %", "mm", "widened, %", "mm", "model build, %", "mm"],
        [[name, *np.mean(figures, axis=0).tolist()] for name, figures in found.items()],
    )
    curves = quality(bones.shapes_mm, people)
    table(
        f"{end}: the model's quality",
        ["modes", "compactness", "generalisation, mm", "specificity, mm"],
        [[k, curves.compactness[k], curves.generalisation_mm[k], curves.specificity_mm[k]] for k in (0, 1, 3, 8, 16)],
    )


def _with_thesis_residual(model: ShapeModel) -> ShapeModel:
    """Modes for 95% of the variance, and the rest spread evenly over the coordinates."""
    variances = model.variances_mm2
    count = int(np.searchsorted(variances.cumsum(), 0.95 * variances.sum())) + 1
    return model.principal(count).with_residual(variances[count:].sum() / model.mean.size)


def _most_informative(model: ShapeModel, count: int) -> Ints:
    chosen = []
    for _ in range(count):
        chosen.append(model.most_informative(NOISE_MM**2))
        model = model.condition(chosen[-1:], model.mean[chosen[-1:]], NOISE_MM**2)
    return np.array(chosen)


def _figures(posterior: ShapeModel, truth: Floats, seen: Ints) -> tuple[float, float]:
    """Over the points that were not measured."""
    squares = np.delete(((posterior.mean - truth) ** 2).sum(axis=1), seen)
    return 100 * np.delete(posterior.contains(truth), seen).mean(), np.sqrt(squares.mean())


if __name__ == "__main__":
    main(run)
