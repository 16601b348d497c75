"""The live tracker with each heartbeat prior, on simulated hearts: past an occlusion, and without contrast."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import main, table
from benchmarks.hearts import TRAINING, cycle_of, trained_population
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import LoadPatient
from guidance.pipeline.session import Session
from guidance.planning.population.hearts import Population
from guidance.planning.population.motion import KINDS
from guidance.planning.population.priors import own_prior, population_prior, static_prior
from simulators.coronary import scenario
from simulators.coronary.scoring import score_frame, summarise
from simulators.hearts import BeatingHeart

PATIENTS = 6
THESIS_MM = {
    "static": 2.17,
    "own 4D CT": 1.61,
    "mean": 1.89,
    "predicted": 1.81,
    "statistical": 1.46,
    "conditional": 1.42,
}


def run(shared: Path | None, long: bool = False) -> None:
    population, patients = trained_population(), PATIENTS if long else 1
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(500, 500 + patients):
        heart = BeatingHeart.random(seed)
        priors = _priors(heart, heart.coronaries(), population)
        for kind in ("occlusion", "fade"):
            case = scenario(seed, kind, heart=heart.heart, heartbeat=partial(heart.beat_mm, phase=np.arange(40) / 40))
            played = list(case.play())
            for name, prior in priors.items():
                session, scores = Session(), []
                session.handle(LoadPatient(case.ct, prior))
                for message, truth in played:
                    overlays = [record for record in session.handle(message) if record["type"] == "overlay"]
                    scores += [score_frame(overlay, truth, case) for overlay in overlays if truth]
                for figure, value in summarise(scores).items():
                    figures[name][figure].append(value)
    table(
        f"The tracker on {patients} simulated hearts, trained on {TRAINING} others: median error, mm",
        ["prior", "with contrast", "hidden stretch", "without contrast", "misleading, %", "thesis, with contrast"],
        [
            [
                name,
                *(float(np.nanmedian(found[figure])) for figure in ("centreline", "hidden", "dry")),
                100 * float(np.mean(found["misleading"])),
                THESIS_MM.get(name, ""),
            ]
            for name, found in figures.items()
        ],
    )


def _priors(heart: BeatingHeart, tree: Tree, population: Population) -> dict[str, TreeMotion | None]:
    cycle = cycle_of(heart)
    return {
        "built-in": None,
        "static": static_prior(tree),
        "own 4D CT": own_prior(tree, cycle),
        **{kind: population_prior(kind, tree, population, cycle.points_mm[0]) for kind in KINDS[1:]},
        "statistical, from the tree alone": population_prior("statistical", tree, population),
    }


if __name__ == "__main__":
    main(run)
