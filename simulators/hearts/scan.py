"""A small, noisy 4D CT of a beating heart. It has no texture, so motion along a wall is as invisible as in life."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.special import expit

from guidance.arrays import Floats
from simulators.hearts.beating import BeatingHeart

FAT_HU, MUSCLE_HU = -80.0, 90.0
CHAMBERS_HU = np.array([400.0, 260, 380, 240])
NOISE_HU = 20.0
MARGIN_MM = 15.0


def scan(heart: BeatingHeart, phases: int = 10, voxel_mm: float = 3.0) -> tuple[Floats, Floats]:
    """Hounsfield units as (phases, i, j, k), and the 4x4 matrix from (i, j, k) to LPS millimetres."""
    rng = np.random.default_rng([heart.seed, 6])
    outline_mm, _ = heart.anatomy.surfaces(400)
    corner_mm = outline_mm.min(axis=0) - MARGIN_MM
    shape = tuple(np.ceil((outline_mm.max(axis=0) + MARGIN_MM - corner_mm) / voxel_mm).astype(int))
    voxels = np.indices(shape, float)
    grid_mm = corner_mm + voxel_mm * voxels.reshape(3, -1).T

    inside = expit((1 - heart.anatomy.levels(grid_mm)) * 100 / voxel_mm)
    blood_hu = CHAMBERS_HU * rng.uniform(0.8, 1.2, 4) - MUSCLE_HU
    still_hu = (FAT_HU + (MUSCLE_HU - FAT_HU) * inside[0] + blood_hu @ inside[1:]).reshape(shape)

    volumes = []
    for moved_mm in heart.beat_mm(grid_mm, heart.scanned_phases(phases)):
        shifts, origins = (moved_mm.T / voxel_mm).reshape(voxels.shape), voxels
        for _ in range(6):  # where each voxel's tissue was at the R wave
            origins = voxels - [map_coordinates(shift, origins, order=1, mode="nearest") for shift in shifts]
        volumes.append(gaussian_filter(map_coordinates(still_hu, origins, order=1, mode="nearest"), 0.4))
    lps_from_voxel = np.diag([voxel_mm] * 3 + [1.0])
    lps_from_voxel[:3, 3] = corner_mm
    return np.array(volumes) + rng.normal(0, NOISE_HU, (phases, *shape)), lps_from_voxel
