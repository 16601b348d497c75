"""Shared by the bone tests. Slow things are made once for each process."""

from functools import cache

import numpy as np

from guidance.bone.outlines import View
from guidance.bone.sequence import track_sequence
from guidance.bone.shape import Bone
from guidance.bone.training import train
from guidance.geometry.correspondence import correspond
from guidance.geometry.pose import invert, rigid, transform
from guidance.geometry.surface import Surface
from guidance.pipeline.threads import one_thread
from simulators.bone import anatomy
from simulators.bone.scenes import Knee

KNEE = Knee(seed=11, size_px=384, period=40)  # a person who is in no model


@cache
def model(part="distal_femur"):
    with one_thread():
        found = correspond([getattr(anatomy, part)(seed) for seed in range(1, 5)], vertices=1200)
        return Bone.modelled("femur", train(found.shapes_mm, found.faces), found.faces)


@cache
def known(name="femur"):
    return Bone.known(name, KNEE.meshes[name])


@cache
def images(frame):
    return KNEE.images(frame)


def rough(pose):
    """Out by 8 mm and 7°."""
    return rigid(np.array([0.06, -0.05, 0.09]), np.array([5.0, -4, 5]), pose[:3, 3]) @ pose


def track(bones, starts, instants, cameras=KNEE.cameras):
    near = np.zeros(3)
    with one_thread():
        views = [[View.of(*pair, near) for pair in zip(instant, cameras, strict=False)] for instant in instants]
        return track_sequence(bones, starts, views.__getitem__, len(views), near)


def gaps_mm(true_mesh, true_pose, mesh, pose):
    """From the true surface to the estimate, over the 100 mm at the joint's end."""
    points = true_mesh.vertices_mm[np.abs(true_mesh.vertices_mm[:, 2]) < 85][::7]
    return Surface(mesh, 6).distance_mm(transform(invert(pose) @ true_pose, points))


def error_mm(*arguments):
    return float(np.sqrt(np.mean(gaps_mm(*arguments) ** 2)))


def knee_errors_mm(found, frames, name="femur"):
    poses = zip(frames, found.poses, strict=True)
    return np.array(
        [error_mm(KNEE.meshes[name], KNEE.poses(frame)[name], found.bone.mesh, pose) for frame, pose in poses]
    )


def mayacam(camera, unit_mm=1.0):
    inner = np.array(
        [[camera.focal_px, 0, (camera.columns - 1) / 2], [0, camera.focal_px, (camera.rows - 1) / 2], [0, 0, 1]]
    )
    outer = np.linalg.solve(inner, camera.projection)
    blocks = {
        "image size": np.array([[camera.columns, camera.rows]]),
        "camera matrix": inner,
        "rotation": outer[:, :3],
        "translation": outer[:, 3:] / unit_mm,
    }
    texts = (
        "\n".join([heading, *(",".join(map(str, row)) for row in rows.tolist())]) for heading, rows in blocks.items()
    )
    return "\n\n".join(texts) + "\n"
