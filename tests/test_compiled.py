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


def test_a_cached_kernel_follows_a_change_to_the_kernels_and_constants_that_it_imports(tmp_path):
    header = "from guidance.compiled import kernel\n"
    (tmp_path / "outer.py").write_text(f"{header}from inner import GAIN, term\n@kernel\ndef f(): return GAIN * term()")
    command = [sys.executable, "-B", "-c", "import outer; print(outer.f(), len(outer.f.stats.cache_hits))"]

    def result_and_hits(gain, term):
        (tmp_path / "inner.py").write_text(f"{header}GAIN = {gain}\n@kernel\ndef term(): return {term}")
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [result_and_hits(*values) for values in [(2, 3), (2, 3), (2, 5), (7, 5)]] == [
        ["6", "0"],
        ["6", "1"],
        ["10", "0"],
        ["35", "0"],
    ]
