import pytest

import guidance


@pytest.fixture(scope="session")
def run():
    return guidance.simulate(seed=2, seconds=1.6, size_px=256, side="left")


@pytest.fixture(scope="session")
def result(run):
    return guidance.register(run.frames, run.tree, run.geometry)
