"""Five shape regressions under landmark noise: chapter 6's three simulations, and femur from silhouette."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.stats import ttest_rel

from benchmarks.common import main, table
from benchmarks.femurs import femurs
from guidance.arrays import Floats
from guidance.geometry.curves import unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, transform
from guidance.models.alignment import aligned
from guidance.models.folds import held_out
from guidance.models.regression import REGRESSIONS

DRAWS, TESTS = 30, 3  # the thesis has 100 draws; each here is tested on several inputs
SIZE, NOISE_RANK = 200, 10
SIGNAL_SDS = np.sqrt(0.5 ** np.arange(5))
BAND = np.where(np.abs(np.subtract.outer(np.arange(SIZE), np.arange(SIZE))) <= 2, 10.0, 1.0)
SOURCE_MM, ON_RAY_MM, OFF_RAY_MM = 1000.0, 10.0, 0.5

Errors = dict[str, dict[str, list[float]]]  # by condition, then method


def run(shared: Path | None, long: bool = False) -> None:
    results: list[Errors] = [defaultdict(lambda: defaultdict(list)) for _ in range(3)]
    for draw in range(DRAWS if long else 6):
        _simulate(np.random.default_rng(draw), *results)
    _report("Simulation 1, like noise (thesis: MAP ridge just best, then ridge; MLPCR gains nothing)", results[0], 1000)
    _report("Simulation 2, 10% in training and other noise in the test (thesis: MAP ridge best)", results[1], 1000)
    _report("Simulation 3, 20% test noise, misstated (thesis: MAP ridge tolerates a wide range)", results[2], 1000)
    if shared:
        _report("Distal femur from one silhouette, mm (thesis: MAP ridge best)", _silhouettes(shared), 1)


@dataclass
class _World:
    """Equations 6.1 and 6.2. Noise is a share of the signal's total variance, half of it in each of its two terms."""

    random: np.random.Generator

    def __post_init__(self) -> None:
        self.to_input = self.orthonormal(SIZE, 5)
        self.to_output = self.orthonormal(SIZE, 3) @ self.orthonormal(5, 3).T

    def orthonormal(self, rows: int, columns: int) -> Floats:
        return np.linalg.qr(self.random.normal(size=(rows, columns)))[0]

    def signals(self, count: int) -> tuple[Floats, Floats]:
        hidden = SIGNAL_SDS * self.random.normal(size=(count, 5))
        return hidden @ self.to_input.T, hidden @ self.to_output.T

    def noise(self, count: int, to_signal: Floats) -> tuple[Floats, Floats]:
        """Draws and their covariances at 100%, with a common structure that is new at each call."""
        common = np.broadcast_to(self.orthonormal(SIZE, NOISE_RANK) / np.sqrt(NOISE_RANK), (count, SIZE, NOISE_RANK))
        own = BAND / np.linalg.norm(BAND) * self.random.normal(size=(count, SIZE, SIZE))
        roots = np.dstack([common, own]) * np.linalg.norm(to_signal * SIGNAL_SDS) / np.sqrt(2)
        return (roots @ self.random.normal(size=(count, roots.shape[2], 1)))[:, :, 0], (roots @ roots.mT)[:, None]


def _simulate(random: np.random.Generator, like: Errors, unlike: Errors, misstated: Errors) -> None:
    world = _World(random)
    (x, y), test = world.signals(60 + TESTS), slice(-TESTS, None)
    (x_noise, psi), (y_noise, _) = world.noise(len(x), world.to_input), world.noise(len(x), world.to_output)
    other_noise, other_psi = world.noise(TESTS, world.to_input)

    def error(predicted: Floats) -> float:
        return float(np.sqrt(((predicted - y[test]) ** 2).mean()))

    for name, method in REGRESSIONS.items():
        for size, share in ((10, 0.1), (30, 0.1), (60, 0.1), (30, 0.5)):
            inputs, outputs = x + np.sqrt(share) * x_noise, y + np.sqrt(share) * y_noise
            fitted = method().fit(inputs[:size], outputs[:size], share * psi[:size])
            like[f"{size} shapes, {share:.0%}"][name].append(error(fitted.predict(inputs[test], share * psi[test])))
            if (size, share) != (30, 0.1):
                continue
            for level in (0.05, 0.2, 0.5, 1.0):
                predicted = fitted.predict(x[test] + np.sqrt(level) * other_noise, level * other_psi)
                unlike[f"test noise {level:.0%}"][name].append(error(predicted))
            for factor in (0.01, 0.1, 1, 10, 100):
                predicted = fitted.predict(x[test] + np.sqrt(0.2) * other_noise, factor * 0.2 * other_psi)
                misstated[f"stated × {factor}"][name].append(error(predicted))


def _silhouettes(shared: Path) -> Errors:
    """The pose and the correspondence are given, as in the thesis. Each input lies on its ray, nearest the mean."""
    bones, people = femurs(shared, "distal-femur")
    errors: Errors = defaultdict(lambda: defaultdict(list))
    for view, beam in (("front", [0, 1, 0]), ("side", [1, 0, 0])):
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
                errors[view][name] += np.sqrt(((guess - truth) ** 2).sum(axis=2).mean(axis=1)).tolist()
    return errors


def _report(title: str, errors: Errors, scale: float) -> None:
    rows = []
    for condition, by_method in errors.items():
        order = sorted(by_method, key=lambda name: np.mean(by_method[name]))
        ranking = order[0]
        for better, worse in pairwise(order):
            ranking += f" {'<' if ttest_rel(by_method[better], by_method[worse]).pvalue < 0.05 else '≈'} {worse}"
        rows.append([condition, *(scale * float(np.mean(values)) for values in by_method.values()), ranking])
    unit_note = "" if scale == 1 else f"; RMS error × {scale}"
    table(title + unit_note, ["", *by_method, "ranking (< is significant at 5%, paired)"], rows)


if __name__ == "__main__":
    main(run)
