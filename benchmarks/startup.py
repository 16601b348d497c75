"""How soon the demo and a room are ready, on the first start after an install and on the next."""

import os
import tempfile
from pathlib import Path
from subprocess import DEVNULL

from skimage.filters import frangi

from benchmarks.common import main, median_ms, table
from benchmarks.service.processes import ZMQ, resident_mb, started
from simulators.coronary import scenario

COMMANDS = {"demo": ["demo"], "serve": ["serve", "--source", ZMQ, "--publish", ZMQ]}


def run(shared: Path | None) -> None:
    pixels, rows = next(scenario(0).frames()).pixels, []
    frangi_s = median_ms(lambda: frangi(pixels, sigmas=(2, 4, 8))) / 1000
    for name, words in COMMANDS.items():
        with tempfile.TemporaryDirectory() as cache:
            for start in ("first", "next"):
                environment = os.environ | {"NUMBA_CACHE_DIR": cache}
                with started(["-m", "guidance", *words], env=environment, stderr=DEVNULL) as room:
                    rows.append((name, start, room.ready_s, room.ready_s / frangi_s, resident_mb(room.process.pid)))
    table("From the command to `ready`", ["command", "start", "s", "frangis", "MB"], rows)


if __name__ == "__main__":
    main(run)
