"""Runs every benchmark, each in its own process: `python -m benchmarks [SHARED]`."""

import subprocess
import sys
from pathlib import Path

from benchmarks.common import main


def run(shared: Path | None) -> None:
    failed = []
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        if "\ndef run(shared" in path.read_text():
            print(f"\n## {path.stem}", flush=True)
            arguments = [str(shared)] if shared else []
            if subprocess.run([sys.executable, "-m", f"benchmarks.{path.stem}", *arguments], check=False).returncode:
                failed.append(path.stem)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


main(run)
