import os
import subprocess
import sys

FOLLOW_DRIFT = """
import cv2, numpy as np
from guidance.imaging.drift import Drift
from guidance.imaging.field import Field
image = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 0.1, (96, 96)).astype(np.float32), (0, 0), 2)
drift, field = Drift(), Field(image)
for step in range(12):
    by_px, likeness = drift.follow(np.roll(image, step, 0) + 0.02 * step * image, field, 5, np.zeros(2))
    print(by_px.tolist(), likeness)
"""


def test_the_run_that_compiles_gives_the_same_numbers_as_those_that_load_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", FOLLOW_DRIFT], env=environment) for _ in range(2))
    assert first == second and len(first) > 500
