"""Heartbeat priors from simulated hearts: how well they foretell a tree's motion, and what the tracker gains."""

import functools
from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks.common import main, table
from benchmarks.scoring import scored
from guidance.geometry.tree import TreeMotion
from guidance.messages import LoadPatient
from guidance.pipeline.session import Session
from guidance.planning.population.centrelines import Beat, beats_of, centreline_prior
from guidance.planning.population.cycle import PHASES, HeartCycle
from guidance.planning.population.hearts import Population
from guidance.planning.population.motion import KINDS, best_fit_error
from guidance.planning.population.priors import own_prior, population_prior, static_prior
from simulators.coronary import scenario
from simulators.coronary.scoring import summarise
from simulators.hearts import BeatingHeart

TRAINING = 151  # as many as the thesis had; their seeds are 0 to 150
TREES = 20  # the thesis had the coronaries of 10
PATIENTS = 6


def cycle_of(heart: BeatingHeart) -> HeartCycle:
    return HeartCycle(f"heart {heart.seed}", *heart.meshes(PHASES))


@functools.cache
def trained_population() -> Population:
    return Population.train(cycle_of(BeatingHeart.random(seed)) for seed in range(TRAINING))


def _priors(heart: BeatingHeart, population: Population) -> dict[str, TreeMotion]:
    tree, cycle = heart.coronaries(), cycle_of(heart)
    learnt = {kind: population_prior(kind, tree, population, cycle.points_mm[0]) for kind in KINDS[1:]}
    return {"static": static_prior(tree), "own 4D CT": own_prior(tree, cycle)} | learnt


def motion() -> None:
    population, errors_mm = trained_population(), defaultdict(list)
    hearts = [BeatingHeart.random(seed) for seed in range(TREES)]
    beats = [_beats(heart) for heart in hearts]
    for index, heart in enumerate(hearts):
        others = Population(np.delete(population.cycles_mm, index, axis=0), population.faces, population.systole)
        known = [beat for other in beats[:index] + beats[index + 1 :] for beat in other]
        priors = _priors(heart, others)
        for kind in ("mean", "statistical"):
            priors[f"{kind}, from {TREES - 1} moving trees"] = centreline_prior(kind, heart.coronaries(), known)
        for name, prior in priors.items():
            truth = heart.beat_mm(prior.points_mm, np.arange(PHASES) / PHASES)
            errors_mm[name].append(best_fit_error(prior.mean_mm, prior.modes_mm, truth) / np.sqrt(truth.size / 3))
    rows = [(name, np.mean(each)) for name, each in errors_mm.items()]
    table("The motion of a left-out tree, with any modes at their best fit", ["prior", "RMS mm"], rows)


def _beats(heart: BeatingHeart) -> list[Beat]:
    tree = heart.coronaries()
    return beats_of(tree, tree.points_mm + heart.beat_mm(tree.points_mm, heart.scanned_phases(10)))


def tracking() -> None:
    errors_mm = defaultdict(list)
    for seed in range(500, 500 + PATIENTS):
        heart = BeatingHeart.random(seed)
        priors = {"built-in": None} | _priors(heart, trained_population())
        for kind in ("occlusion", "fade"):
            case = scenario(seed, kind, heart=heart.heart, heartbeat=partial(heart.beat_mm, phase=np.arange(40) / 40))
            for name, prior in priors.items():
                session = Session()
                session.handle(LoadPatient(case.ct, prior))
                errors_mm[name].append(summarise([score for *_, score in scored(case, session)])["centreline"])
    rows = [(name, np.nanmedian(each)) for name, each in errors_mm.items()]
    table(f"The tracker on {PATIENTS} other hearts", ["prior", "median error with contrast, mm"], rows)


if __name__ == "__main__":
    main(motion, tracking)
