"""How well a population of simulated hearts foretells a left-out heart's motion, and landmarks from its 4D CT."""

from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.common import cost, main, table
from benchmarks.hearts import TRAINING, cycle_of, trained_population
from guidance.arrays import Floats
from guidance.geometry.mesh import Mesh
from guidance.geometry.surface import Surface
from guidance.geometry.volume import Volume
from guidance.planning.population.centrelines import Beat, beats_of, centreline_prior
from guidance.planning.population.cycle import PHASES
from guidance.planning.population.hearts import Population
from guidance.planning.population.landmarks import Atlas, find_landmarks
from guidance.planning.population.motion import KINDS, best_fit_error, leave_one_out
from guidance.planning.population.priors import own_prior, population_prior, static_prior
from simulators.hearts import BeatingHeart
from simulators.hearts.scan import scan

TREES = 20  # the thesis had the coronaries of 10
ATLASES, SCANS, SCAN_PHASES, VOXEL_MM = 5, 2, 5, 3.0
THESIS_MM = {
    "static": "4.4 ± 1.39",
    "mean": "2.52 ± 0.74",
    "predicted": "2.29 ± 0.43",
    "statistical": "1.02 ± 0.29",
    "conditional": "1.02 ± 0.29",
    "own 4D CT": "0.53",
}


def run(shared: Path | None, long: bool = False) -> None:
    _motion(TREES if long else 4)
    if long and find_spec("itk"):
        _landmarks()
    else:
        print("\nLandmarks from 4D CT were not measured: that takes --long and guidance[ct4d].")


def _motion(trees: int) -> None:
    population = trained_population()
    shapes = population.shapes_mm()
    surface = leave_one_out(shapes, population.motions_mm(shapes))

    beats = [_beats(BeatingHeart.random(seed)) for seed in range(TREES)]
    errors, seconds = defaultdict(list), defaultdict(list)
    for index, heart in enumerate(map(BeatingHeart.random, range(trees))):
        others = Population(np.delete(population.cycles_mm, index, axis=0), population.faces, population.systole)
        tree, cycle = heart.coronaries(), cycle_of(heart)
        makers = {"static": (static_prior, tree), "own 4D CT": (own_prior, tree, cycle)}
        makers |= {kind: (population_prior, kind, tree, others, cycle.points_mm[0]) for kind in KINDS[1:]}
        makers |= {f"{kind}, from the tree alone": (population_prior, kind, tree, others) for kind in KINDS[1::2]}
        known = [beat for other in beats[:index] + beats[index + 1 :] for beat in other]
        makers |= {
            f"{kind}, from {TREES - 1} moving trees": (centreline_prior, kind, tree, known) for kind in KINDS[1::2]
        }
        for name, (make, *arguments) in makers.items():
            spent_s, _, prior = cost(make, *arguments)
            seconds[name].append(spent_s)
            truth = heart.beat_mm(prior.points_mm, np.arange(PHASES) / PHASES)
            errors[name].append(best_fit_error(prior.mean_mm, prior.modes_mm, truth) / np.sqrt(truth.size / 3))
    table(
        f"Motion of a left-out heart among {TRAINING} simulated ones: RMS point to point, mm; models at their best fit",
        ["prior", "heart surface", f"{trees} coronary trees", "thesis, real coronaries", "to build, CPU s"],
        [
            [name, _spread(surface.get(name)), _spread(found), THESIS_MM.get(name, ""), float(np.median(seconds[name]))]
            for name, found in errors.items()
        ],
    )


def _beats(heart: BeatingHeart) -> list[Beat]:
    tree = heart.coronaries()
    return beats_of(tree, tree.points_mm + heart.beat_mm(tree.points_mm, heart.scanned_phases(10)))


def _landmarks() -> None:
    atlases = []
    for seed in range(1000, 1000 + ATLASES):
        heart = BeatingHeart.random(seed)
        (volumes, lps_from_voxel), (cycle_mm, faces) = scan(heart, 1, VOXEL_MM), heart.meshes(1)
        atlases.append(Atlas(str(seed), Volume(volumes[0], lps_from_voxel), Mesh(cycle_mm[0], faces)))
    rows = []
    for seed in range(2000, 2000 + SCANS):
        heart = BeatingHeart.random(seed)
        (volumes, lps_from_voxel), (truth, faces) = scan(heart, SCAN_PHASES, VOXEL_MM), heart.meshes(SCAN_PHASES)
        seconds, _, landmarks = cost(find_landmarks, (Volume(values, lps_from_voxel) for values in volumes), atlases)
        found = landmarks.points_mm
        gaps = np.linalg.norm(found - truth, axis=2)
        off = np.array([Surface(Mesh(true, faces)).distance_mm(ours) for true, ours in zip(truth, found, strict=True)])
        worst = max(map(_rms, gaps))
        rows.append([seed, _rms(gaps[0]), _rms(gaps), worst, 100 * (gaps <= VOXEL_MM).mean(), _rms(off), seconds])
    table(
        f"Landmarks from simulated 4D CT with {VOXEL_MM:g} mm voxels and {ATLASES} atlases: RMS, mm (thesis: no truth)",
        ["heart", "at the R wave", "all phases", "worst phase", "within a voxel, %", "to the surface", "CPU s"],
        rows,
    )


def _rms(values: Floats) -> float:
    return float(np.sqrt((values**2).mean()))


def _spread(values: Floats | list[float] | None) -> str:
    return "" if values is None else f"{np.mean(values):.2f} ± {np.std(values):.2f}"


if __name__ == "__main__":
    main(run)
