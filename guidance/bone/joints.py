"""How one bone moves on another, in the joint coordinate system of Grood and Suntay (1983)."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats
from guidance.bone.measures import Measures
from guidance.geometry.curves import unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import invert, transform

JOINT_REACH_MM = 25.0
FACE_MM = 2.5  # how far a face may reach from its middle


class Skin:
    """A fine mesh as a disc for each face. Unlike a `Surface`, it is quick enough to make within a live frame."""

    def __init__(self, mesh: Mesh) -> None:
        self._middles = KDTree(mesh.vertices_mm[mesh.faces].mean(axis=1), balanced_tree=False)
        self._normals = unit(mesh.face_vectors_mm2)

    def gaps_mm(self, points_mm: Floats) -> Floats:
        """Negative inside."""
        away_mm, face = self._middles.query(points_mm)
        above_mm = ((points_mm - self._middles.data[face]) * self._normals[face]).sum(axis=1)
        beside_mm = np.sqrt((away_mm**2 - above_mm**2).clip(0)) - FACE_MM
        return np.copysign(np.hypot(above_mm, beside_mm.clip(0)), above_mm)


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
    upper: Skin, lower: Mesh, measures: Measures, upper_from_lower: Floats, side: str | None
) -> dict[str, Floats]:
    """The least gap in each half of the lower bone's top, for poses between the meshes. Overlap is negative."""
    x, _, z = transform(invert(measures.bone_from_anatomy), lower.vertices_mm).T
    top, across = z > z.max() - JOINT_REACH_MM, (-x if side == "left" else x)
    # The middle is left out, since the spines rise into the notch there.
    margin = 0.12 * np.ptp(x[top])
    spaces = {}
    for name, half in (("medial_space_mm", across > margin), ("lateral_space_mm", across < -margin)):
        points = lower.vertices_mm[top & half]
        points = points[:: len(points) // 600 + 1]
        gaps_mm = [upper.gaps_mm(transform(pose, points)).min() if len(points) else np.nan for pose in upper_from_lower]
        spaces[name] = np.array(gaps_mm)
    return spaces
