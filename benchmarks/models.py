"""Shape models of real femurs: the time to condition one, whether its regions hold, and a bone from one silhouette."""

import functools
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from benchmarks.common import main, median_ms, table
from guidance.arrays import Floats, Ints
from guidance.bone.training import train
from guidance.formats.meshes import read_mesh
from guidance.geometry.correspondence import Corresponded, correspond
from guidance.geometry.curves import unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, transform
from guidance.models.alignment import aligned
from guidance.models.folds import held_out
from guidance.models.regression import REGRESSIONS
from guidance.models.shape import ShapeModel
from guidance.models.widening import widened

ENDS = ("distal-femur", "proximal-femur")
VERTICES = 1000  # the thesis's femur had 931
NOISE_MM = 1.0
ACROSS_MM, ALONG_MM = 0.5, 2.0  # a landmark is easier to place on the surface than along it
SOURCE_MM, ON_RAY_MM, OFF_RAY_MM = 1000.0, 10.0, 0.5


@functools.cache
def femurs(shared: Path, end: str) -> tuple[Corresponded, list[str]]:
    """The bones in correspondence, and whose each is. One person's two sides are left out together."""
    paths = sorted((shared / "data" / "bone" / "training" / end).glob("*.ply"))
    return correspond([read_mesh(path) for path in paths], VERTICES), [path.stem.split("-")[0] for path in paths]


def conditioning() -> None:
    def regions() -> tuple[Floats, Floats]:
        posterior = model.condition(*seen)
        return posterior.mean, posterior.point_covariances()

    random = np.random.default_rng(0)
    model, roots = ShapeModel.fit(random.normal(size=(50, 16000, 3))), random.normal(size=(100, 3, 3))
    seen = random.choice(16000, 100, replace=False), random.normal(size=(100, 3)), roots @ roots.mT
    gap = max(np.abs(a - b).max() for a, b in zip(regions(), _gain_formula(model, *seen), strict=True))
    row = median_ms(regions), median_ms(partial(_gain_formula, model, *seen)), f"{gap:.0e}"
    table("Conditioning 16,000 points on 100, ms", ["with covariances", "thesis's formula", "difference"], [row])


def _gain_formula(model: ShapeModel, indices: Ints, points: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Equations 5.5 and 5.8 as written, sparing them only the off-diagonal blocks that would not fit in memory."""
    modes, seen = model.modes.reshape(len(model.modes), -1), model.modes[:, indices].reshape(len(model.modes), -1)
    cross = modes.T @ seen
    gain = cross @ np.linalg.inv(seen.T @ seen + block_diag(*noise))
    lost = gain.reshape(len(model.mean), 3, -1) @ cross.reshape(len(model.mean), 3, -1).mT
    return model.mean + (gain @ (points - model.mean[indices]).ravel()).reshape(-1, 3), model.point_covariances() - lost


def coverage(shared: Path) -> None:
    percent = np.array([each for end in ENDS for each in _coverage(shared, end)])
    rows = zip(("plain", "widened", "model build"), percent.min(axis=0), percent.max(axis=0), strict=True)
    table("Points of a left-out person's femur in their 95% regions, %", ["model", "least", "most"], rows)


def _coverage(shared: Path, end: str) -> list[Floats]:
    """Of the three models, for each way of measuring some points; over the points that were not measured."""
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
                found[name].append([100 * np.delete(model.contains(truth), seen).mean() for model in posteriors])
    return [np.mean(each, axis=0) for each in found.values()]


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


def silhouettes(shared: Path) -> None:
    """The pose and the correspondence are given, as in the thesis. Each input lies on its ray, nearest the mean."""
    bones, people = femurs(shared, "distal-femur")
    errors_mm = defaultdict(list)
    for beam in ([0, 1, 0], [1, 0, 0]):
        for out in held_out(len(people), people):
            mesh = Mesh(bones.shapes_mm[~out].mean(axis=0), bones.faces)
            source = mesh.centre_mm - SOURCE_MM * np.array(beam)
            facing = (mesh.face_vectors_mm2 * (mesh.vertices_mm[mesh.faces[:, 0]] - source)).sum(axis=1) > 0
            outline = np.intersect1d(mesh.faces[facing], mesh.faces[~facing])
            known = aligned(bones.shapes_mm[~out], on=outline)
            mean = known.mean(axis=0)[outline]
            truth = np.array([transform(best_fit(shape[outline], mean), shape) for shape in bones.shapes_mm[out]])
            rays = unit(truth[:, outline] - source)
            inputs = source + rays * ((mean - source) * rays).sum(axis=2, keepdims=True)
            noise = OFF_RAY_MM**2 * np.eye(3) + ON_RAY_MM**2 * rays[..., :, None] * rays[..., None, :]
            guesses = {
                name: method().fit(known[:, outline], known, groups=np.array(people)[~out]).predict(inputs, noise)
                for name, method in REGRESSIONS.items()
            }
            for name, guess in (guesses | {"mean shape": known.mean(axis=0)}).items():
                errors_mm[name] += np.sqrt(((guess - truth) ** 2).sum(axis=2).mean(axis=1)).tolist()
    rows = [(name, np.mean(each)) for name, each in errors_mm.items()]
    table("A distal femur from its front or side silhouette", ["regression", "RMS mm"], rows)


if __name__ == "__main__":
    main(conditioning, coverage, silhouettes)
