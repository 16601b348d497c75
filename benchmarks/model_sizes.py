"""How building and using models grows with the number of meshes and their size."""

import tempfile
from pathlib import Path

from trimesh.registration import icp

from benchmarks.common import table
from benchmarks.sweeps import cost, main
from guidance.formats.hearts import write_population
from guidance.formats.meshes import write_mesh
from guidance.pipeline.bones.building import build_model
from guidance.planning.population.cycle import HeartCycle
from guidance.planning.population.hearts import Population
from guidance.planning.population.motion import leave_one_out
from guidance.planning.population.priors import population_prior
from simulators.bone.anatomy import distal_femur
from simulators.hearts import BeatingHeart

BONES = ((5, 4.0), (5, 0.8))  # meshes, and their longest edge in mm
MORE_BONES = ((50, 4.0),)
HEARTS = ((15, 2000), (15, 20_000))  # hearts, and their landmarks
MORE_HEARTS = ((150, 2000),)


def run(shared: Path | None, long: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        table(
            "`model build` on simulated femurs, beside trimesh's rigid ICP of each to the first",
            ("meshes", "vertices", "CPU s", "for each mesh", "ICP, for each mesh", "MB added"),
            [_bones(*size, Path(scratch, f"{size}")) for size in BONES + MORE_BONES * long],
        )
        table(
            "Simulated hearts, from meshes in memory: CPU seconds (MB added)",
            ("hearts", "landmarks", "train", "predict", "conditional prior", "evaluate"),
            [_hearts(*size, Path(scratch)) for size in HEARTS + MORE_HEARTS * long],
        )


def _bones(count: int, edge_mm: float, folder: Path) -> list[object]:
    for seed in range(1, count + 1):
        write_mesh(folder / "meshes" / f"{seed}.ply", mesh := distal_femur(seed).subdivided(edge_mm))
    spent_s, added_mb, _ = cost(lambda: build_model([folder / "meshes"], folder / "femur.npz", report=len))
    peer_s = cost(icp, mesh.vertices_mm, distal_femur(1).subdivided(edge_mm).vertices_mm).cpu_s
    return [count, f"{len(mesh.vertices_mm):,}", spent_s, spent_s / count, peer_s, added_mb]


def _hearts(count: int, landmarks: int, folder: Path) -> list[object]:
    cycles = [HeartCycle(str(seed), *BeatingHeart.random(seed).meshes(10, landmarks)) for seed in range(count + 1)]
    heart_mm, tree = cycles.pop().points_mm[0], BeatingHeart.random(count).coronaries()

    def train() -> Population:
        write_population(folder / "hearts.npz", population := Population.train(cycles))
        return population

    population = (training := cost(train)).result
    shapes_mm = population.shapes_mm()
    costs = (
        training,
        cost(population.predict, heart_mm),
        cost(population_prior, "conditional", tree, population, heart_mm),
        cost(lambda: leave_one_out(shapes_mm, population.motions_mm(shapes_mm))),
    )
    return [count, landmarks, *(f"{each.cpu_s:.2g} ({each.added_mb:.0f})" for each in costs)]


if __name__ == "__main__":
    main(run)
