import os
import subprocess
import sys

FOLLOW_PATCHES = """
import cv2, numpy as np
from guidance.imaging.field import Field
from guidance.imaging.patches import Patches
image = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 0.1, (96, 96)).astype(np.float32), (0, 0), 2)
patches = Patches(12, 8, 1.0)
patches.renew(image, Field(image), np.ones(12, bool))
print(patches.read(np.roll(image, 1, 0) + 0.2 * image, 0.1).information.tolist())
"""


def test_the_run_that_compiles_gives_the_same_numbers_as_those_that_load_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", FOLLOW_PATCHES], env=environment) for _ in range(2))
    assert first == second and len(first) > 500
