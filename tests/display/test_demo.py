"""`guidance demo` as a new user runs it: from an empty folder, with no screen."""

import subprocess
import sys

from benchmarks.service.processes import started
from simulators.demo import OcclusionCase
from tests.display.rig import frame_at
from tests.display.screen import says

DEMO = ["-m", "guidance", "demo"]


def test_demo_locks_on_says_that_it_is_simulated_and_stops_cleanly(page, tmp_path):
    with started(DEMO, cwd=tmp_path) as demo:
        page.goto(str(demo.published[0]))
        says(page, "#simulated", "Simulated")
        says(page, "#label", "Demo")
        says(page, "small", "not a certified medical device")
        page.goto("about:blank")  # leaves the cores to the tracker
        assert any("tracking" in line for line in demo.process.stdout)
        demo.process.terminate()
        assert "frames came" in demo.process.communicate()[0]
    assert demo.process.returncode == 0
    assert not list(tmp_path.iterdir())


def test_the_narration_does_not_deny_a_tree_that_is_drawn():
    script, first = OcclusionCase(), frame_at(0)
    assert ["nothing" in script.narration(first, state) for state in ("searching", "coasting")] == [True, False]


def test_demo_of_a_knee_ends_by_itself(tmp_path):
    ended = subprocess.run(
        [sys.executable, *DEMO, "--case", "knee", "--seconds", "1"], cwd=tmp_path, capture_output=True
    )
    assert ended.returncode == 0, ended.stderr
    assert b"frames came" in ended.stdout
