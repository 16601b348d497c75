"""Runs the tracker on a simulated scenario, for the benchmarks and tests that need its truth."""

from collections.abc import Iterator

import numpy as np

from guidance.geometry.tree import Branch, Tree
from guidance.messages import LoadPatient
from guidance.pipeline.offline import one_thread
from guidance.pipeline.session import Session
from guidance.records import Overlay
from simulators.coronary import Scenario, Truth
from simulators.coronary.scoring import FrameScore, score_frame

TWIG_MM = 25.0


def overgrown(tree: Tree, times: int = 10) -> Tree:
    """With thin twigs added until it is that many times as long. No picture shows them, which is the hard case."""
    rng, branches = np.random.default_rng(0), list(tree.branches)
    for number in range(round((times - 1) * tree.length_mm / TWIG_MM)):
        parent = int(rng.integers(len(tree.branches)))
        heading = rng.normal(size=3)
        way_mm = np.linspace(0, TWIG_MM, 50)[:, None] * heading / np.linalg.norm(heading)
        branches.append(
            Branch(f"twig {number}", rng.choice(branches[parent].points_mm) + way_mm, parent, np.full(50, 0.3))
        )
    return Tree(tuple(branches))


def scored(scenario: Scenario, session: Session | None = None) -> Iterator[tuple[Overlay, Truth, FrameScore]]:
    """A given session must already hold the patient."""
    if session is None:
        session = Session()
        session.handle(LoadPatient(scenario.ct))
    with one_thread():
        for message, truth in scenario.play():
            for record in session.handle(message):
                if record["type"] == "overlay" and truth:
                    yield record, truth, score_frame(record, truth, scenario)
