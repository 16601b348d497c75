"""X-ray runs of every supported kind, as frames that are decoded when they are needed."""

from guidance.formats.runs.opening import find_runs, open_run, open_runs
from guidance.formats.runs.playlist import Replayed, Runs, read_runs
from guidance.formats.runs.run import Run

__all__ = ["Replayed", "Run", "Runs", "find_runs", "open_run", "open_runs", "read_runs"]
