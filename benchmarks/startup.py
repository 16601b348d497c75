"""How soon `serve` is ready, on the first run and after it, from an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import main, median_ms, table
from benchmarks.service.processes import HTTP, ROOT, ZMQ, cpu_s, resident_mb, serving
from guidance.formats.centrelines import write_centrelines
from simulators.coronary import scenario

UNSET = ("NUMBA_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")


def run(shared: Path | None) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _install_read_only(folder)
        write_centrelines(scenario(0).ct, folder / "ct.vtp")
        environment = {key: value for key, value in os.environ.items() if key not in UNSET}
        # Bytecode goes elsewhere, standing in for what an installer compiles.
        environment |= {"XDG_CACHE_HOME": f"{name}/cache", "PYTHONPYCACHEPREFIX": f"{name}/bytecode"}
        arguments = ["--patient", "ct.vtp", "--source", ZMQ, "--publish", ZMQ]
        starts = {"first run": [], "second run": [], "with the page, first": ["--publish", HTTP]}
        for title, more in (*starts.items(), ("with the page", ["--publish", HTTP])):
            log = folder / "log"
            with (
                log.open("w") as stream,
                serving(*arguments, *more, cwd=folder, env=environment, stderr=stream) as room,
            ):
                measured = room.ready_s, cpu_s(room.process.pid), resident_mb(room.process.pid)
            if title != "with the page, first":
                rows.append((title, *measured, "yes" if "compiling" in log.read_text() else "no"))
    imports_s = median_ms(lambda: subprocess.run([sys.executable, "-c", "import numba, cv2"], check=True), 3) / 1000
    rows.append(("baseline: Python importing Numba and OpenCV", imports_s, "", "", ""))
    table("From the command to `ready`", ["start", "s", "CPU, s", "MB", "says that it is compiling"], rows)


def _install_read_only(folder: Path) -> None:
    """A file in place of each __pycache__ stops even root from writing one."""
    shutil.copytree(ROOT / "guidance", folder / "guidance", ignore=shutil.ignore_patterns("__pycache__"))
    for package in (folder / "guidance").rglob("__init__.py"):
        package.with_name("__pycache__").touch()


if __name__ == "__main__":
    main(run)
