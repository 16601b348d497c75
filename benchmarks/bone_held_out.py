"""Still fits to real femurs of people left out of the model, in simulated X-rays. It needs SHARED."""

from pathlib import Path

import numpy as np

from benchmarks.common import main, table
from guidance.bone.measures import measure
from guidance.bone.outlines import View
from guidance.bone.sequence import track_sequence
from guidance.bone.shape import Bone
from guidance.bone.training import train
from guidance.formats.meshes import read_mesh
from guidance.geometry.correspondence import correspond
from guidance.geometry.curves import unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import invert, rigid
from guidance.geometry.surface import Surface
from simulators.bone.scenes import Hip, Knee


def run(shared: Path | None, long: bool = False) -> None:
    if not shared:
        return
    rows = []
    for part in ("distal-femur", "proximal-femur"):
        paths = sorted((shared / "data/bone/training" / part).glob("*.ply"))
        meshes, people = [read_mesh(path) for path in paths], np.array([path.stem.split("-")[0] for path in paths])
        found, scores = correspond(meshes), []
        for index in np.unique(people, return_index=True)[1][:: 2 if long else 6]:
            model = train(found.shapes_mm[people != people[index]], found.faces)
            scores.append(_fit(Bone.modelled("femur", model, found.faces), meshes[index], part, int(index) + 1))
        errors, reliabilities, covered = np.array(scores).T
        rows.append([part, len(errors), np.median(errors), errors.max(), np.median(reliabilities), covered.mean()])
    header = ("part", "people", "median mm", "worst mm", "median reliability", "share within error95_mm")
    table("People left out of the model", header, rows)


def _fit(bone: Bone, femur: Mesh, part: str, seed: int) -> tuple[float, float, float]:
    random = np.random.default_rng(seed)
    scene: Knee | Hip
    if part == "distal-femur":
        first_deg = random.uniform(-60, -10)
        angles = (first_deg, first_deg - random.uniform(60, 90))
        scene = Knee(seed, noise=0.03, primaries_deg=angles, femur=femur, other_leg=seed % 3 == 0)
    else:
        femur = Mesh(femur.vertices_mm - measure(femur).bone_from_anatomy[:3, 3], femur.faces)
        scene = Hip(seed, noise=0.03, oblique_deg=random.choice([-1, 1]) * random.uniform(40, 60), femur=femur)
    frame = int(random.integers(60))
    pose, near = scene.poses(frame)["femur"], np.zeros(3)
    start = rigid(0.17 * unit(random.normal(size=3)), 10 * unit(random.normal(size=3)), pose[:3, 3]) @ pose
    views = [View.of(*pair, near) for pair in zip(scene.images(frame), scene.cameras, strict=True)]
    (track,) = track_sequence([bone], [start if isinstance(scene, Knee) else None], lambda frame: views, 1, near)

    truth, mesh = femur.moved(invert(track.poses[0]) @ pose), track.bone.mesh
    gaps = Surface(mesh).distance_mm(truth.vertices_mm[np.abs(femur.vertices_mm[:, 2]) < 85])
    near_joint = np.abs(mesh.vertices_mm[:, 2]) < 85
    covered = Surface(truth).distance_mm(mesh.vertices_mm[near_joint]) < track.error95_mm[near_joint]
    return float(np.sqrt(np.mean(gaps**2))), track.reliabilities[0], float(covered.mean())


if __name__ == "__main__":
    main(run)
