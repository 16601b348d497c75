"""Competing explanations of the same pictures, under one score: which leads, and which are worth keeping."""

from collections.abc import Callable, Container, Mapping
from math import inf
from typing import TypeVar

Rival = TypeVar("Rival")


def ranked(
    scores: Mapping[Rival, float], leader: Rival | None = None, lead: float = 0.0, barred: Container[Rival] = ()
) -> dict[Rival, float]:
    """The best first, with the `lead` that it takes to unseat the leader added to the leader's score.

    A flexible shape can be bent to score well on anything, so those that look wrong are `barred`, and come last.
    """
    standing = {rival: score + lead * (rival is leader) for rival, score in scores.items()}
    return dict(sorted(standing.items(), key=lambda entry: (entry[0] in barred, -entry[1])))


def pruned(
    ranking: Mapping[Rival, float],
    same: Callable[[Rival, Rival], bool],
    most: float = inf,
    hopeless: float = inf,
    age: Callable[[Rival], float] = lambda rival: 0.0,
) -> list[Rival]:
    """Without those that are `hopeless` behind the first. Of two twins, the elder takes the better place."""
    kept: list[Rival] = []
    for rival, score in ranking.items():
        if len(kept) < most and (not kept or score > ranking[kept[0]] - hopeless):
            twin = next((place for place, other in enumerate(kept) if same(rival, other)), None)
            if twin is None:
                kept.append(rival)
            elif age(rival) > age(kept[twin]):
                kept[twin] = rival
    return kept
