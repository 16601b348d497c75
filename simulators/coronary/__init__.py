"""A seeded coronary phantom with known truth. Its anatomy and motion share nothing with the tracker's models."""

from simulators.coronary.kinds import KINDS, endless, scenario
from simulators.coronary.playback import Scenario, Truth
from simulators.coronary.script import Injection, Look, Pan, Run, Turn

__all__ = ["KINDS", "Injection", "Look", "Pan", "Run", "Scenario", "Truth", "Turn", "endless", "scenario"]
