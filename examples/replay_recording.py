"""Replay a recording through the tracker, and compare each overlay with the one that was shown live.

python examples/replay_recording.py case.mcap
"""

import json
import sys
from pathlib import Path

from guidance.formats.recording import Recording
from guidance.pipeline.offline import track
from guidance.wire.records import to_json

path = Path(sys.argv[1])
live = Recording(path).records(["overlay"])
again = (json.loads(to_json(record)) for record in track(path) if record["type"] == "overlay")
same = [shown == computed for shown, computed in zip(live, again, strict=False)]
print(f"{sum(same)} of {len(same)} overlays are reproduced exactly")
