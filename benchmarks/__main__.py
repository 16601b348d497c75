"""Runs every benchmark, each in its own process: `python -m benchmarks [SHARED]`."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import main


def run(shared: Path | None) -> None:
    failed = []
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        if "\ndef run(shared" in path.read_text() or (path.stem == "gate" and shared):
            print(f"\n## {path.stem}", flush=True)
            arguments, start_s = [str(shared)] if shared else [], time.monotonic()
            if subprocess.run([sys.executable, "-m", f"benchmarks.{path.stem}", *arguments], check=False).returncode:
                failed.append(path.stem)
            print(f"\n({time.monotonic() - start_s:.0f} s)", flush=True)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


main(run)
