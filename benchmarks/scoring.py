"""Runs the tracker on a simulated scenario, for the benchmarks and tests that need its truth."""

from collections.abc import Iterator

from guidance.messages import LoadPatient
from guidance.pipeline.offline import one_thread
from guidance.pipeline.session import Session
from guidance.records import Overlay
from simulators.coronary import Scenario, Truth
from simulators.coronary.scoring import FrameScore, score_frame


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
