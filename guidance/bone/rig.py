"""The cameras of one recording, checked against each other and against where the bones are said to be."""

from collections.abc import Sequence

import numpy as np

from guidance.arrays import Floats
from guidance.bone.shape import Bone
from guidance.errors import Refusal
from guidance.geometry.camera import Camera
from guidance.geometry.curves import unit
from guidance.geometry.pose import transform

DEPTHS_MM = (200.0, 5000.0)
LEAST_ANGLE_DEG = 8.0
LARGEST_FIELD_MM2 = 1e6  # a whole-leg radiograph is half this; the memory that a search takes grows with it


def aim(
    cameras: Sequence[Camera], names: Sequence[str], bones: Sequence[Bone], starts: Sequence[Floats | None]
) -> tuple[list[Camera], Floats]:
    """The cameras with depth positive towards the bones, and a point there."""
    given = zip(starts, bones, strict=True)
    starts_mm = [transform(start, bone.mesh.vertices_mm) for start, bone in given if start is not None]
    unaided = len(starts_mm) < len(bones)
    near_mm = _crossing(cameras, names) if unaided else np.mean([points.mean(axis=0) for points in starts_mm], axis=0)
    aimed = []
    for camera, name in zip(cameras, names, strict=True):
        depth_mm = float(camera.depth_mm(near_mm))
        if not DEPTHS_MM[0] < abs(depth_mm) < DEPTHS_MM[1]:
            raise Refusal(f"{name}: the bone would be {abs(depth_mm):.3g} mm from its source; check --world-units")
        width_mm, height_mm = abs(camera.pixel_mm(near_mm)) * np.array([camera.columns, camera.rows])
        if width_mm * height_mm > LARGEST_FIELD_MM2:
            raise Refusal(f"{name}: its picture would be {width_mm:.0f} mm wide at the bone; check the pixels' size")
        for points in starts_mm or [near_mm[None]]:
            pixels = camera.project(points)
            if ((pixels >= 0) & (pixels < [camera.columns, camera.rows])).all(axis=1).mean() < 0.1:
                unseen = "the bone at its start" if starts_mm else "what the others do"
                raise Refusal(f"{name}: this camera does not see {unseen}")
        aimed.append(Camera(np.sign(depth_mm) * camera.projection, camera.rows, camera.columns))
    return aimed, near_mm


def _crossing(cameras: Sequence[Camera], names: Sequence[str]) -> Floats:
    """The point nearest the rays through the middles of all the pictures."""
    middles = [camera.unproject(np.array([[camera.columns, camera.rows]]) / 2, 1.0)[0] for camera in cameras]
    rays = unit(np.array(middles) - [camera.source_mm for camera in cameras])
    across = np.eye(3) - rays[:, :, None] * rays[:, None, :]
    if np.linalg.eigvalsh(across.sum(axis=0))[0] < 1 - np.cos(np.radians(LEAST_ANGLE_DEG)):
        raise Refusal(f"{names[-1]}: finding a bone takes two views from different directions; otherwise give --start")
    return np.linalg.solve(
        across.sum(axis=0), sum(own @ camera.source_mm for own, camera in zip(across, cameras, strict=True))
    )
