"""The real femurs that the shape benchmarks share."""

import functools
from pathlib import Path

from guidance.formats.meshes import read_mesh
from guidance.geometry.correspondence import Corresponded, correspond

ENDS = ("distal-femur", "proximal-femur")
VERTICES = 1000  # the thesis's femur had 931


@functools.cache
def femurs(shared: Path, end: str) -> tuple[Corresponded, list[str]]:
    """The bones in correspondence, and whose each is. One person's two sides are left out together."""
    paths = sorted((shared / "data" / "bone" / "training" / end).glob("*.ply"))
    return correspond([read_mesh(path) for path in paths], VERTICES), [path.stem.split("-")[0] for path in paths]
