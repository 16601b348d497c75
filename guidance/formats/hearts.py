"""Beating hearts on disk: a folder with a file for each phase, and a trained population."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.meshes import MESH_SUFFIXES, read_mesh, write_mesh
from guidance.formats.models import StoredModel, read_model, write_model
from guidance.formats.phases import Phases
from guidance.geometry.mesh import Mesh
from guidance.models.widening import widened
from guidance.planning.population.cycle import PHASES, HeartCycle, from_r_wave
from guidance.planning.population.hearts import MIN_HEARTS, Population, check_landmarks

KIND = "heart"
RADII_MM = (12.0, 250.0)  # a heart in centimetres lies below, and one in tenths of a millimetre above


def read_heart(path: Path) -> Mesh:
    mesh = read_mesh(path)
    if not RADII_MM[0] <= mesh.radius_mm <= RADII_MM[1]:
        size = "small" if mesh.radius_mm < RADII_MM[0] else "large"
        raise Refusal(f"{path}: its radius is {mesh.radius_mm:.3g}, too {size} for a heart in millimetres")
    return mesh


def read_cycle(folder: Path) -> HeartCycle:
    phases = _mesh_phases(folder)
    paths, meshes = phases.paths, [read_heart(path) for path in phases.paths]
    for mesh, path in zip(meshes[1:], paths[1:], strict=True):
        check_landmarks(mesh, str(path), meshes[0], str(paths[0]))
    points_mm = from_r_wave(np.array([mesh.vertices_mm for mesh in meshes]), phases.start)
    return HeartCycle(str(folder), points_mm, meshes[0].faces)


def read_cycles(folders: Sequence[Path]) -> Iterator[HeartCycle]:
    """The names of all are checked before the first is read."""
    counted: dict[Path, int] = {}
    seen: set[Path] = set()
    for folder in folders:
        if folder.resolve() in seen:
            raise Refusal(f"{folder}: it is given twice")
        seen.add(folder.resolve())
        phases = _mesh_phases(folder)
        if phases.counted:
            counted[folder] = len(phases.paths)
    # A percentage shows that the last phase is missing. A count cannot, except beside the other hearts'.
    if len(set(counted.values())) > 1:
        fewest, most = min(counted, key=counted.__getitem__), max(counted, key=counted.__getitem__)
        raise Refusal(
            f"{fewest}: it has {counted[fewest]} phases and {most} has {counted[most]}; "
            "if none is missing, name the files by percentage of the beat"
        )
    return map(read_cycle, folders)


def write_cycle(folder: Path, cycle: HeartCycle, per_vertex: Mapping[str, Floats] | None = None) -> None:
    """As PLY files named by percentage."""
    for phase, points_mm in enumerate(cycle.points_mm):
        percent = round(100 * phase / len(cycle.points_mm))
        write_mesh(folder / f"phase-{percent:02}.ply", Mesh(points_mm, cycle.faces), per_vertex)


def write_population(path: Path, population: Population) -> None:
    cycles, facts = population.cycles_mm, {"shapes": len(population.cycles_mm), "systole": population.systole}
    write_model(
        path, StoredModel(KIND, widened(population.shapes_mm()), population.faces, {"cycles_mm": cycles}, facts)
    )


def read_population(path: Path, stored: StoredModel | None = None) -> Population:
    """`stored` is the file's content, if it has been read."""
    stored = stored if stored and stored.kind == KIND else read_model(path, KIND)
    cycles, systole = stored.arrays.get("cycles_mm", np.empty(0)), stored.facts.get("systole")
    whole = cycles.shape[1:] == (PHASES, *stored.model.mean.shape) and len(cycles) >= MIN_HEARTS
    if not whole or stored.faces is None or not isinstance(systole, float) or not 0 < systole < 1:
        raise Refusal(f"{path}: it lacks the hearts' motion; make it with `guidance model train`")
    return Population(cycles.astype(np.float32, copy=False), stored.faces, systole)


def read_landmarks(path: Path, population: Population) -> Floats:
    """One heart's (landmarks, 3), which must be the population's own."""
    mesh = read_heart(path)
    check_landmarks(mesh, str(path), population.mean_mesh, "the model")
    return mesh.vertices_mm


def _mesh_phases(folder: Path) -> Phases:
    if not folder.is_dir():
        raise Refusal(f"{folder}: it must be a folder with a mesh for each phase")
    return Phases.among(folder, (path for path in folder.iterdir() if path.suffix.lower() in MESH_SUFFIXES))
