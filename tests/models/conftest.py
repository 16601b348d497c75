import pytest

from guidance.planning.population.cycle import HeartCycle
from guidance.planning.population.hearts import Population
from simulators.hearts import BeatingHeart


def cycle_of(seed, phases=10):
    return HeartCycle(f"heart {seed}", *BeatingHeart.random(seed).meshes(phases, landmarks=600))


@pytest.fixture(scope="session")
def population():
    return Population.train(map(cycle_of, range(80)))
