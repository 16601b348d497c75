"""A tracker that costs nothing and draws as much as a real one, so that what remains is the service's own cost.

python -m benchmarks.service.standin '{"source": [...], "publish": [...]}' serves a room with it.
"""

import asyncio
import json
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from guidance.geometry.carm import Geometry
from guidance.messages import Frame
from guidance.records import Anatomy, DrawnBranch, Estimate
from guidance.tracker import Tracker

GEOMETRY = Geometry(
    primary_deg=-30, secondary_deg=25, source_detector_mm=1050, source_isocentre_mm=765, pixel_mm=(0.308, 0.31)
)


class StandIn(Tracker):
    def __init__(self, branches: int = 15, points: int = 60) -> None:
        random = np.random.default_rng(0)
        self.anatomy: Anatomy | None = {
            "type": "anatomy",
            "id": "stand-in",
            "source": "ct",
            "branches": [{"name": f"B{n}", "points_mm": random.normal(0, 30, (points, 3))} for n in range(branches)],
        }
        self.drawn = [
            DrawnBranch(
                branch=n,
                points_px=random.uniform(0, 64, (points, 2)),
                error95_mm=random.uniform(0.5, 3, points),
                seen=random.random(points) < 0.7,
            )
            for n in range(branches)
        ]

    def track(self, views: Sequence[Frame]) -> Estimate:
        return {
            "state": "tracking",
            "reliability": 0.9,
            "hidden_reliability": None,
            "cardiac_phase": 0.3,
            "views": [{"geometry": view.geometry.as_map(), "pixel_mm": 0.2, "branches": self.drawn} for view in views],
        }


def noise_frames(count: int, shape: tuple[int, int] = (64, 80), dtype: str = "uint8", seed: int = 0) -> Iterator[Frame]:
    """At 15 a second, each with noise of its own so that none is taken for a repeat."""
    random = np.random.default_rng(seed)
    size = shape[0] * shape[1]
    pool = random.integers(0, np.iinfo(dtype).max, size + 5000, dtype)
    for index in range(count):
        yield Frame(index, index / 15, pool[index % 5000 :][:size].reshape(shape), GEOMETRY)


if __name__ == "__main__":
    from guidance.server.config import configure
    from guidance.server.logs import logging_for
    from guidance.server.service import serve

    with logging_for("stand-in"):
        asyncio.run(serve(configure(json.loads(sys.argv[1])), tracker=StandIn()))
