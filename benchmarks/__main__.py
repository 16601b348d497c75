"""Runs every benchmark, each in its own process: `python -m benchmarks [DATA] [--long]`."""

import subprocess
import sys

HARNESSED = (
    "tracker latency vessels reconstruction display offline room intake bone bone_held_out models hearts thesis prepare"
)

data = [word for word in sys.argv[1:] if not word.startswith("-")]
commands = {"gate": data} if data else {}
commands |= {"calibration": data} | dict.fromkeys(HARNESSED.split(), sys.argv[1:])
failed = []
for name, arguments in commands.items():
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=False).returncode:
        failed.append(name)
if failed:
    sys.exit(f"failed: {', '.join(failed)}")
