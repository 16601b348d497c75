"""How one bone moves on another, in the joint coordinate system of Grood and Suntay (1983)."""

import numpy as np
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats
from guidance.bone.measures import Measures
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import invert, transform
from guidance.geometry.surface import Surface

JOINT_REACH_MM = 25.0


def joint_motion(upper_from_lower: Floats, side: str | None) -> dict[str, Floats]:
    """From (frames, 4, 4) poses between anatomical frames. The bone is taken as a right one unless it is "left".

    Flexion is about the upper bone's x, rotation about the lower bone's z, and adduction about the axis square to both.
    """
    medial = -1 if side == "left" else 1
    flexion, abduction, rotation = Rotation.from_matrix(upper_from_lower[:, :3, :3]).as_euler("XYZ").T
    shift, zero = upper_from_lower[:, :3, 3], np.zeros(len(flexion))
    floating = np.c_[zero, np.cos(flexion), np.sin(flexion)]
    return {
        "flexion_deg": np.degrees(flexion),
        "adduction_deg": -medial * np.degrees(abduction),
        "internal_rotation_deg": medial * np.degrees(rotation),
        "lateral_mm": -medial * shift[:, 0],
        "anterior_mm": -(shift * floating).sum(axis=1),
        "distraction_mm": -(shift * upper_from_lower[:, :3, 2]).sum(axis=1),
    }


def joint_space(
    upper: Surface, lower: Mesh, measures: Measures, upper_from_lower: Floats, side: str | None
) -> dict[str, Floats]:
    """The least gap in each half of the lower bone's top, for poses between the meshes. Overlap is negative."""
    x, _, z = transform(invert(measures.bone_from_anatomy), lower.vertices_mm).T
    top, across = z > z.max() - JOINT_REACH_MM, (-x if side == "left" else x)
    # The middle is left out, since the spines rise into the notch there.
    margin = 0.12 * np.ptp(x[top])
    spaces = {}
    for name, half in (("medial_space_mm", across > margin), ("lateral_space_mm", across < -margin)):
        points = lower.vertices_mm[top & half]
        points, gaps = points[:: len(points) // 600 + 1], []
        for pose in upper_from_lower if len(points) else ():
            near, normals, _ = upper.nearest(moved := transform(pose, points))
            gaps.append((np.linalg.norm(moved - near, axis=1) * np.sign(((moved - near) * normals).sum(axis=1))).min())
        spaces[name] = np.array(gaps or [np.nan] * len(upper_from_lower))
    return spaces
