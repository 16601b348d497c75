"""The simulated hearts that the motion benchmarks share."""

import functools

from guidance.planning.population.cycle import PHASES, HeartCycle
from guidance.planning.population.hearts import Population
from simulators.hearts import BeatingHeart

TRAINING = 151  # as many as the thesis had; their seeds are 0 to 150


def cycle_of(heart: BeatingHeart) -> HeartCycle:
    return HeartCycle(f"heart {heart.seed}", *heart.meshes(PHASES))


@functools.cache
def trained_population() -> Population:
    return Population.train(cycle_of(BeatingHeart.random(seed)) for seed in range(TRAINING))
